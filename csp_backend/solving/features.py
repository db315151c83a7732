"""Instance features, from which a selector predicts the best strategy."""

from collections.abc import Sequence

from csp_backend.backends.native.backend import (
    compute_probing_features,
    compute_structural_features,
)
from csp_backend.modelling.problem import CSP, convert_to_csp

STRUCTURAL_FEATURES = (
    *("density", "tightness", "kappa", "clustering"),
    *("variables", "domain_size", "domain_spread", "degree", "degree_spread"),
    *("tightness_spread", "arity"),
)
PROBING_FEATURES = ("probe_fixed", "probe_failure_rate", "probe_node_work")
FEATURES = (*STRUCTURAL_FEATURES, *PROBING_FEATURES)


def features(csp: CSP, names: Sequence[str] | None = None) -> dict[str, float]:
    """Compute the features of an instance. Every value is finite.

    Parameters
    ----------
    csp
        The problem, or a `Model` of it.
    names
        Which of `FEATURES` to return, in order; by default all. The first four are the paper's.

    Examples
    --------
    >>> from csp_backend.generators import model_b
    >>> values = features(model_b(variables=10, values=5, constraints=9, tightness=0.4, seed=0))
    >>> round(values["density"], 2), round(values["tightness"], 2)
    (0.2, 0.4)
    """
    csp, names = convert_to_csp(csp), FEATURES if names is None else names
    if unknown := [name for name in names if name not in FEATURES]:
        raise ValueError(f"no feature is named {unknown[0]!r}; there are {', '.join(FEATURES)}")
    values: dict[str, float] = {}
    for group, compute in (
        (STRUCTURAL_FEATURES, compute_structural_features),
        (PROBING_FEATURES, compute_probing_features),
    ):
        if not set(group).isdisjoint(names):
            values.update(compute(csp))
    return {name: float(values[name]) for name in names}
