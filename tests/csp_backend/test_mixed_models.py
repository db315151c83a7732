"""Global constraints on edge-case arguments, against brute force. FUZZ_ROUNDS runs more models."""

import io
import os

import pytest

from csp_backend import improvements, read, solutions, solve, write
from tests.csp_backend.mixed_models import RandomModel

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 200))


@pytest.mark.parametrize("max_bits", [2, 128])
def test_solutions_and_optima_match_brute_force_before_and_after_writing(max_bits, monkeypatch):
    for module in "network", "constraints", "context":
        monkeypatch.setattr(f"csp_backend.backends.native.lowering.{module}.MAX_BITS", max_bits)
    for seed in range(max_bits, max_bits + ROUNDS // 2):
        case = RandomModel(seed)
        rows, built = case.enumerate_solutions(), case.model.build()
        best = case.select_best(map(case.objective, rows), default=None)
        write(built, text := io.StringIO())
        round_trip = read(io.BytesIO(text.getvalue().encode()))
        for csp in built, round_trip:
            assert sorted(tuple(solution.values()) for solution in solutions(csp)) == rows, seed
        result = solve(built, seed=seed, n_jobs=1 + seed % 2)
        assert (result.status, result.objective) == ("optimal" if rows else "unsat", best), seed
        assert [None, *[step.objective for step in improvements(round_trip)]][-1] == best, seed
