"""The solver's cases for `speed`."""

import dataclasses
import itertools
import pickle

import constraint
import numpy as np
from lxml import etree

import csp_backend as csp
from csp_backend import generators
from csp_backend.orderings import choose
from sk_hh.csp import EHH, CSPFeatures, LearnedSolver


def generate_loose_instance(scale: int) -> csp.CSP:
    n = 300 * scale
    return generators.model_b(variables=n, values=9, constraints=3 * n, tightness=0.2, seed=31)


def generate_quasigroups(scale: int) -> list[csp.CSP]:
    return [generators.quasigroup(order=12, holes=75, seed=seed) for seed in range(6 * scale)]


def build_roster_problem(scale: int, solver=None) -> constraint.Problem:
    """Any three consecutive shifts are all different and have a bounded sum."""
    problem, days = constraint.Problem(solver), range(40 * scale)
    problem.addVariables(days, range(8))
    for day in days[2:]:
        problem.addConstraint(constraint.AllDifferentConstraint(), days[day - 2 : day + 1])
        problem.addConstraint(lambda a, b, c: 9 <= a + b + c <= 12, days[day - 2 : day + 1])
    return problem


def build_roster_model(scale: int) -> csp.CSP:
    model = csp.Model()
    shifts = model.array("shift", 40 * scale, range(8))
    for day in range(2, len(shifts)):
        window = shifts[day - 2 : day + 1]
        model.all_different(window)
        model.add(window.sum() >= 9, window.sum() <= 12)
    return model.build()


def build_scheduling_model(scale: int) -> csp.CSP:
    """Minimise the makespan of chains of five tasks that share one cumulative resource."""
    rng, model = np.random.default_rng(31), csp.Model()
    durations, demands = rng.integers(1, 20, (2, 10 * scale, 5))
    starts = model.array("start", durations.shape, range(durations.sum()))
    model.add(starts[:, :-1] + durations[:, :-1] <= starts[:, 1:])
    model.cumulative(starts.ravel(), durations.ravel(), demands.ravel(), 50)
    model.minimize(model.maximum(starts[:, -1] + durations[:, -1]))
    return model.build()


def create_solver_cases(scale: int) -> dict:
    instance, batch, learned = (
        generate_loose_instance(scale),
        generate_quasigroups(scale),
        LearnedSolver(head_start=0),
    )
    csp.write(instance, "instance.xml")

    def bind_to_copy(call, *arguments, **options):
        """Each call gets a copy of the instance, so that its lowering is not cached."""
        return lambda: call(dataclasses.replace(instance), *arguments, **options)

    def take_first_thousand(solutions):
        return list(itertools.islice(solutions, 1000))

    def bind_optimisation(*strategy, **options):
        return lambda: csp.solve(
            build_scheduling_model(scale), *strategy, work_limit=10**8, **options
        )

    build_baseline = "building the model", lambda: build_scheduling_model(scale)
    fixed_strategy_baseline = (
        "a fixed strategy",
        bind_optimisation("dom/blame+strong+restarts+phase"),
    )
    solve_baseline = "`solve`", bind_to_copy(csp.solve)
    pickle_baseline = "`pickle.dumps`", lambda: pickle.dumps(instance)
    search_baseline = (
        "the searches alone",
        lambda: [csp.solve(c, s) for c in batch for s in csp.PORTFOLIO],
    )
    peer = "python-constraint"
    problem_baseline = "building it in python-constraint", lambda: build_roster_problem(scale)
    small_instance = generators.coloring(vertices=9 + scale // 3, edges=14, colors=4, seed=3)
    return {
        "`read`": (lambda: csp.read("instance.xml"), "lxml", lambda: etree.parse("instance.xml")),
        "`write`": (lambda: csp.write(instance, "copy.xml"), *pickle_baseline),
        "`generators.model_b`": (lambda: generate_loose_instance(scale), *pickle_baseline),
        "`Model`": (lambda: build_roster_model(scale), *problem_baseline),
        "`from_problem`": (
            lambda: csp.from_problem(build_roster_problem(scale)),
            *problem_baseline,
        ),
        "`Solver`, one solution": (
            lambda: build_roster_problem(scale, csp.Solver()).getSolution(),
            peer,
            lambda: build_roster_problem(scale).getSolution(),
        ),
        "`solutions`, 1,000": (
            lambda: take_first_thousand(csp.solutions(build_roster_model(scale))),
            peer,
            lambda: take_first_thousand(
                build_roster_problem(scale, constraint.BacktrackingSolver()).getSolutionIter()
            ),
        ),
        "`count`": (
            lambda: csp.count(small_instance),
            "`solutions`",
            lambda: list(csp.solutions(small_instance)),
        ),
        "`solve`": (bind_to_copy(csp.solve), "`read`", lambda: csp.read("instance.xml")),
        "`solve`, a Python ordering": (
            bind_to_copy(csp.solve, lambda state: choose(state, 0)),
            *solve_baseline,
        ),
        "`improvements`, the first": (
            lambda: next(csp.improvements(build_scheduling_model(scale))),
            *build_baseline,
        ),
        "`solve`, an objective, 10^8 work": (bind_optimisation(), *fixed_strategy_baseline),
        "The same with `n_jobs=2`": (bind_optimisation(n_jobs=2), *fixed_strategy_baseline),
        "`solve_in_turns`": (
            bind_to_copy(csp.solve_in_turns, [("dom", 1), ("deg", 1)]),
            *solve_baseline,
        ),
        "`prepare`": (bind_to_copy(csp.prepare, csp.PORTFOLIO), *solve_baseline),
        "`features`": (bind_to_copy(csp.features), *solve_baseline),
        "`LearnedSolver.solve`": (bind_to_copy(learned.solve), *solve_baseline),
        "`label`": (lambda: csp.label(batch), *search_baseline),
        "`CSPFeatures.transform`": (lambda: CSPFeatures().transform(batch), *search_baseline),
        "`EHH.fit`, 10 evaluations": (
            lambda: EHH(n_evaluations=10, random_state=0).fit(batch),
            *search_baseline,
        ),
    }
