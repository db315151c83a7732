"""Serialisation of sk_hh's own estimators."""

import os
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sk_hh.knn.estimator import CoevolutionaryChainKNN
from sk_hh.knn.serialization import from_arrays, to_arrays
from sk_hh.selection import archive
from sk_hh.selection.archive import CLASSIFIER_PREFIX, Arrays
from sk_hh.selection.selector import HeuristicSelector
from sk_hh.selection.suitability import SuitabilityModel
from sk_hh.selection.validation import check_selector_parameters


def write_estimator(
    estimator: Any, path: str | os.PathLike[str], csp_features: dict[str, Any] | None
) -> None:
    """Save a selector or a classifier, with the parameters of any `CSPFeatures` before it."""
    header: dict[str, Any] = {} if csp_features is None else {"csp_features": csp_features}
    arrays: dict[str, np.ndarray] = {}
    if type(estimator) is HeuristicSelector:
        check_is_fitted(estimator)
        header["selector"], arrays = _dump_selector(estimator)
        estimator = estimator.estimator if estimator._suitability.adapter else estimator.estimator_
    check_serializable(estimator, CoevolutionaryChainKNN)
    check_is_fitted(estimator)
    arrays |= {CLASSIFIER_PREFIX + name: array for name, array in to_arrays(estimator).items()}
    archive.write_archive(path, header, arrays)


def read_estimator(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any] | None]:
    """Invert `write_estimator`."""
    with archive.open_archive(path) as (header, arrays):
        names = (name for name in arrays if name.startswith(CLASSIFIER_PREFIX))
        model: Any = from_arrays({n.removeprefix(CLASSIFIER_PREFIX): arrays[n] for n in names})
        if "selector" in header:
            model = _load_selector(header["selector"], arrays, model)
        if (csp_features := header.get("csp_features")) is None:
            return model, None
        return model, {name: csp_features[name] for name in ("names", "colors", "n_jobs")}


def check_serializable(estimator: Any, expected_type: type | None) -> None:
    if type(estimator) is not expected_type:
        raise ValueError(
            f"cannot save a {type(estimator).__name__} here: a model file holds plain arrays, "
            "from which only sk_hh's own estimators can be rebuilt; pickle this model instead"
        )


def _dump_selector(selector: HeuristicSelector) -> tuple[dict[str, Any], dict[str, Any]]:
    parameters = selector.get_params(deep=False)
    parameters["estimator"] = selector.estimator is not None
    if isinstance(selector.random_state, np.random.RandomState):
        parameters["random_state"] = None
    metadata = {
        "parameters": parameters | vars(selector._cost_model.measure),
        "seed": selector._suitability.seed,
        "heuristics": selector.heuristics_,
        "ranking": selector._suitability.ranking,
        "instances": selector.instances_,
        "features": getattr(selector, "feature_names_in_", None),
        "answer_evidence": getattr(selector, "_answer_evidence", {}),
    }
    arrays = {"costs": selector.costs_, "feature_range": selector.feature_range_}
    return metadata, arrays | archive.dump_cost_model(selector._cost_model)


def _load_selector(
    metadata: dict[str, Any], arrays: Arrays, knn: CoevolutionaryChainKNN
) -> HeuristicSelector:
    selector = HeuristicSelector(**metadata["parameters"])
    selector.estimator = CoevolutionaryChainKNN(**knn.get_params()) if selector.estimator else None
    check_selector_parameters(selector)
    selector._cost_model = model = archive.load_cost_model(metadata, arrays, knn.metric_.n_rows)
    selector.estimator_, selector.n_features_in_ = knn, knn.n_features_in_
    if metadata["features"] is not None:
        selector.feature_names_in_ = np.array(metadata["features"], object)
    selector._answer_evidence = dict(metadata.get("answer_evidence", {}))
    selector.heuristics_ = archive.load_names(metadata["heuristics"])
    selector.instances_ = archive.load_names(metadata["instances"])
    selector.costs_ = archive.load_floats(arrays, "costs", model.costs.shape)
    selector.feature_range_ = archive.load_floats(arrays, "feature_range", (2, knn.n_features_in_))
    # Formats 1 and 2 store no ranking.
    ranking = np.array(metadata.get("ranking", model.measure.rank_heuristics(selector.costs_)), int)
    selector._suitability = SuitabilityModel(
        knn, None, selector.form, ranking, int(metadata["seed"])
    )
    if (len(selector.instances_), sorted(ranking)) != (
        len(model.costs),
        [*range(len(model.shapes))],
    ):
        raise ValueError("its instance names or its ranking do not match its costs")
    return selector
