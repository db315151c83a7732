"""Classify what a command printed or a function returned: an answer, or giving up."""

import math
import numbers
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from hh_core.execution.runs import AnswerKind

#: Status lines are searched for in this many characters at each end of an output, and `s` lines
#: in all of it.
SEARCHED_CHARACTERS = 2**18

_ANSI_ESCAPE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_SAT = (
    r"sat|satisfiable|satisfied|feasible|optimal|all solutions"
    r"|opt(?:imum|imal)(?: solution)?(?: found)?|counter ?satisfiable"
)
_UNSAT = r"unsat|unsatisfiable|infeasible|theorem"
_GIVING_UP = (
    r"unknown|indeterminate|indet|undefined|undecided|inconclusive|unsupported|unsolved|not solved"
    r"|no answer|interrupted|aborted|cancell?ed|error|model invalid|(?:gave|giving|gives?) ?up"
    r"|(?:time|mem|memory|resource)d? ?out|out of (?:time|memory|resources)"
    r"|(?:(?:cpu|wall|time|memory|node|iteration|conflict|solution|search|resource|work) ?)+limit"
    r"|limit"
)
# After a status word and a colon, these negate it or make it a setting.
_NEGATION = r"(?:no|none|false|off|disabled|unlimited|unset|inf|infinite|infinity|null|unknown)\W*$"
# One status on a line, after an optional comment marker and label. Only a remark may follow, so
# that an echoed setting such as "timeout: 60" is no status.
_STATUS_LINE = re.compile(
    r"^(?:[sc] |[ \t%;#*=!\[-])*+"
    r"(?:(?:model |solver |search |final |szs )?(?:status|result|answer)(?: *[:=] *| +))?"
    rf"(?:(?P<sat>{_SAT})|(?P<unsat>{_UNSAT})|(?P<failure>{_GIVING_UP}))"
    r"(?: (?:reached|exceeded|hit|expired))?"
    r"(?: ?\(.*\)| (?:after|by|due to) .*| for (?>[^:=\n]*)|, .*"
    rf"|: +(?!{_NEGATION})[a-z].*)?[ \t\r=*!.\]-]*$",
    re.MULTILINE | re.IGNORECASE,
)
# Limits that clasp, clingo and ACE report after the status of their best solution.
_LIMIT_REPORT = re.compile(
    r"^(?:c )? *(?:(?:TIME LIMIT|INTERRUPTED) +: 1|Optimum +: unknown|stop:EXCEEDED_TIME)\b"
    r"|^d BOUND (?:.*+\n){1,50}?d INCOMPLETE EXPLORATION",
    re.MULTILINE,
)
_COMPETITION_STATUS = re.compile(r"\ns .*")
_MINIZINC_SOLUTION, _MINIZINC_PROOF = "\n----------\n", "\n==========\n"
_BOOLEAN_WORDS = {"true": "sat", "yes": "sat", "false": "unsat", "no": "unsat"}
_EXIT_CODE_VERDICTS = {10: "sat", 20: "unsat", 30: "sat"}
_NUMBER = r"([-+]?(?=\.?\d)[\d.]+(?:[eE][-+]?\d+)?)(?!\S)"
_OBJECTIVE_LINE = re.compile(rf"^o +{_NUMBER}", re.MULTILINE)
_DEFAULT_QUALITY = re.compile(rf"^(?:o +|(?=\S+\s*$)){_NUMBER}", re.MULTILINE)


class Classification(NamedTuple):
    kind: AnswerKind
    verdict: str | None = None
    failure: str = ""  # the cause, if the solver did not solve the instance
    is_final: bool = True  # False for a solution that is not stated to be optimal


def strip_ansi(text: str) -> str:
    return _ANSI_ESCAPE.sub("", text) if "\x1b" in text else text


def classify_value(value: Any) -> Classification:
    """Classify a function's return value: text, a flag, an enum, or an object with a `status`."""
    if value is None:
        return Classification(AnswerKind.EMPTY)
    if getattr(value, "finished", None) is False:  # csp_backend's result, stopped by a limit
        return Classification(AnswerKind.RECOGNISED, failure="its search did not finish")
    status = value.get("status") if isinstance(value, Mapping) else getattr(value, "status", value)
    if isinstance(status, tuple | list) and 0 < len(status) <= 3:  # such as (status, solution)
        status = status[0] if isinstance(status[0], str) or _is_enum_member(status[0]) else None
    if _is_enum_member(status):
        status = re.sub(r"^k(?=[A-Z])", "", getattr(status, "name", "") or "")  # HiGHS: kTimeLimit
    elif type(status).__name__ in ("bool", "CheckSatResult"):  # NumPy's too, and z3's result
        status = str(status)
    if not isinstance(status, str):
        return Classification(AnswerKind.RECOGNISED)
    verdict = _BOOLEAN_WORDS.get(status.strip().lower())
    classification = classify_text(strip_ansi(status))
    return classification._replace(
        kind=AnswerKind.RECOGNISED, verdict=verdict or classification.verdict
    )


def classify_text(text: str) -> Classification:
    """Classify an output by its last status line."""
    kind = AnswerKind.UNRECOGNISED if text.strip() else AnswerKind.EMPTY
    if len(text) > 2 * SEARCHED_CHARACTERS:
        head = text[:SEARCHED_CHARACTERS].rpartition("\n")[0]
        tail = text[-SEARCHED_CHARACTERS:].partition("\n")[2]
        middle = _COMPETITION_STATUS.findall(text, len(head), len(text) - len(tail))
        text = f"{head}{''.join(middle[-1:])}\n{tail}"
    lines = text.replace("_", " ")
    status = None
    for match in _STATUS_LINE.finditer(lines):
        # A comment or an error message does not overrule a verdict, but a limit does.
        is_minor = match[0].startswith("c ") or (match["failure"] or "").lower() == "error"
        if not (is_minor and status and not status["failure"]):
            status = match
    if limit := _LIMIT_REPORT.search(text):
        report = limit[0].splitlines()[-1]
        return Classification(AnswerKind.UNRECOGNISED, failure=f"it reported {report.strip()!r}")
    has_solution = _MINIZINC_SOLUTION in f"\n{text}"
    if status and status["failure"]:
        failure = f"it answered {status[0].strip()[:80]!r}"
        return Classification(AnswerKind.UNRECOGNISED, failure=failure)
    if status:
        is_final = bool(status["unsat"]) or status["sat"].lower().startswith("opt")
        is_final = is_final or not _OBJECTIVE_LINE.search(text)
        verdict = "unsat" if status["unsat"] else "sat"
        return Classification(AnswerKind.RECOGNISED, verdict, is_final=is_final)
    if has_solution:
        return Classification(AnswerKind.RECOGNISED, "sat", is_final=_MINIZINC_PROOF in text)
    return Classification(kind)


def classify_output(
    stdout: str,
    stderr: str,
    exit_code: int | None,
    ok_codes: tuple[int, ...],
    answer_pattern: re.Pattern[str] | None,
) -> Classification:
    """Classify a command that has exited with one of its `ok_codes`."""
    if answer_pattern:
        if not (match := _find_last(answer_pattern, stdout)):
            return Classification(AnswerKind.UNRECOGNISED, failure="its output has no answer")
        word = (match[1] or "").strip() if answer_pattern.groups else ""
        classification = classify_value(word)
        return classification._replace(verdict=classification.verdict or word or None)
    classification = classify_text(stdout)
    if classification.failure or classification.verdict:
        return classification
    if verdict := _EXIT_CODE_VERDICTS.get(exit_code or 0):
        return Classification(AnswerKind.RECOGNISED, verdict)
    if exit_code == 0 and {10, 20} <= set(ok_codes) and classification.kind == AnswerKind.EMPTY:
        return classification._replace(failure="it exited with code 0, and not 10 or 20")
    return classification._replace(failure=classify_text(strip_ansi(stderr)).failure)


def parse_quality(output: str, pattern: re.Pattern[str] | None, *, has_failed: bool) -> float:
    """Return the last quality in `output`. After giving up, a bare number does not count."""
    match = _find_last(pattern or (_OBJECTIVE_LINE if has_failed else _DEFAULT_QUALITY), output)
    if not match:
        raise ValueError("its output has no quality")
    try:
        return validate_quality(float(match[1]))
    except ValueError, TypeError:
        raise ValueError(f"its quality {match[1]!r:.40} is not a finite number") from None


def validate_quality(value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"its quality {value!r:.40} is not a finite number")
    return float(value)


def _is_enum_member(value: object) -> bool:
    return hasattr(type(value), "__members__")  # pybind11's enums do not derive from Enum


def _find_last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    match = None
    for match in pattern.finditer(text):  # noqa: B007
        pass
    return match
