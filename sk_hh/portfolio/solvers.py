"""The kinds of solver: a command, a function, and a function that meters itself."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEFAULT_FORMAT = "--{name}={value}"
PLACEHOLDER = re.compile(r"\{(instance|cutoff|answer|seed)\}")
_PARAMETERS = "{parameters}"
_MISSPELLED_INSTANCE = re.compile(r"\{\s*(instances?|file|path|input|)\s*\}", re.IGNORECASE)
_SHELL_OPERATOR = re.compile(r"\|\|?|&&?|;|<|[12]?>>?|[12]?>&[12]|[12]?>/dev/null")


class Command:
    """A program that solves, describes or checks an instance.

    Parameters
    ----------
    command
        Its words, or a line that is split into them as a shell would. No shell runs it. Then
        ``{instance}`` is replaced by the file's path, ``{cutoff}`` by the seconds that the run has,
        ``{seed}`` by its seed, and the word ``{parameters}`` by the words of a tuned configuration.
        With no ``{instance}``, the file is its standard input.
    ok
        The exit codes that mean that it has solved the instance.
    answer
        A regular expression that a line of its output must match for the run to count. Its first
        group, if it has one, is the verdict, which other solvers must not contradict.
    quality
        A regular expression whose first group is the quality, where the portfolio's costs are one.
        The last match counts. By default, a line ``o 42`` or one that is only a number.
    folder
        The working directory, and so the base of relative paths. By default the current one.
    depends
        More files and directories whose change makes its runs stale. The program and the files that
        the command names are watched anyway.
    format
        The words for one parameter, with ``{name}`` and ``{value}``. A mapping gives them by
        parameter name, with the key ``"*"`` for all others.
    version
        If given, stored runs count for as long as this stays the same, whatever else changes.

    Examples
    --------
    >>> Command("kissat -q {instance}", ok=(10, 20)).fill({"instance": "a b; c.cnf"})
    ['kissat', '-q', 'a b; c.cnf']
    """

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]],
        ok: int | Iterable[int] = (0,),
        *,
        answer: str | None = None,
        quality: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        depends: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        format: str | Mapping[str, str] = DEFAULT_FORMAT,
        version: str | int | None = None,
    ) -> None:
        self.words = _split_line(command) if isinstance(command, str) else list(map(str, command))
        if not self.words:
            raise ValueError("the command is empty")
        misspelled = _MISSPELLED_INSTANCE.search(" ".join(self.words))
        if misspelled and not self.mentions("instance"):
            raise ValueError(f"the command has {misspelled[0]}: write {{instance}} for the file")
        if any(_PARAMETERS in word and word != _PARAMETERS for word in self.words):
            raise ValueError(f"{_PARAMETERS} must be a word of its own, as it becomes several")
        self.ok = tuple(ok) if isinstance(ok, Iterable) else (ok,)
        if not self.ok or any(type(code) is not int for code in self.ok):
            raise ValueError(f"ok must list exit codes, such as [10, 20], not {ok!r}")
        self.answer = _compile_pattern("answer", answer)
        self.quality = _compile_pattern("quality", quality)
        if self.quality and not self.quality.groups:
            raise ValueError(f"quality needs a group in parentheses for the number: {quality!r}")
        self.folder = None if folder is None else Path(folder).absolute()
        self.depends = [depends] if isinstance(depends, str | os.PathLike) else list(depends)
        self.format = {
            "*": DEFAULT_FORMAT,
            **({"*": format} if isinstance(format, str) else format),
        }
        if incomplete := [text for text in self.format.values() if "{value}" not in text]:
            raise ValueError(f"format must contain {{value}}, unlike {incomplete[0]!r}")
        self.version = version

    def __repr__(self) -> str:
        return f"Command({shlex.join(self.words)!r}, ok={self.ok})"

    def mentions(self, placeholder: str) -> bool:
        """Return whether some word has a placeholder.

        Parameters
        ----------
        placeholder : str
            Its name, without braces.
        """
        return any(f"{{{placeholder}}}" in word for word in self.words)

    def fill(self, values: Mapping[str, str], parameters: Mapping[str, Any] = {}) -> list[str]:
        """Return the words that are run.

        Parameters
        ----------
        values : mapping
            The text for each placeholder, by its name without braces.
        parameters : mapping
            The value of each parameter. A value stays within one word; an empty word is dropped.
        """
        words = []
        for word in self.words:
            if word != _PARAMETERS:
                words.append(PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), word))
                continue
            for name, value in parameters.items():
                text = str(value).lower() if isinstance(value, bool) else str(value)
                for template in self.format.get(name, self.format["*"]).split():
                    words += filter(
                        None, [template.replace("{name}", name).replace("{value}", text)]
                    )
        return words


@dataclass(frozen=True)
class Metered:
    """A solver that enforces its own limit, and so needs no process that can be killed.

    Parameters
    ----------
    function
        ``function(instance, limit)`` returns what it consumed to solve the instance, or ``inf`` if
        the limit was not enough. The unit is its own, and that of the cutoff. When it is tuned, it
        also gets the parameters as keywords.
    version
        As for `Command`.
    """

    function: Callable[..., float]
    version: str | int | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"Metered takes a function, not a {type(self.function).__name__}")


type SolverLike = Command | Metered | Callable[..., Any]


def get_declared_version(solver: SolverLike | None) -> str | None:
    """Return `version` of a `Command` or a `Metered`, or a function's `__version__`."""
    is_wrapped = isinstance(solver, Command | Metered)
    version = getattr(solver, "version" if is_wrapped else "__version__", None)
    if version is None and isinstance(solver, Metered):
        return get_declared_version(solver.function)
    return None if version is None else str(version)


def _split_line(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"  # as pasted from a web page
    if os.name == "nt":
        lexer.escape = ""  # the backslash separates directories
    try:
        words = list(lexer)
    except ValueError as error:
        raise ValueError(f"the command cannot be split into words ({error}): {line}") from None
    for word in words:
        if _SHELL_OPERATOR.fullmatch(word) and f" {word} " in f" {line} ":
            raise ValueError(
                f"the command has {word!r}, but no shell runs it: "
                "write a script, or sh -c '... \"$0\" ...' {instance}"
            )
    return words


def _compile_pattern(name: str, pattern: str | None) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"{name} is not a regular expression ({error}): {pattern!r}") from None
