"""Tables I to V of the paper on the evolutionary multilabel hyper-heuristic (EMLHH).

Costs are work, so the tables are the same on every machine. A million is about a millisecond.
"""

import warnings
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from joblib import Parallel, delayed
from scipy.stats import wilcoxon
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.tree import DecisionTreeClassifier

from benchmarks.common import print_table
from csp_backend import FEATURES, PAPER, generators, label, read
from sk_hh import HeuristicSelector, aligned_friedman, compare
from sk_hh.csp import EHH

PAPER_NAMES = {"dom": "DOM", "deg": "DEG", "kappa": "Kappa", "wdeg": "WDEG", "dom/deg": "DOM/DEG"}
PAPER_FEATURES = list(FEATURES[:4])
EMLHH, DEFAULT = "EMLHH", "HeuristicSelector()"
CLASSIFIERS = {
    "Naive Bayes": GaussianNB(),
    "Multilayer perceptron": make_pipeline(MinMaxScaler(), MLPClassifier(max_iter=500)),
    "k nearest neighbours": make_pipeline(MinMaxScaler(), KNeighborsClassifier()),
    "Decision tree": DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2),
    "Random forest": RandomForestClassifier(),
}
#: A generator that resembles each of the paper's seven series.
SERIES = {
    "rand-2-30-15": (generators.model_b, {}),
    "geom": (generators.geometric, {}),
    "ehi-85": (generators.hard_core, {}),
    "composed-25-10-20": (generators.composed, {}),
    "coloring": (generators.coloring, {}),
    "bqwh-15-106": (generators.quasigroup, {}),
    "bqwh-18-141": (generators.quasigroup, {"order": 18, "holes": 141}),
}
EHH_SAMPLE_SIZE = 28  # training instances for each EHH run, which solves them for every rule list


def generate_instances(series_size: int) -> dict:
    return {
        f"{name}-{number}": generate(**options, seed=[index, number])
        for index, (name, (generate, options)) in enumerate(SERIES.items())
        for number in range(series_size)
    }


def summarize_costs(costs: pd.DataFrame, cutoff: float) -> pd.DataFrame:
    work = costs.clip(upper=cutoff).mean() / 1e6
    return pd.DataFrame({"success rate": (costs < cutoff).mean(), "mean work, millions": work})


def show_ranks(title: str, costs: pd.DataFrame, cutoff: float) -> None:
    losses = costs.clip(upper=cutoff)
    p = aligned_friedman(losses).pvalue
    print_table(f"{title} (aligned Friedman p = {p:.2g})", compare(losses, EMLHH))


def evaluate_ehh(
    training: list, test: dict, cutoff: int, n_evaluations: int, seed: int
) -> pd.Series:
    indices = np.random.default_rng(seed).permutation(len(training))[:EHH_SAMPLE_SIZE]
    budget = {"pop_size": n_evaluations // 4, "n_evaluations": n_evaluations, "work_limit": cutoff}
    ehh = EHH(**budget, random_state=seed)
    ordering = ehh.fit([training[index] for index in indices]).ordering_
    return label(test, strategies=ordering, work_limit=cutoff).runtimes.iloc[:, 0]


def main(
    directory: Annotated[Path | None, typer.Argument(help="XCSP files; else generated.")] = None,
    quick: bool = False,
    cutoff: Annotated[int, typer.Option(help="In work.")] = 100_000_000,
    jobs: int = -1,
) -> None:
    """Train on half of the instances and test on the rest, as the paper does."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    series_size, n_evaluations = (8, 8) if quick else (69, 40)  # the paper has 482 instances
    sources = directory or generate_instances(series_size)
    labels = label(sources, strategies=PAPER, work_limit=cutoff, n_jobs=jobs, progress=True)
    X, y = labels.features, labels.runtimes.rename(columns=PAPER_NAMES)
    if len(X) < 10:
        raise typer.BadParameter(f"the study needs at least 10 instances, not {len(X)}")
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.5, random_state=0)

    def evaluate_selector(selector: HeuristicSelector, features=PAPER_FEATURES) -> pd.Series:
        choices = selector.fit(X_train[features], y_train).predict(X_test[features])
        return pd.Series(np.diag(y_test[choices]), y_test.index)

    def load_instances(rows: pd.DataFrame) -> dict:
        return {name: read(name) if directory else sources[name] for name in rows.index}

    seeds, split_instances = (
        range(10),
        (list(load_instances(X_train).values()), load_instances(X_test)),
    )
    by_seed = {
        "EHH": Parallel(jobs)(
            delayed(evaluate_ehh)(*split_instances, cutoff, n_evaluations, s) for s in seeds
        ),
        EMLHH: [
            evaluate_selector(HeuristicSelector.paper(cutoff=cutoff, random_state=s)) for s in seeds
        ],
        DEFAULT: [
            evaluate_selector(HeuristicSelector(cutoff=cutoff, random_state=s), X.columns)
            for s in seeds
        ],
    }
    # From worst to best. As in the paper, the other tables show the median run.
    runs = {
        name: sorted(each, key=lambda run: -run.clip(upper=cutoff).mean())
        for name, each in by_seed.items()
    }
    median = pd.DataFrame({name: each[len(each) // 2] for name, each in runs.items()})

    print(
        f"\n{len(X_train)} instances to train on and {len(X_test)} to test, cut off at {cutoff:,}"
    )
    single_heuristics = y_test.join(median[EMLHH])
    baselines = {DEFAULT: median[DEFAULT], "Virtual best": y_test.min(axis=1)}
    print_table(
        "Table I: single heuristics", summarize_costs(single_heuristics.assign(**baselines), cutoff)
    )
    show_ranks("Table II: their ranks", single_heuristics, cutoff)

    multiclass = pd.DataFrame(
        {
            name: evaluate_selector(
                HeuristicSelector(each, cutoff=cutoff, form="multiclass", random_state=0)
            )
            for name, each in CLASSIFIERS.items()
        }
    ).join(median[EMLHH])
    print_table("Table III: multiclass classifiers", summarize_costs(multiclass, cutoff))
    show_ranks("Table IV: their ranks", multiclass, cutoff)

    means = pd.DataFrame(
        {name: [run.clip(upper=cutoff).mean() / 1e6 for run in each] for name, each in runs.items()}
    )
    quantiles = means.iloc[[0, len(seeds) // 2, -1]].set_axis(["Worst", "Median", "Best"])
    p = wilcoxon(median["EHH"].clip(upper=cutoff), median[EMLHH].clip(upper=cutoff)).pvalue
    print_table(
        f"Table V: mean work over ten seeds (Wilcoxon, EHH against EMLHH: p = {p:.2g})", quantiles
    )
