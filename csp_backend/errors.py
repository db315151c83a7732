"""Exceptions for invalid files and models."""

from hh_core.text import escape_control_characters


class ModelError(ValueError):
    """A file or model is malformed or exceeds a limit. The message gives the position and cause."""

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())  # it may quote a file's name or text


class UnsupportedError(ModelError):
    """A valid file uses a feature that is not implemented. The message names the feature."""
