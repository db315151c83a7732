"""Encoding of y as a boolean matrix, and decoding of predictions to y's original type."""

from typing import Any, NamedTuple, cast

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy import sparse
from sklearn.utils import check_array, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets

from sk_hh.knn.data import Matrix

NARWHALS_BACKENDS = ("polars", "pyarrow")
SIMPLE_DTYPES = (
    *(nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64),
    *(nw.Float32, nw.Float64, nw.Boolean, nw.Categorical),
)


class LabelEncoding(NamedTuple):
    """The classes and the container type of y."""

    classes: np.ndarray  # of single-label y; for multilabel y, the negative and the positive value
    multilabel: bool
    container: str  # "vector", "matrix", "sparse", "frame" (pandas), or one of NARWHALS_BACKENDS
    columns: np.ndarray  # a frame's column names
    dtypes: np.ndarray  # and the names of their dtypes

    @property
    def is_multiclass(self) -> bool:
        return not self.multilabel and len(self.classes) > 2

    def get_classes(self, n_labels: int) -> np.ndarray | list[np.ndarray]:
        """The value of scikit-learn's `classes_`."""
        return [self.classes] * n_labels if self.multilabel else self.classes

    def binarize(self, values: np.ndarray) -> np.ndarray:
        """Validated y as a boolean (n_rows, n_labels) matrix. Two classes are one label."""
        positive = self.classes[1:] if len(self.classes) == 2 else self.classes
        # C order makes the rounding of sums independent of y's container.
        return np.ascontiguousarray(values.reshape(len(values), -1) == positive)

    def decode(self, labels: np.ndarray, index: pd.Index | None) -> Any:
        """Convert a boolean (n_rows, n_labels) matrix of predictions to y's type."""
        if self.multilabel or len(self.classes) == 2:
            y = self.classes[labels.view(np.uint8)]
        else:
            y = self.classes[labels.argmax(axis=1)]
        if self.container == "vector":
            return y.ravel()
        y = y.reshape(len(y), -1)
        if self.container == "frame":
            return self._build_pandas_frame(y, index)
        if self.container in NARWHALS_BACKENDS:
            return self._build_narwhals_frame(y)
        return sparse.csr_array(y) if self.container == "sparse" else y

    def to_probabilities(self, scores: np.ndarray) -> np.ndarray | list[np.ndarray]:
        """Convert label probabilities to the layout of scikit-learn's `predict_proba`."""
        if self.multilabel or len(self.classes) == 2:
            pairs = np.empty((scores.shape[1], len(scores), 2))
            pairs[:, :, 0], pairs[:, :, 1] = 1 - scores.T, scores.T
            return list(pairs) if self.multilabel else pairs[0]
        scores = scores + 1e-12  # uniform if no class has a vote
        return scores / scores.sum(axis=1, keepdims=True)

    def _build_pandas_frame(self, y: np.ndarray, index: pd.Index | None) -> pd.DataFrame:
        frame = pd.DataFrame(y, index=index)
        if (self.dtypes != str(y.dtype)).any():  # a cast takes longer than predicting a few rows
            category = pd.CategoricalDtype(self.classes)
            dtypes = [category if name == "category" else name for name in self.dtypes.tolist()]
            frame = frame.astype(dict(enumerate(dtypes)))
        names = self.columns.tolist()
        # Tuples become a MultiIndex. A saved model stores them as the rows of a matrix.
        frame.columns = pd.Index(names if self.columns.ndim == 1 else list(map(tuple, names)))
        return frame

    def _build_narwhals_frame(self, y: np.ndarray) -> Any:
        names = self.columns.tolist()
        columns = dict(zip(names, y.T.tolist(), strict=True))
        dtypes = {dtype_class.__name__: dtype_class for dtype_class in SIMPLE_DTYPES}
        frame = nw.from_dict(columns, backend=cast(Any, self.container))
        return frame.select(
            nw.col(name).cast(dtypes.get(dtype) or nw.Enum(self.classes.tolist()))
            if dtype in dtypes or dtype.startswith("Enum")
            else nw.col(name)
            for name, dtype in zip(names, self.dtypes.tolist(), strict=True)
        ).to_native()


def encode_target(X: Matrix, y: Any) -> tuple[LabelEncoding, np.ndarray]:
    """Validate y, and return its encoding and its boolean label matrix."""
    values = validate_target(y)
    check_consistent_length(X, values)
    multilabel = values.ndim == 2 and values.shape[1] > 1
    if not multilabel:
        check_classification_targets(values.ravel())
    classes = _find_binary_values(values) if multilabel else np.unique(values)
    container = "vector" if values.ndim == 1 else "sparse" if sparse.issparse(y) else "matrix"
    encoding = LabelEncoding(classes, multilabel, container, np.array([], str), np.array([], str))
    if isinstance(y, pd.DataFrame):
        dtypes = np.array([str(dtype) for dtype in y.dtypes])
        encoding = encoding._replace(container="frame", columns=y.columns.to_numpy(), dtypes=dtypes)
    elif (frame := _wrap_frame(y)) is not None:
        encoding = encoding._replace(
            container=str(frame.implementation),
            columns=np.array(frame.columns),
            dtypes=np.array([str(dtype) for dtype in frame.schema.values()]),
        )
    return encoding, encoding.binarize(values)


def align_targets(y: Any, y_pred: Any) -> tuple[np.ndarray, np.ndarray]:
    """True and predicted y as two matrices. The columns of frames are matched by name."""
    y_true, predicted = (
        values.reshape(len(values), -1) for values in map(validate_target, (y, y_pred))
    )
    check_consistent_length(y_true, predicted)
    names, fitted_names = _get_column_names(y), _get_column_names(y_pred)
    if names and fitted_names and names != fitted_names:
        if set(names) != set(fitted_names):
            raise ValueError(
                f"y has the columns {names}, but the model was fitted on {fitted_names}."
            )
        y_true = y_true[:, [names.index(name) for name in fitted_names]]
    if y_true.shape != predicted.shape:
        raise ValueError(
            f"y has {y_true.shape[1]} columns, but the model predicts {predicted.shape[1]}."
        )
    if len({is_numeric_dtype(np.array(array[0].tolist())) for array in (y_true, predicted)}) > 1:
        raise ValueError(f"y holds values such as {y_true.item(0)!r}, not {predicted.item(0)!r}.")
    return y_true, predicted


def compute_subset_accuracy(y: Any, predicted: Any, sample_weight: Any) -> float:
    """The fraction of rows with every label correct. `accuracy_score` takes only 0/1 labels."""
    y_true, predicted = align_targets(y, predicted)
    return float(np.average((y_true == predicted).all(axis=1), weights=sample_weight))


def validate_target(y: Any) -> np.ndarray:
    """Return y as a dense array with no missing values."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    frame = _wrap_frame(y)
    if frame is not None:
        values = np.array(frame.rows(), object)  # the libraries' own type promotion rules differ
    else:
        values = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if len(missing := np.argwhere(np.atleast_1d(pd.isna(values)))):
        row, *column = missing[0].tolist()
        names = _get_column_names(y) or range(values.shape[-1])
        location = f"row {row}" + "".join(f", column {names[index]!r}" for index in column)
        raise ValueError(f"Input y contains NaN, first in {location}. Every label must be known.")
    if values.dtype == object and _get_column_names(y):
        values = np.array(values.tolist())  # nullable columns, or booleans beside integers
    return check_array(values, ensure_2d=False, dtype=None, input_name="y")


def _wrap_frame(y: Any) -> Any:
    """The narwhals wrapper of a frame from one of NARWHALS_BACKENDS, or else None."""
    is_frame = nw.dependencies.is_polars_dataframe(y) or nw.dependencies.is_pyarrow_table(y)
    return nw.from_native(y) if is_frame else None


def _get_column_names(y: Any) -> list[Any]:
    frame = y if isinstance(y, pd.DataFrame) else _wrap_frame(y)
    return [] if frame is None else list(frame.columns)


def _find_binary_values(values: np.ndarray) -> np.ndarray:
    found = np.unique(values)
    if set(found.tolist()) <= {0, 1}:
        return np.array([0, 1]).astype(values.dtype)
    if len(found) == 2:
        return found
    raise ValueError(
        "Unknown label type: a y with several columns must hold two values, such as 0 and 1, "
        f"but it holds {len(found)}, starting with {found[:4].tolist()}."
    )
