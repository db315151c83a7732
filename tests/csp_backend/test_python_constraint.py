import itertools
import math
import operator
import random
import time
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import constraint as pc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csp_backend import ModelError, Solver, count, features, from_problem, label, solutions, solve
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.intension import Intension
from csp_backend.python_constraint import arithmetic, calls, enumeration

BOUNDS = {"Min": operator.ge, "Exact": operator.eq, "Max": operator.le}
INTEGERS = st.lists(st.integers(-4, 6), min_size=1, max_size=4, unique=True)
NUMBERS = st.one_of(
    INTEGERS,
    st.sampled_from([[True, False], list(np.arange(1, 4)), [1, 1, 2], [2**70, 3], [0.1, 0.2, 0.3]]),
    st.lists(
        st.sampled_from([-1.5, 0.1, 0.25, 0.7, 1, 2.0, Fraction(1, 3)]), min_size=1, max_size=4
    ),
)
ANY_VALUES = st.one_of(
    NUMBERS, st.lists(st.sampled_from(["a", "b", None, (1, 2), 1, 1.0]), min_size=1, max_size=4)
)


def build_problem(domains, *constraints, solver=None):
    problem = pc.Problem(solver or Solver())
    for name, values in domains.items():
        problem.addVariable(name, values)
    for each in constraints:
        problem.addConstraint(*each if isinstance(each, tuple) else (each,))
    return problem


def assert_solutions(domains, added, is_satisfied):
    """Compare the solver's solutions with brute force, including the values' types."""
    domains = dict(zip("abc", domains, strict=False))
    found = build_problem(domains, added).getSolutions()
    expected = [values for values in itertools.product(*domains.values()) if is_satisfied(*values)]
    assert Counter(repr(tuple(each.values())) for each in found) == Counter(map(repr, expected))


def round_float(value):
    return round(value, 10) if isinstance(value, float) else value


@pytest.fixture
def analyse_small_constraints(monkeypatch):
    """Translate small constraints as if they were large."""
    monkeypatch.setattr(calls, "MAX_UNANALYSED_ASSIGNMENTS", 0)
    monkeypatch.setattr(arithmetic, "MAX_UNANALYSED_ASSIGNMENTS", 0)


@pytest.mark.parametrize("bound", BOUNDS)
def test_sums_and_products(bound, analyse_small_constraints):
    @settings(max_examples=40)
    @given(
        st.lists(NUMBERS, min_size=3, max_size=3),
        st.sampled_from([None, [2, -1, 1], [0, 3, 1], [0.1, 0.5, 1], [-0.3, 2, 1]]),
        st.sampled_from([0, 1, 3, -2, 0.6, 2.0, 3 - 1e-12, math.inf]),
    )
    def check_example(domains, weights, limit):
        def compute_sum(*values):
            return round_float(sum(map(operator.mul, values, weights or [1, 1, 1])))

        def create_constraint(name, *arguments):
            return getattr(pc, name.format(bound) + "Constraint")(*arguments)

        compare = BOUNDS[bound]
        if any(2**70 in each for each in domains):  # it overflows in arithmetic with NumPy integers
            domains = [[2**70, 3]] * 3
        assert_solutions(
            domains,
            create_constraint("{}Sum", limit, weights),
            lambda *v: compare(compute_sum(*v), limit),
        )
        assert_solutions(
            domains,
            create_constraint("{}Prod", limit),
            lambda *v: compare(round_float(math.prod(v)), limit),
        )
        to_target = create_constraint("Variable{}Sum", "c", ["a", "b"], weights)
        assert_solutions(domains, to_target, lambda a, b, c: compare(compute_sum(a, b), c))
        round_product = round_float if bound == "Exact" else operator.pos
        to_target = create_constraint("Variable{}Prod", "c", ["a", "b"])
        assert_solutions(domains, to_target, lambda a, b, c: compare(round_product(a * b), c))

    check_example()


@settings(max_examples=60)
@given(
    st.lists(ANY_VALUES, min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from([0, 1, 1.5, 2, 3]),
    st.booleans(),
)
def test_equalities_and_sets(domains, same, n, exact):
    domains = domains[:1] * 3 if same else domains
    members, compare = [1, "a", 0.25], operator.eq if exact else operator.ge
    assert_solutions(domains, pc.AllDifferentConstraint(), lambda *v: len(set(v)) == len(v))
    assert_solutions(domains, pc.AllEqualConstraint(), lambda *v: len(set(v)) == 1)
    some = pc.SomeInSetConstraint(members, n, exact)
    assert_solutions(domains, some, lambda *v: compare(sum(x in members for x in v), n))
    some = pc.SomeNotInSetConstraint(members, n, exact)
    assert_solutions(domains, some, lambda *v: compare(sum(x not in members for x in v), n))


def test_high_arity_arithmetic_is_propagated():
    def is_valid_sum(s, e, n, d, m, o, r, y):
        return (
            to_integer(s, e, n, d) + to_integer(m, o, r, e) == to_integer(m, o, n, e, y)
            and s * m > 0
        )

    def to_integer(*digits):
        return sum(digit * 10**position for position, digit in enumerate(digits[::-1]))

    problem = build_problem(
        dict.fromkeys("sendmory", range(10)), is_valid_sum, pc.AllDifferentConstraint()
    )
    assert isinstance(from_problem(problem).constraints[0], Intension)
    assert problem.getSolutions() == [dict(zip("sendmory", [9, 5, 6, 7, 1, 0, 8, 2], strict=True))]


def test_a_long_sum_of_floats_is_propagated_and_keeps_its_solutions():
    domains = {name: [0.1, 0.25, 0.7] for name in range(25)}
    # python-constraint's own preprocessing loses all of these solutions to rounding.
    problem = build_problem(domains, pc.ExactSumConstraint(17.05), solver=Solver(work_limit=10**8))
    assert problem.getSolution() in problem.getSolutions()
    assert len(problem.getSolutions()) == count(from_problem(problem), work_limit=10**8) == 25


def test_coins_in_decimals():
    coins = [Decimal("0.05"), Decimal("0.25"), Decimal("0.5")]
    problem = build_problem(dict.fromkeys("abc", range(21)), pc.ExactSumConstraint(1, coins))
    assert len(problem.getSolutions()) == 9


def test_an_exact_sum_over_negative_values():
    problem = build_problem(dict.fromkeys("ab", (-1, 0, 1)), pc.ExactSumConstraint(0))
    assert sorted(problem.getSolutionsOrderedList(["a", "b"])) == [(-1, 1), (0, 0), (1, -1)]


@pytest.mark.parametrize(
    "text", ["a*2==b", "a + b <= c", "a * b > 6", "2 < a + c < 9", "a != b or c == 1", "a == 2"]
)
def test_strings_give_the_same_answer_twice(text):
    problem = build_problem(dict.fromkeys("abc", range(1, 9)), text)
    assignments = itertools.product(range(1, 9), repeat=3)
    expected = [v for v in assignments if eval(text, dict(zip("abc", v, strict=True)))]
    assert count(from_problem(problem)) == len(expected)
    for _ in range(2):
        assert sorted(problem.getSolutionsAsListDict(["a", "b", "c"])[0]) == expected


def test_arbitrary_names_and_values_are_preserved():
    marker = object()
    domains = {(0, 1): [[1], [2]], None: [marker], 3.5: "xy", frozenset(): [True, False]}
    problem = build_problem(
        domains,
        (lambda items, flag: items == [2] and flag, [(0, 1), frozenset()]),
        (pc.NotInSetConstraint("y"), [3.5]),
    )
    (solution,) = problem.getSolutionIter()
    assert (
        solution == problem.getSolution() == {(0, 1): [2], None: marker, 3.5: "x", frozenset(): 1}
    )
    assert solution[frozenset()] is True


@pytest.mark.parametrize("limits", [{}, {"work_limit": 10**8}])
def test_unconstrained_variables_take_every_value(limits):
    domains = {"a": "xyz", "b": [1, 2, 3], "c": [None], "d": [1, 2], "e": [0.5, 0.5]}
    problem = build_problem(domains, (operator.gt, "bd"), solver=Solver(**limits))
    expected = [v for v in itertools.product(*domains.values()) if v[1] > v[3]]
    assert sorted(problem.getSolutionsOrderedList()) == sorted(expected)


def test_copies_of_one_lambda_keep_their_own_defaults_and_closures():
    problem = build_problem(dict.fromkeys("abcd", range(4)))
    for gap, (first, second) in enumerate(["ab", "bc"], 1):
        problem.addConstraint(lambda x, y, gap=gap: y - x == gap, first + second)
    for other, value in ("a", 0), ("b", 1):
        problem.addConstraint((lambda n: lambda x, y: x + y == n + 2)(value), "d" + other)
    assert problem.getSolutions() == [{"a": 0, "b": 1, "c": 3, "d": 2}]


def test_iteration_is_lazy():
    assert len(next(build_problem(dict.fromkeys(range(20), range(10))).getSolutionIter())) == 20


@pytest.mark.parametrize(("variables", "values"), [(10, 10), (3, 990)])
def test_a_large_predicate_is_not_tabulated(variables, values):
    arguments = []

    def has_sum_seven(*values):
        arguments.append(values)
        return sum(values) == 7

    solution = build_problem(
        dict.fromkeys(range(variables), range(values)), has_sum_seven
    ).getSolution()
    assert (len(solution), sum(solution.values())) == (variables, 7)
    assert len(arguments) < 100_000


def test_a_variable_repeated_in_all_different():
    problem = build_problem(dict.fromkeys("ab", range(3)), (pc.AllDifferentConstraint(), "aba"))
    assert problem.getSolution() is None


class Distinct(pc.Constraint):
    def __call__(self, variables, domains, assignments, forwardcheck=False):
        values = [assignments[name] for name in variables if name in assignments]
        return len(set(values)) == len(values)


class AtMost(pc.MaxSumConstraint):
    def __call__(self, variables, domains, assignments, forwardcheck=False):
        return sum(assignments.get(name, 0) for name in variables) < self._maxsum


def is_increasing(*values):
    assigned = [value for value in values if value is not pc.Unassigned]
    return all(a < b for a, b in itertools.pairwise(assigned))


@pytest.mark.parametrize(
    ("added", "values", "expected"),
    [
        ([Distinct(), *((pc.InSetConstraint([i]), [i]) for i in range(9))], range(14), 120),
        ([AtMost(3)], range(3), 120),
        ([pc.FunctionConstraint(is_increasing, assigned=False)], range(15), 15),
    ],
)
def test_constraints_that_prune_partial_assignments_still_do(added, values, expected):
    problem = build_problem(
        dict.fromkeys(range(14), values), *added, solver=Solver(work_limit=10**7)
    )
    assert len(problem.getSolutions()) == expected


def test_an_error_counts_only_where_no_other_constraint_guards_against_it():
    domains = dict.fromkeys("abc", range(4))
    has_unit_ratio = lambda a, b, c: c / (a - b) == 1  # noqa: E731
    assert len(build_problem(domains, (operator.ne, "ab"), has_unit_ratio).getSolutions()) == 6
    with pytest.raises(ZeroDivisionError):
        build_problem(domains, has_unit_ratio).getSolutions()
    with pytest.raises(TypeError, match="argument"):
        build_problem(domains, lambda a: True).getSolution()


@pytest.mark.parametrize("method", ["getSolution", "getSolutions", "getSolutionIter"])
def test_reaching_a_limit_raises_timeout_error(method):
    pairs = [(operator.ne, pair) for pair in itertools.combinations(range(13), 2)]
    solver = Solver("dom", work_limit=10**5)
    problem = build_problem(dict.fromkeys(range(13), range(12)), *pairs, solver=solver)
    with pytest.raises(TimeoutError):
        list(getattr(problem, method)())


def test_solve_defaults_to_the_solvers_limits():
    csp = from_problem(
        build_problem(dict.fromkeys(range(9), range(9)), pc.AllDifferentConstraint())
    )
    assert Solver(work_limit=1).solve(csp).status == "unknown"
    assert Solver(work_limit=1).solve(csp, work_limit=10**8).status == "sat"


def test_stop_iteration_in_a_function_is_its_error_and_not_the_end_of_its_table():
    problem = build_problem(dict.fromkeys("ab", range(3)), lambda a, b: next(iter(range(a, b))))
    with pytest.raises(RuntimeError, match="StopIteration"):
        problem.getSolution()


def test_the_error_for_an_unconverted_problem_names_from_problem():
    with pytest.raises(TypeError, match="from_problem"):
        solve(pc.Problem())


def test_a_subclass_can_override_the_search():
    class Largest(Solver):
        def solve(self, csp, **limits):
            return solve(csp, "dom+max", **limits)

    assert build_problem({"a": range(5)}, solver=Largest()).getSolution() == {"a": 4}


def test_conversion_does_not_modify_the_problem():
    problem = build_problem(dict.fromkeys("ab", range(5)), "a + b <= 1", (lambda a: a > 0, "a"))
    csp = from_problem(problem)
    assert list(solutions(csp)) == [{"a": 1, "b": 0}]
    assert (len(problem._constraints), problem._variables["a"]) == (1, [0, 1, 2, 3, 4])
    problem.addConstraint(pc.InSetConstraint([9]), "b")
    assert solve(from_problem(problem)).status == "unsat"


def test_a_converted_problem_is_described_and_labelled(tmp_path):
    domains = dict.fromkeys("abcd", ("x", "y", "z"))
    csp = from_problem(build_problem(domains, (lambda a, b: a < b, "ab"), (Distinct(), "bcd")))
    labels = label({"mine": csp}, tmp_path, strategies=["dom"], work_limit=10**6)
    assert dict(labels.features.loc["mine"]) == features(csp)
    assert labels.runtimes.loc["mine", "dom"] < 10**6


def test_copies_of_a_lambda_keep_their_own_variables_and_bounds():
    def find_solutions(solver):
        problem = pc.Problem(solver)
        for name, values in zip("abcd", [range(9), range(-9, 0), range(9), range(8)], strict=True):
            problem.addVariable(name, values)
        for scope in "abc", "bca", "cad", "dac":
            problem.addConstraint(lambda unused, x, y: x % 4 + y // 3 >= 2, scope)
        return sorted(sorted(each.items()) for each in problem.getSolutions())

    assert find_solutions(Solver()) == find_solutions(pc.BacktrackingSolver()) != []


@pytest.mark.parametrize("size", [6, 10**4])  # a table; a term, with too many solutions to filter
def test_a_bound_that_is_lowered_between_solutions_holds_and_prunes(size):
    best, solver = [3 * size], Solver("dom+max", work_limit=10**7)
    problem = build_problem(dict.fromkeys("ab", range(size)), solver=solver)
    problem.addConstraint(lambda a, b: a + b < best[0])
    for solution in problem.getSolutionIter():
        assert solution["a"] + solution["b"] < best[0]
        best[0] = (solution["a"] + solution["b"] + 1) // 2
    assert solution == {"a": 0, "b": 0}


@pytest.mark.parametrize("capacity", [0, 10**6])
def test_a_change_repeats_no_solution_and_loses_none(capacity, monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_STORED_VALUES", capacity)
    forbidden = set()
    domains = {"a": [[0], [1], [2]], "b": range(300, 305)}
    solutions = build_problem(domains, lambda a, b: b not in forbidden).getSolutionIter()
    first = [next(solutions), next(solutions)]
    forbidden.update({300, 301, 302, 303, 304} - {each["b"] for each in first})
    found = [(each["a"], each["b"]) for each in (*first, *solutions)]
    assert sorted(found) == [
        v for v in itertools.product(*domains.values()) if v[1] not in forbidden
    ]


def test_all_different_over_mixed_domains_is_one_constraint():
    words = [f"w{i}" for i in range(6)]
    domains = {"a": words[:3], "b": words[1:4], "c": [1, "w1", 2.0], "d": [1, 2]}
    csp = from_problem(build_problem(domains, pc.AllDifferentConstraint()))
    assert [type(each) for each in csp.constraints] == [AllDifferent]
    assert count(csp) == sum(len(set(v)) == 4 for v in itertools.product(*domains.values()))


def test_a_constraint_may_read_a_variable_outside_its_scope():
    class BelowC(pc.Constraint):
        def __call__(self, variables, domains, assignments, forwardcheck=False):
            return all(assignments.get(v, -1) < assignments.get("c", 9) for v in variables)

    problem = build_problem(dict.fromkeys("cab", range(3)), (BelowC(), "ab"))
    assert len(problem.getSolutions()) == 5


def test_the_time_limit_covers_conversion(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    pairs = [(operator.ne, pair) for pair in itertools.pairwise(range(9))]
    problem = build_problem(dict.fromkeys(range(9), range(2)), *pairs, solver=Solver(time_limit=3))
    with pytest.raises(TimeoutError, match="before the search"):
        problem.getSolution()


@pytest.mark.parametrize("bound", BOUNDS)
def test_preprocessing_keeps_every_solution_of_sums_and_products(bound):
    """The cases include negative products, negative multipliers and repeated variables."""
    rng, compare = random.Random(0), BOUNDS[bound]
    for _ in range(40):
        pool = rng.choice(
            [range(-4, 5), range(1, 6), [-1.5, 0.25, 0.5, 1, 2], [0.1, 0.2, 0.3, 0.7]]
        )
        domains = {name: rng.sample(pool, 3) for name in "abc"}
        x, y, z = scope = rng.choice(["abc", "abc", "aab", "aba"])
        weights = rng.choice([None, None, [2, -1, 1], [2, 3, 1]])
        u, v, w = weights or [1, 1, 1]
        point = {name: rng.choice(values) for name, values in domains.items()}
        total, product = f"{u} * {x} + {v} * {y} + {w} * {z}", f"{x} * {y} * {z}"
        total_limit, product_limit = (round(eval(each, point), 10) for each in (total, product))
        cases = {
            "{}Sum": ((total_limit, weights), total, repr(total_limit)),
            "{}Prod": ((product_limit,), product, repr(product_limit)),
            "Variable{}Sum": ((z, [x, y], weights), f"{u} * {x} + {v} * {y}", z),
        }
        if not isinstance(total_limit, float) and 0.5 not in pool:
            cases["Variable{}Prod"] = (z, [x, y]), f"{x} * {y}", z
        for name, (arguments, left, right) in cases.items():
            original = getattr(pc, name.format(bound) + "Constraint")(*arguments)
            get_sides = eval(f"lambda a, b, c: (round({left}, 10), {right})")
            expected = [p for p in itertools.product(*domains.values()) if compare(*get_sides(*p))]
            found = build_problem(domains, (original, scope)).getSolutionsOrderedList(list("abc"))
            assert sorted(found) == sorted(expected), (name, arguments, scope, domains)


@pytest.mark.parametrize(
    ("domains", "original", "expected"),
    [
        (dict.fromkeys(range(25), (0.1, 0.25, 0.7)), pc.ExactSumConstraint(17.05), 25),
        (dict.fromkeys(range(3), (0.1,)), pc.MaxSumConstraint(0.3), 1),
        ({"a": [-2, -3], "b": [2, 3]}, pc.ExactProdConstraint(-6), 2),
        ({"a": [-2, -3], "b": [2, 3]}, "a * b == -6", 2),
        ({"a": [-2], "b": [2, 3], "c": [-4]}, "a + a == c", 2),
    ],
)
def test_solutions_deleted_by_another_solver_are_reported(domains, original, expected):
    problem = build_problem(domains, original)
    assert len(problem.getSolutions()) == count(from_problem(problem)) == expected
    problem.setSolver(pc.OptimizedBacktrackingSolver())
    assert problem.getSolution() is None
    with pytest.raises(ModelError, match=r"preprocessing of \w+Constraint may have deleted"):
        from_problem(problem)
    problem.setSolver(Solver())
    with pytest.raises(ModelError, match="may have deleted"):
        problem.getSolution()


@pytest.mark.parametrize(("values", "limit"), [([0.1, 0.2, 0.4], 0.75), ([1, 2], 0)])
def test_the_solver_can_replace_another_after_a_search(values, limit):
    domains, original = dict.fromkeys("abc", values), pc.MaxSumConstraint(limit)
    problem = build_problem(domains, original, solver=pc.BacktrackingSolver())
    expected = sorted(problem.getSolutionsOrderedList(list("abc")))
    problem.setSolver(Solver())
    assert sorted(problem.getSolutionsOrderedList(list("abc"))) == expected


@pytest.mark.filterwarnings("ignore:.*ParallelSolver")
@pytest.mark.parametrize(
    ("solver", "method"),
    [
        (pc.OptimizedBacktrackingSolver(), "getSolution"),
        (pc.BacktrackingSolver(), "getSolution"),
        (pc.RecursiveBacktrackingSolver(), "getSolution"),
        (pc.BacktrackingSolver(), "getSolutions"),
        (pc.ParallelSolver(), "getSolutions"),
        (pc.ParallelSolver(process_mode=True), "getSolutions"),
    ],
)
def test_a_problem_is_converted_whole_after_another_solver(solver, method):
    added = "a % 3 != b", "a + b + c <= 9", "c > 0", (pc.AllDifferentConstraint(), "abc")
    domains = dict.fromkeys("abc", range(7))
    problem = build_problem(domains, *added, (pc.NotInSetConstraint([2]), "b"), solver=solver)
    before = from_problem(problem)
    assert getattr(problem, method)()
    after = from_problem(problem)
    assert after.n_constraints == before.n_constraints
    problem.setSolver(Solver())
    assert count(before) == count(after) == len(problem.getSolutions()) > 50


def test_a_constraint_given_as_source_code_is_compiled():
    original = pc.CompilableFunctionConstraint("def is_less(a, b): return a < b")
    assert count(from_problem(build_problem(dict.fromkeys("ab", range(4)), original))) == 6


UPPER_BOUND = 0


def test_a_bound_read_through_a_builtin_may_change_between_solutions(monkeypatch):
    monkeypatch.setitem(globals(), "UPPER_BOUND", 9)
    problem = build_problem(
        dict.fromkeys("ab", range(5)), lambda a, b: a < globals()["UPPER_BOUND"]
    )
    iterator = problem.getSolutionIter()
    next(iterator)
    monkeypatch.setitem(globals(), "UPPER_BOUND", 1)
    assert {solution["a"] for solution in iterator} == {0}


@pytest.mark.parametrize(
    "text", ["a + b < 20000", "a + b > 20000", "a * b < 10**8", "16384 > a", "2 < a + b < 20000"]
)
def test_a_strict_comparison_with_a_large_constant_excludes_equality(text):
    values = [1, 10000, 16384]
    expected = [(a, b) for a in values for b in values if eval(text, {"a": a, "b": b})]
    problem = build_problem(dict.fromkeys("ab", values), text)
    assert sorted(problem.getSolutionsOrderedList(["a", "b"])) == expected
