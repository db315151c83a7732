"""Enumerate under constraints that the caller changes between solutions, as in branch and bound."""

import dis
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

from csp_backend.backends.assignments import Solution
from csp_backend.python_constraint.calls import translate_black_box, translate_function
from csp_backend.python_constraint.conversion import get_translator
from csp_backend.python_constraint.interpreter import BUILTINS, SCALAR_TYPES
from csp_backend.python_constraint.variables import Constraints, Domains

#: How many values of yielded solutions are stored, so that a restarted search can skip them.
MAX_STORED_VALUES = 1_000_000
_PURE_BUILTIN_NAMES = frozenset(
    each.__name__ for each in (*BUILTINS, divmod, float, int, pow, round, set, sorted, str)
)


def is_stateful(original: Any) -> bool:
    """Return whether a constraint may read state that can change between two solutions."""
    if (translator := get_translator(original)) is not translate_function:
        return translator is translate_black_box
    function = original._func
    if type(function) is BuiltinFunctionType:
        return function.__module__ != "_operator"
    if type(function) is not FunctionType or function.__closure__ or function.__kwdefaults__:
        return True
    return not (
        _reads_only_pure_builtins(function.__code__)
        and all(name not in function.__globals__ for name in _PURE_BUILTIN_NAMES)
        and all(type(value) in SCALAR_TYPES for value in function.__defaults__ or ())
    )


@lru_cache(maxsize=1024)
def _reads_only_pure_builtins(code: CodeType) -> bool:
    """Return whether `code` uses no attribute, import or global name other than a pure builtin."""
    return all(
        _reads_only_pure_builtins(each.argval)
        if isinstance(each.argval, CodeType)
        else each.opcode not in dis.hasname
        or (each.opname == "LOAD_GLOBAL" and each.argval in _PURE_BUILTIN_NAMES)
        for each in dis.get_instructions(code)
    )


def enumerate_with_restarts(
    start_search: Callable[[float], Iterator[Solution]], domains: Domains, stateful: Constraints
) -> Iterator[Solution]:
    """Yield the solutions that satisfy the `stateful` constraints at the time of each yield.

    The engine uses tables and terms built from the constraints' earlier state. A solution that is
    rejected now reveals a change, so `start_search` is called again, with the elapsed seconds.
    """
    yielded: list[tuple[Any, ...]] = []
    capacity = MAX_STORED_VALUES // len(domains)
    duplicates: Counter[tuple[Any, ...]] = Counter()
    elapsed, resume_time = 0.0, time.perf_counter()
    search, may_have_changed = start_search(elapsed), False
    while (solution := next(search, None)) is not None:
        if not all(original(scope, domains, solution, False) for original, scope in stateful):
            if may_have_changed and len(yielded) < capacity:
                duplicates = Counter(map(_get_solution_key, yielded))
                search = start_search(elapsed + time.perf_counter() - resume_time)
                may_have_changed = False
        elif duplicates and duplicates[key := _get_solution_key(solution.values())]:
            duplicates[key] -= 1
        else:
            if len(yielded) < capacity:
                yielded.append(tuple(solution.values()))
            elapsed += time.perf_counter() - resume_time
            yield solution
            resume_time, may_have_changed = time.perf_counter(), True


def _get_solution_key(values: Iterable[Any]) -> tuple[Any, ...]:
    """Key integers by value. Other values are the user's objects, and may be unhashable."""
    return tuple([value if type(value) is int else (id(value),) for value in values])
