"""The circuit constraint: the successors form a single cycle."""

from dataclasses import dataclass

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.formulas import Terms
from csp_backend.modelling.problem import Constraint
from csp_backend.modelling.terms import Term


@dataclass(frozen=True, eq=False)
class Circuit(Constraint):
    """The nodes, numbered from `start`, that are not their own successors form a single cycle.

    There are at least two of them, and `size` of them if that is given.
    """

    successors: tuple[Term, ...]
    start: int = 0
    size: Term | None = None

    def get_operands(self) -> Terms:
        return self.successors if self.size is None else (*self.successors, self.size)

    def is_satisfied(self, assignment: Assignment) -> bool:
        successors = dict(enumerate(assignment.evaluate_all(self.successors), self.start))
        visited_nodes = [node for node in successors if successors[node] != node]
        if not visited_nodes or set(successors.values()) != successors.keys():
            return False
        node, length = successors[visited_nodes[0]], 1
        while node != visited_nodes[0]:
            node, length = successors[node], length + 1
        return length == len(visited_nodes) and (
            self.size is None or assignment(self.size) == length
        )
