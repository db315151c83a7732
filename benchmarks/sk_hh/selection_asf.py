"""asf's selectors as an expert would set them up: with a presolver, and tuned by SMAC."""

import json
import tempfile

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import CACHE

SELECTORS = {"asf pairwise": "PairwiseClassifier", "asf SUNNY": "SUNNY"}
TUNED = "asf tuned"
PRESOLVERS = ASAP, GREEDY, SUBMODULAR = "ASAPv2", "GreedyPresolver", "SubmodularPresolver"
PRESOLVER_SHARE = 0.05  # of the cutoff: half of the most that asf's own tuning allows
TRIALS, INNER_FOLDS = 12, 3


def to_par10(scenario) -> pd.DataFrame:
    return scenario.costs.where(scenario.costs < scenario.cutoff, 10 * scenario.cutoff)


def preprocess_features(training, test):
    """Impute the features as asf's pipeline does, and scale them for SUNNY's distances."""
    prepare = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler())
    prepare.set_output(transform="pandas")
    return prepare.fit_transform(training.features), prepare.transform(test.features)


def create_selector(peer: str, scenario):
    import asf.selectors

    selector = getattr(asf.selectors, SELECTORS[peer])
    return selector(budget=scenario.cutoff, maximize=scenario.maximize, random_state=0)


def tune_asf(features, training):
    """SMAC chooses the selector, its parameters, and whether and how long to presolve."""
    from asf.presolving import ASAPv2
    from asf.selectors import SUNNY, PairwiseClassifier, tune_selector

    feature_costs = 0.0 if training.feature_costs is None else training.feature_costs
    with tempfile.TemporaryDirectory() as directory:
        return tune_selector(
            features,
            to_par10(training),
            [PairwiseClassifier, SUNNY],
            pd.DataFrame({"features": feature_costs}, features.index),
            pre_solving_class=[ASAPv2],
            budget=training.cutoff,
            runcount_limit=TRIALS,
            cv=INNER_FOLDS,
            output_dir=directory,
            smac_kwargs=lambda _: {"logging_level": False},
        )


def load_or_compute(name: str, compute):
    path = CACHE / "selection" / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(compute(), default=float))
    return json.loads(path.read_text())


def learn_presolve(class_name: str, key: str, training) -> list:
    """Return the slots of an asf presolver. `key` identifies the fold in the cache."""

    def compute():
        import asf.presolving

        budget = PRESOLVER_SHARE * training.cutoff
        # The other two have fixed lengths in seconds by default, which suit few scenarios.
        options = {
            ASAP: {"random_state": 0},
            GREEDY: {"cutoff_per_solver": budget / 3},
            SUBMODULAR: {"time_discretization": list(budget * 0.5 ** np.arange(10, 0, -1))},
        }
        model = getattr(asf.presolving, class_name)(presolver_budget=budget, **options[class_name])
        model.fit(training.features, to_par10(training))
        return model.predict()

    return load_or_compute(f"{class_name} {key}", compute)


def predict_schedules(peer: str, key: str, training, test) -> tuple[list, list]:
    """Return the slots of the peer's own presolver, and each test instance's schedule."""

    def compute():
        features, queries = preprocess_features(training, test)
        model = tune_asf(features, training) if peer == TUNED else create_selector(peer, training)
        model.fit(features, to_par10(training))
        presolve_slots = model.pre_solving.predict() if getattr(model, "pre_solving", None) else []
        schedules = model.predict(queries)  # each starts with the presolver's slots
        return presolve_slots, [schedules[name][len(presolve_slots) :] for name in queries.index]

    presolve_slots, schedules = load_or_compute(f"{peer} {key}", compute)
    # The last slot runs until the cutoff.
    return presolve_slots, [[*schedule[:-1], (schedule[-1][0], np.inf)] for schedule in schedules]
