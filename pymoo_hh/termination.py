"""Terminations for algorithms whose generation is one evaluation, and their verbose output."""

import copy
import math
from typing import Any

import moocore
import numpy as np
from pymoo.core.termination import TerminateIfAll, Termination
from pymoo.termination.default import DefaultTermination
from pymoo.termination.delta import DeltaToleranceTermination
from pymoo.termination.robust import RobustTermination
from pymoo.util.display.column import Column
from pymoo.util.display.output import Output

from hh_core.text import escape_control_characters

FRONT_SAMPLE_SIZE = 500  # points of the current front in one comparison
GA_GENERATION_SIZE = 100  # of pymoo's GA, for which its tolerances were chosen
DEFAULT_MAX_GENERATIONS = 1000  # in pymoo's default terminations, which mean 100,000 evaluations


class Stagnation(Termination):
    """MCHH's default termination: stop when the front has stopped moving.

    Parameters
    ----------
    tol : float
        Stop when the optimum of ``period`` evaluations ago is within this IGD+ of the current one,
        in objectives scaled to the current extent. With a single point, or the least violation if
        none is feasible, the change is relative to the value itself.
    period : int
        The evaluations between comparisons.
    n_max_evals : int
        The maximum number of evaluations.
    """

    def __init__(self, tol: float = 5e-4, period: int = 2000, n_max_evals: int = 100_000) -> None:
        super().__init__()
        self.tol, self.period, self.n_max_evals = tol, period, n_max_evals
        self._last_check = 0
        self._last: tuple[str, np.ndarray] | None = None

    def __deepcopy__(self, memo: dict) -> Stagnation:
        return copy.copy(self)  # snapshots share the last front, which is never changed

    def _update(self, algorithm: Any) -> float:
        n_evals = algorithm.evaluator.n_eval
        if n_evals >= self._last_check + self.period:
            opt = algorithm.opt
            measure = "F" if opt.get("feas").any() else "CV"
            last, self._last, self._last_check = self._last, (measure, opt.get(measure)), n_evals
            if last and last[0] == measure and _compute_change(last[1], self._last[1]) <= self.tol:
                return 1.0
        return n_evals / self.n_max_evals


def _compute_change(old: np.ndarray, new: np.ndarray) -> float:
    if len(old) == 0:
        return math.inf if len(new) else 0.0
    span = np.ptp(new, axis=0)
    scale = np.where(span > 0, span, np.abs(new[0]) + 1e-300)
    if new.shape[1] == 1:
        return float((old.min() - new.min()) / scale[0])
    return moocore.igd_plus(old / scale, new[:: len(new) // FRONT_SAMPLE_SIZE + 1] / scale)


class _ThrottledTermination(Termination):
    """Updates a convergence test once in every hundred evaluations."""

    def __init__(self, termination: Termination) -> None:
        super().__init__()
        self.termination, self._next_check = termination, 0

    def _update(self, algorithm: Any) -> float:
        n_evals = algorithm.evaluator.n_eval
        if self.termination.force_termination or (
            n_evals >= self._next_check and len(algorithm.opt)
        ):
            self._next_check = n_evals + GA_GENERATION_SIZE
            self.termination.update(algorithm)
        return self.termination.perc


def throttle_convergence_checks(termination: Termination) -> Termination:
    """Return `termination` with its periods counted in generations of pymoo's GA.

    pymoo stops after a number of generations without progress, and here a generation may be a
    single evaluation.
    """
    if isinstance(termination, RobustTermination | DeltaToleranceTermination):
        return _ThrottledTermination(termination)
    is_default = isinstance(termination, DefaultTermination)
    if is_default and termination.max_gen.n_max_gen == DEFAULT_MAX_GENERATIONS:
        termination.max_gen.n_max_gen *= GA_GENERATION_SIZE
    for name in ("criteria", "terminations"):
        if parts := getattr(termination, name, None):
            setattr(termination, name, [throttle_convergence_checks(part) for part in parts])
    return termination


def raise_if_terminated(algorithm: Any) -> None:
    """`minimize` ignores its termination for an algorithm that has run, and returns at once."""
    if not algorithm.has_next():
        raise ValueError(
            f"this run ended after {algorithm.evaluator.n_eval} evaluations, and minimize ignores "
            "a new termination for an algorithm that has run. To continue, first set "
            'algorithm.termination = get_termination("n_evals", ...); for its result, call '
            "algorithm.result()"
        )


def get_evaluation_limit(termination: Termination) -> float:
    """Return the number of evaluations at which `termination` is certain to stop."""
    if hasattr(termination, "n_max_evals"):
        return termination.n_max_evals or math.inf
    parts = getattr(termination, "criteria", None) or getattr(termination, "terminations", ())
    combine = max if isinstance(termination, TerminateIfAll) else min
    return combine(map(get_evaluation_limit, parts), default=math.inf)


class ProgressOutput(Output):
    """The columns of ``verbose=True``. pymoo's own ask for a true front, which it may download."""

    def initialize(self, algorithm: Any) -> None:
        if algorithm.problem.has_constraints():
            self.columns.append(Column("cv_min", func=_get_min_violation))
        if algorithm.problem.n_obj == 1:
            self.columns.append(Column("f_min", func=_get_min_objective))
        else:
            self.columns.append(Column("n_nds", width=6, func=_get_front_size))
        self.columns.append(Column("operator", width=22, func=_get_operator_name))


def _get_min_violation(algorithm: Any) -> float | None:
    return next((best.cv for best in algorithm.opt), None)


def _get_min_objective(algorithm: Any) -> float | None:
    return next((best.f for best in algorithm.opt if best.feas), None)


def _get_front_size(algorithm: Any) -> int:
    opt = algorithm.opt
    return len(opt) if len(opt) and opt[0].feas else 0


def _get_operator_name(algorithm: Any) -> str | None:
    name = algorithm.off[-1].get("operator") if len(algorithm.off) else None
    return name and escape_control_characters(name)
