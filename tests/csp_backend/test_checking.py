import numpy as np
import pytest

from csp_backend import Model
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.table import Table
from csp_backend.modelling.checking import find_violation
from csp_backend.modelling.formatting import format_constraint
from csp_backend.modelling.problem import CSP, STAR
from csp_backend.modelling.terms import OPERATORS

N_VARIABLES = 6


def make_csp(*constraints, values=range(-3, 4)):
    return CSP(tuple(range(N_VARIABLES)), (values,) * N_VARIABLES, constraints)


def test_a_value_outside_its_domain_is_a_violation():
    assert find_violation(make_csp(), np.array([0, 0, 3, 0, 0, 0])) is None
    assert find_violation(make_csp(), np.array([0, 0, 4, 0, 0, 0])) == "the domain of 2"


@pytest.mark.parametrize("scale", [1, 2**40])
@pytest.mark.parametrize("stars", [0, 0.1])
def test_first_violated_table_scope_is_found(scale, stars):
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(200):
        tables = []
        for supports in rng.random(3) < 0.5:
            tuples = rng.integers(-2, 3, (70 if supports else 1, 2)) * scale
            tuples[rng.random(tuples.shape) < stars] = STAR
            tables.append(Table(rng.integers(N_VARIABLES, size=(3, 2)), tuples, bool(supports)))
        values = rng.integers(-1, 2, N_VARIABLES) * scale
        violations = [
            (id(table.tuples), [scope])
            for table in tables
            for scope, (a, b) in zip(table.scopes.tolist(), values[table.scopes], strict=True)
            if table.supports != any(p in (a, STAR) and q in (b, STAR) for p, q in table.tuples)
        ]
        violation = find_violation(make_csp(*tables, values=range(-scale, scale + 1)), values)
        assert (violation and (id(violation.tuples), violation.scopes.tolist())) == next(
            iter(violations), None
        )
        outcomes.add(violation is None)
    assert outcomes == {True, False}


def draw_term(rng, depth):
    if not depth:
        return ("var", int(rng.integers(3))) if rng.random() < 0.7 else int(rng.integers(-2, 3))
    name = str(rng.choice(sorted(OPERATORS.keys() - {"set"})))
    if name in ("in", "notin"):
        return (name, draw_term(rng, depth - 1), ("set", 0, 2))
    min_operands, max_operands = OPERATORS[name]
    operand_depth = 0 if name == "pow" else depth - 1
    return (
        name,
        *[
            draw_term(rng, operand_depth)
            for _ in range(max_operands or rng.integers(min_operands, 4))
        ],
    )


def test_vectorized_and_scalar_evaluation_agree():
    rng = np.random.default_rng(0)
    for _ in range(500):
        term, scope = draw_term(rng, 2), rng.integers(N_VARIABLES, size=(1, 3))
        values = rng.integers(-3, 4, N_VARIABLES)
        scalar_csp, vectorized_csp = (
            make_csp(Intension(scope.repeat(n, axis=0), term)) for n in (1, 20)
        )
        assert (find_violation(scalar_csp, values) is None) == (
            find_violation(vectorized_csp, values) is None
        ), term


@pytest.mark.parametrize(
    ("constrain", "expected_text"),
    [
        (lambda m, x, c: m.add(x[:-1] + 1 <= x[1:]), "x[2] >= x[1] + 1"),
        (lambda m, x, c: m.add(2 * (x[0] - x[1]) == 5), "(x[0] - x[1]) * 2 == 5"),
        (lambda m, x, c: m.add((c != "red") & (x[0] > 0)), "(c\\x1b != 'red') & (x[0] > 0)"),
        (lambda m, x, c: m.add(m.sum([x[1]] * 99) < 0), "x[1] + " * 8 + "... 91 more < 0"),
        (lambda m, x, c: m.add(abs(x[0]).isin([1, 2])), "abs(x[0]) in {1, 2}"),
        (lambda m, x, c: m.all_different(x), "all_different([x[0], x[1], x[2]])"),
        (lambda m, x, c: m.no_overlap(x[1:], [2, 3]), "no_overlap([x[1], x[2]], lengths=[2, 3])"),
        (lambda m, x, c: m.element([5, 6], x[0], x[1]), "element([5, 6], index=x[0], value=x[1])"),
        (lambda m, x, c: m.table(x[:2], [(2, 2)]), "table([x[0], x[1]], 1 allowed tuples)"),
        (lambda m, x, c: m.lex([x[1:], x[:2]]), "lex([x[1], x[2]] <= [x[0], x[1]])"),
        (lambda m, x, c: m.regular(x[0], [], 0, 0), "regular([x[0]], 0 transitions)"),
        (lambda m, x, c: m.predicate(min, x[:2]), "predicate(min, [x[0], x[1]])"),
        (lambda m, x, c: m.all_equal(x[:2]), "allEqual(list=[x[0], x[1]])"),
    ],
)
def test_violated_constraint_is_formatted_with_variable_names(constrain, expected_text):
    model = Model()
    constrain(model, model.array("x", 3, range(3)), model.variable("c\x1b", ["red", "blue"]))
    csp = model.build()
    assert format_constraint(csp, find_violation(csp, np.array([0, 1, 1, 0]))) == expected_text
