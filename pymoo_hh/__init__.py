"""Choose variation operators online, inside pymoo."""

lazy from pymoo_hh.credit import Outcome
lazy from pymoo_hh.local_search.algorithm import HeuristicError, MarkovSearch
lazy from pymoo_hh.local_search.heuristics import Heuristic
lazy from pymoo_hh.local_search.problem import ObjectProblem
lazy from pymoo_hh.mchh.algorithm import MCHH
lazy from pymoo_hh.mchh.mating import MarkovMating
lazy from pymoo_hh.mchh.search import Child, Operator, Search
lazy from pymoo_hh.plots import plot_convergence, plot_operator_use, plot_transitions
lazy from pymoo_hh.quality import indicators, reference_front
lazy from pymoo_hh.selectors import Episode, Selector
lazy from pymoo_hh.termination import Stagnation

__all__ = [
    "MCHH",
    "Child",
    "Episode",
    "Heuristic",
    "HeuristicError",
    "MarkovMating",
    "MarkovSearch",
    "ObjectProblem",
    "Operator",
    "Outcome",
    "Search",
    "Selector",
    "Stagnation",
    "indicators",
    "plot_convergence",
    "plot_operator_use",
    "plot_transitions",
    "reference_front",
]
