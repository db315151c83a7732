"""Convert a function of integers to a term, which the engine propagates, by symbolic execution."""

from collections.abc import Callable

from csp_backend.modelling.formulas import bound_magnitude
from csp_backend.modelling.limits import MAX_MAGNITUDE
from csp_backend.modelling.terms import Term, variable
from csp_backend.python_constraint.interpreter import Interpreter
from csp_backend.python_constraint.symbolic import MAX_BRANCHES, SymbolicInteger, UntraceableError

#: The minimum and maximum of each argument.
type Bounds = tuple[tuple[int, int], ...]


def trace_function(function: Callable[..., object], bounds: Bounds) -> Term | None:
    """Return a term over the argument indices with the truth value of `function`, or None."""
    try:
        term = _PathExplorer(function, bounds).explore_paths({})
    except Exception:  # an error of the function itself is raised again when the search calls it
        return None
    # The engine expands sums and products, so it needs this bound as well as the intervals.
    term_magnitude = bound_magnitude(term, lambda index: max(map(abs, bounds[index])))
    return term if term_magnitude <= MAX_MAGNITUDE else None


class _PathExplorer:
    """Depth-first search over a function's execution paths, with one execution for each path."""

    def __init__(self, function: Callable[..., object], bounds: Bounds) -> None:
        self._function, self._interpreter = function, Interpreter()
        self._arguments = [
            SymbolicInteger(self._decide_branch, variable(index), low, high)
            for index, (low, high) in enumerate(bounds)
        ]
        self._branch_count = 0

    def explore_paths(self, prefix: dict[Term, bool]) -> Term:
        """Return the truth value of the function, given the outcomes of its first conditions."""
        self._path = path = prefix.copy()
        term: Term = int(bool(self._interpreter.call_function(self._function, *self._arguments)))
        while len(path) > len(prefix):
            condition, _ = path.popitem()
            term = _build_conditional(
                condition, term, self.explore_paths(path | {condition: False})
            )
        return term

    def _decide_branch(self, condition: Term) -> bool:
        self._branch_count += condition not in self._path
        if self._branch_count > MAX_BRANCHES:
            raise UntraceableError
        return self._path.setdefault(condition, True)


def _build_conditional(condition: Term, if_true: Term, if_false: Term) -> Term:
    if if_true == if_false:
        return if_true
    if if_true == 0 or if_false == 1:
        condition, if_true, if_false = ("not", condition), if_false, if_true
    if if_false == 0:
        return condition if if_true == 1 else ("and", condition, if_true)
    return ("or", condition, if_false) if if_true == 1 else ("if", condition, if_true, if_false)
