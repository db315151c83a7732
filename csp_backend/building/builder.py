"""Accumulate a model as it is read or built, and enforce the size limits."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise, product
from typing import Any

from csp_backend.constraints.intension import Intension, convert_to_constraints
from csp_backend.constraints.shorthand import Shorthand
from csp_backend.errors import ModelError
from csp_backend.modelling import limits
from csp_backend.modelling.formulas import bound_magnitude, get_max_magnitude
from csp_backend.modelling.limits import check_limit, check_term_count
from csp_backend.modelling.problem import CSP, Constraint, Domain, Objective, merge_groups
from csp_backend.modelling.terms import Term, count_nodes, renumber_variables


class CSPBuilder:
    """Collects variables and constraints. `build` merges those that share a term or a table."""

    def __init__(self) -> None:
        self.names: list[Hashable] = []
        self.domains: list[Domain] = []
        self.symbols: dict[int, Sequence[Any]] = {}
        self.indices: dict[Hashable, int] = {}
        self._constraints: list[Constraint] = []
        #: The index in `_constraints` at which each constraint group starts, and its name.
        self._group_starts: list[tuple[int, str | None]] = [(0, None)]
        self.objective: Objective | None = None
        self._bounded_terms: set[Term] = set()  # cannot overflow on any declared variable
        self._max_magnitude = self._n_terms = self._n_table_cells = 0

    def check_variable_count(self, n_variables: int) -> None:
        check_limit(len(self.names) + n_variables, limits.MAX_VARIABLES, "the number of variables")

    def declare_variables(self, names: Sequence[Hashable], domain: Domain) -> range:
        """Add variables that share `domain`, and return their indices."""
        self.check_variable_count(len(names))
        max_magnitude = get_max_magnitude(domain)
        check_limit(max_magnitude, limits.MAX_MAGNITUDE, "the magnitude of a value")
        if not isinstance(domain, range):
            check_limit(len(domain), limits.MAX_DOMAIN_SIZE, "the size of a domain with gaps")
        for name in filter(self.indices.__contains__, names):
            raise ModelError(f"the variable {name!r} is declared twice")
        indices = range(len(self.names), len(self.names) + len(names))
        self.indices.update(zip(names, indices, strict=True))
        self.names += names
        self.domains += [domain] * len(names)
        if max_magnitude > self._max_magnitude:
            self._max_magnitude = max_magnitude
            self._bounded_terms.clear()
        return indices

    def reserve_terms(self, n_terms: int) -> None:
        limits.check_timeout()
        check_term_count(self._n_terms + n_terms)
        self._n_terms += n_terms

    def reserve_table_cells(self, n_cells: int) -> None:
        limits.check_table_size(self._n_table_cells + n_cells)
        self._n_table_cells += n_cells

    def add(self, *parts: Constraint | Term) -> None:
        """Add constraints, and terms that must be true. If one is refused, none is added."""
        constraints = convert_to_constraints(parts)
        for constraint in constraints:
            for member in constraint.members if isinstance(constraint, Shorthand) else [constraint]:
                self._check_constraint(member)
        self._constraints += constraints

    def add_template_instances(
        self, constraints: Iterable[Intension], template: Term, arguments: Iterable[Term]
    ) -> None:
        """Add instances of `template`, with one magnitude check for all where that suffices."""
        max_magnitude = max(
            bound_magnitude(argument, lambda _: self._max_magnitude) for argument in arguments
        )
        is_bounded = bound_magnitude(template, lambda _: max_magnitude) <= limits.MAX_MAGNITUDE
        for constraint in constraints:
            if not is_bounded:
                self._check_magnitude(constraint.term, constraint)
            self._constraints.append(constraint)

    def set_objective(self, objective: Objective) -> None:
        """Set or replace the objective."""
        self.reserve_terms(count_nodes([objective.term]))
        self._check_magnitude(objective.term, None)
        self.objective = objective

    @contextmanager
    def enter_group(self, name: str) -> Iterator[None]:
        """Assign the constraints added in this context to `name`, or to ``outer/name``."""
        outer_name = self._group_starts[-1][1]
        full_name = name if outer_name is None else f"{outer_name}/{name}"
        self._group_starts.append((len(self._constraints), full_name))
        try:
            yield
        finally:
            self._group_starts.append((len(self._constraints), outer_name))

    def build(self) -> CSP:
        constraints: list[Constraint] = []
        groups: dict[str, list[int]] = {}
        for (start, name), (stop, _) in pairwise([*self._group_starts, (None, None)]):
            first_index = len(constraints)
            constraints += merge_groups(self._constraints[start:stop])
            if name is not None and len(constraints) > first_index:
                groups.setdefault(name, []).extend(range(first_index, len(constraints)))
        return CSP(
            tuple(self.names),
            tuple(self.domains),
            tuple(constraints),
            dict(self.symbols),
            self.objective,
            {name: tuple(indices) for name, indices in groups.items()},
        )

    def _check_constraint(self, constraint: Constraint) -> None:
        terms = constraint.get_operands()
        if isinstance(constraint, Intension) and constraint.term not in self._bounded_terms:
            terms = [constraint.term]
        self.reserve_terms(constraint.n_extra_terms + count_nodes(terms))
        for term in (*terms, *constraint.get_intermediate_sums()):
            if isinstance(term, int) or term[0] != "var":  # variables are checked when declared
                self._check_magnitude(term, constraint)

    def _check_magnitude(self, term: Term, constraint: Constraint | None) -> None:
        if bound_magnitude(term, lambda _: self._max_magnitude) <= limits.MAX_MAGNITUDE:
            if isinstance(constraint, Intension):
                self._bounded_terms.add(term)
            return
        if isinstance(constraint, Intension):
            scopes = constraint.scopes.tolist()
        else:
            term, scope = renumber_variables(term)
            scopes = [scope]
        self.reserve_terms(len(scopes) * count_nodes([term]))
        for scope in scopes:
            magnitudes = [get_max_magnitude(self.domains[index]) for index in scope]
            if bound_magnitude(term, magnitudes.__getitem__) > limits.MAX_MAGNITUDE:
                names = ", ".join(str(self.names[index]) for index in scope[:5]) or "constants"
                raise ModelError(
                    f"an expression over {names} can exceed the limit of "
                    f"{limits.MAX_MAGNITUDE:,} in magnitude"
                )


def generate_cell_names(name: str, shape: Sequence[int]) -> Iterator[str]:
    """Yield the names of an array's variables, such as ``x[0][1]``, in row-major order."""
    subscripts = [[f"[{index}]" for index in range(extent)] for extent in shape]
    return map("".join, product([name], *subscripts))
