"""Models fitted to the archive, which predict values or failures at unevaluated points."""
