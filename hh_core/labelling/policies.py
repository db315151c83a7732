"""Which runs labelling makes: all that are missing, or those that adaptive capping asks for."""

import math
from collections import deque
from collections.abc import Hashable, Mapping, Sequence

from hh_core.execution.runs import Clock, Instance, RunRequest, RunResult, RunStatus
from hh_core.execution.store import CostDefinition
from hh_core.execution.versions import VersionedSolver
from hh_core.labelling.costs import Observation, Observations, get_feature_seconds, observe_cost
from hh_core.labelling.frugal import AdaptiveCapping


class ExhaustivePolicy:
    """Requests every run whose cost is not final. Progress is counted in runs."""

    def __init__(
        self,
        solvers: Mapping[str, VersionedSolver],
        extractor: VersionedSolver,
        instances: Sequence[Instance],
        observations: Observations,
        cost: CostDefinition,
    ) -> None:
        """`solvers` maps each solver's key in the store to it."""
        self._solvers, self._extractor = solvers, extractor
        self._observations, self._cost = observations, cost
        by_digest: dict[str, Instance] = {}  # identical instances share their runs
        for instance in instances:
            by_digest.setdefault(instance.digest, instance)
        self._unstarted = deque(by_digest.values())
        self._pending: dict[str, deque[RunRequest]] = {}  # by the digest of a started instance
        self._last_digests: dict[Hashable, str] = {}  # by slot
        self.completed_count = 0

    def count_total(self) -> int:
        return sum(len(self._list_requests(instance)) for instance in self._unstarted)

    def ask(self, slot_id: Hashable) -> RunRequest | None:
        """A slot stays with its instance, then starts a new one, and finally helps the others."""
        digest = self._last_digests.get(slot_id, "")
        while not self._pending.get(digest) and self._unstarted:
            digest = self._start_instance(self._unstarted.popleft())
        self._pending = {key: queue for key, queue in self._pending.items() if queue}
        if digest not in self._pending:
            digest = max(self._pending, key=lambda key: len(self._pending[key]), default="")
        self._last_digests[slot_id] = digest
        return self._pending[digest].popleft() if digest else None

    def tell(self, request: RunRequest, result: RunResult) -> None:
        self.completed_count += 1 + self._drop_if_unreadable(request, result)

    def _drop_if_unreadable(self, request: RunRequest, result: RunResult) -> int:
        is_unreadable = request.solver is self._extractor and result.status == RunStatus.ERROR
        return len(self._pending.pop(request.instance.digest, ())) if is_unreadable else 0

    def _start_instance(self, instance: Instance) -> str:
        self._pending[instance.digest] = deque(self._list_requests(instance))
        return instance.digest

    def _list_requests(self, instance: Instance) -> list[RunRequest]:
        limits, cutoff = self._cost.limits, self._cost.feature_cutoff
        clock = Clock.WALL if limits.clock == Clock.WORK else limits.clock
        stored = self._observations.features.get(instance.digest)
        requests = self._list_solver_requests(instance)
        if not stored or (
            stored.status == RunStatus.TIMEOUT and get_feature_seconds(stored, clock) < cutoff
        ):
            limits = limits._replace(cutoff=cutoff, clock=clock)
            requests.insert(0, RunRequest(self._extractor, instance, limits))
        return requests

    def _list_solver_requests(self, instance: Instance) -> list[RunRequest]:
        row = self._observations.costs[instance.digest]
        return [
            RunRequest(solver, instance, self._cost.limits)
            for key, solver in self._solvers.items()
            if not (key in row and row[key].is_final)
        ]


class FrugalPolicy(ExhaustivePolicy):
    """Requests one capped run at a time on each instance. Progress is counted in instances."""

    def __init__(
        self,
        solvers: Mapping[str, VersionedSolver],
        extractor: VersionedSolver,
        instances: Sequence[Instance],
        observations: Observations,
        cost: CostDefinition,
        seed: int,
    ) -> None:
        super().__init__(solvers, extractor, instances, observations, cost)
        self._by_name = {solver.name: solver for solver in solvers.values()}
        self._capping = AdaptiveCapping(list(self._by_name), cost.limits.cutoff, seed)
        for instance in self._unstarted:
            for key, observation in observations.costs[instance.digest].items():
                if key in solvers:
                    self._record(instance, solvers[key].name, observation)
        self._unstarted = deque(self._capping.shuffle_instances(self._unstarted))

    def count_total(self) -> int:
        return len(self._unstarted)

    def tell(self, request: RunRequest, result: RunResult) -> None:
        if request.solver is self._extractor:
            self.completed_count += bool(self._drop_if_unreadable(request, result))
            return
        observation = observe_cost(result, request.limits.memory_mb, self._cost)
        self._record(request.instance, request.solver.name, observation)  # type: ignore[attr-defined]
        requests = self._list_solver_requests(request.instance)
        self._pending.setdefault(request.instance.digest, deque()).extend(requests)
        self.completed_count += not requests

    def _start_instance(self, instance: Instance) -> str:
        self.completed_count += not self._list_solver_requests(instance)
        return super()._start_instance(instance)

    def _list_solver_requests(self, instance: Instance) -> list[RunRequest]:
        if (run := self._capping.choose_run(instance.name)) is None:
            return []
        limits = self._cost.limits._replace(cutoff=run[1])
        return [RunRequest(self._by_name[run[0]], instance, limits)]

    def _record(self, instance: Instance, name: str, observation: Observation | None) -> None:
        cost, cap = observation.cost if observation else math.inf, math.inf
        if observation and observation.status in (RunStatus.TIMEOUT, RunStatus.CAPPED):
            cutoff = self._cost.limits.cutoff
            cost, cap = math.inf, cutoff if observation.is_final else observation.lower_bound
        self._capping.record_run(instance.name, name, cost, cap)
