"""MCHH as a sampler for Optuna. It needs the `optuna` extra."""

from pymoo_hh.optuna.sampler import MCHHSampler

__all__ = ["MCHHSampler"]
