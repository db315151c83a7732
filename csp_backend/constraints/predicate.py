"""A Python function as a constraint."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from time import perf_counter

from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.problem import CSP, Constraint, Formatter
from csp_backend.modelling.terms import variable
from csp_backend.strategy import get_function_name

#: The batch of calls between timeout checks grows until it takes this long.
MAX_BATCH_SECONDS = 1e-4


@dataclass(frozen=True, eq=False)
class Predicate(Constraint):
    """`function` returns true for the scope's values, with symbols decoded as in a solution."""

    scope: tuple[int, ...]
    function: Callable[..., object]

    @property
    def n_extra_terms(self) -> int:
        return len(self.scope)

    def get_variable_indices(self) -> Sequence[int]:
        return self.scope

    def is_satisfied(self, assignment: Assignment) -> bool:
        values = [assignment.value_list[index] for index in self.scope]
        return bool(self.function(*map(assignment.decode_value, self.scope, values)))

    def merge_repeated_variables(self) -> Predicate:
        scope = tuple(dict.fromkeys(self.scope))
        if len(scope) == len(self.scope):
            return self
        positions = list(map(scope.index, self.scope))
        return Predicate(
            scope, lambda *values: self.function(*[values[position] for position in positions])
        )

    def evaluate_combinations(
        self, csp: CSP, domains: Sequence[Iterable[int]], is_timed_out: Callable[[], bool]
    ) -> list[bool] | None:
        """Call the function on the Cartesian product of `domains`; None once `is_timed_out`."""
        decoded_domains = [
            [csp.shown(index, value) for value in values] if index in csp.symbols else values
            for index, values in zip(self.scope, domains, strict=True)
        ]
        function, rows, batch_size = self.function, product(*decoded_domains), 1
        results: list[bool] = []
        while True:
            start_time = perf_counter()
            batch = [bool(function(*row)) for row in islice(rows, batch_size)]
            results += batch
            if len(batch) < batch_size:
                return results
            if perf_counter() - start_time < MAX_BATCH_SECONDS:
                batch_size *= 8
            elif is_timed_out():
                return None

    def format_with(self, format_value: Formatter) -> str:
        scope = format_value([*map(variable, self.scope)])
        return f"predicate({get_function_name(self.function)}, {scope})"
