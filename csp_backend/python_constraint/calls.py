"""Translate function constraints and users' subclasses, which are defined only by calling them."""

import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations
from types import FunctionType
from typing import Any

import numpy as np

from csp_backend.constraints.intension import Intension
from csp_backend.constraints.predicate import Predicate
from csp_backend.modelling.problem import Constraint
from csp_backend.modelling.terms import Term, renumber_variables
from csp_backend.python_constraint.tracing import trace_function
from csp_backend.python_constraint.variables import (
    Domains,
    EncodedVariable,
    count_assignments,
    create_contradiction,
    get_ids,
)

#: What a partial function raises outside its domain of definition.
DOMAIN_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
#: A constraint with at most this many assignments is faster to tabulate than to analyse.
MAX_UNANALYSED_ASSIGNMENTS = 400

_PRUNING_SAMPLE_COUNT = 100
_SCOPE_SAMPLE_COUNT = 8
_MAX_PAIR_CALLS = 1_000_000
_MAX_PREFIXES = 200


@dataclass(slots=True)
class TranslationContext:
    """The scope of the constraint being translated, and the state shared by the whole problem."""

    scope: Sequence[Hashable]
    variables_by_name: Mapping[Hashable, EncodedVariable]
    domains: Domains
    #: The first function seen with each result of `_get_function_key`.
    functions: dict[Hashable, Callable[..., object]]
    #: By function and argument bounds: the term and the arguments that it uses, if traceable.
    traces: dict[Hashable, tuple[Term, tuple[int, ...]] | None]
    variables: list[EncodedVariable] = field(init=False)

    def __post_init__(self) -> None:
        self.variables = [self.variables_by_name[name] for name in self.scope]

    def create_predicate(self, original: Any, assigned: Sequence[EncodedVariable]) -> Predicate:
        """Return a predicate that calls `original` with values for the `assigned` variables."""
        scope, domains, names = self.scope, self.domains, [each.name for each in assigned]

        def is_satisfied(*values: object) -> object:
            return original(scope, domains, dict(zip(names, values, strict=True)), False)

        return Predicate(get_ids(assigned), is_satisfied)


def translate_function(original: Any, context: TranslationContext) -> list[Constraint]:
    if not original._assigned:
        return translate_black_box(original, context)
    # A lambda in a loop yields many equivalent functions, which are traced or tabulated once.
    function = context.functions.setdefault(_get_function_key(original._func), original._func)
    variables, trace = context.variables, None
    is_large = count_assignments(variables) > MAX_UNANALYSED_ASSIGNMENTS
    if is_large and all(each.symbols is None for each in variables):
        bounds = tuple([(each.domain[0], each.domain[-1]) for each in variables])
        if (key := (id(function), bounds)) not in context.traces:
            term = trace_function(function, bounds)
            context.traces[key] = None if term is None else renumber_variables(term)
        trace = context.traces[key]
    if trace is None:
        return [Predicate(get_ids(variables), function)]
    term, argument_indices = trace
    if isinstance(term, int):
        return [] if term else [create_contradiction(variables[0].id)]
    return [Intension(np.array([[variables[i].id for i in argument_indices]], np.int64), term)]


def _get_function_key(function: Callable[..., object]) -> Hashable:
    """Return a key that is equal for functions with identical code, globals and defaults."""
    if type(function) is not FunctionType or function.__closure__ or function.__kwdefaults__:
        return id(function)
    return id(function.__code__), id(function.__globals__), *map(id, function.__defaults__ or ())


def translate_black_box(original: Any, context: TranslationContext) -> list[Constraint]:
    """Translate a constraint that can only be called.

    python-constraint also calls it on partial assignments, which many constraints use to prune.
    The engine calls a predicate only when one variable is unassigned, so pairs and prefixes of the
    scope get redundant predicates of their own.
    """
    names = {*context.scope, *find_accessed_variables(original, context.scope, context.domains)}
    variables = sorted([context.variables_by_name[name] for name in names], key=lambda v: v.id)
    subsets = []
    if len(variables) > 2 and count_assignments(variables) > MAX_UNANALYSED_ASSIGNMENTS:
        pair_calls = sum(len(each.domain) for each in variables) ** 2 / 2
        if pair_calls <= _MAX_PAIR_CALLS and _rejects_partial(original, context, variables, 2):
            subsets += [list(pair) for pair in combinations(variables, 2)]
        if _rejects_partial(original, context, variables, len(variables) - 1):
            step = 1 + len(variables) // _MAX_PREFIXES
            subsets += [variables[:length] for length in range(2, len(variables), step)]
    redundant = [_suppress_errors(context.create_predicate(original, each)) for each in subsets]
    return [*redundant, context.create_predicate(original, variables)]


def find_accessed_variables(
    original: Any, scope: Sequence[Hashable], domains: Domains
) -> set[Hashable]:
    """Return the variables that `original` reads on a sample of assignments, in `scope` or not."""
    assignment = _RecordingAssignment(scope, domains)
    for _ in range(_SCOPE_SAMPLE_COUNT):
        with suppress(*DOMAIN_ERRORS):
            original(scope, domains, assignment, False)
    return assignment.accessed


class _RecordingAssignment(Mapping[Hashable, Any]):
    """Returns a random value for each variable that is looked up, and records its name."""

    def __init__(self, scope: Sequence[Hashable], domains: Domains) -> None:
        self.accessed: set[Hashable] = set()
        self._scope, self._domains, self._rng = scope, domains, random.Random(0)

    def __getitem__(self, name: Hashable) -> Any:
        values = self._domains[name]
        self.accessed.add(name)
        return self._rng.choice(values)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._scope)

    def __len__(self) -> int:
        return len(self._scope)


def _suppress_errors(predicate: Predicate) -> Predicate:
    """Return a relaxation of `predicate` that accepts the values on which it raises."""

    def is_satisfied(*values: object) -> object:
        try:
            return predicate.function(*values)
        except DOMAIN_ERRORS:
            return True

    return Predicate(predicate.scope, is_satisfied)


def _rejects_partial(
    original: Any, context: TranslationContext, variables: Sequence[EncodedVariable], size: int
) -> bool:
    """Return whether `original` rejects any of a sample of assignments to `size` variables."""
    rng = random.Random(0)
    for sample in range(_PRUNING_SAMPLE_COUNT):
        subset = rng.sample(variables, size)
        # Odd samples take the same quantile of each domain, as bounds and disequalities reject it.
        quantile = rng.random()
        domains = [context.domains[each.name] for each in subset]
        values = [d[int(len(d) * (quantile if sample % 2 else rng.random()))] for d in domains]
        if not _suppress_errors(context.create_predicate(original, subset)).function(*values):
            return True
    return False
