"""CP-SAT's model has the solutions and the optimum that brute force finds.

The worker's code runs in this process, as starting a process for each model would be slow.
"""

import itertools
import os
import random
from dataclasses import replace

import numpy as np
import pytest

from csp_backend import CSP
from csp_backend.backends.cp_sat.flattening import flatten_model
from csp_backend.backends.cp_sat.messages import SolveRequest
from csp_backend.backends.cp_sat.parameters import format_repeatable_search
from csp_backend.backends.cp_sat.worker import CpSatSearch, TranslatedModel
from csp_backend.constraints.table import Table
from csp_backend.modelling.checking import find_violation
from csp_backend.modelling.problem import Objective
from tests.csp_backend.mixed_models import RandomModel
from tests.csp_backend.test_brute_force import GENERATORS, N_VARIABLES, draw_domain, draw_term

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 200))


def run_episode(csp, seed):
    """Return the last solution, after checking that each bound holds for it."""
    steps, events = flatten_model(csp), []
    with pytest.raises(StopIteration) as stop:
        while True:
            next(steps)
    request = SolveRequest(0, format_repeatable_search(seed))
    CpSatSearch(TranslatedModel(stop.value.value), request, events.append).solve_model()
    assert events[-1].kind == "finished", (seed, events[-1].message, csp.domains, csp.constraints)
    solution = events[-1].solution
    assert solution is None or all(event.lower_bound <= solution.cost for event in events)
    return solution


def check_translation(csp, rows, seed):
    """`rows` are all the solutions. CP-SAT must find no other, a sample of them, and the best."""
    context, n_variables = (seed, csp.domains, csp.constraints), len(csp.names)
    tuples = np.array(rows, np.int64).reshape(-1, n_variables)
    is_new = Table(np.arange(n_variables)[None], tuples, supports=False)
    others = replace(csp, constraints=(*csp.constraints, is_new), constraint_groups={})
    assert run_episode(others, seed) is None, context
    for row in random.Random(seed).sample(rows, min(len(rows), 3)):
        is_row = Table(is_new.scopes, np.array([row]))
        fixed = replace(others, constraints=(*csp.constraints, is_row))
        assert run_episode(fixed, seed) is not None, (row, *context)
    if rows and csp.objective:
        sign = -1 if csp.objective.maximize else 1
        best = min(sign * csp.objective.evaluate(row) for row in rows)
        assert run_episode(csp, seed).cost == best, context


@pytest.mark.parametrize("generator", GENERATORS)
def test_each_constraint_matches_brute_force(generator):
    for seed in range(ROUNDS // 10):
        rng = random.Random(seed)
        domains = tuple(draw_domain(rng) for _ in range(N_VARIABLES))
        constraint = generator(rng, domains)
        objective = Objective(draw_term(rng, 2), rng.random() < 0.5)
        csp = CSP(tuple("abcd"), domains, (constraint,), objective=objective)
        rows = [
            row for row in itertools.product(*domains) if not find_violation(csp, np.array(row))
        ]
        check_translation(csp, rows, seed)


def test_mixed_models_match_their_oracles():
    for seed in range(ROUNDS):
        case = RandomModel(seed)
        check_translation(case.model.build(), case.enumerate_solutions(), seed)
