"""Write a model as an XCSP3 file."""

import math
import os
import re
from collections.abc import Hashable, Iterator
from itertools import groupby
from pathlib import Path
from typing import IO

from csp_backend.formats.xcsp3.auxiliary import AUXILIARY_CLASS
from csp_backend.formats.xcsp3.objectives import format_objective
from csp_backend.formats.xcsp3.output import XCSP3Output, write_constraints
from csp_backend.formats.xcsp3.writers import WRITERS
from csp_backend.modelling import limits
from csp_backend.modelling.bounds import compute_range
from csp_backend.modelling.problem import CSP, Domain, convert_to_csp
from hh_core.io.atomic import replace_files
from hh_core.io.compression import compress_for_path
lazy from csp_backend.building.model import Model

_NAME = re.compile(r"([A-Za-z][A-Za-z0-9_]*)((?:\[(?:0|[1-9][0-9]{0,6})\]){0,32})")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"})


def write(csp: CSP | Model, target: str | os.PathLike[str] | IO[str]) -> None:
    """Write a model as XCSP3, with the same solutions and objective.

    A name that XCSP3 does not allow is replaced, and symbols become integers; a `note` on the
    variable keeps the originals.

    Parameters
    ----------
    csp
        A `CSP` or a `Model`.
    target
        A text stream, or a path, which is replaced atomically. The suffixes
        ``.xz``, ``.lzma``, ``.bz2``, ``.gz`` and ``.zst`` compress.

    Raises
    ------
    UnsupportedError
        If a Python predicate has too many tuples to list.
    """
    text = "\n".join(_write_document(convert_to_csp(csp))) + "\n"
    if not isinstance(target, str | os.PathLike):
        target.write(text)
        return
    path = Path(target)
    content = compress_for_path(text.encode(), path)
    if path.exists() and not path.is_file():  # a device or a pipe must stay what it is
        path.write_bytes(content)
    else:
        replace_files({path: content})


def _write_document(csp: CSP) -> Iterator[str]:
    ids, members, prefix = _assign_ids(csp.names)
    output = XCSP3Output(csp, ids, prefix, WRITERS)
    objective_line = csp.objective and format_objective(csp.objective, output)
    constraints = list(write_constraints(output))
    yield f'<instance format="XCSP3" type="{"COP" if objective_line else "CSP"}">'
    yield "  <variables>"
    for name, cells in members.items():
        yield from (f"    {line}" for line in _write_declaration(csp, name, cells, ids))
    for term, index in output.auxiliary_variables.items():
        values = _format_domain(compute_range(term, csp.domains))
        yield f'    <var id="{output.ids[index]}" class="{AUXILIARY_CLASS}"> {values} </var>'
    yield "  </variables>"
    yield "  <constraints>"
    yield from (f"    {line}" for line in constraints)
    yield "  </constraints>"
    if objective_line:
        yield from ("  <objectives>", f"    {objective_line}", "  </objectives>")
    yield "</instance>"


def _assign_ids(names: tuple[Hashable, ...]) -> tuple[list[str], dict[str, list[int]], str]:
    """Return each variable's id, the members of each <var> or <array>, and the generated prefix."""
    members: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if isinstance(name, str) and (match := _NAME.fullmatch(name)):
            members.setdefault(match[1], []).append(index)
    ids, n_spare_cells = [""] * len(names), limits.MAX_VARIABLES - len(names)
    for cells in members.values():
        cell_names = [str(names[cell]) for cell in cells]
        if len({name.count("[") for name in cell_names}) == 1:
            n_undeclared = math.prod(_infer_shape(cell_names)) - len(cells)
            if 0 <= n_undeclared <= n_spare_cells:
                n_spare_cells -= n_undeclared
                for cell, name in zip(cells, cell_names, strict=True):
                    ids[cell] = name
    prefix = "v"
    while any(re.fullmatch(rf"{prefix}[0-9]+", name) for name in members):
        prefix += "_"
    ids = [name or f"{prefix}{index}" for index, name in enumerate(ids)]
    members = {}
    for index, name in enumerate(ids):
        members.setdefault(name.partition("[")[0], []).append(index)
    return ids, members, prefix


def _infer_shape(ids: list[str]) -> list[int]:
    subscripts = [name[:-1].partition("[")[2].split("][") for name in ids if "[" in name]
    return [max(map(int, column)) + 1 for column in zip(*subscripts, strict=True)]


def _write_declaration(csp: CSP, name: str, cells: list[int], ids: list[str]) -> Iterator[str]:
    ids_by_domain: dict[Domain, list[str]] = {}
    for cell in cells:
        ids_by_domain.setdefault(csp.domains[cell], []).append(ids[cell])
    shape = _infer_shape([ids[cell] for cell in cells])
    tag, size = ("array", "".join(f"[{extent}]" for extent in shape)) if shape else ("var", "")
    opening_tag = (
        f'<{tag} id="{name}"' + (f' size="{size}"' if size else "") + _format_note(csp, cells, ids)
    )
    if len(ids_by_domain) == 1 and math.prod(shape) == len(cells):
        yield f"{opening_tag}> {_format_domain(csp.domains[cells[0]])} </{tag}>"
        return
    yield f"{opening_tag}>"
    for values, cell_ids in ids_by_domain.items():
        yield f'  <domain for="{" ".join(cell_ids)}"> {_format_domain(values)} </domain>'
    yield "</array>"


def _format_note(csp: CSP, cells: list[int], ids: list[str]) -> str:
    """Return a `note` attribute with the original names and symbols, which XCSP3 cannot hold."""
    notes = [f"{csp.names[cell]!a}" for cell in cells if csp.names[cell] != ids[cell]]
    for cell in filter(csp.symbols.__contains__, cells):
        notes += [f"{value} is {csp.shown(cell, value)!a}" for value in csp.domains[cell]]
    note = "; ".join(dict.fromkeys(notes)).translate(_ESCAPES)
    note = re.sub(r"[^ -~]", " ", note)
    return f' note="{note}"' if note else ""


def _format_domain(values: Domain) -> str:
    if not values:
        return "0"  # XCSP3 has no empty domain, so a constraint forbids this value
    runs = [values] if isinstance(values, range) else _split_into_intervals(values)
    return " ".join(f"{run[0]}..{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)


def _split_into_intervals(values: tuple[int, ...]) -> list[Domain]:
    runs = groupby(enumerate(values), lambda pair: pair[1] - pair[0])
    return [tuple(value for _, value in run) for _, run in runs]
