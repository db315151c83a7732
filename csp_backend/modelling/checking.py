"""Check a solution against the reference semantics of each constraint."""

import operator
from collections import defaultdict

import numpy as np

from csp_backend.modelling.evaluation import Assignment, evaluate_term
from csp_backend.modelling.problem import CSP, Constraint, Group, Integers


def find_violation(csp: CSP, values: Integers) -> Constraint | str | None:
    """Return what `values`, one for each variable, violate; or None if they are a solution.

    A domain or the objective is returned as text. A group is reduced to one violated scope.
    """
    assignment = Assignment(values, csp.shown)
    in_domain = list(map(operator.contains, csp.domains, assignment.value_list))
    if not all(in_domain):
        return f"the domain of {csp.names[in_domain.index(False)]!r}"
    if csp.objective and not evaluate_term(csp.objective.term, assignment.value_list)[1]:
        return "the objective, which is undefined"
    constraints_by_type = defaultdict(list)
    for constraint in csp.constraints:
        constraints_by_type[type(constraint)].append(constraint)
    violations = (
        constraint_type.find_violated(constraints, assignment)
        for constraint_type, constraints in constraints_by_type.items()
    )
    violation = next(filter(None, violations), None)
    while isinstance(violation, Group) and len(violation.scopes) > 1:  # bisect to one scope
        first, second = map(violation.with_scopes, np.array_split(violation.scopes, 2))
        violation = violation.find_violated([first], assignment) or second
    return violation
