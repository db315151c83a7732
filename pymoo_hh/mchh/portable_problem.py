"""The evaluation of one design, as a call that can be sent to a worker. It imports no kernel."""

import copy
import uuid
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from pymoo.core.problem import LoopedElementwiseEvaluation, Problem

from hh_core.execution.fingerprints import pack_value, unpack_value
from hh_core.execution.worker import format_exception

_originals: WeakValueDictionary[str, PortableProblem] = WeakValueDictionary()


class PortableProblem:
    """Evaluates a batch of one design. Returns its outputs, or the summary of a caught exception.

    Unpickling it in its own process gives the original. So the threads of a user's executor share
    the problem, which then need not pickle. Another process unpacks the problem once.
    """

    def __init__(
        self, problem: Problem, value_names: list[str], catch: tuple[type[Exception], ...]
    ) -> None:
        is_looped = isinstance(problem.elementwise_runner, LoopedElementwiseEvaluation)
        if problem.callback is not None or not is_looped:  # both belong to the calling process
            problem = copy.copy(problem)
            problem.callback, problem.elementwise_runner = None, LoopedElementwiseEvaluation()
        self._arguments, self._token = (problem, value_names, catch), uuid.uuid4().hex
        self._packed: bytes | str | None = None
        _originals[self._token] = self

    def __call__(self, X: Any) -> dict[str, Any] | str:
        problem, value_names, catch = self._arguments
        try:
            return problem.evaluate(X, return_values_of=value_names, return_as_dictionary=True)
        except catch as error:
            return describe_exception(error)

    def __reduce__(self) -> tuple:
        if self._packed is None:
            try:
                self._packed = pack_value(self._arguments)
            except Exception as error:  # it matters only if another process receives it
                self._packed = format_exception(error)[0]
        return _restore_problem, (self._token, self._packed)


def describe_exception(error: BaseException) -> str:
    return f"raised {format_exception(error)[0]}"


def _restore_problem(token: str, packed: bytes | str) -> PortableProblem:
    return _originals.get(token) or _unpack_problem(token, packed)


@lru_cache(maxsize=4)
def _unpack_problem(token: str, packed: bytes | str) -> PortableProblem:
    if isinstance(packed, str):
        raise TypeError(f"the problem does not pickle ({packed}): use a ThreadPoolExecutor")
    return PortableProblem(*unpack_value(packed))
