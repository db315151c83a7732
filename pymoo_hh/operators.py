"""The built-in operators, and the pools that MCHH makes of them."""

from pymoo_hh.mchh.operators.bayesian_optimization import BayesianOptimization
from pymoo_hh.mchh.operators.cmaes import SurrogateCMAES
from pymoo_hh.mchh.operators.continuation import PredictorCorrector
from pymoo_hh.mchh.operators.coordinate_search import (
    CoordinateLineSearch,
    GlobalLineSearch,
    IncumbentCrossover,
)
from pymoo_hh.mchh.operators.differential_evolution import SurrogateDE
from pymoo_hh.mchh.operators.incumbent import Incumbent
from pymoo_hh.mchh.operators.paper import Clone, Mutation, Replication, Transposition
from pymoo_hh.mchh.operators.pools import default_pool, paper_pool
from pymoo_hh.mchh.operators.resampling import Resampling
from pymoo_hh.mchh.operators.surrogate_assisted import SurrogateDescent, SurrogatePrescreening
from pymoo_hh.mchh.operators.trust_region import TrustRegionNewton, TrustRegionRestart
from pymoo_hh.mchh.operators.variation import (
    CoordinateMutation,
    DifferentialMutation,
    DiscreteMutation,
    FrontInterpolation,
    GaussianMutation,
    RandomResetMutation,
    UniformCrossover,
)

__all__ = [
    "BayesianOptimization",
    "Clone",
    "CoordinateLineSearch",
    "CoordinateMutation",
    "DifferentialMutation",
    "DiscreteMutation",
    "FrontInterpolation",
    "GaussianMutation",
    "GlobalLineSearch",
    "Incumbent",
    "IncumbentCrossover",
    "Mutation",
    "PredictorCorrector",
    "RandomResetMutation",
    "Replication",
    "Resampling",
    "SurrogateCMAES",
    "SurrogateDE",
    "SurrogateDescent",
    "SurrogatePrescreening",
    "Transposition",
    "TrustRegionNewton",
    "TrustRegionRestart",
    "UniformCrossover",
    "default_pool",
    "paper_pool",
]
