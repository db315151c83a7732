"""The JSON form of a problem's structure and of its evaluations."""

import json
import math
from typing import Any

import numpy as np
from pymoo.core.individual import Individual
from pymoo.core.problem import Problem
from pymoo.core.variable import Choice

from pymoo_hh.mchh.individuals import DURATION, FAILURE, IS_WARM_START, get_extra_outputs

type Record = dict[str, Any]

# The optional keys of a record, and where `Individual.data` holds each.
OPTIONAL_KEYS = {
    "operator": "operator",
    "duration": DURATION,
    "failure": FAILURE,
    "warm_start": IS_WARM_START,
}


def describe_problem(problem: Problem) -> Record:
    """Return the structure that a problem must have for a journal's records to be readable."""
    description = {"name": problem.name(), "n_var": problem.n_var, "counts": _get_counts(problem)}
    if (variables := getattr(problem, "vars", None)) is None:
        description |= {"type": np.dtype(problem.vtype).kind, "bounds": problem.bounds()}
    else:
        description["variables"] = {
            name: [
                type(each).__name__,
                *(_get_labels(each) if isinstance(each, Choice) else getattr(each, "bounds", ())),
            ]
            for name, each in variables.items()
        }
    if isinstance(functions := getattr(problem, "objs", None), list):  # of a FunctionalProblem
        description["functions"] = [getattr(each, "__name__", "") for each in functions]
    return to_json_value(description)


def encode_individual(individual: Individual, problem: Problem) -> Record:
    x = individual.X
    if (variables := getattr(problem, "vars", None)) is not None:
        x = {
            name: _get_labels(each)[list(each.options).index(x[name])]
            if isinstance(each, Choice)
            else x[name]
            for name, each in variables.items()
        }
    record = {"X": x}
    for name, count in zip("FGH", _get_counts(problem), strict=True):
        record |= {name: np.ravel(individual.get(name)).astype(float)} if count else {}
    record |= {"outputs": outputs} if (outputs := get_extra_outputs(individual)) else {}
    optional = {key: individual.data.get(data_key) for key, data_key in OPTIONAL_KEYS.items()}
    return record | {"operator": None} | {key: value for key, value in optional.items() if value}


def decode_individual(record: Record, problem: Problem) -> Individual:
    x = record["X"]
    if (variables := getattr(problem, "vars", None)) is None:
        x = _require_finite(np.array(x).reshape(problem.n_var))
    else:
        x = {
            name: each.options[_get_labels(each).index(x[name])]
            if isinstance(each, Choice)
            else each.vtype(_require_finite(x[name]))
            for name, each in variables.items()
        }
    individual, outputs = Individual(X=x), dict(record.get("outputs", {}))
    for name, count in zip("FGH", _get_counts(problem), strict=True):
        individual.set(name, np.array(record[name] if count else (), dtype=float).reshape(count))
    individual.data = {
        name: float(value) if value in ("nan", "inf", "-inf") else value
        for name, value in outputs.items()
    } | {data_key: record[key] for key, data_key in OPTIONAL_KEYS.items() if record.get(key)}
    individual.evaluated = {"F", "G", "H", *outputs}
    return individual


def to_json_value(value: Any) -> Any:
    """Convert to JSON's types. NaN and infinity, which JSON lacks, become strings."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): to_json_value(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def to_json_line(record: Record) -> bytes:
    return json.dumps(to_json_value(record)).encode() + b"\n"


def _get_counts(problem: Problem) -> list[int]:
    return [problem.n_obj, problem.n_ieq_constr, problem.n_eq_constr]


def _require_finite(value: Any) -> Any:
    if not np.isfinite(np.asarray(value, dtype=float)).all():
        raise ValueError(f"{value} is not finite")
    return value


def _get_labels(choice: Choice) -> list[Any]:
    """Return each option itself if JSON can represent it, and otherwise "option <index>"."""
    return [
        to_json_value(option)
        if isinstance(option, str | int | float | np.generic | None)
        else f"option {index}"
        for index, option in enumerate(choice.options)
    ]
