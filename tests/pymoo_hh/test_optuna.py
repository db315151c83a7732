"""MCHH as a sampler for Optuna."""

import math
import pickle

import numpy as np
import optuna
import pytest

from benchmarks.pymoo_hh.mchh_optuna import SyntheticTask
from pymoo_hh.optuna import MCHHSampler
from pymoo_hh.optuna.pruning import impute_values

optuna.logging.set_verbosity(optuna.logging.ERROR)


def run_study(objective, n_trials, directions=("minimize",), catch=(), **settings):
    study = optuna.create_study(sampler=MCHHSampler(seed=1, **settings), directions=directions)
    study.optimize(objective, n_trials=n_trials, catch=catch)
    return study


def suggest_sphere(trial):
    return sum((trial.suggest_float(name, -2, 2) - 0.5) ** 2 for name in "xy")


def count_distinct(study):
    return len({tuple(sorted(trial.params.items())) for trial in study.trials})


def test_every_kind_of_parameter():
    def objective(trial):
        return -(
            (math.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) + 4) ** 2
            + math.log(trial.suggest_int("units", 1, 1000, log=True) / 30) ** 2
            + abs(trial.suggest_int("even", 0, 20, step=2) - 6) / 5
            + abs(trial.suggest_float("tenth", 0, 1, step=0.1) - 0.3)
            + (trial.suggest_categorical("kind", [None, "a", 2.5]) != "a")
            + trial.suggest_float("fixed", 0, 0)
        )

    best = run_study(objective, 90, ["maximize"]).best_params
    assert best == {
        "rate": pytest.approx(1e-4, rel=0.2),
        "units": pytest.approx(30, abs=3),
        "even": 6,
        "tenth": pytest.approx(0.3),
        "kind": "a",
        "fixed": 0,
    }


def test_no_trial_is_spent_on_an_inactive_parameter():
    study = run_study(SyntheticTask(1).model_families, 130)
    assert count_distinct(study) == 130
    assert study.best_value < 1e-3


def test_a_seed_repeats_and_a_pickled_sampler_continues():
    uninterrupted, first = run_study(suggest_sphere, 25), run_study(suggest_sphere, 15)
    first.sampler = pickle.loads(pickle.dumps(first.sampler))
    first.optimize(suggest_sphere, n_trials=10)
    assert [each.params for each in first.trials] == [each.params for each in uninterrupted.trials]


def test_a_stored_study_resumes_under_a_new_sampler(tmp_path):
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(tmp_path / "study.log"))
    )
    for _ in range(3):
        study = optuna.create_study(
            storage=storage, study_name="a", load_if_exists=True, sampler=MCHHSampler(seed=1)
        )
        study.optimize(suggest_sphere, n_trials=9)
    assert count_distinct(study) == 27
    assert study.best_value < 1e-3


def test_workers_with_one_seed_share_a_study():
    storage = optuna.storages.InMemoryStorage()
    optuna.create_study(storage=storage, study_name="a")
    workers = [
        optuna.load_study(study_name="a", storage=storage, sampler=MCHHSampler(seed=1))
        for _ in range(3)
    ]
    for _ in range(12):
        running = [(study, trial := study.ask(), suggest_sphere(trial)) for study in workers]
        for study, trial, value in reversed(running):
            study.tell(trial, value)
    workers[0].optimize(suggest_sphere, n_trials=12, n_jobs=3)
    assert count_distinct(workers[0]) == 48
    assert workers[0].best_value < 1e-3


@pytest.mark.parametrize("by_function", [True, False])
def test_constraints(by_function):
    def objective(trial):
        value = suggest_sphere(trial)
        if not by_function:
            trial.set_constraint("left", trial.params["x"])
        return value

    function = (lambda trial: [trial.params["x"]]) if by_function else None
    (best,) = run_study(objective, 40, constraints_func=function).best_trials
    assert best.params["x"] <= 0
    assert best.value == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("error", [RuntimeError, optuna.TrialPruned])
def test_failed_regions_are_avoided(error):
    def objective(trial):
        if trial.suggest_float("x", -2, 2) > 0.8:
            raise error
        return suggest_sphere(trial)

    study = run_study(objective, 50, catch=RuntimeError)
    assert sum(trial.value is None for trial in study.trials[10:]) < 8
    assert study.best_value < 1e-3


def test_two_directions_and_a_reference_point():
    def objective(trial):
        x, y = (trial.suggest_float(name, 0, 1) for name in "xy")
        return x, x - (y - 0.4) ** 2

    study = run_study(objective, 50, ["minimize", "maximize"], ref_point=[0.7, 0.4])
    values = np.array([trial.values for trial in study.trials[25:]])
    assert np.mean((values[:, 0] <= 0.71) & (values[:, 1] >= 0.39)) > 0.7
    assert np.median(values[:, 0] - values[:, 1]) < 1e-3


def test_dynamic_ranges_and_enqueued_trials():
    def objective(trial):
        x = trial.suggest_float("x", 0.1, 1)
        return (x - 0.6) ** 2 + (trial.suggest_float("y", 0, x) - 0.3) ** 2

    study = run_study(objective, 20)
    study.enqueue_trial({"x": 0.2})
    study.optimize(objective, n_trials=20)
    assert all(trial.params["y"] <= trial.params["x"] for trial in study.trials)
    assert study.best_value < 1e-3


def test_a_small_space_is_covered_and_the_study_continues():
    study = run_study(lambda trial: trial.suggest_int("a", 0, 3) + trial.suggest_int("b", 0, 3), 25)
    assert count_distinct(study) == 16


def test_a_branch_with_poor_initial_trials_is_optimised_too():
    """The best branch leads by 0.04, which a few random trials of each do not show."""
    for seed in range(21, 27):
        study = optuna.create_study(sampler=MCHHSampler(seed=seed))
        study.optimize(SyntheticTask(seed).model_families, n_trials=80)
        assert study.best_value < 0.04


@pytest.mark.parametrize("chunk_size", [30, 5])
def test_studies_with_one_name_get_the_trials_of_a_fresh_sampler(chunk_size):
    def suggest_shifted_sphere(trial):
        return sum((trial.suggest_float(name, -2, 2) + 1) ** 2 for name in "xy")

    sampler, objectives = MCHHSampler(seed=1), [suggest_sphere, suggest_shifted_sphere]
    studies = [optuna.create_study(sampler=sampler, study_name="a") for _ in objectives]
    for _ in range(30 // chunk_size):
        for study, objective in zip(studies, objectives, strict=True):
            study.optimize(objective, n_trials=chunk_size)
    for study, objective in zip(studies, objectives, strict=True):
        expected = [trial.params for trial in run_study(objective, 30).trials]
        assert [trial.params for trial in study.trials] == expected


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("free_trial_count", [0, 20])
def test_a_wrapper_that_fixes_a_parameter_causes_no_repeats(free_trial_count):
    study = run_study(suggest_sphere, free_trial_count)
    sampler = study.sampler
    study.sampler = optuna.samplers.PartialFixedSampler({"y": -1.0}, sampler)
    study.optimize(suggest_sphere, n_trials=40)
    assert count_distinct(study) == free_trial_count + 40
    assert min(trial.value for trial in study.trials[free_trial_count:]) < 2.25 + 1e-4
    study.sampler = sampler
    study.optimize(suggest_sphere, n_trials=25)
    assert study.best_value < 1e-2


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("low", "high"), [(0, 2**63 - 1), (1 - 2**63, 2**63 - 1), (2**62 + 1, 2**62 + 10**6)]
)
def test_integers_near_the_64_bit_limit_stay_in_range(low, high, sign):
    def objective(trial):
        return sign * (trial.suggest_int("n", low, high) - low) / (high - low) + suggest_sphere(
            trial
        )

    study = run_study(objective, 25)
    assert all(low <= trial.params["n"] <= high for trial in study.trials)
    assert count_distinct(study) == 25


def test_reports_before_the_first_operator_name_the_cause():
    with pytest.raises(AttributeError, match="MCHHSampler has not applied an operator yet"):
        MCHHSampler().transition_matrix  # noqa: B018


def create_trial(intermediate_values, value=None):
    state = optuna.trial.TrialState.PRUNED if value is None else optuna.trial.TrialState.COMPLETE
    return optuna.trial.create_trial(
        state=state, value=value, intermediate_values=intermediate_values
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_imputation_by_hand(sign):
    complete = [create_trial({0: sign * 10.0 * k}, sign * float(k)) for k in range(1, 6)]
    pruned = [create_trial({0: sign * value}) for value in (35.0, 70.0, 5.0, math.nan)]
    pruned += [create_trial({}), create_trial({9: 1.0})]
    F = impute_values(pruned, complete, np.array([sign], dtype=float))
    # Interpolated, extrapolated, raised to the lower quartile, then three times the worst.
    assert F[:, 0] == pytest.approx([3.5, 7, 2, 7, 7, 7])


@pytest.mark.parametrize(
    "pruner", [optuna.pruners.MedianPruner(), optuna.pruners.HyperbandPruner(1, 9)]
)
def test_pruned_trials_guide_the_search_and_are_no_failures(pruner):
    def objective(trial):
        value = suggest_sphere(trial)
        for step in range(1, 10):
            trial.report(value + 1 / step, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = optuna.create_study(sampler=MCHHSampler(seed=1), pruner=pruner, study_name="a")
    study.optimize(objective, n_trials=40)
    table = study.sampler.table
    assert len(study.get_trials(states=[optuna.trial.TrialState.PRUNED])) >= 3
    assert len(table) == 39
    assert not table["failed"].any()
    assert study.best_value < 1e-2


def test_n_startup_trials_and_operators_in_the_parameters_units():
    def reduce_rate(params, rng):
        return params | {"rate": params["rate"] / 1.01, "kind": "b"}

    def objective(trial):
        trial.suggest_categorical("kind", ["a", "b"])
        return trial.suggest_float("rate", 1e-9, 1, log=True)

    study = run_study(objective, 5, n_startup_trials=3, operators=[reduce_rate])
    rate = min(trial.value for trial in study.trials[:3])
    expected = [
        {"kind": "b", "rate": pytest.approx(rate / divisor, rel=1e-9, abs=0)}
        for divisor in (1.01, 1.01**2)
    ]
    assert [trial.params for trial in study.trials[3:]] == expected
    assert study.sampler.operator_names == ["reduce_rate"]
