"""A transformer from CSP instances to their features."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.utils import Tags

import csp_backend
from csp_backend.modelling.problem import CSP, convert_to_csp
from sk_hh.selection.persistence import read_estimator


class CSPFeatures(TransformerMixin, BaseEstimator):
    """Turn instance files or models into the features of `csp_backend.features`.

    It learns nothing, so it may be used without `fit`.

    Parameters
    ----------
    names : list of str, default=None
        The features to return, in this order. None is all of them.
    colors : int, default=None
        The number of colours for DIMACS graphs.
    n_jobs : int, default=None
        Processes, as in joblib.

    Examples
    --------
    >>> from csp_backend.generators import model_b
    >>> CSPFeatures(["density"]).transform([model_b(variables=5, constraints=4, seed=0)])
    array([[0.4]])
    """

    def __init__(
        self,
        names: Sequence[str] | None = None,
        *,
        colors: int | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.names = names
        self.colors = colors
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check that X and y list their instances in the same order. Nothing is learned.

        Parameters
        ----------
        X : list or mapping
            As for `transform`.
        y : DataFrame, default=None
            In a pipeline, the costs. If its index names instances of X, by their keys, paths or
            file names, then each must be in its own row.
        """
        if isinstance(y, pd.DataFrame | pd.Series):
            _check_order(X if isinstance(X, Mapping) else list_instances(X), y.index)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return a row of features for each item of X: a path, a `CSP` or a `Model`.

        Parameters
        ----------
        X : list or mapping
            The instances. A mapping gives them names, as for `csp_backend.label`.
        """
        instances = list_instances(X)
        if self.n_jobs in (None, 1):  # starting joblib takes longer than a small model's features
            rows = [self._compute_row(instance) for instance in instances]
        else:
            rows = Parallel(self.n_jobs)(map(delayed(self._compute_row), instances))
        return np.array(rows) if rows else np.empty((0, len(self.get_feature_names_out())))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`.

        Parameters
        ----------
        input_features : ignored
        """
        return np.array(csp_backend.FEATURES if self.names is None else self.names, object)

    def _compute_row(self, instance: Any) -> list[float]:
        return list(csp_backend.features(load_instance(instance, self.colors), self.names).values())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.string = True
        return tags


def prepend_feature_step(estimator: Any, parameters: dict[str, Any] | None) -> Any:
    """Prepend `CSPFeatures` with these `parameters` to a loaded estimator, unless None."""
    return estimator if parameters is None else make_pipeline(CSPFeatures(**parameters), estimator)


def load_model(path: str | os.PathLike[str]) -> Any:
    """Load a model as `sk_hh.load` does. That function imports this module."""
    return prepend_feature_step(*read_estimator(path))


def _check_order(instances: Iterable[Any], rows: pd.Index) -> None:
    """Raise ValueError if the cost rows name the instances in a different order."""
    if isinstance(instances, Iterator):  # iterating would consume it
        return
    is_mapping = isinstance(instances, Mapping)
    instance_names = [
        str(each) if is_mapping or isinstance(each, str | os.PathLike) else "" for each in instances
    ]
    if rows.equals(pd.RangeIndex(len(instance_names))):
        return
    paths, labels = (
        [Path(re.sub(r"#\d+$", "", name)) for name in names]  # a graph's row ends in #colours
        for names in (instance_names, map(str, rows))
    )
    # A row may be named by the full path, the file name, or the name without suffixes.
    for get_key in (Path.absolute, lambda path: path.name, lambda path: path.name.split(".")[0]):
        instance_keys, row_keys = list(map(get_key, paths)), list(map(get_key, labels))
        if instance_keys == row_keys:
            return
        if set(instance_keys) == set(row_keys) or (
            get_key is not Path.absolute and set(instance_keys) & set(row_keys)
        ):
            for index, (instance_key, row_key) in enumerate(
                zip(instance_keys, row_keys, strict=False)
            ):
                if instance_key != row_key and instance_names[index]:
                    raise ValueError(
                        f"instance {index} of X is {instance_names[index]!r}, "
                        "but that row of the costs is "
                        f"{rows[index]!r}; list the instances in the order of the costs' index"
                    )


def list_instances(X: Any) -> Iterable[Any]:
    """Return the instances of a list, a mapping from names, or a one-column table."""
    if isinstance(X, str | os.PathLike | CSP | csp_backend.Model):
        raise TypeError("X must be a list of instances; put a single one in a list")
    if isinstance(X, Mapping):
        return X.values()
    if getattr(X, "ndim", 1) != 2:
        return X
    if X.shape[1] != 1:
        raise ValueError(f"X must have one column of instances, not {X.shape[1]}")
    return np.asarray(X)[:, 0]


def load_instance(instance: Any, colors: int | None = None) -> CSP:
    if isinstance(instance, str | os.PathLike):
        return csp_backend.read(instance, colors=colors)
    return convert_to_csp(instance)
