"""Variable and value selection."""
