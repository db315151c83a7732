"""Construct a problem, in Python or from a file."""
