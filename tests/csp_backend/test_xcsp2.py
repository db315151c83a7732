import pytest

from csp_backend import ModelError, UnsupportedError
from tests.csp_backend.xcsp_cases import (
    are_distinct,
    compute_loads,
    enumerate_oracle_solutions,
    enumerate_solutions,
    format_xml,
    get_item,
    parse_text,
)

RELATIONS = """
    <relation name="less" arity="2" nbTuples="9" semantics="supports">
        -1 0|-1 1 | -1  2|0 1|
        0 2|1 2|5 9</relation>
    <relation name="zero" arity="1" nbTuples="1" semantics="conflicts">0</relation>
    <relation name="free" arity="2" nbTuples="0" semantics="conflicts"/>"""
PREDICATES = """
    <predicate name="gap"><parameters>int K int unused int X int Y</parameters>
      <expression><functional>or(false,gt(abs(sub(X,Y)),K))</functional></expression>
    </predicate>"""


def format_document(constraints):
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<instance><presentation name="?" maxConstraintArity="1" format="XCSP 2.1"/>
<domains nbDomains="1"><domain name="D" nbValues="4">-1 0..2</domain></domains>
<variables nbVariables="3">{"".join(f'<variable name="{name}" domain="D"/>' for name in "abc")}
</variables><relations>{RELATIONS}</relations><predicates>{PREDICATES}</predicates>
<constraints>{constraints}</constraints></instance>""".replace("\n", "\r\n")


def format_constraint(reference, scope, parameters=None):
    tag = (
        f'constraint name="C" arity="{len(scope.split())}" scope="{scope}" reference="{reference}"'
    )
    return format_xml(tag, parameters=parameters) if parameters else format_xml(tag)


CASES = [
    (
        format_constraint("less", "c a") + format_constraint("zero", "b"),
        lambda a, b, c: c < a and b != 0,
    ),
    (
        format_constraint("less", "a b")
        + format_constraint("free", "a b")
        + format_constraint("less", "b a"),
        lambda a, b, c: False,
    ),
    (
        format_constraint("gap", "a b", "1 c a b")
        + format_constraint("gap", "b c", "0 7 c b")
        + format_constraint("gap", "a c", "a a c 2"),
        lambda a, b, c: abs(a - b) > 1 and b != c and abs(c - 2) > a,
    ),
    (format_constraint("global:allDifferent", "a b c"), lambda a, b, c: are_distinct([a, b, c])),
    (
        format_constraint("global:alldifferent", "a b", "[a 1 b]"),
        lambda a, b, c: are_distinct([a, 1, b]),
    ),
    (
        format_constraint("global:weightedSum", "a b c", "[ { 2 a } {-1 b} { 1 c } ] <ge/> 2"),
        lambda a, b, c: 2 * a - b + c >= 2,
    ),
    (
        format_constraint("global:element", "a b c", "a [ b 0 ] c"),
        lambda a, b, c: get_item([b, 0], a - 1) == c,
    ),
    (
        format_constraint(
            "global:cumulative", "a b c", "[ { a 2 <nil/> 2 } { b 1 c 1 } { <nil/> 1 2 1 } ] 2"
        ),
        lambda a, b, c: c == b + 1 and max(compute_loads([a, b, 1], [2, 1, 1], [2, 1, 1])) <= 2,
    ),
]


@pytest.mark.parametrize(("constraints", "oracle"), CASES)
def test_constraint_matches_its_oracle(constraints, oracle):
    assert enumerate_solutions(
        parse_text(format_document(constraints))
    ) == enumerate_oracle_solutions(oracle)


@pytest.mark.parametrize(
    ("old", "new", "error", "cause"),
    [
        ('name="?"', 'type="WCSP"', UnsupportedError, "weighted"),
        ('name="?"', 'type="QCSP"', UnsupportedError, "QCSP"),
        ('"supports"', '"soft"', UnsupportedError, "weighted"),
        ("<constraints>", '<constraints maximalCost="5">', UnsupportedError, "weighted"),
        ("<constraints>", "<quantification/><constraints>", UnsupportedError, "<quantification>"),
        ("functional", "postfix", UnsupportedError, "<functional>"),
        ('reference="less"', 'reference="global:cycle"', UnsupportedError, "global:cycle"),
        ('reference="less"', 'reference="global:element"', ModelError, "do not fit"),
        ('reference="less"', 'reference="more"', ModelError, "'more' is not declared"),
        ('scope="a b"', 'scope="a d"', ModelError, "'d' is not declared"),
        ('scope="a b"', 'scope="a b c"', ModelError, "takes 2 arguments, not 3"),
        ('name="zero"', 'name="less"', ModelError, "declared twice"),
        ("|5 9", "|5", ModelError, "'5' is not of length 2"),
    ],
)
def test_error_names_the_line_and_the_cause(old, new, error, cause):
    with pytest.raises(error, match=f"line [0-9]+, .*{cause}"):
        parse_text(format_document(format_constraint("less", "a b")).replace(old, new))
