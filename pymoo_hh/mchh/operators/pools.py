"""The default pool of operators, and the paper's."""

from pymoo.core.problem import Problem

from pymoo_hh.mchh.operators.bayesian_optimization import BayesianOptimization
from pymoo_hh.mchh.operators.cmaes import SurrogateCMAES
from pymoo_hh.mchh.operators.continuation import PredictorCorrector
from pymoo_hh.mchh.operators.coordinate_search import (
    CoordinateLineSearch,
    GlobalLineSearch,
    IncumbentCrossover,
)
from pymoo_hh.mchh.operators.differential_evolution import SurrogateDE
from pymoo_hh.mchh.operators.ellipsoid import find_continuous_axes
from pymoo_hh.mchh.operators.incumbent import Incumbent
from pymoo_hh.mchh.operators.paper import Clone, Mutation, Replication, Transposition
from pymoo_hh.mchh.operators.resampling import Resampling
from pymoo_hh.mchh.operators.surrogate_assisted import SurrogateDescent, SurrogatePrescreening
from pymoo_hh.mchh.operators.trust_region import TrustRegionNewton, TrustRegionRestart
from pymoo_hh.mchh.operators.variation import (
    DiscreteMutation,
    UniformCrossover,
)
from pymoo_hh.mchh.search import Operator
from pymoo_hh.mchh.space import Space


def paper_pool() -> dict[str, Operator]:
    """The paper's four operators, by name."""
    return {cls.__name__.lower(): cls() for cls in (Clone, Mutation, Replication, Transposition)}


def default_pool(problem: Problem, noisy: bool = False) -> dict[str, Operator]:
    """The operators that suit a problem's variables, in a new dict by name.

    Parameters
    ----------
    problem : Problem
        The problem to be solved.
    noisy : bool
        Whether the pool is for ``MCHH(noisy=True)``.
    """
    return create_default_pool(Space(problem), problem.n_obj, noisy)


def create_default_pool(space: Space, n_obj: int, noisy: bool) -> dict[str, Operator]:
    incumbent, is_continuous = Incumbent(), find_continuous_axes(space)
    ordered, discrete = space.is_ordered.any(), space.levels.any()
    # With one objective and only continuous axes, the trust region outperforms the RBF model.
    uses_rbf = ordered and (n_obj > 1 or not is_continuous.all())
    discrete_variations = DiscreteMutation(), DiscreteMutation(), UniformCrossover()
    candidates = [
        ("bayesian_optimization", BayesianOptimization(), True),
        ("coordinate_line_search", CoordinateLineSearch(incumbent), ordered),
        ("global_line_search", GlobalLineSearch(incumbent), ordered),
        ("incumbent_crossover", IncumbentCrossover(incumbent), ordered and n_obj > 1),
        ("predictor_corrector", PredictorCorrector(incumbent), ordered and n_obj > 1 and not noisy),
        ("surrogate_de", SurrogateDE(population_start=None), uses_rbf),
        ("surrogate_descent", SurrogateDescent(), uses_rbf),
        ("surrogate_cmaes", SurrogateCMAES(incumbent), ordered),
        ("trust_region_newton", TrustRegionNewton(incumbent), is_continuous.any()),
        ("trust_region_restart", TrustRegionRestart(), is_continuous.any()),
        ("discrete_mutation", DiscreteMutation(), discrete),
        ("uniform_crossover", UniformCrossover(), discrete),
        ("discrete_prescreening", SurrogatePrescreening(*discrete_variations), discrete),
        ("resampling", Resampling(), noisy),
    ]
    return {name: operator for name, operator, is_included in candidates if is_included}
