import math
from collections import Counter

import numpy as np
import pytest

from hh_core.labelling.frugal import PROBE_FRACTION, AdaptiveCapping

SOLVERS, CUTOFF = list("abcde"), 1000.0


def replay_runs(policy, table, crashing=()):
    """The runs that the policy asks for, as (instance, solver, cost, limit)."""
    runs = []
    for instance in policy.shuffle_instances(range(len(table))):
        while run := policy.choose_run(instance):
            solver, cap = run
            runtime = table[instance][SOLVERS.index(solver)]
            limit = math.inf if solver in crashing else cap
            runs.append((instance, solver, runtime if runtime < cap else math.inf, limit))
            policy.record_run(*runs[-1])
    return runs


def test_after_a_win_the_others_run_only_as_long_as_the_best_took():
    runs = replay_runs(AdaptiveCapping(SOLVERS, CUTOFF), [[400, 160, 900, math.inf, 180]])
    assert [run[3] for run in runs[:5]] == [PROBE_FRACTION * CUTOFF] * 5
    assert runs[5:7] == [(0, "a", 400, CUTOFF), (0, "b", 160, 400)]
    assert all(limit == 160 for *_, limit in runs[7:]) and len(runs) == 10


def test_an_unsolved_instance_is_abandoned_but_not_for_crashes():
    for crashing in ("", "ab"):
        runs = replay_runs(AdaptiveCapping(SOLVERS, CUTOFF), [[math.inf] * 5] * 50, crashing)
        full = Counter(instance for instance, _, _, limit in runs if limit == CUTOFF)
        assert len(full) == 50 and set(full.values()) == {1, 2, 3}


def test_the_solver_that_wins_where_another_fails_goes_next():
    table = np.full((60, 5), np.inf)
    table[:40, :3], table[40:, 4] = 100, 100
    runs = replay_runs(AdaptiveCapping(SOLVERS, CUTOFF), table)
    assert len({instance for instance, _, cost, _ in runs if cost == 100}) > 50


@pytest.mark.parametrize("fraction", [0.4, 1])
def test_a_resumed_labelling_repeats_no_run(fraction):
    table = np.random.default_rng(0).lognormal(5, 3, (80, 5))
    runs, resumed = (
        replay_runs(AdaptiveCapping(SOLVERS, CUTOFF), table),
        AdaptiveCapping(SOLVERS, CUTOFF),
    )
    kept = runs[: int(fraction * len(runs))]
    for run in reversed(kept):
        resumed.record_run(*run)
    rest = replay_runs(resumed, table)
    assert not set(rest) & set(kept) and bool(rest) == (fraction < 1)
    spent = sum(min(cost, limit) for *_, cost, limit in runs)
    assert spent < 0.5 * table.clip(max=CUTOFF).sum()


def test_of_two_solvers_each_is_seen_to_win():
    table = np.where(np.eye(2)[np.arange(80) % 2], 100, np.inf)
    runs = replay_runs(AdaptiveCapping(SOLVERS[:2], CUTOFF), table)
    assert min(Counter(solver for _, solver, cost, _ in runs if cost == 100).values()) >= 15
