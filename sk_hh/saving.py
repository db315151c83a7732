"""Saving and loading of models as plain arrays. Loading never executes code from the file."""

import os
from typing import Any

from sk_hh.selection.persistence import check_serializable, read_estimator, write_estimator
from sk_hh.selection.pipelines import unwrap_model
lazy from sk_hh.csp.feature_extraction import CSPFeatures, prepend_feature_step


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file atomically.

    Parameters
    ----------
    model : estimator
        A `HeuristicSelector`, alone or in a Pipeline after `CSPFeatures`; a
        `CoevolutionaryChainKNN`; or a fitted search over one of these, whose best model is saved.
    path : path-like

    Raises
    ------
    ValueError
        If the model holds any other estimator, which the message names.
    """
    transformers, estimator = unwrap_model(model)
    csp_features = None
    for index, step in enumerate(transformers):
        check_serializable(step, CSPFeatures if index == 0 else None)
        csp_features = {**step.get_params(), "names": step.get_feature_names_out()}
    write_estimator(estimator, path, csp_features)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : path-like

    Raises
    ------
    ValueError
        If the file is not such a model, is damaged, or comes from a later release.
    """
    estimator, csp_features = read_estimator(path)
    return estimator if csp_features is None else prepend_feature_step(estimator, csp_features)
