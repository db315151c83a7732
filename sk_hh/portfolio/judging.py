"""Decide whether a finished run solved its instance: classify its answer, and apply the check."""

import os
import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from hh_core.execution.calls import FunctionSolver, format_message, mark_timeout
from hh_core.execution.dependencies import (
    MODIFIED,
    FileRecorder,
    digest_dependency,
    get_signature,
    to_path_string,
)
from hh_core.execution.runs import AnswerKind, Limits, RunRequest, RunResult, RunStatus
from hh_core.execution.slots import Slot
from sk_hh.portfolio import outcomes
from sk_hh.portfolio.commands import CommandRunner, read_output
from sk_hh.portfolio.outcomes import Classification
from sk_hh.portfolio.settings import CHECK_ROLE, Settings
from sk_hh.portfolio.solvers import Command, SolverLike

MIN_CHECK_SECONDS = 60.0
#: A command that was given `{cutoff}` and fails after this fraction of it has timed out.
OWN_TIMEOUT_FRACTION = 0.9
_MINIZINC_OBJECTIVE = re.compile(rb"^[^%\n]*\b(minimize|maximize)\b", re.MULTILINE)


class AnswerJudge:
    def __init__(self, solver: SolverLike, settings: Settings, *, records_files: bool) -> None:
        self._command = solver if isinstance(solver, Command) else None
        self._settings = settings
        if isinstance(settings.check, Command):
            self._check_runner = CommandRunner(
                settings.check, CHECK_ROLE, records_files=records_files, head_bytes=0
            )
        has_functions = any(map(callable, (settings.check, settings.verdict, settings.quality)))
        self._recorder = FileRecorder() if records_files and has_functions else None

    def judge_result(
        self,
        result: RunResult,
        request: RunRequest,
        slot: Slot,
        output_path: Path | None,
        start_ns: int,
    ) -> RunResult:
        """Return `result` with its answer, verdict and quality, or as the failure that it is.

        The run began at `start_ns`. A file written since then may be its output.
        """
        is_anytime = result.status == RunStatus.TIMEOUT and self._settings.quality and output_path
        if result.status == RunStatus.OK or is_anytime:
            if output_path:
                result = result._replace(answer=read_output(output_path))
            recording: Any = nullcontext({})
            if self._recorder:
                instance_path = to_path_string(request.instance.source)
                recording = self._recorder.record(instance_path=instance_path, start_ns=start_ns)
            with recording as files:
                result = self._read_answer(result, request)
                if result.status == RunStatus.OK and self._settings.check:
                    result = self._apply_check(result, request, slot, output_path)
            # As on disk, which is what a worker would load.
            files = {
                path: state if state == MODIFIED else digest_dependency(path)
                for path, state in files.items()
            }
            result = result._replace(files=files | (result.files or {}))
        if result.status == RunStatus.CRASH and self._is_at_own_limit(result, request.limits):
            return mark_timeout(result, request.limits)
        return result

    def _is_at_own_limit(self, result: RunResult, limits: Limits) -> bool:
        elapsed = max(result.wall_seconds or 0, result.cpu_seconds or 0)
        knows_limit = self._command is not None and self._command.mentions("cutoff")
        return knows_limit and elapsed >= OWN_TIMEOUT_FRACTION * limits.cutoff

    def _read_answer(self, result: RunResult, request: RunRequest) -> RunResult:
        settings, is_stopped, quality = self._settings, result.status == RunStatus.TIMEOUT, None
        answer = outcomes.strip_ansi(result.answer) if self._command else result.answer
        kind, verdict, failure, _ = self._classify(answer, result, request)
        try:
            if settings.quality and self._command and not callable(settings.quality):
                complete = answer[: answer.rfind("\n") + 1] if is_stopped else answer
                pattern = self._command.quality
                quality = outcomes.parse_quality(complete, pattern, has_failed=bool(failure))
            elif settings.quality:
                value = settings.quality(answer) if callable(settings.quality) else answer
                quality = outcomes.validate_quality(value)
            elif failure:
                raise ValueError(failure)
            if settings.verdict and not is_stopped:
                value = settings.verdict(answer)
                verdict = outcomes.classify_value(value).verdict or (
                    None if value is None else str(value)
                )
        except Exception as error:
            cause = str(error) if type(error) is ValueError else f"its answer raised {error!r}"
            message = format_message(failure or cause, result.error_output)
            return (
                result if is_stopped else result._replace(status=RunStatus.CRASH, message=message)
            )
        is_recognised = quality is not None or verdict is not None
        return result._replace(
            status=RunStatus.OK,
            quality=quality,
            verdict=None if is_stopped else verdict,
            answer_kind=AnswerKind.RECOGNISED if is_recognised else kind,
            exit_code=0 if is_stopped and (result.exit_code or 0) < 0 else result.exit_code,
        )

    def _classify(self, answer: object, result: RunResult, request: RunRequest) -> Classification:
        if not (command := self._command):
            return outcomes.classify_value(answer)
        classification = outcomes.classify_output(
            str(answer), result.error_output, result.exit_code, command.ok, command.answer
        )
        if not classification.is_final and (
            self._is_at_own_limit(result, request.limits)
            or _has_minizinc_objective(command, request.instance.source)
        ):
            return classification._replace(failure="it did not prove its solution optimal")
        return classification

    def _apply_check(
        self, result: RunResult, request: RunRequest, slot: Slot, output_path: Path | None
    ) -> RunResult:
        check, instance = self._settings.check, request.instance.source
        cause = "the check rejected its answer"
        if callable(check):
            function = FunctionSolver(lambda: bool(check(instance, result.answer)), CHECK_ROLE)
            outcome = function.call_in_process(())
            is_accepted = outcome.answer
        else:
            client = slot.get_supervisor("check")
            if output_path is None:
                output_path = client.directory / "answer"
                output_path.write_bytes(os.fsencode(str(result.answer)))
            limits = Limits(max(self._settings.cutoff, MIN_CHECK_SECONDS))
            outcome = self._check_runner.run_command(
                client, instance, limits, answer_path=output_path
            )
            is_accepted = outcome.status == RunStatus.OK
            result = result._replace(files=(outcome.files or {}) | (result.files or {}))
            if outcome.status == RunStatus.TIMEOUT:
                cause = f"the check took more than {limits.cutoff:g} seconds"
        if not is_accepted:
            message = format_message(cause, outcome.error_output)
            return result._replace(status=RunStatus.WRONG, quality=None, message=message)
        # A refutation has no witness to verify.
        return result._replace(
            is_verified=result.verdict == "sat", answer_kind=AnswerKind.RECOGNISED
        )


def _has_minizinc_objective(command: Command, instance: object) -> bool:
    """MiniZinc prints the same for a satisfied model and for an unproved optimum."""
    paths = [Path(command.folder or "", word) for word in command.words]
    if isinstance(instance, str | os.PathLike):
        paths.append(Path(instance))
    models = [path for path in paths if path.suffix in (".mzn", ".fzn") and get_signature(path)]
    return any(_MINIZINC_OBJECTIVE.search(path.read_bytes()) for path in models)
