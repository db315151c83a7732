"""Failed runs, grouped by their cause."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from hh_core.execution.runs import summarize_failure

_NUMBER = re.compile(r"0x[0-9a-f]+|\d+")
_EXIT_STATUS = re.compile(r"(?:code|signal) -?\d+")


class Failure(NamedTuple):
    solver: str
    instance: str
    status: str
    message: str
    parameters: Mapping[str, Any] = frozendict()  # those that differ from the defaults

    @property
    def cause(self) -> str:
        return summarize_failure(self.status, self.message).removesuffix(": ")


class FailureGroup(NamedTuple):
    example: Failure
    run_count: int
    instances: list[str]
    shared_parameters: dict[str, Any]


def group_failures(failures: Iterable[Failure]) -> list[FailureGroup]:
    """Group a solver's failures whose causes differ only in numbers or in the instance's name.

    Different exit codes stay apart. The largest group is first.
    """
    members: dict[tuple[str, ...], list[Failure]] = defaultdict(list)
    for failure in failures:
        cause = failure.cause
        pattern = _NUMBER.sub("", re.sub(rf"\b{re.escape(failure.instance)}\b", "", cause))
        members[failure.solver, pattern, *_EXIT_STATUS.findall(cause)].append(failure)
    return [
        FailureGroup(
            group[0],
            len(group),
            list(dict.fromkeys(failure.instance for failure in group)),
            {
                name: value
                for name, value in group[0].parameters.items()
                if all((name, value) in failure.parameters.items() for failure in group)
            },
        )
        for group in sorted(members.values(), key=len, reverse=True)
    ]
