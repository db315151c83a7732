"""Convert a python-constraint problem to a `CSP`.

python-constraint keeps a problem's parts and its constraints' parameters in private attributes,
which this package reads. A constraint that is not recognised is called as a black box.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Hashable
from functools import partial
from itertools import chain
from typing import Any

import constraint

from csp_backend.modelling.problem import CSP, Constraint, merge_groups
from csp_backend.python_constraint import arithmetic, calls, equality
from csp_backend.python_constraint.preprocessing import (
    detect_lost_solutions,
    get_builtin_owner,
    get_target_scope,
    is_arithmetic,
    preprocess_problem,
)
from csp_backend.python_constraint.variables import (
    Constraints,
    Domains,
    create_contradiction,
    encode_variable,
    share_encoding,
)

type Translator = Callable[[Any, calls.TranslationContext], list[Constraint]]

_TRANSLATORS: dict[str, Translator] = {
    "FunctionConstraint": calls.translate_function,
    "AllDifferentConstraint": equality.translate_all_different,
    "AllEqualConstraint": equality.translate_all_equal,
    "SomeInSetConstraint": partial(equality.translate_membership_count, is_member=True),
    "SomeNotInSetConstraint": partial(equality.translate_membership_count, is_member=False),
    **{
        f"{prefix}{bound}{operation}Constraint": partial(translate, bound=bound.lower())
        for bound in ("Min", "Exact", "Max")
        for prefix, operation, translate in (
            ("", "Sum", arithmetic.translate_sum),
            ("", "Prod", arithmetic.translate_product),
            ("Variable", "Sum", arithmetic.translate_variable_sum),
            ("Variable", "Prod", arithmetic.translate_variable_product),
        )
    },
}
_EQUALITY_TRANSLATORS = equality.translate_all_different, equality.translate_all_equal


def from_problem(problem: constraint.Problem) -> CSP:
    """Convert a ``constraint.Problem`` to a model that can be solved, described or labelled.

    Parameters
    ----------
    problem
        The problem, which is not modified.

    Raises
    ------
    ModelError
        If an earlier call of a python-constraint solver may have deleted solutions from it.

    Examples
    --------
    >>> problem = constraint.Problem()
    >>> problem.addVariables("abc", ["red", "green", "blue"])
    >>> problem.addConstraint(constraint.AllDifferentConstraint())
    >>> from_problem(problem)
    <CSP of 3 variables and 1 constraints>
    """
    if error := detect_lost_solutions(problem, strict=True):
        raise error
    domains, constraints, _ = preprocess_problem(problem, prune_arithmetic=False)
    if all(domains.values()):
        return build_csp(domains, sorted(constraints, key=lambda entry: is_arithmetic(entry[0])))
    csp = build_csp({name: values or [0] for name, values in problem._variables.items()}, [])
    return dataclasses.replace(csp, constraints=(create_contradiction(0),))


def build_csp(domains: Domains, constraints: Constraints, deadline: float = math.inf) -> CSP:
    """Convert the arguments of a python-constraint solver. `deadline` is in `time.perf_counter`."""
    variables = {
        name: encode_variable(index, name, values)
        for index, (name, values) in enumerate(domains.items())
    }
    scopes = [scope for each, scope in constraints if get_translator(each) in _EQUALITY_TRANSLATORS]
    compared = [variables[name] for name in dict.fromkeys(chain.from_iterable(scopes))]
    variables.update({each.name: each for each in share_encoding(compared)})
    converted = []
    functions: dict[Hashable, Callable[..., object]] = {}
    traces: dict[Hashable, Any] = {}
    for original, scope in constraints:
        if time.perf_counter() > deadline:
            raise TimeoutError("time_limit was reached during conversion, before the search began")
        context = calls.TranslationContext(scope, variables, domains, functions, traces)
        converted += get_translator(original)(original, context)
    return CSP(
        names=tuple(variables),
        domains=tuple(each.domain for each in variables.values()),
        constraints=merge_groups(converted),
        symbols={v.id: v.symbols for v in variables.values() if v.symbols is not None},
    )


def find_unconstrained_variables(domains: Domains, constraints: Constraints) -> Domains:
    constrained: set[Hashable] = set()
    for original, scope in constraints:
        constrained.update(scope, get_target_scope(original))
        if get_translator(original) is calls.translate_black_box:
            constrained.update(calls.find_accessed_variables(original, scope, domains))
    return {name: values for name, values in domains.items() if name not in constrained}


def get_translator(original: Any) -> Translator:
    """A subclass is translated as its parent, unless it overrides `__call__`."""
    class_name = get_builtin_owner(original.__class__, "__call__")
    return _TRANSLATORS.get(class_name, calls.translate_black_box)
