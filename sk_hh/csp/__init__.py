"""Strategy selection for constraint problems, which combines sk_hh and csp_backend."""

lazy from sk_hh.csp.ehh import EHH
lazy from sk_hh.csp.feature_extraction import CSPFeatures
lazy from sk_hh.csp.learned import LearnedSolver

__all__ = ["EHH", "CSPFeatures", "LearnedSolver"]
