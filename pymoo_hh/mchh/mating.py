"""MCHH's operator selection as the mating of one of pymoo's genetic algorithms."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from pymoo.core.individual import Individual
from pymoo.core.infill import InfillCriterion
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.core.repair import NoRepair

from pymoo_hh.credit import Credit, advance
from pymoo_hh.mchh.individuals import is_evaluated
from pymoo_hh.mchh.operators.adapters import Pool
from pymoo_hh.mchh.reporting import SchedulerReportsMixin
from pymoo_hh.mchh.sampling import infer_space
from pymoo_hh.mchh.scheduler import OperatorScheduler
from pymoo_hh.mchh.search import Search
from pymoo_hh.selectors import Selector


class MarkovMating(SchedulerReportsMixin, InfillCriterion):
    """A mating that learns which operator to apply next, for NSGA-II, NSGA-III, SMS-EMOA or GA.

    Parents come from the population of the host algorithm. Its ``repair``,
    ``eliminate_duplicates`` and survival apply to the children.

    Parameters
    ----------
    operators, credit, selector, episode_length
        As for :class:`MCHH`.

    Examples
    --------
    >>> from pymoo.algorithms.moo.nsga2 import NSGA2
    >>> from pymoo.optimize import minimize
    >>> from pymoo.problems import get_problem
    >>> algorithm = NSGA2(pop_size=20, mating=MarkovMating())
    >>> res = minimize(get_problem("zdt1", n_var=5), algorithm, ("n_evals", 100), seed=1)
    >>> int(res.algorithm.mating.trace["children"].sum())
    80
    """

    def __init__(
        self,
        operators: Pool | None = None,
        *,
        credit: Credit = advance,
        selector: str | Selector = "markov",
        episode_length: int = 1,
    ) -> None:
        super().__init__()
        self._scheduler = OperatorScheduler(operators, credit, selector, episode_length)

    def do(
        self,
        problem: Problem,
        pop: Population,
        n_offsprings: int,
        random_state: np.random.Generator | None = None,
        algorithm: Any = None,
        **kwargs: Any,
    ) -> Population:
        """Learn from the last children, which the host has since evaluated, and create more.

        Parameters
        ----------
        problem : Problem
            The problem being solved.
        pop : Population
            The parents.
        n_offsprings : int
            The number of children to create.
        random_state : numpy.random.Generator, optional
            The run's generator.
        algorithm : Algorithm, optional
            The host. A different one restarts the chain.
        **kwargs
            Ignored.
        """
        scheduler, rng = self._scheduler, np.random.default_rng(random_state)
        repair = getattr(algorithm, "repair", None)
        if not scheduler.is_started or scheduler.search.host is not algorithm:
            is_custom = scheduler.user_pool is not None or not isinstance(repair, NoRepair | None)
            sampling = getattr(getattr(algorithm, "initialization", None), "sampling", None)
            space = infer_space(problem, pop, callable(sampling), is_custom)
            scheduler.start(Search(problem, space, rng, algorithm), rng.random())
            self._children = Population()
        search = self._get_scheduler().search
        search.rng = rng
        self._tell_new(pop)
        search.population = [search.archive.get_row(search.space.encode(each.X)) for each in pop]
        duplicate_rule = getattr(algorithm, "eliminate_duplicates", True)
        self._children = scheduler.ask(n_offsprings, repair, duplicate_rule, force=False)
        return self._children

    def _get_scheduler(self) -> OperatorScheduler:
        """Return the scheduler, after telling it of every child that has been evaluated."""
        scheduler = super()._get_scheduler()
        # With ask and tell, the host's offspring may be new objects for the same points.
        offspring = getattr(scheduler.search.host, "off", None)
        self._tell_new([*self._children, *(() if offspring is None else offspring)])
        return scheduler

    def _tell_new(self, individuals: Iterable[Individual]) -> None:
        """Tell those evaluated points that are pending or are not in the archive."""
        search = self._scheduler.search
        for individual in filter(is_evaluated, individuals):
            point = search.space.encode(individual.X)
            if point not in search.archive or point.tobytes() in search.pending:
                self._scheduler.tell(individual)
