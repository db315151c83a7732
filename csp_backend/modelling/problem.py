"""A constraint satisfaction problem as immutable data.

Variables are numbered from 0 and take integers. Any scope may repeat a variable.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from csp_backend.modelling.evaluation import Assignment, UndefinedValueError
from csp_backend.modelling.terms import Term, collect_variables

type Integers = NDArray[np.int64]
type Domain = range | tuple[int, ...]
#: Formats a term, a nested list of terms or a constant with the user's variable names.
type Formatter = Callable[[Any], str]

#: In a table, any value.
STAR = -(2**63)
#: How many rows of a group `format_with` shows.
MAX_FORMATTED_SCOPES = 3


def make_domain(values: Iterable[int]) -> Domain:
    """Return the sorted values: a range of step 1 if they are contiguous, else a tuple."""
    if isinstance(values, range) and values.step == 1:
        return values
    sorted_values = sorted(set(values))
    if sorted_values and sorted_values[-1] - sorted_values[0] + 1 == len(sorted_values):
        return range(sorted_values[0], sorted_values[-1] + 1)
    return tuple(sorted_values)


# Stored run directories identify a CSP in memory by a digest of its pickle. The pickle contains the
# module, class and field names of `CSP`, `Objective` and every subclass of `Constraint`, so
# renaming one of them invalidates the stored runs.
class Constraint:
    """Base class of constraints. Each type has a module in `csp_backend.constraints`."""

    #: What it counts towards `MAX_TERMS`, in addition to its operands.
    n_extra_terms: Any = 1

    def get_operands(self) -> Sequence[Term]:
        """Return its terms. The constraint is violated if one of them is undefined."""
        return ()

    def get_intermediate_sums(self) -> Sequence[Term]:
        """Return the sums that a propagator computes, which must not exceed `MAX_MAGNITUDE`."""
        return ()

    def get_variable_indices(self) -> Sequence[int]:
        return collect_variables(self.get_operands())

    def get_start_variables(self) -> Sequence[int]:
        """Return the indices of the variables in the start times of its tasks, if it has any."""
        return ()

    def is_satisfied(self, assignment: Assignment) -> bool:
        """Evaluate the reference semantics, which share no logic with the propagators."""
        raise TypeError(f"{type(self).__name__} has no `is_satisfied` method")

    def decompose(self, domains: Sequence[Domain]) -> Parts:
        """Yield equivalent constraints and terms, with no new variable.

        A backend or a format uses them if it has no handler for this type.
        """
        raise TypeError(f"{type(self).__name__} has no handler and no decomposition")

    def format_with(self, format_value: Formatter) -> str:
        """Return the text for `format_constraint`: by default, every non-default field."""
        name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", type(self).__name__).lower()
        arguments = [
            format_value(value) if index == 0 else f"{key}={format_value(value)}"
            for index, (key, value) in enumerate(vars(self).items())
            if not hasattr(type(self), key) or value != getattr(type(self), key)
        ]
        return f"{name}({', '.join(arguments)})"

    @classmethod
    def find_violated(cls, constraints: Sequence[Any], assignment: Assignment) -> Constraint | None:
        try:
            for constraint in constraints:
                if not constraint.is_satisfied(assignment):
                    return constraint
        except UndefinedValueError:
            return constraint
        return None


#: Constraints, and terms that must be true.
type Parts = Iterator[Constraint | Term]


class Group(Constraint):
    """One constraint on each row of `scopes`. Its variables are the columns."""

    scopes: Integers

    @property
    def n_extra_terms(self) -> int:
        return self.scopes.size or len(self.scopes)

    def with_scopes(self, scopes: Integers) -> Self:
        return replace(self, scopes=scopes)  # type: ignore[type-var]

    def get_group_key(self) -> Hashable:
        """Return a key that is equal for groups whose scopes can be concatenated."""
        raise NotImplementedError


def merge_groups(constraints: Iterable[Constraint]) -> tuple[Constraint, ...]:
    """Merge the groups that share a term or a table, so that they are processed in bulk."""
    groups: dict[Hashable, list[Any]] = {}
    for constraint in constraints:
        key = constraint.get_group_key() if isinstance(constraint, Group) else constraint
        groups.setdefault(key, []).append(constraint)
    return tuple(
        first.with_scopes(np.concatenate([group.scopes for group in (first, *others)]))
        if others and isinstance(first, Group)
        else first
        for first, *others in groups.values()
    )


# Its names are part of stored digests: see the comment at `Constraint`.
@dataclass(frozen=True, eq=False)
class Objective:
    """A term to minimise or maximise. An assignment on which it is undefined is no solution.

    `given` is the (type, terms, coefficients) of the XCSP3 objective that `term` was read from.
    """

    term: Term
    maximize: bool = False
    given: tuple[str, Sequence[Term], Sequence[Term] | None] | None = None

    def evaluate(self, values: Integers | Sequence[int]) -> int:
        """Evaluate the objective, given an integer for each variable."""
        return Assignment(np.asarray(values), lambda _, value: value)(self.term)


# Its names are part of stored digests: see the comment at `Constraint`.
@dataclass(frozen=True, eq=False, repr=False)
class CSP:
    """Variables, their domains and the constraints on them.

    Attributes
    ----------
    names
        The key of each variable in a solution.
    domains
        The integers that each variable may take, in ascending order: a range or a tuple.
    constraints
        What a solution satisfies.
    symbols
        For each variable that is symbolic, its symbols, indexed by their integer codes.
    objective
        What to minimise or maximise, or None.
    constraint_groups
        For each name given to `Model.constraint_group`, the indices of its `constraints`.
        A constraint is in at most one group.
    derived
        A cache of each backend's compiled form of the problem. It is not pickled.
    """

    names: tuple[Hashable, ...]
    domains: tuple[Domain, ...]
    constraints: tuple[Constraint, ...]
    symbols: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    objective: Objective | None = None
    constraint_groups: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    derived: dict[type, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for constraint_type in set(map(type, self.constraints)):
            if not issubclass(constraint_type, Constraint):
                raise TypeError(f"{constraint_type.__name__} is not a subclass of Constraint")

    @property
    def n_constraints(self) -> int:
        return sum(
            len(constraint.scopes) if isinstance(constraint, Group) else 1
            for constraint in self.constraints
        )

    def shown(self, variable: int, value: int) -> Any:
        """Decode a variable's value as it appears in a solution.

        Parameters
        ----------
        variable
            Its index.
        value
            Its integer value, which is the code of a symbol if the variable is symbolic.
        """
        return self.symbols[variable][value] if variable in self.symbols else value

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.names, self.domains, self.constraints, self.symbols, self.objective
        # A CSP without groups must keep the pickle that its stored digest was computed from.
        return CSP, (*fields, self.constraint_groups) if self.constraint_groups else fields

    def __repr__(self) -> str:
        direction = self.objective and (
            ", to maximise" if self.objective.maximize else ", to minimise"
        )
        sizes = f"{len(self.names)} variables and {self.n_constraints} constraints"
        return f"<CSP of {sizes}{direction or ''}>"


def convert_to_csp(problem: Any) -> CSP:
    """Return a `CSP` unchanged, or build a `Model`."""
    if isinstance(problem, CSP):
        return problem
    if not hasattr(problem, "build"):
        raise TypeError(
            f"expected a CSP or a Model, not {type(problem).__name__}; `read` opens files, "
            "and `from_problem` converts python-constraint's problems"
        )
    return problem.build()
