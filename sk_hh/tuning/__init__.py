"""Tune a solver's parameters on a set of instances."""

lazy from sk_hh.tuning.tuner import Tuner
lazy from sk_hh.tuning.validation import Validation

__all__ = ["Tuner", "Validation"]
