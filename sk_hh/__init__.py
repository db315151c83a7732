"""Learn which heuristics suit which instance, as scikit-learn estimators."""

lazy from sk_hh.knn.estimator import CoevolutionaryChainKNN
lazy from sk_hh.knn.front import TradeOffSearch
lazy from sk_hh.knn.plots import plot_kept_rows, plot_trade_off
lazy from sk_hh.knn.sampling import InstanceSelectionClassifier, InstanceSelector
lazy from sk_hh.readers.errors import TableError
lazy from sk_hh.readers.scenario import Scenario
lazy from sk_hh.readers.sources import read_features, read_scenario, read_tables
lazy from sk_hh.saving import load, save
lazy from sk_hh.selection.evaluation import evaluate
lazy from sk_hh.selection.feature_steps import costly_steps
lazy from sk_hh.selection.pipelines import explain, parallel_schedule, recommend, schedule
lazy from sk_hh.selection.plots import plot_cactus, plot_instance_space, plot_scatter
lazy from sk_hh.selection.results import Evaluation
lazy from sk_hh.selection.selector import HeuristicSelector
lazy from sk_hh.selection.statistics import aligned_friedman, compare

__all__ = [
    "CoevolutionaryChainKNN",
    "Evaluation",
    "HeuristicSelector",
    "InstanceSelectionClassifier",
    "InstanceSelector",
    "Scenario",
    "TableError",
    "TradeOffSearch",
    "aligned_friedman",
    "compare",
    "costly_steps",
    "evaluate",
    "explain",
    "load",
    "parallel_schedule",
    "plot_cactus",
    "plot_instance_space",
    "plot_kept_rows",
    "plot_scatter",
    "plot_trade_off",
    "read_features",
    "read_scenario",
    "read_tables",
    "recommend",
    "save",
    "schedule",
]
