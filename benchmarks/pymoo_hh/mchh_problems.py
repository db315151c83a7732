"""The suites of problems, and the score of a run on them."""

from functools import cache

import moocore
import numpy as np
from pymoo.core.problem import Problem
from pymoo.problems import get_problem

from benchmarks.common import DATA
from benchmarks.pymoo_hh.mchh_suites import ROTATED, RotatedProblem, UFProblem

SUITES = {
    "A": [
        *(f"dtlz{number}" for number in range(1, 8)),
        *(f"wfg{number}" for number in (1, 2, 4, 5, 6, 8, 9)),
        *(f"zdt{number}" for number in range(1, 5)),
        "welded_beam",
        "truss2d",
        "carside",
    ],
    "B": [f"bbob-biobj-f{number}" for number in (1, 2, 10, 17, 20, 28, 41, 46, 53, 55)],
    "C": [f"rotated-{name}" for name in ROTATED],
    "D": [f"uf{number}" for number in range(1, 9)],
}
OPTIMUM_AT_ZERO = {"dtlz6", "dtlz7", "zdt1", "zdt2", "zdt3"}
WFG_OPTIMUM = 0.35


def create_standard_problem(name: str) -> Problem:
    """pymoo's problem of that name, at the size that the literature uses."""
    if name.startswith(("dtlz", "wfg")):
        return get_problem(name, n_var={"dtlz1": 7, "dtlz7": 22}.get(name, 12), n_obj=3)
    return get_problem(name)


class ShiftedProblem(Problem):
    """A test problem with the optimum of each distance variable at its own random position.

    As published these variables share one optimum, which an operator can copy or clip to.
    """

    def __init__(self, name: str, seed: int) -> None:
        self.key, self.base = name, create_standard_problem(name)
        base = self.base
        super().__init__(n_var=base.n_var, n_obj=base.n_obj, xl=base.xl, xu=base.xu)
        self.n_position = base.k if name.startswith("wfg") else base.n_obj - 1
        self.optimum = np.random.default_rng([seed, 1]).uniform(
            0.2, 0.8, self.n_var - self.n_position
        )

    def _evaluate(self, X, out, *args, **kwargs):
        scaled = (X - self.xl) / (self.xu - self.xl)
        offset = scaled[:, self.n_position :] - self.optimum
        if self.key.startswith("wfg"):
            slope = np.where(
                offset < 0, WFG_OPTIMUM / self.optimum, (1 - WFG_OPTIMUM) / (1 - self.optimum)
            )
            shifted = np.clip(WFG_OPTIMUM + slope * offset, 0, 1)
        elif self.key in OPTIMUM_AT_ZERO:
            shifted = np.abs(offset) / np.maximum(self.optimum, 1 - self.optimum)
        else:
            shifted = offset + 0.5
        scaled[:, self.n_position :] = shifted
        out.update(self.base.do(self.xl + scaled * (self.xu - self.xl), ["F"]))


class BbobBiobjProblem(Problem):
    """A function of COCO's bbob-biobj suite, in 10 variables."""

    def __init__(self, function: int, instance: int = 1) -> None:
        import cocoex

        super().__init__(n_var=10, n_obj=2, xl=-5.0, xu=5.0)
        self.suite = cocoex.Suite(
            "bbob-biobj", f"instances: {instance}", f"dimensions: 10 function_indices: {function}"
        )
        self.function = self.suite[0]

    def _evaluate(self, X, out, *args, **kwargs):
        out["F"] = np.array([self.function(x) for x in X])


def create_problem(name: str, seed: int) -> Problem:
    """The problem of a suite; each seed shifts its optimum."""
    if name.startswith("bbob"):
        return BbobBiobjProblem(int(name.rpartition("f")[2]))
    if name in SUITES["C"]:
        return RotatedProblem(name.removeprefix("rotated-"), seed)
    if name in SUITES["D"]:
        return UFProblem(int(name[2:]))
    return ShiftedProblem(name, seed) if name[-1].isdigit() else create_standard_problem(name)


@cache
def load_reference_front(name: str) -> np.ndarray:
    if name in SUITES["C"] + SUITES["D"]:
        return create_problem(name, 0).pareto_front()
    return np.loadtxt(DATA / "fronts" / f"{name}.csv", delimiter=",")


def record_objectives(problem: Problem) -> list[np.ndarray]:
    """Return a list that receives each evaluation's objectives, NaN where it is infeasible."""
    rows: list[np.ndarray] = []

    def append_rows(X, out):
        feasible = (out["G"] <= 0).all(axis=1, keepdims=True) if "G" in out else True
        rows.extend(np.where(feasible, out["F"], np.nan))

    problem.callback = append_rows
    return rows


def compute_igd_plus(F: np.ndarray, front: np.ndarray) -> float:
    """IGD+ of the non-dominated rows of F, with objectives scaled by the reference front."""
    F = F[np.isfinite(F).all(axis=1)]
    if len(F) == 0:
        return np.inf
    low, span = front.min(axis=0), np.ptp(front, axis=0)
    return moocore.igd_plus((moocore.filter_dominated(F) - low) / span, (front - low) / span)
