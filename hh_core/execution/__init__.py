"""Run a solver with parameters on an instance with a seed, under limits, and store the result."""
