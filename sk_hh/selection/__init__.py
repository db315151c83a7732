"""Algorithm selection: the selector, its evaluation and its saved form."""
