"""Cross-validation of a selector against the single best and the virtual best."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import batched
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn import config_context
from sklearn.base import clone
from sklearn.model_selection import KFold, check_cv
from sklearn.utils.parallel import Parallel, delayed

from sk_hh._text import format_names
from sk_hh.readers.scenario import Scenario, check_any_finished
from sk_hh.selection.cost_measure import CostMeasure
from sk_hh.selection.feature_steps import costly_steps
from sk_hh.selection.imputation import impute_scenario_costs
from sk_hh.selection.pipelines import parallel_schedule, unwrap_model
from sk_hh.selection.results import (
    METHODS,
    PARALLEL,
    SCHEDULE,
    SELECTOR,
    SINGLE_BEST,
    VIRTUAL_BEST,
    Evaluation,
)
from sk_hh.selection.schedules import Schedule, simulate_presolve, simulate_schedule
from sk_hh.selection.selector import HeuristicSelector

type Split = tuple[np.ndarray, np.ndarray]  # training and test row indices

DEFAULT_FOLD_COUNT = 10


class FoldResult(NamedTuple):
    max_costs: pd.DataFrame  # if every capped run fails
    min_costs: pd.DataFrame  # if every capped run finishes just after its bound
    choices: pd.Series
    presolve: Schedule
    dropped_steps: list[str]


def evaluate(
    scenario: Scenario,
    selector: Any = None,
    *,
    cv: Any = None,
    n_cores: int = 1,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    progress: Callable[..., Iterable[Any]] | None = None,
) -> Evaluation:
    """Cross-validate a selector beside each heuristic, the single best and the virtual best.

    The scenario's feature costs, if it has any, are charged to the selector and its schedule.
    From them each fold learns its presolvers, and which feature steps to drop. An instance with
    an unexecuted run is used for training but not tested, and a heuristic with no executed run is
    left out.

    Parameters
    ----------
    scenario : Scenario
    selector : estimator, default=None
        A `HeuristicSelector`, or a Pipeline or search that ends in one. It is cloned and given
        the scenario's cutoff and direction, which its own must not contradict. None is the
        default selector.
    cv : int, splitter or list of (train, test) indices, default=None
        None is the scenario's own folds or, if it has none, ten shuffled ones. No instance may
        be tested twice, or by a fold that trained on it.
    n_cores : int, default=1
        If more than one, also evaluate the schedules that share this many cores, as ``parallel``.
    n_jobs : int, default=None
        Processes, each of which takes whole folds.
    random_state : int or None, default=0
        Seeds the shuffle, and the selector unless it has a seed of its own.
    progress : callable, default=None
        Wraps the folds as they finish, given their ``total``: `rich.progress.track` or `tqdm`.
    """
    model = clone(HeuristicSelector() if selector is None else selector)
    relative_gap = True
    for estimator in (model, *model.get_params().values()):
        if isinstance(estimator, HeuristicSelector):
            _configure_selector(estimator, scenario, random_state)
            relative_gap = estimator.relative_gap
    measure = CostMeasure(scenario.cutoff, scenario.maximize, relative_gap)
    scenario, is_complete = _find_complete_instances(scenario)
    splits = _create_splits(scenario, cv, random_state, is_complete)
    if scenario.cutoff is not None:
        check_any_finished(scenario.costs, scenario.cutoff, "the scenario")
    elif n_cores > 1:
        raise ValueError("schedules on several cores are for runtimes; set a cutoff")

    results = _iter_fold_results(model, scenario, splits, measure, n_cores, n_jobs)
    folds = list(progress(results, total=len(splits)) if progress else results)
    *tables, presolves, dropped_steps = map(list, zip(*folds, strict=True))
    test_rows = np.concatenate([test for _, test in splits])
    max_costs, min_costs, choices = (pd.concat(each).iloc[test_rows.argsort()] for each in tables)
    tested = scenario.take(np.sort(test_rows))
    renamed = {name: f"{name} (heuristic)" for name in METHODS}
    max_costs, min_costs = (
        pd.concat([heuristics.rename(columns=renamed), methods], axis=1).astype(float)
        for heuristics, methods in ((tested.costs, max_costs), (_get_min_costs(tested), min_costs))
    )
    bounds = None
    if tested.lower_bounds is not None:
        bounds = min_costs.apply(measure.compute_losses), max_costs.apply(measure.compute_losses)
        max_costs = max_costs.where(bounds[0] == bounds[1])
    untested = scenario.costs.index[~is_complete].tolist()
    return Evaluation(
        tested, max_costs, choices, bounds, presolves, dropped_steps, relative_gap, untested
    )


def fit_scenario(model: Any, scenario: Scenario) -> list[str]:
    """Fit `model` to all the tables of `scenario`, and return the feature steps that it drops."""
    # A transformer may require any feature, and the published method uses all of them.
    may_drop_steps = isinstance(model, HeuristicSelector) and model.choice == "best"
    dropped_steps = costly_steps(scenario) if may_drop_steps else []
    scenario = scenario.without_steps(dropped_steps)
    metadata = {"feature_costs": scenario.feature_costs, "lower_bounds": scenario.lower_bounds}
    metadata = {name: table for name, table in metadata.items() if table is not None}
    needs_routing = bool(metadata) and not isinstance(model, HeuristicSelector)
    with config_context(enable_metadata_routing=needs_routing or None):
        model.fit(scenario.features, scenario.costs, **metadata)
    return dropped_steps


def _configure_selector(selector: HeuristicSelector, scenario: Scenario, seed: int | None) -> None:
    for name in ("cutoff", "maximize"):
        value, expected = getattr(selector, name), getattr(scenario, name)
        if value and value != expected:
            raise ValueError(
                f"the selector has {name}={value!r} but the scenario has {name}={expected!r}; "
                "set it on the scenario"
            )
        selector.set_params(**{name: expected})
    if selector.random_state is None:
        selector.random_state = seed


def _find_complete_instances(scenario: Scenario) -> tuple[Scenario, np.ndarray]:
    """Drop the heuristics with no executed run. Also return the mask of fully executed rows."""
    if (bounds := scenario.lower_bounds) is None:
        return scenario, np.ones(len(scenario.costs), bool)
    bounds = bounds.loc[:, (bounds != 0).any()]
    if not (is_complete := (bounds != 0).all(axis=1).to_numpy()).any():
        raise ValueError(
            "no instance has a run of every heuristic, so none can be tested; finish labelling "
            f"{format_names(bounds.columns[(bounds == 0).any()])}"
        )
    return replace(scenario, costs=scenario.costs[bounds.columns], lower_bounds=bounds), is_complete


def _create_splits(
    scenario: Scenario, cv: Any, seed: int | None, is_testable: np.ndarray
) -> list[Split]:
    rows, folds = np.arange(len(scenario.features)), scenario.folds
    if len(rows) < 2:
        raise ValueError(f"an evaluation needs at least two instances, not {len(rows)}")
    if cv is None and folds is not None and folds.nunique() > 1:
        cv = [(folds != fold, folds == fold) for fold in sorted(folds.dropna().unique())]
    elif cv is None or isinstance(cv, Integral):
        fold_count = min(DEFAULT_FOLD_COUNT if cv is None else int(cv), len(rows))
        cv = KFold(fold_count, shuffle=True, random_state=seed)
    # Indexing `rows` resolves boolean masks and negative indices.
    splits = [(rows[train], rows[test]) for train, test in check_cv(cv).split(scenario.features)]
    if any(np.isin(test, train).any() for train, test in splits):
        raise ValueError("cv tests some instances that it trains on")
    splits = [(train, test[is_testable[test]]) for train, test in splits if is_testable[test].any()]
    if not splits:
        raise ValueError("cv tests no instance that has a run of every heuristic")
    if np.bincount(np.concatenate([test for _, test in splits])).max() > 1:
        raise ValueError("cv tests some instances more than once")
    return splits


def _iter_fold_results(
    model: Any,
    scenario: Scenario,
    splits: list[Split],
    measure: CostMeasure,
    n_cores: int,
    n_jobs: int | None,
) -> Iterator[FoldResult]:
    """Run the folds in batches, since not every joblib backend can return a generator."""
    with Parallel(n_jobs) as parallel:
        for batch in batched(splits, effective_n_jobs(n_jobs), strict=False):
            yield from parallel(
                delayed(_evaluate_fold)(clone(model), *map(scenario.take, split), measure, n_cores)
                for split in batch
            )


def _evaluate_fold(
    model: Any, training: Scenario, test: Scenario, measure: CostMeasure, n_cores: int
) -> FoldResult:
    dropped_steps = fit_scenario(model, training)
    test, selector = test.without_steps(dropped_steps), unwrap_model(model)[1]
    names, rows = test.costs.columns, np.arange(len(test.costs))
    choices, presolve = model.predict(test.features), getattr(selector, "presolve_", [])
    single_best = measure.rank_heuristics(impute_scenario_costs(training, measure))[0]
    feature_costs = 0.0 if test.feature_costs is None else test.feature_costs.to_numpy(float)
    schedules = {}
    if test.cutoff is not None:
        budgets = test.cutoff - feature_costs - sum(time for _, time in presolve)
        if getattr(selector, "max_slots", 1) > 1:
            schedules[SCHEDULE] = parallel_schedule(model, test.features, 1, budgets)
        if n_cores > 1:
            schedules[PARALLEL] = parallel_schedule(model, test.features, n_cores, budgets)

    def simulate_methods(table: pd.DataFrame) -> pd.DataFrame:
        costs, records = table.to_numpy(float), table.astype(float).to_dict("records")
        method_costs = {SELECTOR: costs[rows, names.get_indexer(choices)]}
        for method, by_instance in schedules.items():
            method_costs[method] = [
                min(simulate_schedule(schedule, runtimes) for schedule in cores)
                for cores, runtimes in zip(by_instance, records, strict=True)
            ]
        indexed_presolve = [(names.get_loc(name), time) for name, time in presolve]
        columns = {
            SINGLE_BEST: costs[:, single_best],
            **{
                method: simulate_presolve(indexed_presolve, costs, feature_costs + np.array(each))
                for method, each in method_costs.items()
            },
            VIRTUAL_BEST: costs[rows, measure.compute_losses(costs).argmin(axis=1)],
        }
        return pd.DataFrame(columns, table.index)

    return FoldResult(
        simulate_methods(test.costs),
        simulate_methods(_get_min_costs(test)),
        pd.Series(choices, test.costs.index, name="choice"),
        presolve,
        dropped_steps,
    )


def _get_min_costs(scenario: Scenario) -> pd.DataFrame:
    if scenario.lower_bounds is None:
        return scenario.costs
    return scenario.costs.fillna(np.nextafter(scenario.lower_bounds, np.inf))
