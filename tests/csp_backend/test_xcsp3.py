import io

import pytest

import csp_backend
from csp_backend import ModelError, UnsupportedError, write
from tests.csp_backend.xcsp_cases import (
    CASES,
    IDS,
    declare_variables,
    enumerate_oracle_solutions,
    enumerate_solutions,
    format_group,
    format_instance,
    format_intension,
    format_lists,
    format_xml,
    parse_text,
)

DECLARATIONS = '<var id="a">0..2</var><var id="b">0..2</var><array id="x" size="[3]">0..2</array>'


@pytest.mark.parametrize(("constraints", "oracle"), CASES, ids=IDS)
def test_constraint_matches_its_oracle_before_and_after_writing(constraints, oracle):
    csp, expected = (
        parse_text(format_instance(declare_variables(oracle), constraints)),
        enumerate_oracle_solutions(oracle),
    )
    assert enumerate_solutions(csp) == expected
    write(csp, text := io.StringIO())
    round_trip = parse_text(text.getvalue())
    assert round_trip.names == csp.names
    assert enumerate_solutions(round_trip) == expected


@pytest.mark.parametrize(("constraints", "oracle"), CASES, ids=IDS)
def test_solution_count_matches_the_oracle(constraints, oracle):
    assert csp_backend.count(
        parse_text(format_instance(declare_variables(oracle), constraints))
    ) == len(enumerate_oracle_solutions(oracle))


def test_mod_rounds_towards_zero():
    variables = '<var id="x">-3..3</var><var id="y" as="x"/>'
    solutions = enumerate_solutions(
        parse_text(format_instance(variables, format_intension("eq(mod(x,3),y)")))
    )
    assert solutions == [(-3, 0), (-2, -2), (-1, -1), (0, 0), (1, 1), (2, 2), (3, 0)]


def test_arrays_with_several_domains_and_undeclared_cells():
    variables = """
        <array id="x" size="[2][2]">
          <domain for="x[0][]"> 7 1..2 3 </domain> <domain for="x[1][1]"> 5 </domain>
        </array>
        <array id="y" size="[3]">
          <domain for="y[1]">4</domain> <domain for="others">0 1</domain>
        </array>
        <array id="z" size="[1]" as="x[1][1]"/>"""
    csp = parse_text(format_instance(variables, format_xml("allDifferent", "x[][] y[]")))
    assert csp.names == ("x[0][0]", "x[0][1]", "x[1][1]", "y[0]", "y[1]", "y[2]", "z[0]")
    assert list(map(list, csp.domains)) == [[1, 2, 3, 7]] * 2 + [[5], [0, 1], [4], [0, 1], [5]]
    assert len(csp.constraints[0].terms) == 6


def test_only_the_padding_of_an_array_is_fixed():
    variables = '<array id="x" size="[3]">1..3</array><array id="y" size="[2]">1..3</array>'
    csp = parse_text(
        format_instance(variables + '<var id="z">1..3</var>', format_intension("lt(x[0],x[2])"))
    )
    assert list(map(len, csp.domains)) == [3, 1, 3, 3, 3, 3]


def test_symbolic_variables_share_their_symbols():
    variables = """<var id="a" type="symbolic"> red green blue </var> <var id="b" as="a"/>
        <array id="x" type="symbolic" size="[1]"> blue pink red </array>"""
    constraints = (
        format_intension("and(eq(a,x[0]),ne(b,green))")
        + format_xml("extension", list="a b", conflicts="(red,red)(blue,*)")
        + format_xml("extension", list="b", supports="blue green")
    )
    csp = parse_text(format_instance(variables, constraints))
    (solution,) = enumerate_solutions(csp)
    assert [csp.shown(*pair) for pair in enumerate(solution)] == ["red", "blue", "red"]


def test_constraints_that_share_a_term_or_a_table_are_merged():
    table = format_xml("extension", list="{} {}", conflicts="(0,0)")
    constraints = (
        format_group(format_intension("gt(dist(%0,%1),%2)"), "a b 1", "x[0..1] 0", "x[1..2] 1")
        + format_intension("gt(dist(b,x[0]),0)")
        + table.format("a", "b")
        + table.format("b", "x[2]")
    )
    csp = parse_text(format_instance(DECLARATIONS, constraints))
    assert [len(constraint.scopes) for constraint in csp.constraints] == [2, 2, 2]


def test_annotations_and_comments_change_nothing():
    plain = format_instance(DECLARATIONS, format_xml("allDifferent", "a b x[0]"))
    annotated = plain.replace("a b", "a <!-- one --> b<?hint?>").replace(
        "</instance>", "<annotations><decision>a</decision></annotations></instance>"
    )
    assert enumerate_solutions(parse_text(annotated)) == enumerate_solutions(parse_text(plain))


@pytest.mark.parametrize(
    ("constraints", "feature"),
    [
        (format_xml('extension type="hybrid-1"', list="a b", supports="(1,2)"), "hybrid"),
        (format_xml("extension", list="a b", supports="(1,2)(0..1,2)"), r"hybrid.*\(0\.\.1,2\)"),
        (format_xml("extension", list="a b", supports="({0,1},2)"), "hybrid"),
        (format_xml("extension", list="a b", supports="(≠1,2)"), "hybrid"),
        (format_xml("extension", list="a b", supports="(1,2)", conflicts="(1,2)"), "<supports>"),
        (format_xml("stretch", "x[]"), "<stretch>"),
        (
            format_xml(
                "cumulative",
                origins="a",
                lengths="1",
                heights="1",
                machines="b",
                conditions="(le,1)",
            ),
            "machines|conditions",
        ),
        (format_xml("regular", list="a", transitions="(p,{0,1},q)", start="p", final="q"), "set"),
        (format_xml("not", format_intension("eq(a,b)")), "<not>"),
        (format_xml('intension reifiedBy="b"', "eq(a,1)"), "reifiedBy"),
        (format_xml('allDifferent type="soft"', "x[]"), 'type="soft"'),
        (format_xml('block reifiedBy="b"', format_intension("eq(a,1)")), "reifiedBy"),
        (
            format_group(format_xml('intension hreifiedFrom="b"', "eq(%0,1)"), "a", "b"),
            "hreifiedFrom",
        ),
        (
            format_xml(
                "group", format_intension("eq(%0,1)"), format_xml('args reifiedBy="b"', "a")
            ),
            "reifiedBy",
        ),
        (
            format_xml(
                "group",
                format_intension("eq(%0,1)"),
                format_xml("args", "a"),
                format_intension("a"),
            ),
            "<intension>",
        ),
        (format_xml("sum", list="x[]", condition="(eq,1)", cost="a"), "<cost>"),
        (format_xml("sum", format_xml('list offset="2"', "x[]"), condition="(eq,1)"), "offset"),
        (format_xml("sum", list="x[]", condition="(subset,1)"), "subset"),
        (
            format_xml("ordered", format_lists("a b", "x[0..1]"), operator="lt"),
            "more than one <list>",
        ),
        (format_xml("allDifferent", list="x[]", except_="a"), "<except>"),
        (format_intension("eq(sqrt(a),b)"), "sqrt"),
        (format_intension("eq(set(1),b)"), "set"),
        (format_xml("cumulative", origins="a", lengths="1", heights="1", condition="(ge,1)"), "ge"),
    ],
)
def test_unsupported_feature_is_named(constraints, feature):
    with pytest.raises(UnsupportedError, match=f"line 4, .*{feature}"):
        parse_text(format_instance(DECLARATIONS, constraints))


@pytest.mark.parametrize(
    ("constraints", "cause"),
    [
        (format_intension("eq(a,c)"), "'c' is not declared"),
        (format_intension("eq(a,x)"), r"its cells are x\[\]"),
        (format_intension("eq(a,x[])"), "one variable"),
        (format_intension("eq(a,x[3])"), "outside its array"),
        (format_intension("eq(a,x[0][0])"), "dimensions"),
        (format_intension("eq(a,b"), "incomplete"),
        (format_intension("eq(a,b))"), "malformed"),
        (format_intension("eq(a b)"), "malformed"),
        (format_intension("eq(a,,b)"), "malformed"),
        (format_intension("eq(a,1.5)"), "not an integer"),
        (format_intension("sub(a,b,1)"), "operands of sub is 3"),
        (format_intension("eq(%0,1)"), "'%0'"),
        (format_group(format_intension("eq(%0,%1)"), "a b", "a"), "takes 2 arguments, not 1"),
        (format_group(format_xml("allDifferent", "%0"), "x[]"), "takes 1 argument"),
        (format_group(format_intension("eq(%0,%1)"), "a b", "a neg("), "incomplete"),
        (format_group(format_intension("eq(%0,%1)"), "a b", "a c"), "'c' is not declared"),
        (format_group(format_intension("eq(%0,%1)"), "a b", ""), "empty"),
        (format_xml("sum", list="x[]"), "<condition> is missing"),
        (
            format_xml("sum", list="x[]", coeffs="1 2", condition="(eq,1)"),
            "differ in length: 3 and 2",
        ),
        (format_xml("sum", format_lists("x[]"), "a", condition="(eq,1)"), "unexpected text"),
        (format_xml("mdd", list="a", transitions="(r,0,t)(s,1,t)"), "one root"),
        *[
            (format_xml("extension", list="a b", supports=tuples), cause)
            for tuples, cause in [
                ("(0,1)(0,1,2)(1)", "'0,1,2' is not of length 2"),
                ("(0,1)(1,2", "malformed"),
                ("(0,1)1(1,2)", "malformed"),
                ("(0,1)(1,2)1", "malformed"),
                ("(0 1)", "length 2"),
                ("(0|1)", "length 2"),
                ("(11,)", "not an integer"),
                ("(1,-)", "not an integer"),
                ("(1,1-1)", "not an integer"),
                ("(1,*1)", "not an integer"),
                ("(1,-9223372036854775808)", "exceeds the limit"),
                ("(1,99999999999999999999)", "exceeds the limit"),
            ]
        ],
    ],
)
def test_malformed_constraint_error_names_the_line_and_the_cause(constraints, cause):
    with pytest.raises(ModelError, match=f"<stream>: line 4, .*{cause}"):
        parse_text(format_instance(DECLARATIONS, constraints))


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ('<var id="a" type="real">[0,1]</var>', 'type="real"'),
        ('<var id="a">0..+infinity</var>', "infinity"),
        ('<var id="a">3..1</var>', "ends before it starts"),
        ('<var id="a">0</var><array id="a" size="[1]">0</array>', "declared twice"),
        ('<var id="a" as="b"/>', "'b' is not declared"),
        ("<var>0</var>", "id is missing"),
        ('<array id="a" size="3">0</array>', "is not of the form"),
        ('<array id="a" size="[3]" startIndex="1">0</array>', "startIndex"),
        ('<array id="a" size="[2]"><domain for="a[] a[0]">0</domain></array>', "two domains"),
    ],
)
def test_invalid_variable_is_refused(variables, cause):
    with pytest.raises(ModelError, match=f"line 2, .*{cause}"):
        parse_text(format_instance(variables, ""))


@pytest.mark.parametrize(
    "variant",
    [
        format_xml("extension", list="x[0..1]", supports="(0,1) (2,*)"),
        format_xml("extension", list="a b", conflicts="(0,1)(2,2)"),
        format_xml("extension", list="a b", conflicts=""),
        format_xml("extension", list="x[]", supports="(0,1,12)"),
        format_xml("extension", list="a", supports="0 1"),
        format_xml("extension", supports="(0,1)", list="b a"),
        format_xml("extension", list="a 1", supports="(0,1)"),
        format_xml("extension", list="a c", supports="(0,1)"),
        format_xml("extension", list="a neg(", supports="(0,1)"),
        format_xml("extension", list="a b", supports="(0,1)(1"),
        format_xml("extension", list="a b", supports="(0,1,2)(1)"),
        format_xml("extension", list="a b", supports="(0,1)", cost="a"),
        format_xml("extension", list="a b", tuples="(0,1)"),
        format_xml("extension", list="a b", supports="(0,1)<x/>"),
        format_xml("extension", "a", list="a b", supports="(0,1)"),
        format_xml("extension", list="a b", supports="(0,1)") + "text",
        format_xml('extension reifiedBy="a"', list="a b", supports="(0,1)"),
        format_xml("extension", format_xml('list offset="2"', "a b"), supports="(0,1)"),
    ],
)
def test_batched_tables_give_the_same_model_or_error_as_single_tables(variant, monkeypatch):
    tables = [format_xml("extension", list="b x[2]", conflicts=f"(0,{n})(2,2)") for n in range(9)]
    text = format_instance(DECLARATIONS, "\n".join([*tables[:5], variant, *tables]))

    def read_outcome():
        try:
            csp = parse_text(text)
        except ModelError as error:
            return repr(error)
        return csp.domains, repr(csp.constraints)

    batched_outcome = read_outcome()
    monkeypatch.setattr("csp_backend.formats.xcsp3.document._MIN_BATCH_TABLES", 100)
    assert batched_outcome == read_outcome()
