"""The TOML file of a portfolio."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import difflib

lazy import tomli_w

from sk_hh.portfolio.solvers import DEFAULT_FORMAT, Command

MAX_BYTES = 2**20

_NUMBER, _COMMAND = (int, float), (str, list, dict)
_SETTINGS: dict[str, tuple[type, ...]] = {
    "cutoff": _NUMBER,
    "memory_mb": _NUMBER,
    "features": _COMMAND,
    "feature_cutoff": _NUMBER,
    "check": _COMMAND,
    "quality": (bool,),
    "maximize": (bool,),
    "clock": (str,),
    "solvers": (dict,),
}
_COMMAND_SETTINGS: dict[str, tuple[type, ...]] = {
    "command": (str, list),
    "ok": (int, list),
    "answer": (str,),
    "quality": (str,),
    "depends": (str, list),
    "folder": (str,),
    "version": (str, int),
    "format": (str,),
    "parameters": (dict, str),
}
_TYPE_NAMES = {int: "a number", bool: "true or false", str: "text in quotes", dict: "a table"}


def read_settings(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arguments of `Portfolio`, and each solver's `parameters` if it has them."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"larger than the limit of {MAX_BYTES:,} bytes")
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"not valid TOML: {error}") from None
    check_table(settings, _SETTINGS)
    directory, spaces = path.absolute().parent, {}
    for role in ("features", "check"):
        if role in settings:
            settings[role] = _parse_command(settings[role], role, directory)
    solvers = settings.setdefault("solvers", {})
    for name, value in solvers.items():
        solvers[name] = _parse_command(value, f"solvers.{name}", directory)
        if isinstance(value, dict) and "parameters" in value:
            spaces[name] = value["parameters"]
    if "cutoff" not in settings:
        raise ValueError("cutoff is missing: give the seconds that a run may take")
    return settings, spaces


def _parse_command(value: Any, key_path: str, directory: Path) -> Command:
    table = dict(value) if isinstance(value, dict) else {"command": value}
    try:
        if key_path.partition(".")[2] in _SETTINGS and not isinstance(value, dict):
            raise ValueError("that setting belongs at the top of the file, above any [table]")
        check_table(table, _COMMAND_SETTINGS)
        if "command" not in table:
            raise ValueError("command is missing")
        for key in ("command", "depends"):
            if not all(type(word) in (str, int, float) for word in table.get(key, ())):
                raise ValueError(f"{key} must list words")
        depends, parameters = table.get("depends", []), table.pop("parameters", {})
        table["depends"] = [depends] if isinstance(depends, str) else list(map(str, depends))
        table["format"] = {"*": table.get("format", DEFAULT_FORMAT)}
        for name, entry in parameters.items() if isinstance(parameters, dict) else ():
            if isinstance(entry, dict) and "format" in entry:
                table["format"][name] = str(entry["format"])
        table["folder"] = (
            (directory / table.get("folder", "")).resolve() if "folder" in table else directory
        )
        return Command(**table)
    except ValueError as error:
        raise ValueError(f"{key_path}: {error}") from None


def format_settings(settings: Mapping[str, Any], directory: Path) -> str:
    """Return the text of a TOML file in `directory` from which `read_settings` gives `settings`."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: convert_value(item) for key, item in value.items()}
        if not isinstance(value, Command):
            return value
        table = {"command": value.words, "ok": list(value.ok), "depends": value.depends}
        table["folder"] = os.path.relpath(Path(value.folder or "").resolve(), directory.resolve())
        patterns = {"answer": value.answer, "quality": value.quality}
        optional = {key: pattern and pattern.pattern for key, pattern in patterns.items()}
        return {key: item for key, item in (table | optional).items() if item}

    return tomli_w.dumps(convert_value(dict(settings)))


def check_table(table: Mapping[str, Any], allowed_types: Mapping[str, tuple[type, ...]]) -> None:
    for key, value in table.items():
        if key in allowed_types:
            if type(value) not in allowed_types[key]:
                raise ValueError(
                    f"{key} must be {_TYPE_NAMES[allowed_types[key][0]]}, not {value!r:.40}"
                )
        elif key in _SETTINGS:
            raise ValueError(f"{key} belongs at the top of the file, above any [table]")
        elif similar := difflib.get_close_matches(key.lower(), allowed_types, n=1):
            raise ValueError(f"unknown setting {key!r}: did you mean {similar[0]!r}?")
        else:
            hint = "; put a name with a dot in quotes" if isinstance(value, dict) else ""
            raise ValueError(f"unknown setting {key!r}: use {', '.join(allowed_types)}{hint}")
