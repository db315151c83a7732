"""Measurements behind the figures in the docs. Run `python -m benchmarks` for the list."""
