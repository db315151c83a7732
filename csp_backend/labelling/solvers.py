"""A strategy and the feature extractor, as solvers of the execution layer."""

import dataclasses
import hashlib
import io
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

from csp_backend.errors import ModelError
from csp_backend.formats.reading import read
from csp_backend.generators import model_b
from csp_backend.modelling.problem import CSP
from csp_backend.solving.api import prepare, solve
from csp_backend.solving.features import features
from csp_backend.strategy import ENGINE_VERSION, Strategy
from hh_core.execution.calls import SINGLE_THREADED, FunctionSolver, mark_timeout
from hh_core.execution.dependencies import (
    FileDigests,
    SearchPath,
    create_module_search_path,
    digest_loaded_modules,
)
from hh_core.execution.fingerprints import (
    Fingerprint,
    compute_fingerprint,
    pack_value,
    unpack_value,
)
from hh_core.execution.runs import Clock, Instance, Limits, RunRequest, RunResult, RunStatus
from hh_core.execution.slots import RunCancelledError, Slot
from hh_core.execution.worker import format_exception

# A CPU clock with longer ticks, such as Windows' 15.6 ms, would make all short runs tie.
_MAX_TICK_SECONDS = 1e-4

#: A slot's consecutive runs mostly share an instance, which is then read and lowered once.
last_instance = threading.local()


class StrategySolver:
    """Runs a strategy or, given None, computes the features."""

    key_suffix = ""

    def __init__(self, strategy: Strategy | None, is_persistent: bool, is_single_job: bool) -> None:
        self.name, self._strategy = str(strategy or ""), strategy
        self._is_built_in, self._is_single_job = strategy is None, is_single_job
        with suppress(ValueError):
            self._is_built_in = strategy is None or Strategy.of(self.name) == strategy
        ordering = getattr(strategy, "ordering", None)
        version = None if self._is_built_in else getattr(ordering, "__version__", None)
        self.version = None if version is None else str(version)
        self._function = FunctionSolver(
            _StrategyCall(strategy, ENGINE_VERSION),
            self.name,
            SINGLE_THREADED,
            records_files=is_persistent and not self._is_built_in,
        )

    def compute_fingerprint(self, *, format_2: bool = False) -> Fingerprint:
        return (
            {}
            if self._is_built_in
            else compute_fingerprint(SimpleNamespace(**vars(self._strategy)))
        )

    def create_search_path(self) -> SearchPath:
        return create_module_search_path(in_process=self._is_single_job and not self._is_built_in)

    def list_possible_files(self) -> FileDigests:
        return digest_loaded_modules()

    def run(self, request: RunRequest, slot: Slot) -> RunResult:
        instance = request.instance
        if slot.allows_in_process:
            call = self._function.call_in_process((instance, request.limits))
        else:
            if isinstance(instance.source, CSP):  # with the globals of its predicates
                instance = instance._replace(source=pack_value(instance.source))
            call = self._function.call_in_worker(slot, (instance, request.limits), {}, Limits())
        if call.status != RunStatus.OK:
            if isinstance(call.exception, KeyboardInterrupt):
                raise call.exception
            raise RunCancelledError(call.message.partition("\n")[0])
        files = {
            path: digest
            for path, digest in (call.files or {}).items()
            if not (instance.location or "").startswith(path)
        }
        return call.answer._replace(peak_memory_mb=call.peak_memory_mb, files=files)


@dataclasses.dataclass(frozen=True)
class _StrategyCall:
    strategy: Strategy | None
    engine_version: int

    def __call__(self, instance: Instance, limits: Limits) -> RunResult:
        try:
            if self.engine_version != ENGINE_VERSION:
                versions = f"engine {ENGINE_VERSION}, not {self.engine_version}"
                raise ModelError(f"a worker has {versions}: upgrade one of them")
            if getattr(last_instance, "digest", None) != instance.digest:
                vars(last_instance).clear()
                last_instance.csp, last_instance.digest = _load_csp(instance), instance.digest
            _warm_up()
            if self.strategy is None:
                return _compute_features(last_instance.csp)
            return _run_strategy(last_instance.csp, self.strategy, limits)
        except Exception as error:
            message = str(error) if isinstance(error, ModelError) else format_exception(error)[0]
            return RunResult(RunStatus.ERROR, message=message)


def _load_csp(instance: Instance) -> CSP:
    source = instance.source
    if isinstance(source, CSP):
        return dataclasses.replace(source)  # a copy, so that its lowered form is not retained
    if isinstance(source, bytes):
        return unpack_value(source)
    content = source.read_bytes()
    if not instance.digest.startswith(hashlib.sha256(content).hexdigest()):
        raise ModelError("the file changed during the labelling")
    stream = io.BytesIO(content)
    stream.name = instance.name
    colors = instance.digest.partition("#")[2]
    return read(stream, colors=int(colors) if colors else None)


@cache
def _warm_up() -> None:
    """Pay what only a process's first calls cost, so that no instance is charged for it."""
    csp = model_b(variables=4, values=3, constraints=4, seed=0)
    features(csp)
    solve(csp, "chain")


def _compute_features(csp: CSP) -> RunResult:
    prepare(csp)
    clock = create_cpu_clock()
    wall_start, cpu_start = time.perf_counter(), clock()
    values = features(csp)
    seconds = time.perf_counter() - wall_start, round(clock() - cpu_start, 9)
    return RunResult(RunStatus.OK, *seconds, features=values)


def _run_strategy(csp: CSP, strategy: Strategy, limits: Limits) -> RunResult:
    prepare(csp, [strategy])
    is_work_limited, start = limits.clock == Clock.WORK, time.perf_counter()
    search = solve(
        csp,
        strategy,
        time_limit=None if is_work_limited else limits.cutoff,
        work_limit=int(limits.cutoff) if is_work_limited else None,
        clock=create_cpu_clock(),
    )
    if search.interrupted:
        raise KeyboardInterrupt
    seconds = time.perf_counter() - start, round(search.seconds, 9)
    result = RunResult(RunStatus.OK, *seconds, work=int(search.work))
    if not search.finished:
        elapsed = max(result.get_elapsed(limits.clock) or 0, limits.cutoff)
        return mark_timeout(result, limits._replace(cutoff=elapsed))
    verdict = str(search.status) if search.objective is None else f"optimum {search.objective}"
    return result._replace(verdict=verdict, is_verified=search.status != "unsat")


def create_cpu_clock() -> Callable[[], float]:
    """Return this thread's CPU clock, interpolated with wall time if its ticks are coarse."""
    tick = _measure_tick(time.thread_time)
    if tick <= _MAX_TICK_SECONDS:
        return time.thread_time

    @cache
    def get_origin() -> tuple[float, float]:
        """Taken at the first reading; from an earlier one, a wait could use up the tick."""
        return time.thread_time(), time.perf_counter()

    def read_clock() -> float:
        cpu_origin, wall_origin = get_origin()
        return min(time.perf_counter() - wall_origin, time.thread_time() - cpu_origin + tick)

    return read_clock


@cache
def _measure_tick(clock: Callable[[], float]) -> float:
    """Windows reports a resolution that its clock does not have."""
    start = clock()
    while (now := clock()) == start:
        pass
    return now - start
