"""The job shop ft10, whose optimum is 930, a flexible job shop, and a loose cumulative."""

from benchmarks.common import measure_min_seconds
from benchmarks.csp_backend.everyday_models import build_flexible_job_shop, build_loose_resource
from csp_backend import solve
from examples.job_shop import LENGTHS, MACHINES, build_job_shop


def main(seconds: float = 5, seeds: int = 3) -> None:
    for seed in range(seeds):
        result = solve(build_job_shop(MACHINES, LENGTHS)[0], time_limit=seconds, seed=seed)
        best_found_at = result.history[-1][0]
        print(
            f"ft10, seed {seed}: {result.objective} after {best_found_at:.2f} s, {result.status}",
            flush=True,
        )
    for seed in range(seeds):
        result = solve(build_flexible_job_shop(seed=seed), "chain", time_limit=seconds)
        print(f"Flexible job shop {seed}, native: tardiness {result.objective}", flush=True)
    for n_tasks in 1000, 10_000:
        model = build_loose_resource(n_tasks)
        elapsed = measure_min_seconds(lambda model=model: solve(model, time_limit=20), repeats=1)
        print(f"A loose cumulative of {n_tasks} tasks: {elapsed:.2f} s", flush=True)
