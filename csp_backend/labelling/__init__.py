"""Run strategies on instances, into a table of features and a table of runtimes."""

lazy from csp_backend.labelling.api import label
lazy from hh_core.labelling.tables import Labels

__all__ = ["Labels", "label"]
