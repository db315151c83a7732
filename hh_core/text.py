"""Users' text and errors, formatted for a terminal."""


def escape_control_characters(value: object) -> str:
    """Return `value` as one line, with each character that a terminal would interpret escaped."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(value))


def escape_lines(value: object) -> str:
    """Apply `escape_control_characters` to each line of `value`, and keep the line breaks."""
    return "\n".join(map(escape_control_characters, str(value).split("\n")))


def format_error(error: BaseException) -> str:
    """Return the message of `error`, with the file name of an `OSError`, and escaped."""
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.filename:
        return escape_control_characters(f"{error.filename}: {error.strerror}")
    return escape_lines(error)
