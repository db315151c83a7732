"""Extract the domains and constraints of a `constraint.Problem` without losing solutions.

python-constraint preprocesses a problem in place on every call. For sums and products that step can
delete solutions: it compares floats without the rounding that the constraints apply, and mishandles
negative products, repeated variables and some multipliers. The preprocessing here works on copies,
and omits the step where it is unsound.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import constraint
import numpy as np

from csp_backend.errors import ModelError
from csp_backend.python_constraint.variables import Constraints, Domains

#: The attributes in which sums and products cache data when they are preprocessed.
_CACHE_ATTRIBUTES = ("_var_min", "_var_max", "_var_is_negative", "_variable_contains_lt1")


@cache
def get_builtin_owner(constraint_type: Any, method_name: str) -> str:
    """Return the name of the python-constraint class that defines a method; "" if overridden."""
    owner = next(each for each in constraint_type.__mro__ if method_name in vars(each))
    return owner.__name__ if owner.__module__ == "constraint.constraints" else ""


def get_target_scope(original: Any) -> list[Hashable]:
    """Return the variables that a `Variable...Constraint` names itself, whatever its scope."""
    if not hasattr(original, "target_var"):
        return []
    operands = getattr(original, "sum_vars", None) or getattr(original, "product_vars", ())
    return [original.target_var, *operands]


def preprocess_problem(
    problem: constraint.Problem, *, prune_arithmetic: bool
) -> tuple[Domains, Constraints, object]:
    """Return a solver's arguments: domains (possibly empty), constraints, constraints by variable.

    Sums and products are preprocessed only if `prune_arithmetic`, and only where that is sound.
    """
    # A search that stopped at a solution leaves the values that it had pruned in `_hidden`.
    domains = {
        name: constraint.Domain([*values, *values._hidden])
        for name, values in problem._variables.items()
    }
    constraints = [(each, scope or list(domains)) for each, scope in _list_constraints(problem)]
    by_variable: dict[Hashable, list[Any]] = {name: [] for name in domains}
    for entry in constraints:
        for name in entry[1]:
            by_variable[name].append(entry)
    for original, scope in constraints.copy():
        if not is_arithmetic(original) or (
            prune_arithmetic and _is_pruning_sound(original, scope, domains)
        ):
            try:
                original.preProcess(scope, domains, constraints, by_variable)
            except ValueError:  # sums and products take `min` of a domain that they have emptied
                if all(domains.values()):
                    raise
    for values in domains.values():
        values.resetState()
    return domains, constraints, by_variable


def _list_constraints(problem: constraint.Problem) -> list[Any]:
    """Return the constraints with their scopes, including one parsed copy of each string."""
    domains = problem._variables
    parsed = [entry for text in problem._str_constraints for entry in _parse_string(text, domains)]
    # python-constraint's solvers append the parsed strings to the problem on every call, and
    # `ParallelSolver` appends them as source code.
    added = [
        (constraint.compile_to_function(each), scope)
        if isinstance(each, constraint.CompilableFunctionConstraint)
        else (each, scope)
        for each, scope in problem._constraints
    ]
    definitions = defaultdict(list)
    for original, scope in parsed:
        definitions[type(original), *scope].append(_get_parameters(original))

    def is_duplicate(original: Any, scope: Sequence[Hashable] | None) -> bool:
        candidates = parsed and definitions.get((type(original), *(scope or ())))
        return bool(candidates and _get_parameters(original) in candidates)

    return [entry for entry in added if not is_duplicate(*entry)] + parsed


def _parse_string(text: str, domains: Domains) -> Constraints:
    parsed = constraint.compile_to_constraints([text], domains)
    # The parser rewrites `x < n` as `x <= n - 1e-12`, which is `x <= n` in floating point once n is
    # large. It leaves a string that contains " and " as a function.
    limits = [limit for original, *_ in parsed for limit in _get_limits(original)]
    if re.search("[<>](?!=)", text) and any(type(x) is float and abs(x) >= 2**14 for x in limits):
        parsed = constraint.compile_to_constraints([f"({text}) and True"], domains)
    return [(original, scope) for original, scope, _ in parsed]


def _get_limits(original: Any) -> list[Any]:
    """Return the constant that a sum or product is compared with, as a list of at most one."""
    return [value for name, value in vars(original).items() if name.endswith(("sum", "prod"))]


def _get_parameters(original: Any) -> list[Any]:
    parameters = [value for name, value in vars(original).items() if name not in _CACHE_ATTRIBUTES]
    return [getattr(value, "__code__", value) for value in parameters]


def is_arithmetic(original: Any) -> bool:
    """Return whether `original` is called and preprocessed as a built-in sum or product."""
    name = get_builtin_owner(original.__class__, "preProcess")
    call_owner = get_builtin_owner(original.__class__, "__call__")
    return name == call_owner and name.endswith(("SumConstraint", "ProdConstraint"))


def detect_lost_solutions(problem: constraint.Problem, *, strict: bool) -> ModelError | None:
    """Return an error if one of python-constraint's solvers may have deleted solutions.

    Deleted values leave no record, so this looks for an unsound constraint that was preprocessed.
    If `strict`, an empty domain is assumed to have held floats.
    """
    domains = problem._variables
    for original, scope in (entry for entry in problem._constraints if is_arithmetic(entry[0])):
        names = get_target_scope(original) or scope or list(domains)
        values = {name: domains[name] + domains[name]._hidden for name in names}
        is_emptied = not all(values.values())
        if (strict and is_emptied) or (
            (is_emptied or _is_preprocessed(original, domains))
            and not _is_pruning_sound(original, names, values)
        ):
            return ModelError(
                f"python-constraint's preprocessing of {type(original).__name__} may have deleted "
                "solutions from this problem's domains, and they cannot be recovered: build the "
                "problem again, and pass it to csp_backend before any python-constraint solver"
            )
    return None


def _is_preprocessed(original: Any, domains: dict[Hashable, constraint.Domain]) -> bool:
    # `Variable...Constraint` caches nothing, but a search that stops early leaves `_states`.
    has_states = any(domains[name]._states for name in get_target_scope(original))
    return has_states or any(getattr(original, name, None) for name in _CACHE_ATTRIBUTES)


def _is_pruning_sound(original: Any, scope: Sequence[Hashable], domains: Domains) -> bool:
    """Return whether python-constraint's preprocessing of a sum or product keeps every solution."""
    names = get_target_scope(original) or scope
    multipliers = getattr(original, "_multipliers", None) or ()
    # The string parser turns `<` into `<=` with an offset of 1e-12, which rounding removes.
    limits = [round(limit, 10) for limit in _get_limits(original)]
    numbers = [*multipliers, *chain.from_iterable(domains[name] for name in names)]
    is_sum = hasattr(original, "_multipliers")
    if (
        len(set(names)) < len(names)
        or (multipliers and hasattr(original, "target_var"))
        or (not is_sum and any(limit < 0 for limit in limits))
    ):
        return False
    if not all(domains[name] for name in names):  # only the limit shows the deleted values' type
        numbers += limits
    if not any(issubclass(each, (float, np.floating)) for each in set(map(type, numbers))):
        return True
    # Multiples of 2**-10, such as 0.25, add exactly and are unchanged by rounding to ten places.
    return is_sum and all(abs(x) < 2**32 and not x * 2**10 % 1 for x in [*numbers, *limits])
