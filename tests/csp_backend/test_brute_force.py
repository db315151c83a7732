"""Every constraint type, in every mode of lowering, against brute force."""

import importlib
import itertools
import pkgutil
import random
from dataclasses import replace

import numpy as np
import pytest

from csp_backend import Strategy, constraints, count, features, solutions, solve
from csp_backend.backends.native.lowering import (
    arc_words,
    definitions,
    expressions,
    network,
    relations,
    sums,
    timetables,
)
from csp_backend.backends.native.lowering.handlers import HANDLERS, disjunctive
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.automaton import Automaton
from csp_backend.constraints.bin_packing import BinPacking
from csp_backend.constraints.cardinality import Cardinality
from csp_backend.constraints.circuit import Circuit
from csp_backend.constraints.cumulative import Cumulative, OptionalCumulative
from csp_backend.constraints.disjunctive import Disjunctive
from csp_backend.constraints.element import Element
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.lex import Lex
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.constraints.predicate import Predicate
from csp_backend.constraints.table import Table
from csp_backend.formats.xcsp3.writers import WRITERS
from csp_backend.modelling.checking import find_violation
from csp_backend.modelling.problem import CSP, STAR, Constraint, Objective, make_domain
from csp_backend.modelling.terms import OPERATORS, variable
from csp_backend.strategy import ORDERINGS, PROPAGATIONS, VALUE_ORDERS
from tests.csp_backend.test_writing import write_to_string
from tests.csp_backend.xcsp_cases import enumerate_solutions, parse_text

N_VARIABLES = 4
N_SEEDS = 15


def draw_domain(rng):
    if rng.random() < 0.5:
        return range(rng.choice([-2, -1, 0, 0, 0, 1]), rng.randint(2, 4))
    pool = rng.choice([range(-3, 4), range(5), range(2), [-70, -1, 0, 1, 2, 63, 64, 200]])
    return make_domain(
        rng.sample(pool, rng.randint(1 if rng.random() < 0.2 else 2, min(5, len(pool))))
    )


def draw_scope(rng, size):
    if rng.random() < 0.15:
        return tuple(rng.choices(range(N_VARIABLES), k=size))
    return tuple(rng.sample(range(N_VARIABLES), size))


def draw_term(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.randint(-2, 3) if rng.random() < 0.3 else variable(rng.randrange(N_VARIABLES))
    operator = rng.choice(sorted(set(OPERATORS) - {"set"}))
    if operator in ("in", "notin"):
        members = [draw_term(rng, 0) if rng.random() < 0.1 else rng.randint(-2, 4) for _ in "abc"]
        return (operator, draw_term(rng, depth - 1), ("set", *members[: rng.randint(0, 3)]))
    if operator == "pow":
        return (operator, draw_term(rng, 0), ("min", 2, draw_term(rng, 0)))
    min_operands, max_operands = OPERATORS[operator]
    n_operands = rng.randint(min_operands, max_operands or (2 if operator in ("mul", "sqr") else 3))
    return (operator, *[draw_term(rng, depth - 1) for _ in range(n_operands)])


def draw_table(rng, domains):
    scope = draw_scope(rng, rng.randint(1, 4))
    columns = [[*domains[index], *domains[index], 9, STAR] for index in scope]
    rows = [
        [rng.choice(column) for column in columns] for _ in range(rng.choice([0, 1, 5, 20, 90]))
    ]
    scopes = [scope, draw_scope(rng, len(scope))][: rng.randint(1, 2)]
    tuples = np.array(rows, np.int64).reshape(-1, len(scope))
    return Table(np.array(scopes), tuples, supports=rng.random() < 0.6)


def draw_intension(rng, domains):
    return Intension.from_term(draw_term(rng, rng.randint(1, 3)))


def draw_linear(rng, domains):
    def draw_summand():
        term = variable(rng.randrange(N_VARIABLES))
        if rng.random() < 0.4:
            term = (rng.choice(["eq", "ne"]), term, rng.randint(-1, 2))
        return ("mul", rng.randint(-3, 3), term)

    total = ("add", *[draw_summand() for _ in range(rng.randint(1, 5))])
    return Intension.from_term(
        (rng.choice(["le", "lt", "ge", "gt", "eq", "ne"]), total, rng.randint(-3, 3))
    )


def draw_all_different(rng, domains):
    terms = [variable(index) for index in draw_scope(rng, rng.randint(2, 4))]
    if rng.random() < 0.4:
        terms = [("add", term, rng.randint(-1, 1)) for term in terms]
    if rng.random() < 0.2:
        terms.append(draw_term(rng, 1))
    return AllDifferent(tuple(terms), (0,) if rng.random() < 0.2 else ())


def draw_element(rng, domains):
    items = [draw_term(rng, rng.randint(0, 1)) for _ in range(rng.randint(1, 4))]
    if rng.random() < 0.4:
        items = [rng.randint(-1, 3) for _ in items]
    return Element(
        tuple(items),
        draw_term(rng, rng.randint(0, 1)),
        draw_term(rng, 0),
        rng.choice(["eq", "eq", "le", "gt"]),
    )


def draw_lex(rng, domains):
    size = rng.randint(1, 3)
    return Lex(draw_scope(rng, size), draw_scope(rng, size), strict=rng.random() < 0.5)


def draw_automaton(rng, domains):
    transitions = {(rng.randrange(3), rng.randint(-1, 3), rng.randrange(3)) for _ in range(16)}
    return Automaton(draw_scope(rng, rng.randint(1, 4)), tuple(sorted(transitions)), 0, (0, 2))


def draw_predicate(rng, domains):
    seed = rng.randrange(100)
    scope = draw_scope(rng, rng.randint(1, 4))
    return Predicate(scope, lambda *values: hash((seed, *values)) % 3)


def draw_operands(rng, count, constants=(0, 1, 1, 2, 3), term_probability=0.3):
    """Draw constants, and a variable or a term with `term_probability`."""
    return tuple(
        draw_term(rng, int(rng.random() < 0.1))
        if rng.random() < term_probability
        else rng.choice(constants)
        for _ in range(count)
    )


def draw_variables(rng, count):
    return (
        tuple(map(variable, draw_scope(rng, count)))
        if rng.random() < 0.8
        else draw_operands(rng, count, term_probability=0.9)
    )


def draw_cumulative(rng, domains):
    n = rng.randint(1, 4)
    capacity = draw_operands(rng, 1, (2, 3, 4))[0]
    return Cumulative(
        draw_variables(rng, n),
        draw_operands(rng, n),
        draw_operands(rng, n),
        capacity,
        rng.random() < 0.2,
    )


def draw_no_overlap(rng, domains):
    n, n_axes = rng.randint(2, 4), rng.choice([1, 1, 2])
    origins = zip(*[draw_variables(rng, n) for _ in range(n_axes)], strict=True)
    lengths = [draw_operands(rng, n_axes, (0, 1, 1, 1, 2, 2), 0.15) for _ in range(n)]
    return NoOverlap(tuple(origins), tuple(lengths), rng.random() < 0.7)


def draw_presences(rng, count):
    return tuple(
        (rng.choice(["ne", "ge"]), *draw_variables(rng, 1), 1) if rng.random() < 0.5 else operand
        for operand in draw_operands(rng, count, (0, 1, 1, 1, 2))
    )


def draw_optional_cumulative(rng, domains):
    cumulative = draw_cumulative(rng, domains)
    return OptionalCumulative(cumulative, draw_presences(rng, len(cumulative.origins)))


def draw_disjunctive(rng, domains):
    n = rng.randint(1, 4)
    setup_times = tuple(tuple(rng.choices([0, 0, 1, 3], k=n)) for _ in range(n))
    return Disjunctive(
        draw_variables(rng, n),
        draw_operands(rng, n, (0, 1, 1, 1, 1, 1, 2), 0.1),
        draw_presences(rng, n),
        rng.choice([None, setup_times]),
    )


def draw_element_term(rng, domains):
    items = draw_operands(rng, rng.randint(1, 5), term_probability=rng.choice([0, 0.7]))
    term = "element", draw_term(rng, rng.randint(0, 1)), *items
    if rng.random() < 0.3:
        term = rng.choice([("element", term, 1, 0, variable(0)), ("div", term, variable(1))])
    comparison = rng.choice(["eq", "le", "ne"]), term, draw_term(rng, rng.randint(0, 1))
    return Intension.from_term(rng.choice([comparison, ("not", comparison)]))


def draw_circuit(rng, domains):
    size = draw_operands(rng, 1)[0] if rng.random() < 0.2 else None
    return Circuit(draw_variables(rng, rng.randint(2, 4)), rng.choice([0, 0, 0, 1, -1]), size)


def draw_cardinality(rng, domains):
    values = draw_operands(rng, 2) if rng.random() < 0.2 else tuple(rng.sample(range(-1, 4), 3))
    occurs = [
        range(rng.randint(0, 1), 3) if rng.random() < 0.7 else draw_operands(rng, 1)[0]
        for _ in values
    ]
    return Cardinality(draw_variables(rng, 4), values, tuple(occurs), rng.random() < 0.3)


def draw_bin_packing(rng, domains):
    n, first = rng.randint(1, 4), rng.choice([None, 0, -1])
    conditions = [
        (
            rng.choice(["le", "le", "le", "le", "eq", "ge", "ne"]),
            draw_operands(rng, 1, (0, 2, 3, 4))[0],
        )
        for _ in range(1 if first is None else 4)
    ]
    return BinPacking(
        draw_variables(rng, n),
        draw_operands(rng, n, term_probability=0.05),
        tuple(conditions),
        first,
    )


def draw_disjunction(rng, domains):
    x, y = map(variable, draw_scope(rng, 2))
    one, other = (("le", ("add", a, rng.randint(-1, 3)), b) for a, b in ((x, y), (y, x)))
    return Intension.from_term(("or", one, other if rng.random() < 0.6 else draw_term(rng, 1)))


def draw_equation(rng, domains):
    name = rng.choice(["min", "max", "mul", "dist", "div", "mod"])
    last = rng.randint(1, 3) if rng.random() < 0.4 else draw_term(rng, rng.randint(0, 1))
    return Intension.from_term(("eq", draw_term(rng, 0), (name, draw_term(rng, 1), last)))


GENERATORS = [
    draw_table,
    draw_intension,
    draw_linear,
    draw_all_different,
    draw_element,
    draw_lex,
    draw_automaton,
    draw_predicate,
]
GENERATORS += [
    draw_cumulative,
    draw_no_overlap,
    draw_circuit,
    draw_cardinality,
    draw_bin_packing,
    draw_disjunction,
    draw_equation,
    draw_optional_cumulative,
    draw_disjunctive,
    draw_element_term,
]


def draw_strategy(rng):
    flags = [rng.random() < 0.5 for _ in range(3)]
    ordering, propagation = rng.choice(ORDERINGS), rng.choice(PROPAGATIONS)
    return Strategy(ordering, propagation, *flags, rng.choice(VALUE_ORDERS))


@pytest.fixture(params=["tabulated", "split", "bounds"])
def lowering_mode(request, monkeypatch):
    """Lower the thresholds, so that small models take the code paths of large ones."""
    if request.param != "tabulated":
        monkeypatch.setattr(arc_words, "MAX_SMALL_MATRIX_WORDS", 0)
        monkeypatch.setattr(arc_words, "TOTAL_MATRIX_WORDS", 0)
        monkeypatch.setattr(relations, "MAX_TABULATED_ASSIGNMENTS", 0)
        monkeypatch.setattr(definitions, "MAX_TABULATED_ASSIGNMENTS", 0)
        monkeypatch.setattr(expressions, "MAX_TABULATED_LINEAR", 0)
        monkeypatch.setattr(sums, "MAX_SHORT_SUM_TERMS", 0)
        monkeypatch.setattr(relations, "MAX_SMALL_TABLE_VALUES", 0)
        monkeypatch.setattr(
            "csp_backend.backends.native.lowering.handlers.predicate.MAX_EAGER_CALLS", 0
        )
        monkeypatch.setattr("csp_backend.constraints.automaton.MAX_EXAMINED_TRANSITIONS", 0)
        monkeypatch.setattr(
            "csp_backend.backends.native.lowering.handlers.no_overlap.MAX_PAIRWISE_TASKS", 0
        )
    if request.param == "bounds":
        monkeypatch.setattr(timetables, "MAX_EAGER_TASKS", 0)
        monkeypatch.setattr(disjunctive, "MAX_PAIRWISE_OPTIONAL_TASKS", 3)
        monkeypatch.setattr(disjunctive, "MAX_CONDITIONAL_PRECEDENCES", 1)
        for module in sums, definitions:
            monkeypatch.setattr(module, "MAX_FLAT_TERMS", 2)
            monkeypatch.setattr(module, "TREE_DEGREE", 2)
        monkeypatch.setattr(network, "MAX_BITS", 0)
        monkeypatch.setattr(network, "MAX_TOTAL_BITS", 6)
        monkeypatch.setattr(definitions, "MAX_AUXILIARY_BITS", 0)
        monkeypatch.setattr(relations, "MAX_MASK_WORDS", 0)


def check_optimum(csp, objective):
    csp = replace(csp, objective=objective)
    rows = [
        row for row in itertools.product(*csp.domains) if not find_violation(csp, np.array(row))
    ]
    best = (max if objective.maximize else min)(map(objective.evaluate, rows), default=None)
    result = solve(csp)
    assert (result.status, result.objective) == ("optimal" if rows else "unsat", best), (
        csp.constraints
    )


def check_against_brute_force(generator, seed):
    rng = random.Random(seed)
    domains = tuple(draw_domain(rng) for _ in range(N_VARIABLES))
    generators = [generator, *rng.choices(GENERATORS, k=rng.choice([0, 0, 1]))]
    csp = CSP(tuple("abcd"), domains, tuple(generate(rng, domains) for generate in generators))
    expected = [
        row for row in itertools.product(*domains) if not find_violation(csp, np.array(row))
    ]
    for _ in range(2):
        strategy = draw_strategy(rng)
        actual = sorted(tuple(solution.values()) for solution in solutions(csp, strategy))
        assert actual == expected, (seed, strategy, domains, csp.constraints)
    assert count(csp) == len(expected)
    assert solve(csp).status == ("sat" if expected else "unsat")
    if expected and seed % 3 == 0:
        check_optimum(csp, Objective(draw_term(rng, 2), rng.random() < 0.5))
    assert np.isfinite(list(features(csp).values())).all()


@pytest.mark.parametrize("generator", GENERATORS)
def test_solutions_match_brute_force(generator, lowering_mode):
    for seed in range(N_SEEDS * (4 if generator is draw_intension else 1)):
        check_against_brute_force(generator, seed)


@pytest.mark.parametrize("generator", GENERATORS)
def test_xcsp3_round_trip_preserves_solutions(generator):
    for seed in range(N_SEEDS):
        rng = random.Random(seed)
        domains = tuple(draw_domain(rng) for _ in range(N_VARIABLES))
        csp = CSP(tuple("abcd"), domains, (generator(rng, domains),))
        assert enumerate_solutions(parse_text(write_to_string(csp))) == enumerate_solutions(csp), (
            csp.constraints
        )


def test_every_constraint_type_has_a_handler_or_a_decomposition():
    modules = pkgutil.iter_modules(constraints.__path__, "csp_backend.constraints.")
    constraint_types = {
        value
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, type)
        and issubclass(value, Constraint)
        and value.__module__ == module.name
    }
    primitive_types = {cls for cls in constraint_types if cls.decompose is Constraint.decompose}
    assert primitive_types <= HANDLERS.keys() <= constraint_types
    assert primitive_types <= WRITERS.keys() <= constraint_types
    rng, domains = random.Random(0), [range(3)] * N_VARIABLES
    assert primitive_types <= {type(generate(rng, domains)) for generate in GENERATORS}
