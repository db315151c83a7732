"""The sk_hh cases of the `speed` benchmark."""

import itertools
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.under_sampling import EditedNearestNeighbours
from scipy.stats import friedmanchisquare
from sklearn.datasets import make_multilabel_classification
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier

import csp_backend as csp
import sk_hh
from benchmarks.common import bind_draw, create_scatter_baseline
from benchmarks.csp_backend.speed_cases import generate_quasigroups
from sk_hh.portfolio import Command, Metered, Portfolio


def create_multilabel_cases(scale: int) -> dict:
    X, Y = make_multilabel_classification(400 * scale, 25, n_classes=6, random_state=31)
    chain, forest = sk_hh.CoevolutionaryChainKNN().fit(X, Y), RandomForestClassifier().fit(X, Y)
    sampler, trade_off = sk_hh.InstanceSelector(), sk_hh.TradeOffSearch().fit(X, Y)
    knn = KNeighborsClassifier().fit(X, Y)
    reduced = sk_hh.InstanceSelectionClassifier(KNeighborsClassifier()).fit(X, Y)
    fit_baseline = "a random forest", lambda: forest.fit(X, Y)
    resample_baseline = (
        "edited neighbours",
        lambda: EditedNearestNeighbours().fit_resample(X, Y[:, 0]),
    )

    def pair_with_forest(method, rows):
        subject, baseline = getattr(chain, method), getattr(forest, method)
        return lambda: subject(rows), "a random forest", lambda: baseline(rows)

    def create_fit_call(**parameters):
        return lambda: sk_hh.CoevolutionaryChainKNN(**parameters).fit(X, Y)

    def create_search_call(estimator, grid):
        return lambda: GridSearchCV(estimator, grid, cv=2, n_jobs=2).fit(X, Y)

    return {
        "`CoevolutionaryChainKNN.fit`": (lambda: chain.fit(X, Y), *fit_baseline),
        "`fit`, with `scoring`": (create_fit_call(scoring="f1_macro"), *fit_baseline),
        "`fit`, with `max_share=0.25`": (create_fit_call(max_share=0.25), *fit_baseline),
        "`.paper().fit`": (lambda: sk_hh.CoevolutionaryChainKNN.paper().fit(X, Y), *fit_baseline),
        "`predict`": pair_with_forest("predict", X),
        "`predict`, one row": pair_with_forest("predict", X[:1]),
        "`predict_proba`": pair_with_forest("predict_proba", X),
        "`neighbor_weights`": (lambda: chain.neighbor_weights(X), "kNN", lambda: knn.kneighbors(X)),
        "`GridSearchCV(n_jobs=2)`": (
            create_search_call(chain, {"n_neighbors": [16, 32]}),
            "a random forest",
            create_search_call(forest, {"min_samples_leaf": [1, 3]}),
        ),
        "`InstanceSelector.fit_resample`": (
            lambda: sampler.fit_resample(X, Y[:, 0]),
            *resample_baseline,
        ),
        "`InstanceSelectionClassifier.fit`": (lambda: reduced.fit(X, Y), *fit_baseline),
        "its `predict`": (lambda: reduced.predict(X), "kNN", lambda: knn.predict(X)),
        "`TradeOffSearch.fit`": (lambda: trade_off.fit(X, Y), *fit_baseline),
        "`plot_kept_rows`": (
            bind_draw(sk_hh.plot_kept_rows, chain, X, Y),
            *create_scatter_baseline(len(X)),
        ),
        "`plot_trade_off`": (
            bind_draw(sk_hh.plot_trade_off, trade_off),
            *create_scatter_baseline(len(X)),
        ),
    }


def create_tables(scale: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return features and runtimes, and write them as CSV."""
    rng = np.random.default_rng(31)
    X = pd.DataFrame(rng.normal(size=(300 * scale, 20))).add_prefix("f").rename_axis("instance")
    costs = np.exp(2 * X.iloc[:, :8] + rng.normal(size=(len(X), 8))).add_prefix("h")
    X.to_csv("features.csv")
    costs.to_csv("costs.csv")
    return X, costs


def create_selection_cases(scale: int) -> dict:
    X, costs = create_tables(scale)
    selector = sk_hh.HeuristicSelector(cutoff=10).fit(X, costs)
    forest, logs, row = RandomForestRegressor().fit(X, np.log(costs)), np.log(costs), X[:1]
    scenario = sk_hh.Scenario(X, costs, 10)
    evaluation, paths = sk_hh.evaluate(scenario, cv=2), ("features.csv", "costs.csv")
    csp.label(generate_quasigroups(scale), "labels", work_limit=10**7)
    name = "a random forest"
    predict_baseline, one_row_baseline = (
        (name, lambda: forest.predict(X)),
        (name, lambda: forest.predict(row)),
    )
    fit_baseline = name, lambda: forest.fit(X, logs)
    friedman_baseline = "scipy's Friedman test", lambda: friedmanchisquare(*costs.to_numpy().T)
    pickle_path = Path("forest.pickle")
    return {
        "`HeuristicSelector.fit`": (lambda: selector.fit(X, costs), *fit_baseline),
        "`predict`": (lambda: selector.predict(X), *predict_baseline),
        "`predict`, one row": (lambda: selector.predict(row), *one_row_baseline),
        "`recommend`": (lambda: sk_hh.recommend(selector, X), *predict_baseline),
        "`schedule`": (lambda: sk_hh.schedule(selector, X), *predict_baseline),
        "`parallel_schedule`": (lambda: sk_hh.parallel_schedule(selector, X, 2), *predict_baseline),
        "`fit`, with `feature_costs`": (
            lambda: sk_hh.HeuristicSelector(cutoff=10).fit(X, costs, feature_costs=np.ones(len(X))),
            *fit_baseline,
        ),
        "`explain`, one row": (lambda: sk_hh.explain(selector, row), *one_row_baseline),
        "`score`": (lambda: selector.score(X, costs), *predict_baseline),
        "`evaluate`": (
            lambda: sk_hh.evaluate(scenario, cv=2).verdict(),
            name,
            lambda: cross_val_predict(forest, X, logs, cv=2),
        ),
        "`save`": (
            lambda: sk_hh.save(selector, "model.npz"),
            "pickling the forest",
            lambda: pickle_path.write_bytes(pickle.dumps(forest)),
        ),
        "`load`": (
            lambda: sk_hh.load("model.npz"),
            "unpickling it",
            lambda: pickle.loads(pickle_path.read_bytes()),
        ),
        "`read_tables`": (
            lambda: sk_hh.read_tables(*paths),
            "pandas",
            lambda: list(map(pd.read_csv, paths)),
        ),
        "`read_features`": (
            lambda: sk_hh.read_features(paths[0]),
            "pandas",
            lambda: pd.read_csv(paths[0]),
        ),
        "`read_scenario`": (
            lambda: sk_hh.read_scenario("labels"),
            "pandas",
            lambda: list(map(pd.read_csv, Path("labels").glob("*.csv"))),
        ),
        "`aligned_friedman`": (lambda: sk_hh.aligned_friedman(costs), *friedman_baseline),
        "`compare`": (lambda: sk_hh.compare(costs, "hf0"), *friedman_baseline),
        **{
            f"`{plot.__name__}`": (bind_draw(plot, evaluation), *create_scatter_baseline(len(X)))
            for plot in (sk_hh.plot_cactus, sk_hh.plot_scatter, sk_hh.plot_instance_space)
        },
    }


def create_portfolio_cases(scale: int) -> dict:
    X, costs = create_tables(scale)
    files = [Path(f"{index}.txt") for index in range(30 * scale)]
    for index, file in enumerate(files):
        file.write_text("1 2 3\n" * (100 + index))
    programs = ("cat", "sort")
    commands = Portfolio({name: Command([name, "{instance}"]) for name in programs}, cutoff=10)
    commands.fit(files)

    def create_subprocess_baseline(programs, files):
        runs = list(itertools.product(programs, files))
        return "`subprocess.run`", lambda: [subprocess.run(r, capture_output=True) for r in runs]

    def create_replay_solver(times):
        return Metered(lambda row, limit: times[row] if times[row] <= limit else np.inf)

    rows = X.to_dict("records")
    solvers = {name: create_replay_solver(costs[name].tolist()) for name in costs}
    metered = Portfolio(solvers, features=lambda row: rows[row], cutoff=10)
    fit_baseline = "the selector's fit", lambda: sk_hh.HeuristicSelector(cutoff=10).fit(X, costs)
    return {
        "`Portfolio.label`": (
            lambda: commands.label(files),
            *create_subprocess_baseline(programs, files),
        ),
        "`solve`": (
            lambda: commands.solve(files[-1]),
            *create_subprocess_baseline(["cat"], files[-1:]),
        ),
        "`solve(n_jobs=2)`": (
            lambda: commands.solve(files[-1], 2),
            *create_subprocess_baseline(["cat"], files[-1:]),
        ),
        "`fit`, metered": (lambda: metered.fit(range(len(X))), *fit_baseline),
        "`fit`, frugal": (lambda: metered.fit(range(len(X)), frugal=True), *fit_baseline),
    }
