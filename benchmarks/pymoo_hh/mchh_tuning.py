"""MCHHSampler against TPE on four real, noisy training tasks, with and without pruning.

The models are small, so that a trial takes milliseconds. TPE's results are cached.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise

import lightgbm
import numpy as np
import optuna
import pandas as pd
from scipy.special import log_softmax
from sklearn import datasets

from benchmarks.common import print_table
from benchmarks.pymoo_hh.mchh_peers import load_or_run
from pymoo_hh.optuna import MCHHSampler

TRIAL_COUNT, EPOCH_COUNT, MAX_ROWS = 60, 9, 800
DIVERGED_LOSS = 10.0
PRUNERS = {
    "none": optuna.pruners.NopPruner,
    "median": optuna.pruners.MedianPruner,
    "hyperband": partial(optuna.pruners.HyperbandPruner, 1, EPOCH_COUNT),
}


@cache
def load_split(name: str) -> tuple[np.ndarray, ...]:
    """Return standardised training inputs and targets, then validation inputs and targets."""
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = X / 8 - 0.6 if name == "digits" else (X - X.mean(axis=0)) / X.std(axis=0)
    y = (y - y.mean()) / y.std() if name == "diabetes" else np.eye(y.max() + 1)[y]
    train, valid = np.array_split(np.random.default_rng(0).permutation(len(X))[:MAX_ROWS], 2)
    return X[train], y[train], X[valid], y[valid]


def train_network(trial, rng, data, widths: list[int], is_classifier: bool) -> Iterator[float]:
    """Train a ReLU network by minibatches, and yield its validation loss after each epoch."""
    X, Y, valid_X, valid_Y = data
    rate = trial.suggest_float("rate", 1e-4, 3, log=True)
    decay = trial.suggest_float("decay", 1e-6, 0.3, log=True)
    batch_size = trial.suggest_int("batch_size", 32, 256, log=True)
    momentum = trial.suggest_float("momentum", 0, 0.99)
    uses_adam = trial.suggest_categorical("optimiser", ["sgd", "adam"]) == "adam"
    sizes = [X.shape[1], *widths, Y.shape[1]]
    weights = [rng.normal(0, a**-0.5, (a + 1, b)) for a, b in pairwise(sizes)]
    velocities, squares, step = [0.0] * len(weights), [0.0] * len(weights), 0

    def compute_activations(inputs):
        activations = [inputs]
        for W in weights:
            z = activations[-1] @ W[1:] + W[0]
            activations.append(z if W is weights[-1] else np.maximum(z, 0))
        return activations

    for _ in range(EPOCH_COUNT):
        for rows in np.array_split(rng.permutation(len(X)), -(-len(X) // batch_size)):
            *inputs, outputs = compute_activations(X[rows])
            if is_classifier:
                outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
                outputs /= outputs.sum(axis=1, keepdims=True)
            error, step = (outputs - Y[rows]) / len(rows), step + 1
            for layer, W in reversed(list(enumerate(weights))):
                gradient = np.vstack([error.sum(axis=0), inputs[layer].T @ error]) + decay * W
                error = error @ W[1:].T * (inputs[layer] > 0) if layer else None
                update = velocities[layer] = (
                    momentum * velocities[layer] + (1 - momentum) * gradient
                )
                if uses_adam:
                    squares[layer] = 0.99 * squares[layer] + 0.01 * gradient**2
                    scale = np.sqrt(squares[layer] / (1 - 0.99**step)) + 1e-8
                    update = update / (1 - momentum**step) / scale
                W -= rate * update
        outputs = compute_activations(valid_X)[-1]
        if is_classifier:
            yield -(valid_Y * log_softmax(outputs, axis=1)).sum(axis=1).mean()
        else:
            yield ((outputs - valid_Y) ** 2).mean()


def train_digit_classifier(trial, rng) -> Iterator[float]:
    width = trial.suggest_int("width", 8, 64, log=True)
    return train_network(trial, rng, load_split("digits"), [width], True)


def train_autoencoder(trial, rng) -> Iterator[float]:
    X, _, valid_X, _ = load_split("breast_cancer")
    width = trial.suggest_int("width", 8, 48, log=True)
    return train_network(trial, rng, (X, X, valid_X, valid_X), [width, 6], False)


def train_kernel_classifier(trial, rng) -> Iterator[float]:
    """Logistic regression on random Fourier features."""
    X, Y, valid_X, valid_Y = load_split("wine")
    gamma = trial.suggest_float("gamma", 1e-3, 3, log=True)
    count = trial.suggest_int("features", 8, 128, log=True)
    W, b = rng.normal(0, gamma**0.5, (X.shape[1], count)), rng.uniform(0, 2 * np.pi, count)
    return train_network(
        trial, rng, (np.cos(X @ W + b), Y, np.cos(valid_X @ W + b), valid_Y), [], True
    )


def train_boosted_trees(trial, rng) -> Iterator[float]:
    X, y, valid_X, valid_y = load_split("diabetes")
    params = {
        "learning_rate": trial.suggest_float("rate", 1e-3, 1, log=True),
        "num_leaves": trial.suggest_int("leaves", 2, 32, log=True),
        "min_data_in_leaf": trial.suggest_int("leaf_size", 2, 80, log=True),
        "feature_fraction": trial.suggest_float("features", 0.1, 1),
        "bagging_fraction": trial.suggest_float("rows", 0.2, 1),
        "lambda_l2": trial.suggest_float("l2", 1e-3, 100, log=True),
        "seed": int(rng.integers(2**31)),
    } | {"bagging_freq": 1, "num_threads": 1, "verbose": -1}
    booster = lightgbm.Booster(params, lightgbm.Dataset(X, y, params=params))
    for _ in range(EPOCH_COUNT):
        for _ in range(3):
            booster.update()
        yield ((booster.predict(valid_X, num_threads=1) - valid_y) ** 2).mean()


TASKS = {
    "MLP on digits": train_digit_classifier,
    "autoencoder on breast cancer": train_autoencoder,
    "kernel classifier on wine": train_kernel_classifier,
    "boosting on diabetes": train_boosted_trees,
}


def run_study(task: str, pruner: str, seed: int, sampler_class) -> dict[int, list[float]]:
    """Return the best loss of a complete trial, after each trial."""

    def objective(trial) -> float:
        losses = TASKS[task](trial, np.random.default_rng([seed, trial.number]))
        for epoch, loss in enumerate(losses, 1):
            trial.report(loss := float(np.fmin(loss, DIVERGED_LOSS)), epoch)
            if epoch < EPOCH_COUNT and trial.should_prune():
                raise optuna.TrialPruned
        return loss

    sampler = sampler_class(seed=seed)  # the study's name seeds Hyperband's brackets
    study = optuna.create_study(sampler=sampler, pruner=PRUNERS[pruner](), study_name=str(seed))
    with np.errstate(all="ignore"):
        study.optimize(objective, n_trials=TRIAL_COUNT)
    is_complete = [trial.state == optuna.trial.TrialState.COMPLETE for trial in study.trials]
    values = np.where(is_complete, [trial.value for trial in study.trials], DIVERGED_LOSS)
    return {TRIAL_COUNT: np.minimum.accumulate(values).tolist()}


def get_tpe_curve(task: str, pruner: str, seed: int) -> list[float]:
    run = partial(run_study, task, pruner, seed, optuna.samplers.TPESampler)
    return load_or_run(f"TPE {pruner}", task, seed, TRIAL_COUNT, run)


def summarize_curves(mchh_curves: list, tpe_curves: list) -> dict[str, float]:
    mchh, tpe = np.mean(mchh_curves, axis=0), np.mean(tpe_curves, axis=0)
    differences = np.array(mchh_curves)[:, -1] - np.array(tpe_curves)[:, -1]
    return {
        "MCHH": mchh[-1],
        "TPE": tpe[-1],
        "standard error": pd.Series(differences).sem(),
        "trials to TPE's result": 1 + (mchh > tpe[-1]).sum() if mchh[-1] <= tpe[-1] else np.nan,
    }


def main(seeds: int = 12) -> None:
    """The standard error is that of the difference between the two means."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    numbers = range(1, seeds + 1)
    table = {
        (task, pruner): summarize_curves(
            [run_study(task, pruner, seed, MCHHSampler)[TRIAL_COUNT] for seed in numbers],
            [get_tpe_curve(task, pruner, seed) for seed in numbers],
        )
        for task in TASKS
        for pruner in PRUNERS
    }
    print_table("Mean best loss after 60 trials", pd.DataFrame(table).T)
