"""The programs and files that a command names."""

import os
import re
import shutil
from pathlib import Path

from hh_core.execution.dependencies import digest_content, get_signature
from sk_hh.portfolio.solvers import PLACEHOLDER, Command
lazy from hh_core.execution.fingerprints import CODE, Fingerprint, combine_digests
lazy from hh_core.io.discovery import list_files

_SCRIPT_SUFFIXES = (".py", ".sh", ".jar")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_MAX_SCRIPT_BYTES = 2**16
_SHELL_SHEBANG = re.compile(rb"#!.*\b(ba|da|z|k)?sh\b")
_COMMENT_OR_REDIRECTION = re.compile(r"(^|\s)#.*|>+\s*\S+", re.MULTILINE)
_SHELL_TOKEN = re.compile(r"[\w./+~-]+")
_QUOTED_TEXT = re.compile(r"""["']([^"'$\n]+)["']""")
#: A word that is watched even while there is no such file.
_FILE_NAME = re.compile(r"[\w./-]*\w\.[A-Za-z]\w{0,4}")


def check_command_files(command: Command, role: str) -> None:
    """Raise if the program, its script or a file that it depends on does not exist."""
    program, *arguments = command.words
    if not PLACEHOLDER.search(program) and _find_program(command, program) is None:
        if _resolve(command, program).is_file():
            hint = "needs ./ before it" if Path(program).name == program else "is not executable"
            raise PermissionError(f"{role}: the program {program!r} {hint}")
        raise FileNotFoundError(f"{role}: the program {program!r} was not found")
    scripts = [word for word in arguments[:1] if re.fullmatch(r"[\w./][^\s{=]*", word)]
    for name in [*(word for word in scripts if word.endswith(_SCRIPT_SUFFIXES)), *command.depends]:
        if not _resolve(command, name).exists():
            raise FileNotFoundError(f"{role}: {_resolve(command, name)} was not found")


def fingerprint_command(command: Command, *, with_data_files: bool) -> Fingerprint:
    """Digest the command's settings, its program, its scripts and its `depends`."""
    patterns = [pattern and pattern.pattern for pattern in (command.answer, command.quality)]
    digests = [ascii((command.words, sorted(command.ok), patterns))]
    digests.append(_digest_path(_find_program(command, command.words[0])))
    for path in (_resolve(command, name) for name in command.depends):
        digests.append("".join(map(_digest_path, _expand_dependency(path))))
    parts = {}
    for index, path in enumerate(_list_argument_paths(command), 1):
        if path.name.endswith(_SCRIPT_SUFFIXES):
            digests.append(_digest_path(path))
        elif with_data_files:
            parts[f"<file>{index}"] = _digest_path(path)
    if command.mentions("parameters"):
        digests.append(ascii(command.format))
    return {CODE: combine_digests(digests), **parts}


def list_command_files(command: Command) -> list[str]:
    """List the files that the command names, and those that its shell scripts name in turn."""
    arguments = _list_argument_paths(command)
    found = {path for path in arguments if _FILE_NAME.fullmatch(path.name)}
    found.update(*(_expand_dependency(_resolve(command, name)) for name in command.depends))
    has_shell = any(Path(word).name in _SHELLS for word in command.words)
    pending = [*arguments, *filter(None, (_find_program(command, word) for word in command.words))]
    shell_scripts = set(arguments) if has_shell else set()
    for word in command.words if has_shell else ():
        pending += _parse_shell_code(command, word, None)
    visited = set()
    while pending:
        if (path := pending.pop()) in visited or not (signature := get_signature(path)):
            continue
        visited.add(path)
        if signature[2] <= _MAX_SCRIPT_BYTES and os.access(path, os.R_OK):
            content = path.read_bytes()
            is_script = path.suffix == ".sh" or (path in shell_scripts and not path.suffix)
            if is_script or _SHELL_SHEBANG.match(content):
                pending += _parse_shell_code(command, os.fsdecode(content), path.parent)
    paths = sorted({os.path.normpath(path) for path in found | visited})
    return [path for path in paths if not path.startswith(("/proc/", "/sys/", "/dev/"))]


def _parse_shell_code(command: Command, code: str, script_directory: Path | None) -> list[Path]:
    paths: list[Path] = []
    code = _COMMENT_OR_REDIRECTION.sub(" ", code)
    for token in {*_SHELL_TOKEN.findall(code), *_QUOTED_TEXT.findall(code)}:
        paths += filter(None, [_resolve(command, token), _find_program(command, token)])
        if script_directory:  # as in "$(dirname "$0")/helper.sh"
            paths.append(script_directory / token.lstrip("/"))
    return paths


def _list_argument_paths(command: Command) -> list[Path]:
    paths: list[Path] = []
    for previous, word in zip(command.words, command.words[1:], strict=False):
        name = f"{word.replace('.', '/')}.py" if previous == "-m" else word
        paths.append(_resolve(command, name.partition("=")[2] if name.startswith("-") else name))
    return paths


def _expand_dependency(path: Path) -> list[Path]:
    files = list_files(path) if path.is_dir() else [path]
    return [file for file in files if file.parent.name != "__pycache__"]


def _digest_path(path: Path | None) -> str:
    """Return the empty string unless `path` is a readable file; most words are not."""
    is_readable = path and get_signature(path) and os.access(path, os.R_OK)
    return digest_content(path) if path and is_readable else ""


def _resolve(command: Command, name: str | os.PathLike[str]) -> Path:
    return Path(command.folder or Path.cwd(), name)


def _find_program(command: Command, word: str) -> Path | None:
    has_directory = Path(word).name != word
    found = "\0" not in word and shutil.which(_resolve(command, word) if has_directory else word)
    return Path(found).absolute() if found else None
