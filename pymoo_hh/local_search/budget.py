"""The limits of a pymoo termination, and the fraction of them that a run has used."""

import math
import time
from collections.abc import Iterator
from numbers import Real

from pymoo.core.termination import TerminateIfAll, Termination
from pymoo.termination.default import DefaultTermination
from pymoo.termination.max_eval import MaximumFunctionCallTermination
from pymoo.termination.max_gen import MaximumGenerationTermination
from pymoo.termination.max_time import TimeBasedTermination

LIMIT_TYPES = (TimeBasedTermination, MaximumFunctionCallTermination, MaximumGenerationTermination)
COUNT_LIMITS = ("n_max_evals", "n_max_gen")  # a generation is one evaluation
FIRST_CYCLE_EVALUATIONS = 500  # short, since the length of a run with no limit is unknown


class Budget:
    """The limits on time, evaluations and generations among a termination's criteria.

    Attributes
    ----------
    max_seconds, max_evaluations : float
        The limits that the search plans for, or infinity. Those of a convergence test are ignored,
        since they are rarely reached.
    is_builtin : bool
        Whether no criterion is the user's own, which may rely on a check after every evaluation.
    """

    def __init__(self, termination: Termination, start_time: float) -> None:
        self.start_time = start_time
        self._split_count, self._job_count = 0, 1
        self._requires_all = isinstance(termination, TerminateIfAll)
        criteria = list(_iterate_criteria(termination))
        self.is_builtin = all(type(each).__module__.startswith("pymoo") for each, _ in criteria)
        self._evaluation_limits = _get_limits([each for each, _ in criteria], *COUNT_LIMITS)
        planned = [each for each, is_planned in criteria if is_planned]
        combine = max if self._requires_all else min
        self.max_seconds = combine(_get_limits(planned, "max_time"), default=math.inf)
        self.max_evaluations = combine(_get_limits(planned, *COUNT_LIMITS), default=math.inf)

    def get_progress(self, evaluation_count: float) -> float:
        """From 0 to 1. With no limit it runs in cycles, each twice as long as the one before."""
        evaluation_count += (self._job_count - 1) * (evaluation_count - self._split_count)
        progress = evaluation_count / self.max_evaluations
        if self.max_seconds < math.inf:
            time_progress = max(time.time() - self.start_time, 0.0) / self.max_seconds
            if self._requires_all and self.max_evaluations < math.inf:
                return min(progress, time_progress, 1.0)
            progress = max(progress, time_progress)
        elif self.max_evaluations == math.inf:
            return math.log2(1 + evaluation_count / FIRST_CYCLE_EVALUATIONS) % 1
        return min(progress, 1.0)

    def share_among_jobs(self, evaluation_count: int, job_count: int) -> None:
        """Count each further evaluation once for each job, since the others make as many."""
        self._split_count, self._job_count = evaluation_count, job_count

    def get_deadline(self) -> float:
        """The ``time.time()`` at which the run is certain to end, or infinity."""
        return math.inf if self._requires_all else self.start_time + self.max_seconds

    def count_remaining(self, evaluation_count: int) -> float:
        """The number of evaluations until the next limit on their count, or infinity."""
        remaining = [limit - evaluation_count for limit in self._evaluation_limits]
        return min([math.ceil(count) for count in remaining if count > 0], default=math.inf)


def _iterate_criteria(
    termination: Termination, is_planned: bool = True
) -> Iterator[tuple[Termination, bool]]:
    """Each nested criterion, and whether its limit is the intended length of the run."""
    yield termination, is_planned and isinstance(termination, LIMIT_TYPES)
    criteria = getattr(termination, "criteria", None) or getattr(termination, "terminations", ())
    for criterion in criteria:
        yield from _iterate_criteria(
            criterion, is_planned and not isinstance(termination, DefaultTermination)
        )


def _get_limits(criteria: list[Termination], *attributes: str) -> list[float]:
    limits = [getattr(criterion, name, None) for criterion in criteria for name in attributes]
    numbers = [float(limit) for limit in limits if isinstance(limit, Real)]
    return [limit for limit in numbers if 0 < limit < math.inf]
