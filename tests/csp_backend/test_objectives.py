"""Objectives: built, read, written, and lowered to one variable."""

import itertools

import pytest

from csp_backend import Model, ModelError, UnsupportedError
from tests.csp_backend.test_writing import write_to_string
from tests.csp_backend.xcsp_cases import (
    enumerate_solutions,
    format_instance,
    format_xml,
    parse_text,
)

X = '<array id="x" size="[3]"> -1..2 </array>'
FORMS = [
    (format_xml("minimize", "x[1]"), lambda x: x[1]),
    (format_xml("maximize", "add(x[0],mul(x[1],x[2]))"), lambda x: x[0] + x[1] * x[2]),
    (format_xml('minimize type="sum"', "x[]"), sum),
    (
        format_xml('maximize type="sum"', list="x[]", coeffs="2x2 -3"),
        lambda x: 2 * (x[0] + x[1]) - 3 * x[2],
    ),
    (
        format_xml('minimize type="sum"', list="eq(x[0],1) x[1]", coeffs="5 x[2]"),
        lambda x: 5 * (x[0] == 1) + x[1] * x[2],
    ),
    (format_xml('minimize type="product"', "x[]"), lambda x: x[0] * x[1] * x[2]),
    (format_xml('maximize type="minimum"', "x[]"), min),
    (
        format_xml('minimize type="maximum"', list="x[]", coeffs="1 -1 2"),
        lambda x: max(x[0], -x[1], 2 * x[2]),
    ),
    (format_xml('minimize type="nValues"', "x[]"), lambda x: len(set(x))),
    (format_xml('minimize type="lex"', "x[]"), lambda x: 16 * x[0] + 4 * x[1] + x[2]),
]


def parse_with_objective(objective):
    text = format_instance(X, format_xml("sum", list="x[]", condition="(ne,2)")).replace(
        'CSP">', 'COP">'
    )
    return parse_text(
        text.replace("</instance>", f"<objectives>{objective}</objectives></instance>")
    )


@pytest.mark.parametrize("text, oracle", FORMS)
def test_each_objective_type_is_read_and_written(text, oracle):
    csp = parse_with_objective(text)
    for candidate in csp, parse_text(write_to_string(csp)):
        assert candidate.objective.maximize == ("maximize" in text)
        for row in itertools.product(*csp.domains):
            assert candidate.objective.evaluate(row) == oracle(row)


@pytest.mark.parametrize(
    "build, form",
    [
        (lambda m, x: x @ [1, 2, 3], "sum"),
        (lambda m, x: m.maximum(x + 2), "maximum"),
        (lambda m, x: x.sum() + 7, None),
        (lambda m, x: 3, None),
    ],
)
def test_built_objective_is_written_as_a_list_if_possible(build, form):
    model = Model()
    x = model.array("x", 3, range(3))
    model.minimize(x[0])
    model.maximize(build(model, x))
    text, csp = write_to_string(model), model.build()
    assert (f'<maximize type="{form}">' if form else "<maximize>") in text
    assert parse_text(text).objective.evaluate([2, 0, 1]) == csp.objective.evaluate([2, 0, 1])


def test_an_undefined_objective_is_no_solution():
    assert all(
        row[1]
        for row in enumerate_solutions(
            parse_with_objective(format_xml("minimize", "div(x[0],x[1])"))
        )
    )


@pytest.mark.parametrize(
    "text, error, cause",
    [
        ("", ModelError, "needs an objective"),
        (format_xml("minimize", "x[0]") * 2, UnsupportedError, "more than one objective"),
        (format_xml('minimize type="median"', "x[]"), UnsupportedError, "median"),
        (
            format_xml('minimize type="sum"', list="x[]", coeffs="1 2"),
            ModelError,
            "differ in length",
        ),
        (format_xml("minimize", "pow(x[0],99)"), ModelError, "magnitude"),
    ],
)
def test_invalid_objective_error_names_the_cause(text, error, cause):
    with pytest.raises(error, match=cause):
        parse_with_objective(text)
