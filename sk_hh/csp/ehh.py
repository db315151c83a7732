"""A reconstruction of EHH (Ortiz-Bayliss et al., 2016), the paper's reference method."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state, check_scalar

import csp_backend
from csp_backend.orderings import ORDERINGS, Ordering, State, choose, describe
from hh_core.compiling import kernel
from sk_hh.csp.feature_extraction import list_instances, load_instance

RULE_FIELDS = ("density", "tightness", "kappa", "ordering")
RULE_SIZE = len(RULE_FIELDS)
MAX_KAPPA = 2.0  # larger values are clipped, as such subproblems are unsatisfiable
MAX_RULES = 20
MUTATION_RATE, MUTATION_SIGMA = 0.2, 0.1


@kernel
def apply_nearest_rule(state: State) -> int:
    """Select a variable with the nearest rule's ordering. The rules are the parameters."""
    density, tightness, kappa = describe(state)
    rules, ordering, min_distance = state.parameters, 0, math.inf
    for start in range(0, len(rules), RULE_SIZE):
        distance = (rules[start] - density) ** 2 + (rules[start + 1] - tightness) ** 2
        distance += (rules[start + 2] - min(kappa, MAX_KAPPA)) ** 2
        if distance < min_distance:
            ordering, min_distance = int(rules[start + 3]), distance
    return choose(state, ordering)


class EHH(BaseEstimator):
    """Evolve rules that choose the variable ordering anew at every node of a search.

    A rule is a density, a tightness and a kappa, and an ordering. The rule nearest to the
    remaining subproblem applies. A steady-state genetic algorithm with cut-and-splice crossover
    evolves the lists of rules, and their fitness is the work of solving the training instances.
    This is a reconstruction from an outline, so it has no published settings.

    Parameters
    ----------
    orderings : list of str, default=PAPER
        The built-in orderings that rules choose from.
    pop_size : int, default=20
        The number of lists of rules.
    n_evaluations : int, default=100
        How many lists are tried on the instances, the first population included.
    work_limit : int, default=10**8
        The cutoff of each run.
    random_state : int, RandomState or None, default=None

    Attributes
    ----------
    ordering_ : Ordering
        The best list, to give to `csp_backend.solve` or `csp_backend.label`.
    rules_ : DataFrame
        The same rules as a table.
    work_ : float
        Its mean work on the training instances.

    Examples
    --------
    >>> from csp_backend.generators import quasigroup
    >>> instances = [quasigroup(order=10, holes=55, seed=seed) for seed in range(4)]
    >>> ehh = EHH(n_evaluations=30, random_state=0).fit(instances)
    >>> csp_backend.solve(quasigroup(seed=9), ehh.ordering_).status.value
    'sat'
    """

    def __init__(
        self,
        orderings: Sequence[str] = csp_backend.PAPER,
        *,
        pop_size: int = 20,
        n_evaluations: int = 100,
        work_limit: float = 10**8,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.orderings = orderings
        self.pop_size = pop_size
        self.n_evaluations = n_evaluations
        self.work_limit = work_limit
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Evolve the rules.

        Parameters
        ----------
        X : list
            Models or XCSP files.
        y : None
            Not used: the fitness comes from solving X.
        """
        for name, kind in ("pop_size", Integral), ("n_evaluations", Integral), ("work_limit", Real):
            check_scalar(getattr(self, name), name, kind, min_val=1)
        if not self.orderings or not set(self.orderings) <= set(ORDERINGS):
            raise ValueError(f"orderings must be a list of some of {', '.join(ORDERINGS)}")
        instances = [load_instance(each) for each in list_instances(X)]
        if not instances:
            raise ValueError("there is no instance to learn from")
        rng = check_random_state(self.random_state)

        size = min(self.pop_size, self.n_evaluations)
        population = [self._draw_rules(rng.randint(1, 6), rng) for _ in range(size)]
        fitness = np.array([self._measure_work(rules, instances, math.inf) for rules in population])
        for _ in range(self.n_evaluations - size):
            pairs = rng.randint(size, size=(2, 2))
            first, second = (population[pair[fitness[pair].argmin()]] for pair in pairs)
            child = self._mutate_rules(_cut_and_splice(first, second, rng), rng)
            worst = fitness.argmax()
            if (work := self._measure_work(child, instances, fitness[worst])) < fitness[worst]:
                population[worst], fitness[worst] = child, work

        best = population[fitness.argmin()]
        self.ordering_, self.work_ = _create_ordering(best), float(fitness.min() / len(instances))
        self.rules_ = pd.DataFrame(best, columns=RULE_FIELDS)
        self.rules_["ordering"] = [ORDERINGS[int(index)] for index in best[:, -1]]
        return self

    def _draw_rules(self, count: int, rng: np.random.RandomState) -> np.ndarray:
        points = rng.random_sample((count, RULE_SIZE - 1)) * [1, 1, MAX_KAPPA]
        indexes = [ORDERINGS.index(name) for name in self.orderings]
        return np.column_stack([points, rng.choice(indexes, count)])

    def _mutate_rules(self, rules: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        """Add Gaussian noise to some coordinates, and redraw some orderings."""
        mutated = self._draw_rules(len(rules), rng)
        mutated[:, :-1] = rng.normal(rules[:, :-1], MUTATION_SIGMA).clip(0, [1, 1, MAX_KAPPA])
        return np.where(rng.random_sample(rules.shape) < MUTATION_RATE, mutated, rules)

    def _measure_work(
        self, rules: np.ndarray, instances: list[csp_backend.CSP], bound: float
    ) -> float:
        """Return the total work of solving the instances, stopping once it reaches `bound`."""
        ordering, total = _create_ordering(rules), 0.0
        for csp in instances:
            limit = min(self.work_limit, bound - total)
            total += min(csp_backend.solve(csp, ordering, work_limit=limit).work, limit)
            if total >= bound:
                break
        return total


def _cut_and_splice(
    first: np.ndarray, second: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Join a prefix of `first` to a suffix of `second`, with independent cut points."""
    head, tail = first[: rng.randint(len(first)) + 1], second[rng.randint(len(second) + 1) :]
    return np.vstack([head, tail])[:MAX_RULES]


def _create_ordering(rules: np.ndarray) -> Ordering:
    return Ordering("ehh", apply_nearest_rule, tuple(rules.ravel().tolist()))
