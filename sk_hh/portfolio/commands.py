"""Run a `Command` on an instance, under a supervisor."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hh_core.execution.calls import convert_process_result
from hh_core.execution.dependencies import (
    digest_dependency,
    list_sibling_modules,
    observe_python,
    watch_files,
)
from hh_core.execution.runs import Clock, Limits, RunResult
from hh_core.execution.slots import SupervisorClient
from hh_core.execution.supervisor import OUTPUT_TAIL_BYTES, Event, ProcessRequest
from sk_hh.portfolio.command_files import list_command_files
from sk_hh.portfolio.solvers import Command

#: Of stdout that is held in memory, besides the tail: a model of 8 million variables.
MAX_OUTPUT_BYTES = 2**26
# By exit code, how a shell, `env`, the dynamic loader, Python and Java report a missing program.
_NOT_FOUND_PATTERNS = {
    127: re.compile(r"(not found|No such file or directory)\s*$"),
    1: re.compile(
        r"\A(\S*python[\w.]*: (No module named|Error while finding module)"
        r"|Error: (Unable to access jarfile|Could not find or load main class))"
    ),
    2: re.compile(r"\A\S*python[\w.]*: can't open file"),
}


class CommandRunner:
    """Runs one command. `rounds_cutoff` passes `{cutoff}` as whole seconds, rounded up."""

    def __init__(
        self,
        command: Command,
        role: str,
        *,
        records_files: bool = False,
        rounds_cutoff: bool = False,
        head_bytes: int = MAX_OUTPUT_BYTES,
        grace_seconds: float = 0,
    ) -> None:
        self.command, self.role = command, role
        self.files = list_command_files(command) if records_files else None
        self._rounds_cutoff, self._head_bytes = rounds_cutoff, head_bytes
        self._grace_seconds = grace_seconds

    def run_command(
        self,
        client: SupervisorClient,
        instance: Any,
        limits: Limits,
        parameters: Mapping[str, Any] = frozendict(),
        seed: int | None = None,
        answer_path: Path | None = None,
    ) -> RunResult:
        """Run it once. Its stdout is then in `client.output_path`."""
        command, cutoff = self.command, limits.cutoff
        values = {"seed": str(seed or 0), "instance": self._format_instance(instance)}
        values["cutoff"] = str(math.ceil(cutoff)) if self._rounds_cutoff else f"{cutoff:.10g}"
        stdin_path = None if command.mentions("instance") else get_instance_path(instance)
        if answer_path:
            values["answer"] = str(answer_path)
            stdin_path = None if command.mentions("answer") else answer_path
        elif not (stdin_path or command.mentions("instance")):
            (stdin_path := client.directory / "input").write_bytes(os.fsencode(str(instance)))
        request = ProcessRequest(
            command.fill(values, parameters),
            str(command.folder or Path.cwd()),
            dict(os.environ),
            cutoff,
            limits.memory_mb,
            limits.clock == Clock.CPU,
            stdin_path=str(stdin_path.absolute()) if stdin_path else None,
            head_bytes=self._head_bytes,
            grace_seconds=self._grace_seconds,
        )
        observed, watched = {}, {}
        with ExitStack() as stack:
            if self.files is not None:
                observed = stack.enter_context(
                    observe_python(request.environment, client.directory)
                )
                watched = stack.enter_context(watch_files(self.files))
            process = client.run_process(request)
        if not observed:  # `python -I` and `-S` do not load the observer
            observed = {path: digest_dependency(path) for path in list_sibling_modules([*watched])}
        is_success = process.event == Event.EXITED and process.exit_code in command.ok
        result = convert_process_result(process, self.role, limits, is_success=is_success)
        return result._replace(files=observed | watched)

    def _format_instance(self, instance: Any) -> str:
        if (path := get_instance_path(instance)) is None:
            return str(instance)
        if self.command.folder not in (None, Path.cwd()):
            return str(path.absolute())
        word = os.fspath(instance)
        return f".{os.sep}{word}" if word.startswith(("-", "+", "@")) else word  # not an option


def get_instance_path(instance: Any) -> Path | None:
    """Return the path of an instance that is a path, or a string that names a file."""
    if isinstance(instance, os.PathLike):
        return Path(instance)
    return Path(instance) if isinstance(instance, str) and os.path.isfile(instance) else None  # noqa: PTH113


def is_program_missing(result: RunResult) -> bool:
    """Return whether a wrapper reported that the program which it starts does not exist."""
    pattern = _NOT_FOUND_PATTERNS.get(result.exit_code or 0)
    return bool(pattern and pattern.search(result.error_output))


def read_output(path: Path) -> str:
    """Read a command's stdout, or its two ends if it exceeds what is held in memory."""
    with path.open("rb") as file:
        content = file.read(min(path.stat().st_size, MAX_OUTPUT_BYTES + 2 * OUTPUT_TAIL_BYTES))
        if file.read(1):
            file.seek(-OUTPUT_TAIL_BYTES, os.SEEK_END)
            content += b"\n" + file.read()
    return content.decode(errors="replace")
