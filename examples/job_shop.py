"""Schedule Fisher and Thompson's job shop of 10 jobs on 10 machines, whose optimum is 930."""

import matplotlib.pyplot as plt
import numpy as np

from csp_backend import Model, solve

# A row for each job: the machine and the duration of each of its operations, in order.
MACHINES = np.array([
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9], [0, 2, 4, 9, 3, 1, 6, 5, 7, 8], [1, 0, 3, 2, 8, 5, 7, 6, 9, 4],
    [1, 2, 0, 4, 6, 8, 7, 3, 9, 5], [2, 0, 1, 5, 3, 4, 8, 7, 9, 6], [2, 1, 5, 3, 8, 9, 0, 6, 4, 7],
    [1, 0, 3, 2, 6, 5, 9, 8, 7, 4], [2, 0, 1, 5, 4, 6, 8, 9, 7, 3], [0, 1, 3, 5, 2, 9, 6, 7, 4, 8],
    [1, 0, 2, 6, 8, 9, 5, 3, 4, 7],
])  # fmt: skip
LENGTHS = np.array([
    [29, 78, 9, 36, 49, 11, 62, 56, 44, 21], [43, 90, 75, 11, 69, 28, 46, 46, 72, 30],
    [91, 85, 39, 74, 90, 10, 12, 89, 45, 33], [81, 95, 71, 99, 9, 52, 85, 98, 22, 43],
    [14, 6, 22, 61, 26, 69, 21, 49, 72, 53], [84, 2, 52, 95, 48, 72, 47, 65, 6, 25],
    [46, 37, 61, 13, 32, 21, 32, 89, 30, 55], [31, 86, 46, 74, 32, 88, 19, 48, 36, 79],
    [76, 69, 76, 51, 85, 11, 40, 89, 26, 74], [85, 13, 61, 7, 64, 76, 47, 52, 90, 45],
])  # fmt: skip


def build_job_shop(machines, lengths):
    model = Model()
    starts = model.array("start", lengths.shape, range(lengths.sum()))
    ends = starts + lengths
    model.add(ends[:, :-1] <= starts[:, 1:])
    for machine in np.unique(machines):
        model.no_overlap(starts[machines == machine], lengths[machines == machine])
    model.minimize(model.maximum(ends[:, -1]))
    return model, starts


if __name__ == "__main__":
    model, starts = build_job_shop(MACHINES, LENGTHS)
    result = solve(model, work_limit=2 * 10**9)  # about two seconds; deterministic
    print(f"makespan {result.objective} ({result.status})\n{result.learned}")

    figure, (gantt, progress) = plt.subplots(
        1, 2, figsize=(11, 4), width_ratios=[2, 1], layout="tight"
    )
    for job, times in enumerate(model.value(starts, result.solution)):
        gantt.barh(MACHINES[job], LENGTHS[job], left=times, edgecolor="white")
    gantt.set(
        xlabel="time", ylabel="machine", title=f"Makespan {result.objective}; a colour for each job"
    )
    progress.step(*zip(*result.history, strict=True), where="post")
    progress.axhline(930, color="grey", linestyle=":")
    progress.set(xlabel="seconds", ylabel="makespan", ylim=(900, 1400), title="Incumbent")
    figure.savefig("job_shop.png")
