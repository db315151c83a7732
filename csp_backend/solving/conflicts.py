"""Explain an infeasible model by a minimal unsatisfiable subset of its rules.

A *rule* is a named constraint group, or one constraint outside any. The method is QuickXplain
(Junker, 2004), with the hybrid search as its consistency check.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from csp_backend.backends.cp_sat.process import reuse_workers
from csp_backend.constraints.intension import convert_to_constraints
from csp_backend.modelling.checking import find_violation
from csp_backend.modelling.formatting import format_constraint
from csp_backend.modelling.formulas import make_definedness_guards
from csp_backend.modelling.problem import (
    CSP,
    Constraint,
    Group,
    Integers,
    convert_to_csp,
    merge_groups,
)
from csp_backend.solving.budget import SearchBudget
from csp_backend.solving.dispatch import get_backend
from csp_backend.solving.results import Status
from csp_backend.solving.sessions import SolveSession
from csp_backend.strategy import DEFAULT
from hh_core.text import escape_control_characters

#: In the first pass, a check may take this long, or as long as the refutation of the whole model.
MIN_CHECK_SECONDS = 0.3
#: A pass that left a check undecided is repeated, with this many times the time for each check.
CHECK_SECONDS_GROWTH = 3


@dataclass(frozen=True)
class Conflict:
    """Rules that cannot hold together. It is false if none was found, and ``str`` lists them.

    Attributes
    ----------
    status
        "unsat" if a conflict is proved, "sat" if the model has a solution, or "unknown".
    groups
        The names of the conflict's constraint groups, in the model's order.
    constraints
        Its constraints that are in no group, as text with the model's variable names.
    is_minimal
        Whether it is proved that without any one of these, the others have a solution.
    interrupted
        Whether Ctrl-C ended the search.
    """

    status: Status
    groups: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    is_minimal: bool = False
    interrupted: bool = False

    def __bool__(self) -> bool:
        return self.status == Status.UNSAT

    def __str__(self) -> str:
        if self.status == Status.SAT:
            return "There is no conflict: the model has a solution."
        if self.status == Status.UNKNOWN:
            return "The search ended before it found a conflict or a solution."
        remark = "" if self.is_minimal else " (not proved minimal)"
        lines = [*map(escape_control_characters, self.groups), *self.constraints]
        return "\n  ".join([f"These cannot hold together{remark}:", *lines])


def find_conflict(
    csp: CSP, *, time_limit: float | None = None, seed: int | None = 0, n_jobs: int = 1
) -> Conflict:
    """Find a minimal set of constraint groups and unnamed constraints that has no solution.

    The variables' domains always apply, and the objective's value is ignored. At the time limit,
    or at Ctrl-C once the model is refuted, the result is the smallest conflict proved so far.

    Parameters
    ----------
    csp, time_limit, seed, n_jobs
        As for `solve`.

    Examples
    --------
    >>> from csp_backend import Model
    >>> model = Model()
    >>> x, y = model.variable("x", range(9)), model.variable("y", range(9))
    >>> with model.constraint_group("budget"):
    ...     model.add(x + y <= 4)
    >>> model.add(x != y, x >= 5)
    >>> print(find_conflict(model))
    These cannot hold together:
      budget
      x >= 5
    """
    csp, seconds = convert_to_csp(csp), SearchBudget.from_limits(time_limit, None).seconds
    for name, domain in zip(csp.names, csp.domains, strict=True):
        if not domain:
            text = format_constraint(csp, f"the domain of {name} is empty")
            return Conflict(Status.UNSAT, constraints=(text,), is_minimal=True)
    get_backend(DEFAULT).load_code(CSP((), (), ()), DEFAULT)
    search, is_interrupted = _ConflictSearch(csp, seconds, seed, n_jobs), False
    with reuse_workers():
        try:
            search.minimise_conflict()
        except KeyboardInterrupt:
            if search.status != Status.UNSAT:
                raise
            is_interrupted = True
    rules = [search.rules[index] for index in search.conflict]
    return Conflict(
        search.status,
        tuple(rule.name for rule in rules if rule.name is not None),
        tuple(format_constraint(csp, rule.constraints[0]) for rule in rules if rule.name is None),
        search.is_minimal,
        is_interrupted,
    )


class _Rule(NamedTuple):
    name: str | None
    constraints: Sequence[Constraint]


def _generate_rules(csp: CSP) -> Iterator[_Rule]:
    for name, indices in csp.constraint_groups.items():
        yield _Rule(name, [csp.constraints[index] for index in indices])
    named = {index for indices in csp.constraint_groups.values() for index in indices}
    unnamed = [each for index, each in enumerate(csp.constraints) if index not in named]
    if csp.objective is not None:  # an assignment on which it is undefined is no solution
        unnamed += convert_to_constraints(make_definedness_guards([csp.objective.term]))
    for constraint in unnamed:
        if isinstance(constraint, Group):
            for scope in constraint.scopes[:, None]:
                yield _Rule(None, [constraint.with_scopes(scope)])
        else:
            yield _Rule(None, [constraint])


class _ConflictSearch:
    """`conflict` is always the smallest set of rules, by index, that has been refuted."""

    def __init__(self, csp: CSP, seconds: float, seed: int | None, n_jobs: int) -> None:
        self._csp, self._seed, self._n_jobs = csp, seed, n_jobs
        self._deadline, self._check_seconds = time.perf_counter() + seconds, math.inf
        self._solutions: list[Integers] = []
        self._has_undecided_check = self.is_minimal = False
        self.rules = list(_generate_rules(csp))
        self.status, self.conflict = Status.UNKNOWN, list[int]()

    def minimise_conflict(self) -> None:
        start_time = time.perf_counter()
        if not self._is_refuted(list(range(len(self.rules)))):
            self.status = Status.SAT if self._solutions else Status.UNKNOWN
            return
        self._check_seconds = max(time.perf_counter() - start_time, MIN_CHECK_SECONDS)
        while not self.is_minimal and time.perf_counter() < self._deadline:
            self._has_undecided_check = False
            # QuickXplain checks prefixes, which are quicker to decide if small rules come first.
            candidates = sorted(self.conflict, key=self._count_constraints)
            self._select_necessary_rules([], candidates, checks_background=False)
            self.is_minimal = not self._has_undecided_check or len(self.conflict) == 1
            self._check_seconds *= CHECK_SECONDS_GROWTH

    def _count_constraints(self, index: int) -> int:
        return CSP((), (), tuple(self.rules[index].constraints)).n_constraints

    def _select_necessary_rules(
        self, background: list[int], candidates: list[int], checks_background: bool
    ) -> list[int]:
        """QuickXplain: return a minimal subset of `candidates` that conflicts with `background`."""
        if time.perf_counter() >= self._deadline:
            self._has_undecided_check = True
            return candidates
        if checks_background and self._is_refuted(background):
            return []
        if len(candidates) <= 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        second = self._select_necessary_rules(background + first, second, True)
        return self._select_necessary_rules(background + second, first, bool(second)) + second

    def _is_refuted(self, indices: list[int]) -> bool:
        csp, indices = self._csp, sorted(indices)
        constraints = merge_groups(
            constraint for index in indices for constraint in self.rules[index].constraints
        )
        subproblem = CSP(csp.names, csp.domains, constraints, csp.symbols)
        if any(not find_violation(subproblem, row) for row in self._solutions[-2:]):
            return False
        seconds = max(min(self._check_seconds, self._deadline - time.perf_counter()), 0)
        session = SolveSession(
            subproblem,
            [(DEFAULT, math.inf)],
            time_limit=seconds,
            seed=self._seed,
            n_jobs=self._n_jobs,
            expects_refutation=True,
        )
        with closing(session):
            session.find_better_solution()
            status = session.build_result().status
        if session.best is not None:
            self._solutions.append(session.best.values[: len(csp.names)])
        if status == Status.UNSAT:
            self.conflict, self.status = indices, status
        self._has_undecided_check |= status == Status.UNKNOWN
        return status == Status.UNSAT
