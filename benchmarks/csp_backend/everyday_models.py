"""Models as a planner would write them: a nurse roster, a flexible job shop and one resource."""

from typing import Literal

import numpy as np

from csp_backend import Model

OFF, EARLY, LATE, NIGHT = range(4)
SHIFT_NAMES = {EARLY: "early", LATE: "late", NIGHT: "night"}

type Fault = Literal["nights", "leave", "weekends"]

#: For each fault of `build_roster`, groups that cannot hold together. Other conflicts may exist.
ROSTER_CONFLICTS: dict[Fault, set[str]] = {
    "nights": {"night cover", "night limit"},
    "leave": {"annual leave", "senior on every night"},
    "weekends": {"early cover", "late cover", "night cover", "weekend limit"},
}


def build_roster(
    n_nurses: int = 30, n_days: int = 28, seed: int = 0, fault: Fault | None = None
) -> Model:
    """Return a roster with 20 constraint groups, which minimises the unmet shift preferences.

    A `fault` makes it infeasible: "nights" allows fewer nights than the cover needs, "leave" gives
    all senior nurses the same day off, and "weekends" allows too few shifts at weekends.
    """
    rng, model = np.random.default_rng(seed), Model()
    shifts = model.array("shift", (n_nurses, n_days), range(4))
    is_working, is_night = shifts != OFF, shifts == NIGHT
    cover = {EARLY: n_nurses * 7 // 30, LATE: n_nurses // 5, NIGHT: n_nurses * 2 // 15}
    seniors, trainees = range(n_nurses // 3), range(n_nurses - n_nurses // 10, n_nurses)
    part_timers = range(len(seniors), len(seniors) + n_nurses // 10)
    saturdays = np.arange(5, n_days - 1, 7)
    weekend_days = np.concatenate([saturdays, saturdays + 1])

    for shift, name in SHIFT_NAMES.items():
        with model.constraint_group(f"{name} cover"):
            model.add(model.count(day, shift) >= cover[shift] for day in shifts.T)
        with model.constraint_group(f"senior on every {name}"):
            model.add(model.count(day[seniors], shift) >= 1 for day in shifts.T)
    with model.constraint_group("night limit"):
        fair_share = (cover[NIGHT] * n_days - 1) // n_nurses  # the largest infeasible limit
        max_nights = fair_share if fault == "nights" else fair_share + 3
        model.add(model.sum(row) <= max_nights for row in is_night)
    with model.constraint_group("maximum workload"):
        model.add(model.sum(row) <= n_days * 5 // 7 for row in is_working)
    with model.constraint_group("minimum workload"):
        model.add(model.sum(row) >= n_days * 3 // 7 for row in is_working)
    with model.constraint_group("part-time contracts"):
        model.add(model.sum(row) <= n_days // 2 for row in is_working[part_timers])
    with model.constraint_group("rest after a night"):
        model.add(is_night[:, :-1].implies(is_night[:, 1:] | (shifts[:, 1:] == OFF)))
    with model.constraint_group("no early after a late"):
        model.add((shifts[:, :-1] == LATE).implies(shifts[:, 1:] != EARLY))
    for name, flags, limit in ("days", is_working, 5), ("nights", is_night, 3):
        with model.constraint_group(f"consecutive {name}"):
            for first in range(n_days - limit):
                model.add(model.sum(row) <= limit for row in flags[:, first : first + limit + 1])
    with model.constraint_group("no isolated working day"):
        model.add(is_working[:, 1:-1].implies(is_working[:, :-2] | is_working[:, 2:]))
    with model.constraint_group("complete weekends"):
        model.add(is_working[:, saturdays] == is_working[:, saturdays + 1])
    with model.constraint_group("weekend limit"):
        fair_share = (sum(cover.values()) * len(weekend_days) - 1) // n_nurses
        max_shifts = fair_share if fault == "weekends" else fair_share + 2
        model.add(model.sum(row) <= max_shifts for row in is_working[:, weekend_days])
    with model.constraint_group("trainees work no nights"):
        model.add(shifts[trainees] != NIGHT)
    with model.constraint_group("annual leave"):
        for nurse in range(0, n_nurses, 3):
            first = rng.integers(n_days - 2)
            model.add(shifts[nurse, first : first + 3] == OFF)
        if fault == "leave":
            model.add(shifts[seniors, n_days // 2] == OFF)
    with model.constraint_group("incompatible pairs"):
        for first, second in rng.permutation(n_nurses)[: n_nurses // 10 * 2].reshape(-1, 2):
            model.add(is_working[first].implies(shifts[first] != shifts[second]))

    preferences = rng.integers(4, size=shifts.shape)
    has_preference = rng.random(shifts.shape) < 0.2
    model.minimize(model.sum((shifts != preferences)[has_preference]))
    return model


def build_flexible_job_shop(
    n_jobs: int = 40, n_operations: int = 5, n_machines: int = 8, seed: int = 0
) -> Model:
    """Return a flexible job shop with set-up times, which minimises the total tardiness.

    Each operation runs on one of up to three machines, and its length depends on the machine.
    A set-up time depends on the product families of the two jobs.
    """
    rng, model = np.random.default_rng(seed), Model()
    shape = n_jobs, n_operations
    lengths = rng.integers(5, 30, (*shape, n_machines))
    ranks = rng.permuted(np.broadcast_to(np.arange(n_machines), lengths.shape), axis=2)
    is_eligible = ranks < 3
    families = rng.integers(5, size=n_jobs)
    family_setup_times = rng.integers(5, 11, (5, 5)) * (1 - np.eye(5, dtype=int))
    due_dates = rng.integers(
        n_operations * 10, n_operations * (20 + 15 * n_jobs // n_machines), n_jobs
    )

    starts = model.array("start", shape, range(n_jobs * n_operations * 40))
    is_assigned, ends = np.zeros(lengths.shape, object), starts.copy()
    for index in np.ndindex(shape):
        machines = np.flatnonzero(is_eligible[index])
        choices = [
            model.variable(f"on{[*index, machine]}", (0, 1)) for machine in machines.tolist()
        ]
        model.add(model.sum(choices) == 1)
        is_assigned[index][machines] = choices
        ends[index] += model.sum(choices, lengths[index][machines])
    model.add(ends[:, :-1] <= starts[:, 1:])
    for machine in range(n_machines):
        mask = is_eligible[..., machine]
        task_families = families[mask.nonzero()[0]]
        model.no_overlap(
            starts[mask],
            lengths[mask, machine],
            present=is_assigned[mask, machine],
            setup_times=family_setup_times[np.ix_(task_families, task_families)],
        )
    model.minimize(model.sum(model.maximum(delay, 0) for delay in ends[:, -1] - due_dates))
    return model


def build_loose_resource(n_tasks: int, is_unary: bool = False) -> Model:
    """Return a cumulative, or a no_overlap, whose horizon allows the tasks to run sequentially."""
    rng, model = np.random.default_rng(0), Model()
    lengths = rng.integers(1, 20, n_tasks)
    starts = model.array("start", n_tasks, range(lengths.sum()))
    if is_unary:
        model.no_overlap(starts, lengths)
    else:
        model.cumulative(starts, lengths, rng.integers(1, 6, n_tasks), 10)
    return model
