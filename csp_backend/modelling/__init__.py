"""The immutable problem: its variables, terms, size limits and reference semantics."""
