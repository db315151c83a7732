"""Serialisation of a fitted estimator to a dict of plain arrays, and back.

Each part of the model is a named tuple, whose fields are stored under "prefix.field". Compiled
code checks no bounds and a file may be damaged, so every array that a kernel indexes with is
validated here.
"""

import json
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from scipy import sparse

from sk_hh.knn.boosting import BoostedTrees
from sk_hh.knn.calibration import BetaCalibration
from sk_hh.knn.categories import CategoryEncoder
from sk_hh.knn.data import ReferenceValues
from sk_hh.knn.duplicates import DuplicateIndex
from sk_hh.knn.estimator import CoevolutionaryChainKNN
from sk_hh.knn.labels import NARWHALS_BACKENDS, LabelEncoding
from sk_hh.knn.masked_chain import MaskedChain
from sk_hh.knn.metric import proximity
from sk_hh.knn.metric.blend import INITIAL_WEIGHTS, BlendMetric
from sk_hh.knn.metric.euclidean import EuclideanMetric
from sk_hh.knn.metric.forest import LEAF, ForestMetric
from sk_hh.knn.metric.linear import LinearEmbedding
from sk_hh.knn.metric.proximity import has_layout, require
from sk_hh.knn.model import ChainModel
from sk_hh.knn.search.thresholds import DecisionRule
from sk_hh.knn.shared_chain import SharedChain
from sk_hh.knn.stacking import StackedModels

Arrays = Mapping[str, np.ndarray]
CSR_ATTRIBUTES = ("data", "indices", "indptr", "shape")
# Each part's prefix, and the keys of the fields that are stored under another name.
STORED_NAMES: dict[type, tuple[str, dict[str, str]]] = {
    BetaCalibration: ("calibration", {"positive_power": "yes_power", "negative_power": "no_power"}),
    BlendMetric: ("blend", {"embeddings": "profiles"}),
    BoostedTrees: ("boosting", {}),
    CategoryEncoder: ("categories", {}),
    ReferenceValues: ("reference", {}),
    StackedModels: ("stack", {}),
    DecisionRule: (
        "decision",
        {
            "thresholds": "cuts",
            "label_penalty": "link",
            "decay_factor": "sharpness",
            "relative_power": "relative",
        },
    ),
    DuplicateIndex: ("duplicates", {}),
    EuclideanMetric: ("euclidean", {}),
    ForestMetric: ("forest", {"children": "links"}),
    LabelEncoding: ("coding", {}),
    LinearEmbedding: (
        "linear",
        {"is_text": "words", "centers": "centres", "target_weights": "emphasis"},
    ),
    MaskedChain: ("chain", {"threshold": "cut", "row_weights": "strengths"}),
    SharedChain: (
        "sharedchain",
        {
            "soft_labels": "ballots",
            "row_weights": "strengths",
            "thresholds": "cuts",
            "label_penalty": "link",
            "relative_power": "relative",
        },
    ),
}


def to_arrays(estimator: CoevolutionaryChainKNN) -> dict[str, np.ndarray]:
    """The parameters and the fitted state. A random generator or a callable is stored as None."""
    model, parameters = estimator.model_, estimator.get_params()
    class_weight = parameters["class_weight"]
    if isinstance(class_weight, dict | list):  # JSON would turn the keys into strings
        mappings = class_weight if isinstance(class_weight, list) else [class_weight]
        encoded = [{"items": list(mapping.items())} for mapping in mappings]
        parameters["class_weight"] = encoded if isinstance(class_weight, list) else encoded[0]
    arrays = {
        "parameters": np.array(json.dumps(parameters, default=_to_json)),
        "order": model.order,
        "label_weights": model.label_weights,
        "fitness_history": estimator.fitness_history_,
        "n_samples": np.array(len(estimator.originals_)),
        "originals": estimator.originals_.astype(np.int32),
        "sample_indices": model.sample_indices,
        "n_features": np.array(estimator.n_features_in_),
        "feature_names": _to_plain_array(
            getattr(estimator, "feature_names_in_", np.array([], str))
        ),
    }
    if hasattr(estimator, "label_error_scores_"):
        arrays["label_error_scores"] = estimator.label_error_scores_.astype(np.float32)
    for part in (*model, estimator.encoder_, estimator.reference_):
        arrays |= _flatten_part(part) if isinstance(part, tuple) else {}
    if "forest.features" in arrays:  # stored as columns of X, so a reader needs no mapping
        columns = np.append(arrays.pop("forest.columns"), LEAF).astype(np.int32)
        arrays["forest.features"] = columns[arrays["forest.features"]]
    return arrays


def from_arrays(arrays: Arrays) -> CoevolutionaryChainKNN:
    """Undo `to_arrays`, of any format. Raises ValueError if the arrays are inconsistent."""
    try:
        return _read_estimator(
            arrays if "calibration.odds" in arrays else _migrate_format_1(arrays)
        )
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"the classifier's arrays are damaged: {error!r}") from error


def _read_estimator(arrays: Arrays) -> CoevolutionaryChainKNN:
    def read_optional(part_type: type, **known_fields: Any) -> Any:
        is_present = _get_key(part_type, cast(Any, part_type)._fields[-1]) in arrays
        return _read_part(part_type, arrays, **known_fields) if is_present else None

    parameters = json.loads(
        arrays["parameters"].item(), object_hook=lambda d: dict(d.get("items", d))
    )
    estimator = CoevolutionaryChainKNN(**parameters)
    estimator.fitness_history_, n_samples = arrays["fitness_history"], int(arrays["n_samples"])
    estimator.originals_ = originals = arrays.get("originals", np.arange(n_samples))
    require(originals.shape == (n_samples,) and originals.dtype.kind == "i", "rows")
    require((originals >= 0) & (originals < n_samples), "rows")
    estimator.n_features_in_ = n_features = int(arrays["n_features"])
    if len(arrays["feature_names"]):
        estimator.feature_names_in_ = arrays["feature_names"].astype(object)
    if "label_error_scores" in arrays:
        estimator.label_error_scores_ = arrays["label_error_scores"].astype(np.float64)
    estimator.reference_ = read_optional(ReferenceValues) or ReferenceValues()
    _check_columns(estimator.reference_.columns, n_features)
    estimator.encoder_ = encoder = read_optional(CategoryEncoder)
    if encoder:
        require(encoder.offsets.shape == (n_features + 1,), "categories")
        require([len(table) == encoder.offsets[-1] for table in encoder[1:]], "categories")
        n_features = encoder.transform(np.zeros((1, n_features))).shape[1]
    estimator.model_ = ChainModel(
        _read_part(LabelEncoding, arrays),
        arrays["order"],
        arrays["sample_indices"],
        arrays.get("label_weights", np.ones((len(arrays["order"]), 2))),
        _read_metric(arrays, n_features),
        _read_part(MaskedChain if "chain.bits" in arrays else SharedChain, arrays),
        _read_part(BetaCalibration, arrays),
        read_optional(StackedModels, trees=read_optional(BoostedTrees)),
        read_optional(DuplicateIndex),
        read_optional(DecisionRule),
    )
    _check_model(estimator.model_, n_samples, n_features)
    return estimator


def _migrate_format_1(old: Arrays) -> Arrays:
    """Format 1 stores every row, has no weights, and calibrates only by `positive_weight`."""
    odds = (
        json.loads(old["parameters"].item())["positive_weight"] if old["coding.multilabel"] else 1
    )
    n_rows, n_labels = len(old["chain.bits"]), len(old["order"])
    arrays = {
        **old,
        **_flatten_part(BetaCalibration.create_identity(n_labels).scale_odds(odds)),
        "n_samples": np.array(n_rows),
        "sample_indices": np.arange(n_rows),
        "chain.strengths": np.ones(n_rows),
    }
    if "euclidean.rows" in old:
        arrays["euclidean.columns"] = np.arange(len(old["euclidean.ranges"]))
        arrays["euclidean.exact"] = np.array(False)
    return arrays


def _to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else None


def _to_plain_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return np.array(array.tolist()) if array.dtype == object else array


def _flatten_part(part: Any) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for field, value in part._asdict().items():
        name = _get_key(type(part), field)
        if isinstance(value, tuple):
            arrays |= _flatten_part(value)
        elif sparse.issparse(value):
            arrays |= {
                f"{name}.{attribute}": _to_plain_array(getattr(value, attribute))
                for attribute in CSR_ATTRIBUTES
            }
        else:
            arrays[name] = _to_plain_array(value)
    return arrays


def _read_part(part_type: Any, arrays: Arrays, **known_fields: Any) -> Any:
    def read(name: str) -> Any:
        if f"{name}.indptr" not in arrays:
            return np.ascontiguousarray(arrays[name]) if arrays[name].ndim else arrays[name].item()
        *entries, shape = (arrays[f"{name}.{attribute}"] for attribute in CSR_ATTRIBUTES)
        try:
            matrix = sparse.csr_array(tuple(entries), tuple(shape))
            matrix.check_format()
        except ValueError as error:
            raise ValueError(f"the model's arrays are damaged: {name}: {error}") from error
        matrix.sum_duplicates()
        return matrix

    fields = (field for field in part_type._fields if field not in known_fields)
    return part_type(**{f: read(_get_key(part_type, f)) for f in fields}, **known_fields)


def _get_key(part_type: type, field: str) -> str:
    prefix, keys = STORED_NAMES[part_type]
    return f"{prefix}.{keys.get(field, field)}"


def _read_metric(arrays: Arrays, n_features: int) -> BlendMetric | ForestMetric | EuclideanMetric:
    if "forest.roots" not in arrays:
        metric = _read_part(EuclideanMetric, arrays)
        tables = metric.columns, metric.offsets, metric.ranges, metric.means
        require([table.shape == metric.rows.shape[1:] for table in tables], "features")
        _check_columns(metric.columns, n_features)
        return metric
    forest = _read_part(ForestMetric, arrays, columns=None)
    proximity.validate_forest(*forest[:6], n_features)  # type: ignore[call-arg]
    _check_count(forest.n_candidates, forest.n_rows, "candidates")
    columns = np.unique(forest.features.clip(min=0))
    if n_features < 2 * len(columns):  # selecting the columns would cost more than it saves
        columns = np.arange(n_features)
    indices = np.where(forest.features == LEAF, LEAF, columns.searchsorted(forest.features))
    forest = forest._replace(features=indices.astype(np.int32), columns=columns)
    if "blend.weights" not in arrays:
        return forest
    blend = _read_part(
        BlendMetric, arrays, forest=forest, linear=_read_part(LinearEmbedding, arrays)
    )
    _check_blend(blend, n_features)
    return blend


def _check_count(count: Any, maximum: int, description: str) -> None:
    require(isinstance(count, int) and 0 < count <= maximum, description)


def _check_columns(columns: np.ndarray, n_features: int) -> None:
    require(columns.ndim == 1 and columns.dtype.kind == "i", "features")
    require((columns >= 0) & (columns < n_features), "features")


def _check_blend(blend: BlendMetric, n_features: int) -> None:
    linear, n_rows = blend.linear, blend.forest.n_rows
    n_columns, n_targets = len(linear.columns), len(linear.steps)
    _check_columns(linear.columns, n_features)
    require(has_layout(linear.coefficients, np.int8, n_columns, n_targets), "coefficients")
    require(has_layout(linear.scales, np.float64, n_columns), "scales")
    require(has_layout(linear.centers, np.float64, 0 if linear.is_text else n_columns), "scales")
    for table in (linear.steps, linear.intercepts, linear.target_weights):
        require(has_layout(table, np.float64, n_targets), "coefficients")
    require(has_layout(blend.codes, np.int8, n_rows, n_columns), "rows")
    require(sparse.issparse(blend.codes) == linear.is_text, "rows")
    require(has_layout(blend.embeddings, np.uint8, n_rows, n_targets + 1), "rows")
    require(has_layout(blend.hubness, np.float32, n_rows), "rows")
    require(has_layout(blend.weights, np.float64, len(INITIAL_WEIGHTS)), "weights")
    _check_count(blend.n_listed, n_rows, "candidates")


def _check_stack(stack: StackedModels, blend: Any, n_labels: int, n_features: int) -> None:
    trees, n_nodes = stack.trees, len(stack.trees.features)
    _check_columns(trees.columns, n_features)
    require(has_layout(stack.weights, np.float64, 3), "weights")
    require(
        stack.coefficients.shape == (len(blend.linear.columns) + 1, max(n_labels, 2)),
        "coefficients",
    )
    require(trees.roots.ndim == 2 and trees.roots.size and trees.roots.dtype == np.int64, "trees")
    require(
        [has_layout(table, np.int32, n_nodes) for table in (trees.features, trees.children)],
        "trees",
    )
    require(has_layout(trees.nan_is_right, np.bool_, n_nodes), "trees")
    require(has_layout(trees.thresholds, np.float64, n_nodes), "trees")
    require(has_layout(trees.values, np.float32, len(trees.values), n_labels), "trees")
    require(has_layout(trees.intercepts, np.float64, n_labels), "trees")
    require((trees.roots >= 0) & (trees.roots < n_nodes), "roots")
    require((trees.features >= LEAF) & (trees.features < len(trees.columns)), "features")
    is_leaf, children = trees.features == LEAF, trees.children
    is_branch = (children > np.arange(n_nodes)) & (children < n_nodes - 1)  # no cycles
    require(
        np.where(is_leaf, (children >= 0) & (children < len(trees.values)), is_branch), "branches"
    )


def _check_model(model: ChainModel, n_samples: int, n_features: int) -> None:
    chain, encoding, n_rows, n_labels = (
        model.chain,
        model.encoding,
        model.metric.n_rows,
        len(model.order),
    )
    require(has_layout(model.label_weights, np.float64, n_labels, 2), "weights")
    if model.stack:
        _check_stack(model.stack, model.metric, n_labels, n_features)
    _check_count(model.metric.n_candidates, n_rows, "candidates")
    _check_count(chain.n_neighbors, n_rows, "neighbours")
    require(np.array_equal(np.sort(model.order), np.arange(n_labels)), "labels")
    stored = model.sample_indices
    require(stored.shape == (n_rows,) and stored.dtype.kind == "i", "rows")
    require((stored >= 0) & (stored < n_samples), "rows")
    require(has_layout(chain.row_weights, np.float64, n_rows), "weights")
    require(
        encoding.container in ("vector", "matrix", "sparse", "frame", *NARWHALS_BACKENDS), "labels"
    )
    for table in (chain.priors, *model.calibration[:2]):
        require(has_layout(table, np.float64, n_labels), "priors")
    numbers = [chain.decay, *model.calibration[2:]]
    if isinstance(chain, MaskedChain):
        require(chain.masks.ndim == 3, "masks")
        require(
            has_layout(chain.masks, np.bool_, n_labels, max(chain.masks.shape[1], 1), n_rows),
            "masks",
        )
        require(has_layout(chain.bits, np.uint64, n_rows, (n_labels + 63) // 64), "labels")
        numbers += [chain.threshold, chain.chain_weight]
    else:
        require(sparse.issparse(chain.soft_labels), "labels")
        require(has_layout(chain.soft_labels, np.float32, n_rows, n_labels), "labels")
        require(has_layout(chain.thresholds, np.float64, n_labels), "thresholds")
        numbers += [chain.label_penalty, chain.relative_power]
    if model.decision:
        n_thresholds = n_labels if encoding.multilabel else len(encoding.classes)
        require(has_layout(model.decision.thresholds, np.float64, n_thresholds), "thresholds")
        numbers += model.decision[1:]
    if index := model.duplicates:
        _check_columns(index.columns, n_features)
        require(index.projection.shape == (len(index.columns), len(index.center)), "duplicates")
        require(has_layout(index.points, np.float32, n_rows, len(index.center)), "duplicates")
        require(has_layout(index.labels, np.bool_, n_rows, n_labels), "duplicates")
        require(has_layout(index.radii, np.float64, n_rows), "duplicates")
        numbers.append(index.confidence)
    require([isinstance(number, float) for number in numbers], "votes")
