"""Plots of the trade-off front and of the kept rows."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, PercentFormatter
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.utils.validation import check_is_fitted

from sk_hh.knn.data import validate_query_features
from sk_hh.knn.estimator import CoevolutionaryChainKNN
from sk_hh.knn.front import TradeOffSearch
from sk_hh.knn.labels import encode_target
from sk_hh.knn.metric.euclidean import fit_scales
from sk_hh.knn.sampling import InstanceSelector


def plot_trade_off(search: TradeOffSearch, *, ax: Axes | None = None) -> Axes:
    """Precision against size, coloured by the share of rows stored.

    A number beside a point is its row of ``search.front_`` and its index in
    ``search.estimators_``. The line joins the models that are more precise than every smaller one.

    Parameters
    ----------
    search : a fitted TradeOffSearch
    ax : Axes, default=None
    """
    check_is_fitted(search)
    ax = ax or plt.subplots(layout="constrained")[1]
    front, by_size = search.front_, search.front_.sort_values("bytes")
    best = by_size[by_size["precision"] > by_size["precision"].cummax().shift(fill_value=-1)]
    ax.step("bytes", "precision", data=best, where="post", color="0.75", zorder=1)
    points = ax.scatter("bytes", "precision", c="rows_kept", data=front, edgecolors="0.2")
    for index in best.index[:: -1 - len(best) // 12]:  # a dozen at most stay legible
        point = front["bytes"][index], front["precision"][index]
        ax.annotate(str(index), point, (-5, 5), textcoords="offset points", ha="right")
    ax.figure.colorbar(points, ax=ax, label="Rows stored", format=PercentFormatter(1, decimals=0))
    ax.set(xscale="log", xlabel="Size", ylabel="Micro average precision on held-out rows")
    ax.xaxis.set_major_formatter(EngFormatter("B"))
    ax.margins(0.08)
    return ax


def plot_kept_rows(
    model: CoevolutionaryChainKNN | InstanceSelector,
    X: Any,
    y: Any,
    *,
    label: int | str = 0,
    ax: Axes | None = None,
) -> Axes:
    """The training rows in the plane, with the kept ones in bold.

    Parameters
    ----------
    model : a fitted CoevolutionaryChainKNN or InstanceSelector
    X, y : the rows that it was fitted on
        More than two features are scaled and shown by their first two principal components.
    label : int or str, default=0
        The position or the name of the label whose rows to show. It also colours multilabel rows.
    ax : Axes, default=None
    """
    check_is_fitted(model)
    encoder = getattr(model, "encoder_", None)
    features = validate_query_features(model, X, encoder)
    encoding, labels = encode_target(features, y)
    names = (encoding.columns if encoding.multilabel else encoding.classes).tolist()
    position = names.index(label) if isinstance(label, str) and label in names else label
    if isinstance(position, str) or not 0 <= position < max(len(names), labels.shape[1]):
        raise ValueError(f"y has no label {label!r}.")
    position = min(position, labels.shape[1] - 1)  # two classes are one label
    if isinstance(model, InstanceSelector):
        kept = np.bincount(model.sample_indices_, minlength=len(labels)) > 0
    else:
        kept = model.support_[position]
    if len(kept) != len(labels):
        raise ValueError("X and y must be the rows that the model was fitted on.")

    ax = ax or plt.subplots(layout="constrained")[1]
    if encoder:
        features = encoder.transform(features)
    points, axis_names = _project_to_plane(
        features, None if encoder else getattr(model, "feature_names_in_", None)
    )
    x_values, y_values = points.T
    is_multiclass = not encoding.multilabel and labels.shape[1] > 1
    groups = labels.argmax(axis=1) if is_multiclass else labels[:, position]
    for group, value in enumerate(encoding.classes):
        rows, colour = groups == group, f"C{group}"
        legend = f"{value}: {(rows & kept).sum()} of {rows.sum()} kept".replace("$", r"\$")
        ax.scatter(
            x_values[rows & ~kept], y_values[rows & ~kept], s=10, color=colour, alpha=0.3, lw=0
        )
        kept_rows = rows & kept
        ax.scatter(
            x_values[kept_rows],
            y_values[kept_rows],
            color=colour,
            edgecolors="0.1",
            label=legend,
            zorder=2,
        )
    title = f"Label {names[position] if names else position}" if encoding.multilabel else "Class"
    ax.legend(title=title.replace("$", r"\$"))
    ax.set(xlabel=axis_names[0], ylabel=axis_names[1])
    return ax


def _compute_principal_components(X: Any) -> np.ndarray:
    if min(X.shape) <= 2:  # PCA needs more input columns than components
        X = np.pad(X.toarray() if sparse.issparse(X) else X, ((0, 0), (0, 1)))
    return PCA(2, random_state=0).set_output(transform="default").fit_transform(X)


def _project_to_plane(X: Any, names: Any) -> tuple[np.ndarray, list[str]]:
    if X.shape[1] > 2:
        points = _compute_principal_components(fit_scales(X).rows)
        return points, ["First principal component", "Second principal component"]
    points = X.toarray() if sparse.issparse(X) else X
    names = (
        ["Feature 0", "Feature 1"]
        if names is None
        else [name.replace("$", r"\$") for name in names]
    )
    if X.shape[1] == 1:
        return np.column_stack([points, np.arange(len(points))]), [names[0], "Row"]
    return points, names
