"""MarkovSearch implements pymoo's Algorithm interface, validates its input, and reports errors."""

import copy
import itertools
import pickle

import numpy as np
import pytest
from pymoo.constraints.as_obj import ConstraintsAsObjective
from pymoo.constraints.as_penalty import ConstraintsAsPenalty
from pymoo.constraints.eps import AdaptiveEpsilonConstraintHandling
from pymoo.core.algorithm import MetaAlgorithm
from pymoo.core.evaluator import Evaluator
from pymoo.core.problem import ElementwiseProblem
from pymoo.core.termination import TerminateIfAny
from pymoo.operators.sampling.rnd import FloatRandomSampling
from pymoo.optimize import minimize
from pymoo.problems import get_problem
from pymoo.termination import get_termination
from pymoo.termination.default import DefaultSingleObjectiveTermination

from pymoo_hh import Heuristic, HeuristicError, MarkovSearch, ObjectProblem


def compute_cost(rows):
    return 1.0 + sum(x * x for row in rows for x in row)


def compute_costs(rows):
    return compute_cost(rows), compute_cost([[x - 1 for x in row] for row in rows])


def create_start(rng):
    return [[5.0], rng.normal(5, 1, 2).tolist()]  # ragged, so it cannot be a NumPy array


def add_noise(rows, rng, strength):
    return [[x + strength * rng.normal() for x in row] for row in rows]


def blend_rows(rows, other, rng):
    return [rows[0], other[1]]


PROBLEM, POOL = ObjectProblem(compute_cost, create_start), [add_noise, blend_rows]


def run_search(termination=("n_evals", 200), problem=PROBLEM, pool=POOL, **options):
    return minimize(problem, MarkovSearch(pool), termination, seed=1, **options)


def test_seed_reproduces_the_run_and_result_is_the_original_object():
    evaluated = []
    first = run_search(
        problem=ObjectProblem(lambda x: evaluated.append(x) or compute_cost(x), create_start)
    )
    assert len(evaluated) == 200 + 1  # the result is verified
    assert first.X is min(evaluated, key=compute_cost) and [compute_cost(first.X)] == first.F
    assert (
        run_search().X
        == first.X
        != minimize(PROBLEM, MarkovSearch(POOL), ("n_evals", 200), seed=2).X
    )


@pytest.mark.parametrize("problem", [PROBLEM, ObjectProblem(compute_costs, create_start, n_obj=2)])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda a: pickle.loads(pickle.dumps(a))])
def test_checkpoint_resumes_exactly_and_independently_of_the_original(problem, duplicate):
    uninterrupted = run_search(problem=problem)
    search = MarkovSearch(POOL).setup(problem, termination=("n_evals", 200), seed=1)
    while search.evaluator.n_eval < 103:
        search.next()
    checkpoint = duplicate(search)
    for algorithm in (search, checkpoint):
        assert np.array_equal(algorithm.run().F, uninterrupted.F)
        assert algorithm.trace.equals(uninterrupted.algorithm.trace)
        assert np.array_equal(
            algorithm.transition_matrix, uninterrupted.algorithm.transition_matrix
        )


def test_finished_run_resumes_only_with_a_new_termination():
    search = run_search().algorithm
    with pytest.raises(ValueError, match="ended after 200 evaluations"):
        minimize(PROBLEM, search, ("n_evals", 300))
    search.termination = get_termination("n_evals", 300)
    assert minimize(PROBLEM, search).algorithm.evaluator.n_eval == 300


@pytest.mark.parametrize("uses_evaluator", [True, False])
def test_ask_and_tell_give_the_same_run(uses_evaluator):
    search = MarkovSearch(POOL).setup(PROBLEM, termination=("n_evals", 200), seed=1)
    while search.has_next():
        infills = search.ask()
        if uses_evaluator:
            search.evaluator.eval(PROBLEM, infills)
        else:
            infills[0].F = np.array([compute_cost(infills[0].X)])
        search.tell(infills=infills)
    assert search.result().X == run_search().X


def test_custom_evaluator_receives_every_solution():
    recorded = []
    res = run_search(evaluator=Evaluator(callback=lambda pop: recorded.append(pop[0].F[0])))
    assert len(recorded) == 200 and min(recorded) == res.F[0] == run_search().F[0]


def test_terminations():
    assert run_search(("n_gen", 30)).algorithm.evaluator.n_eval == 30
    assert run_search(("fmin", 1.1)).F[0] <= 1.1
    time_or_evaluations = TerminateIfAny(
        get_termination("time", 60), get_termination("n_evals", 40)
    )
    assert run_search(time_or_evaluations).algorithm.evaluator.n_eval == 40
    for termination in (None, DefaultSingleObjectiveTermination(ftol=0.01)):
        res = run_search(termination)
        assert res.F[0] < 1.01 and res.algorithm.evaluator.n_eval < 50_000


def test_callback_runs_each_generation_and_can_terminate():
    recorded = []

    def callback(search):
        recorded.append(search.opt[0].F[0])
        assert compute_cost(search.opt[0].X) == recorded[-1] <= compute_cost(search.pop.get("X")[0])
        if len(recorded) == 50:
            search.termination.terminate()

    res = run_search(callback=callback)
    assert (
        len(recorded) == 51
        and recorded == sorted(recorded, reverse=True)
        and recorded[-1] == res.F[0]
    )


def test_history():
    res = run_search(("n_evals", 20), save_history=True)
    assert [len(algorithm.trace) for algorithm in res.history] == list(range(20))
    assert res.history[-1].opt[0].X is res.X


def test_verbose_prints_new_bests_and_not_every_call(capsys):
    res = run_search(("n_evals", 3000), verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert "f_min" in lines[1] and 50 < len(lines) < 300
    _, n_evals, best, operator = (cell.strip() for cell in lines[-1].split("|"))
    assert (int(n_evals), float(best)) == (3000, pytest.approx(res.F[0]))
    assert operator in ("add_noise", "blend_rows")


def test_progress_bar_reaches_one():
    assert run_search(progress=True).algorithm.display.progress._max == 1


def test_start_is_the_first_initial_solution():
    initial = [[0.0], [0.0, 0.0]]
    assert (
        minimize(PROBLEM, MarkovSearch(POOL, start=initial), ("n_evals", 50), seed=1).X is initial
    )


@pytest.mark.parametrize(
    "options", [{"sampling": FloatRandomSampling()}, {"sampling": np.ones((1, 3))}]
)
def test_any_pymoo_problem_can_be_searched(options):
    search = MarkovSearch([lambda x, rng: x + rng.normal(0, 0.05, 3)], **options)
    res = minimize(get_problem("sphere", n_var=3), search, ("n_evals", 300), seed=1)
    assert res.F[0] < 0.01 and res.X.shape == (3,)


def create_failing_pool(call_index, error, recorded):
    def failing_heuristic(rows, rng):
        if len(recorded) == call_index:
            raise error
        recorded.append(add_noise(rows, rng, 1))
        return recorded[-1]

    return [failing_heuristic]


def test_ctrl_c_returns_the_best_so_far():
    recorded = []
    with pytest.warns(UserWarning, match="interrupted"):
        res = run_search(pool=create_failing_pool(60, KeyboardInterrupt, recorded))
    assert res.X is min(recorded, key=compute_cost) and res.message == "interrupted"


def test_heuristic_error_names_the_heuristic_and_keeps_the_best_solution():
    recorded = []
    with pytest.raises(
        HeuristicError, match="'failing_heuristic' failed: KeyError: 'depot'"
    ) as caught:
        run_search(pool=create_failing_pool(60, KeyError("depot"), recorded))
    assert caught.value.result.X is min(recorded, key=compute_cost)
    assert isinstance(caught.value.__cause__, KeyError)


def modify_in_place(rows, rng):
    rows[0][0] += 1
    return rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": [lambda rows, rng: None]}, "'<lambda>' failed.*returned None"),
        ({"pool": [modify_in_place]}, "'modify_in_place' failed.*must modify a deep copy"),
        ({"pool": {"odd": lambda rows, rng: 3}}, "evaluating the solution from heuristic 'odd'"),
        ({"problem": ObjectProblem(compute_costs, create_start)}, "from the start failed.*n_obj=1"),
        ({"problem": ObjectProblem(lambda rows: None, create_start)}, "cost is None"),
        ({"problem": ObjectProblem(compute_cost, lambda: 1)}, "the start failed: TypeError"),
    ],
)
def test_error_names_the_failing_function(options, message):
    with pytest.raises(HeuristicError, match=message):
        run_search(**options)


@pytest.mark.parametrize(
    ("create", "error", "message"),
    [
        (lambda: MarkovSearch([]), ValueError, "empty"),
        (lambda: MarkovSearch(add_noise), TypeError, "list or a dict"),
        (lambda: MarkovSearch(POOL, sead=1), TypeError, "'sead'"),
        (lambda: MarkovSearch(POOL, learning="deep"), ValueError, "unknown learning"),
        (
            lambda: MarkovSearch([compute_cost]),
            TypeError,
            r"'compute_cost' must take \(solution, rng\)",
        ),
        (lambda: MarkovSearch([Heuristic(modify_in_place, "combine")]), TypeError, "other"),
        (lambda: Heuristic(add_noise, "mutate"), ValueError, "unknown kind 'mutate'"),
        (lambda: Heuristic("perturb", add_noise), TypeError, "must be a function"),
        (lambda: MarkovSearch([Heuristic(add_noise, "destroy")]), ValueError, "has no repair"),
        (lambda: MarkovSearch([Heuristic(add_noise, "repair")]), ValueError, "follows no destroy"),
        (
            lambda: MarkovSearch([Heuristic(add_noise, "destroy", repairs=["x"])]),
            ValueError,
            "contains 'x'",
        ),
        (lambda: run_search(problem=get_problem("sphere")), ValueError, "no initial solution"),
        (lambda: MarkovSearch(POOL).table, AttributeError, "res.algorithm"),
    ],
)
def test_invalid_input_is_rejected(create, error, message):
    with pytest.raises(error, match=message):
        create()


def pop_from_shallow_copy(rows, rng):
    rows = rows.copy()
    return rows, rows[0].pop()


def append_decremented(partial, rng):
    rows, item = partial
    rows[0].append(item - 1)
    return rows


@pytest.mark.parametrize("destroy", [pop_from_shallow_copy, lambda rows, rng: (rows.copy(), 5)])
def test_modification_through_a_shallow_copy_is_detected_and_reverted(destroy):
    pool = [Heuristic(destroy, "destroy", "drop"), Heuristic(append_decremented, "repair")]
    problem = ObjectProblem(lambda rows: sum(map(sum, rows)), lambda rng: [[1, 2], [3]])
    with pytest.raises(HeuristicError, match="'drop' or its repair") as caught:
        run_search(problem=problem, pool=pool)
    assert caught.value.result.X == [[1, 2], [3]] and caught.value.result.F == 6


def test_a_heuristic_may_fill_a_cache_in_its_argument():
    def step(state, rng):
        state["cache"] = rng.random()
        return {"x": state["x"] - 1}

    res = run_search(problem=ObjectProblem(lambda state: abs(state["x"]), {"x": 9}), pool=[step])
    assert res.F == 0


def create_aliasing_heuristic(rows_type):
    """It writes through a shallow copy, or a view, in one call of 20."""
    calls = itertools.count(1)

    def decrement(rows, rng):
        is_shallow = next(calls) % 20 == 0
        rows = rows[:] if is_shallow else rows_type(copy.deepcopy(rows))
        rows[0][0] += 7 if is_shallow else -1
        return rows

    return decrement


class FirstEntry(ElementwiseProblem):
    def _evaluate(self, x, out, *args, **kwargs):
        out["F"] = x[0][0]


@pytest.mark.parametrize("uses_ask_and_tell", [False, True])
@pytest.mark.parametrize(
    ("problem", "rows_type"),
    [
        (ObjectProblem(lambda rows: rows[0][0], None), list),
        (ObjectProblem(lambda rows: rows[0][0], None), np.array),
        (ObjectProblem(lambda rows: (rows[0][0], rows[0][0]), None, n_obj=2), list),
        (FirstEntry(n_var=1), np.array),
    ],
)
def test_result_that_was_modified_after_its_evaluation_raises(
    problem, rows_type, uses_ask_and_tell
):
    search = MarkovSearch([create_aliasing_heuristic(rows_type)], start=rows_type([[0.0]]))
    search.setup(problem, termination=("n_evals", 22), seed=1)
    with pytest.raises(HeuristicError, match="changed after its evaluation") as caught:
        while uses_ask_and_tell:
            search.tell(search.evaluator.eval(problem, search.ask()))
        search.run()
    result = caught.value.result
    solution = result.X if problem.n_obj == 1 else result.X[0]
    assert solution[0][0] == result.F.ravel()[0]


def test_modified_violation_of_the_result_raises():
    problem = ObjectProblem(lambda rows: rows[1][0], [[0], [0]], violation=lambda rows: rows[0][0])
    search = MarkovSearch([lambda rows, rng: [rows[0], [rows[1][0] - 1]]])
    search.setup(problem, termination=("n_evals", 20), seed=1).next()
    problem.start[0][0] = 1
    with pytest.raises(HeuristicError, match="changed after its evaluation") as caught:
        search.result()
    assert caught.value.result.X == [[0], [0]]


def test_failing_cost_keeps_the_best_solution():
    evaluated = []

    def fail_after_50_calls(rows):
        if len(evaluated) == 50:
            raise OSError("simulator is down")
        evaluated.append(rows)
        return compute_cost(rows)

    for n_evals in (50, 200):
        evaluated.clear()
        with pytest.raises(HeuristicError, match="simulator is down") as caught:
            run_search(("n_evals", n_evals), ObjectProblem(fail_after_50_calls, create_start))
        assert caught.value.result.X is min(evaluated, key=compute_cost)


def test_adaptive_constraint_handling_is_rejected():
    wrapped = AdaptiveEpsilonConstraintHandling(MarkovSearch(POOL))
    with pytest.raises(TypeError, match="cannot run inside AdaptiveEpsilonConstraintHandling"):
        minimize(PROBLEM, wrapped, ("n_evals", 50))


def test_algorithm_wrapper_receives_every_evaluation():
    class CountingWrapper(MetaAlgorithm):
        def _setup(self, problem, **kwargs):
            self.advance_count = 0

        def _advance(self, infills=None, **kwargs):
            self.advance_count += 1
            super()._advance(infills=infills, **kwargs)

    res = minimize(PROBLEM, CountingWrapper(MarkovSearch(POOL)), ("n_evals", 200), seed=1)
    assert res.algorithm.advance_count == 199 and res.X == run_search().X


def test_problem_wrappers_are_applied():
    problem = ObjectProblem(abs, 9, violation=lambda x: 3 - x)
    pool = [lambda x, rng: x + int(rng.choice([-1, 1]))]
    res = run_search(problem=ConstraintsAsPenalty(problem, penalty=0.5), pool=pool)
    assert (res.X, res.F[0]) == (0, 1.5)
    res = run_search(problem=ConstraintsAsObjective(problem), pool=pool)
    assert {(0, 3), (3, 0)} <= set(map(tuple, res.F))
