"""Build a ConfigSpace space from Python, from a table of the TOML file, or from a file."""

import io
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ConfigSpace as cs

from sk_hh.portfolio.configuration import MAX_BYTES, check_table

_ENTRY_TYPES: dict[str, tuple[type, ...]] = {
    "choices": (list,),
    "range": (list,),
    "log": (bool,),
    "default": (int, float, str, bool),
    "when": (dict,),
    "forbidden": (dict,),
    "format": (str,),
}


def convert_space(space: Any) -> cs.ConfigurationSpace:
    """Accept a `ConfigurationSpace`, a dict that it accepts, or the path of a file."""
    if isinstance(space, str | os.PathLike):
        space = read_space(Path(space))
    elif not isinstance(space, Mapping):
        raise TypeError(f"space must be a ConfigurationSpace, a dict or a path, not {space!r:.60}")
    elif not isinstance(space, cs.ConfigurationSpace):
        space = cs.ConfigurationSpace(space=dict(space))
    if not len(space):
        raise ValueError("the space has no parameter")
    return space


def read_space(path: Path) -> cs.ConfigurationSpace:
    """Read ConfigSpace's JSON or YAML, or PCS in either of its two dialects."""
    suffix = path.suffix.lower()
    if suffix not in (".json", ".yaml", ".yml", ".pcs"):
        raise ValueError(f"{path}: a space must be a .pcs, .json or .yaml file")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes")
    try:
        text = io.StringIO(path.read_text(encoding="utf-8-sig"))
        if suffix == ".pcs":
            return _parse_pcs(text.read().splitlines())
        space_type = cs.ConfigurationSpace
        return space_type.from_json(text) if suffix == ".json" else space_type.from_yaml(text)
    except Exception as error:  # ConfigSpace raises many types on malformed input
        raise ValueError(f"{path}: not a valid space ({type(error).__name__}: {error})") from None


def _parse_pcs(lines: list[str]) -> cs.ConfigurationSpace:
    with warnings.catch_warnings(action="ignore"):  # ConfigSpace deprecates PCS
        from ConfigSpace.read_and_write import pcs, pcs_new

        statements = [line.partition("#")[0].strip() for line in lines]
        types = {"categorical", "ordinal", "integer", "real"}
        is_new = any(types.intersection(line.replace("[", " ").split()[1:2]) for line in statements)
        space = (pcs_new if is_new else pcs).read(lines)
    for number, line in enumerate(statements, 1):  # ConfigSpace skips what it does not recognise
        name = line.replace("[", " ").replace("{", " ").replace("|", " ").split()[:1]
        if line and not line.startswith("{") and not line.endswith(":") and name[0] not in space:
            raise ValueError(f"line {number} is not a parameter, condition or forbidden clause")
    return space


def parse_space_table(table: Mapping[str, Any]) -> cs.ConfigurationSpace:
    """Convert the `parameters` table of a solver in the TOML file."""
    space = cs.ConfigurationSpace()
    for add_entry in (_add_parameter, _add_relations):
        for name, entry in table.items():
            try:
                add_entry(space, name, entry)
            except (ValueError, TypeError) as error:
                raise ValueError(f"parameters.{name}: {error}") from None
    return space


def _add_parameter(space: cs.ConfigurationSpace, name: str, entry: Any) -> None:
    if not isinstance(entry, dict) or ("choices" in entry) == ("range" in entry):
        raise ValueError("give a table with either choices or range, and a default")
    check_table(entry, _ENTRY_TYPES)
    if (default := entry.get("default")) is None:
        raise ValueError("default is missing: give the solver's own value")
    if "choices" in entry:
        if default not in entry["choices"]:
            raise ValueError(f"the default {default!r} is not among {entry['choices']}")
        space.add(cs.Categorical(name, entry["choices"], default=default))
        return
    bounds = tuple(entry["range"])
    if len(bounds) != 2 or not all(type(item) in (int, float) for item in (*bounds, default)):
        raise ValueError("range must be two numbers, and default a number")
    if not bounds[0] <= default <= bounds[1]:
        raise ValueError(f"the default {default} is outside the range {list(bounds)}")
    create = cs.Integer if all(type(item) is int for item in (*bounds, default)) else cs.Float
    space.add(create(name, bounds, default=default, log=entry.get("log", False)))


def _add_relations(space: cs.ConfigurationSpace, name: str, entry: dict[str, Any]) -> None:
    """`when` lists the parents' values. `forbidden` lists a combination that must not occur."""

    def list_values(values: Any, parameter: str) -> tuple[Any, list[Any]]:
        if parameter not in space:
            raise ValueError(f"there is no parameter {parameter!r}")
        return space[parameter], values if isinstance(values, list) else [values]

    parents = [list_values(values, parent) for parent, values in entry.get("when", {}).items()]
    if conditions := [cs.InCondition(space[name], *parent) for parent in parents]:
        space.add(cs.AndConjunction(*conditions) if len(conditions) > 1 else conditions[0])
    if combination := entry.get("forbidden"):
        if name not in combination:
            raise ValueError(f"forbidden must list values of {name} too")
        clauses = [
            cs.ForbiddenInClause(*list_values(item, key)) for key, item in combination.items()
        ]
        space.add(cs.ForbiddenAndConjunction(*clauses) if len(clauses) > 1 else clauses[0])
