"""Solve the subproblems of large neighbourhood search, in a search of their own.

A *scope* is the set of variables that a move either relaxes or fixes. All others stay unfixed:
many models have dependent variables, and fixing those would also determine the relaxed ones.
"""

import re
from collections.abc import Generator, Hashable, Sequence

import numpy as np

from csp_backend.backends.native.engine.memory import INFINITY
from csp_backend.backends.native.engine.propagation import PAUSED
from csp_backend.backends.native.search.branch_and_bound import BranchAndBoundRun, SearchSteps
from csp_backend.backends.native.search.creation import create_search
from csp_backend.backends.protocol import ScoredSolution
from csp_backend.modelling.problem import Integers

#: The scope of the start variables, where a move fixes the tasks' order and not their times.
TASK_ORDER = "task order"
#: An array joins the scopes if more than this fraction is unfixed once earlier arrays are fixed.
MIN_UNFIXED_FRACTION = 0.1
#: With more than MAX_ARRAYS arrays, each of which costs a propagation, all count as one.
MAX_ARRAYS, MAX_SCOPES = 40, 3
_NO_VARIABLES = np.empty(0, np.int64)


class SubproblemSolver:
    def __init__(self, run: BranchAndBoundRun, rng: np.random.Generator) -> None:
        self._run, self._rng = run, rng
        self.search = create_search(run.csp, run.strategy, run.seed)
        self.search.request_solutions(1, store=False)
        self.search.enable_neighbourhoods()
        run.searches.append(self.search)
        self.scopes: dict[str, Integers] = {}

    def find_scopes(self, solution: ScoredSolution) -> SearchSteps:
        """Fill `scopes` by fixing one array after another. Return the root's lower bound."""
        search = self.search
        yield from self._propagate_fixed(solution, _NO_VARIABLES)
        lower_bound, is_unfixed = search.get_objective_lower_bound(), search.get_unfixed_mask()
        fixed, array_names = _NO_VARIABLES, list[str]()
        for name, variables in _group_into_arrays(self._run.csp.names).items():
            variables = variables[is_unfixed[variables]]
            n_undetermined = search.get_unfixed_mask()[variables].sum()
            if n_undetermined > max(MIN_UNFIXED_FRACTION * len(variables), 1):
                fixed, array_names = np.append(fixed, variables), [*array_names, name]
                if len(self.scopes) < MAX_SCOPES - 1:
                    self.scopes[" ".join(array_names)] = fixed
                yield from self._propagate_fixed(solution, fixed)
        largest_scope = fixed if len(fixed) else np.arange(search.n_model_variables)
        self.scopes[" ".join(array_names) or "all"] = largest_scope
        if len(starts := search.task_starts[is_unfixed[search.task_starts]]):
            self.scopes[TASK_ORDER] = starts
        return lower_bound

    def add_auxiliary_values(
        self, solution: ScoredSolution
    ) -> Generator[None, None, ScoredSolution]:
        """Complete a solution that has only the model's variables, as a user's `start` does."""
        if len(solution.values) == self.search.n_variables:
            return solution
        yield from self._propagate_fixed(solution, np.arange(self.search.n_model_variables))
        return ScoredSolution(solution.cost, self.search.get_phases().copy())

    def build_plan(self, scope_name: str, relaxed: Integers) -> Integers:
        """Return the variables to fix, encoded as `engine.fixing` describes."""
        is_fixed = np.zeros(self.search.n_variables, bool)
        is_fixed[self.scopes[scope_name]] = True
        is_fixed[relaxed] = False
        if scope_name != TASK_ORDER:
            return np.flatnonzero(is_fixed)
        order_variables, first_starts, second_starts = self.search.precedences.T
        fixed_orders = order_variables[is_fixed[first_starts] & is_fixed[second_starts]]
        is_fixed[first_starts] = is_fixed[second_starts] = False
        # A task without order variables may only start earlier.
        return np.append(fixed_orders, ~np.flatnonzero(is_fixed))

    def define_subproblem(
        self,
        plan: Integers,
        max_cost: int,
        max_skips: int = 0,
        change_candidates: Integers = _NO_VARIABLES,
    ) -> None:
        """Define the next subproblem. See `SearchController.set_neighbourhood`."""
        plan = self._rng.permutation(plan) if max_skips else plan
        self.search.set_neighbourhood(plan, max_skips, change_candidates)
        self.search.objective_upper_bound = max_cost

    def solve(self, work_budget: int) -> SearchSteps:
        """Search the subproblem until a solution, a limit or exhaustion."""
        work_limit = self.search.work + work_budget
        while (outcome := self._run.advance_search(self.search, work_limit)) == PAUSED:
            if self.search.work >= work_limit:
                break
            yield
        return outcome

    def _propagate_fixed(self, solution: ScoredSolution, variables: Integers) -> SearchSteps:
        """Fix `variables` at their values in `solution` and propagate, without branching."""
        self.search.return_to_solution(solution)
        self.define_subproblem(variables, INFINITY)
        self.search.restart_after(0)
        return (yield from self.solve(INFINITY))


def _group_into_arrays(names: Sequence[Hashable]) -> dict[str, Integers]:
    """Group the variables, in model order, by their names without indexes or digits."""
    arrays: dict[str, list[int]] = {}
    for variable, name in enumerate(names):
        stem, bracket, _ = str(name).partition("[")
        arrays.setdefault(stem if bracket else re.sub(r"\d+", "", stem), []).append(variable)
    if len(arrays) > MAX_ARRAYS:
        return {"all": np.arange(len(names))}
    scalars = [variables[0] for variables in arrays.values() if len(variables) == 1]
    arrays = {stem: each for stem, each in arrays.items() if len(each) > 1} | {"the rest": scalars}
    return {stem: np.array(variables, np.int64) for stem, variables in arrays.items()}
