"""The worker process. It reads pickled models and requests, and writes pickled events."""

import math
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

# `cp_model` wraps these classes, and would add the import of pandas to the start of each worker.
from ortools.sat.python import cp_model_helper as cp_sat

from csp_backend.backends.cp_sat.messages import SolveRequest, SolverEvent
from csp_backend.backends.cp_sat.translation import translate_model
from csp_backend.backends.protocol import NO_VALUE, ScoredSolution
from csp_backend.modelling.problem import CSP

#: For every episode. The default gap would accept a suboptimal cost above 2 ** 53.
COMMON_PARAMETERS = "catch_sigint_signal:false absolute_gap_limit:0 "
HINT_COMPLETION_PARAMETERS = (
    "num_workers:1 fix_variables_to_their_hinted_value:true stop_after_first_solution:true "
    "max_deterministic_time:1 max_presolve_iterations:1 cp_model_probing_level:0 symmetry_level:0"
)


class TranslatedModel:
    def __init__(self, csp: CSP) -> None:
        self.csp, self.proto = csp, cp_sat.CpModelProto()
        text, self.cost_offset, self.cost_bounds = translate_model(csp)
        if not self.proto.parse_text_format(text):
            raise ValueError("a value exceeds CP-SAT's 64-bit integers")


class CpSatSearch(cp_sat.SolutionCallback):
    """One call of CP-SAT, which reports its progress to `send_event`."""

    def __init__(
        self,
        model: TranslatedModel,
        request: SolveRequest,
        send_event: Callable[[SolverEvent], None],
    ) -> None:
        super().__init__()
        self._model, self._request, self._send_event = model, request, send_event
        self._solver, self._hint_solver = cp_sat.SolveWrapper(), cp_sat.SolveWrapper()

    def stop_solving(self) -> None:
        self._hint_solver.stop_search()
        self._solver.stop_search()

    def solve_model(self) -> None:
        model, request, solver = self._model, self._request, self._solver
        if model.csp.objective is not None:
            low, high = model.cost_bounds
            low = max(low, request.min_cost)
            high = high if request.max_cost is None else request.max_cost
            low = min(low, high)  # the native bound of an infeasible model may exceed `high`
            model.proto.objective.domain.clear()
            model.proto.objective.domain.extend([low - model.cost_offset, high - model.cost_offset])
            solver.add_best_bound_callback(self._report_bound)
        self._set_hint()
        solver.set_parameters(_parse_parameters(request.parameters))
        solver.add_solution_callback(self)
        response = solver.solve(model.proto)
        solver.clear_solution_callback(self)
        status = response.status.name
        if status == "MODEL_INVALID":
            self._report("failed", message=response.solution_info.partition("\n")[0][:200])
        elif status == "INFEASIBLE" and request.max_cost is not None:
            self._report("failed", message="it reported a model with a solution as infeasible")
        else:
            is_finished = status in ("OPTIMAL", "INFEASIBLE")
            self._report("finished" if is_finished else "stopped", response, status)

    def OnSolutionCallback(self) -> None:
        self._report("solution", self.Response(), "FEASIBLE")

    def _set_hint(self) -> None:
        proto, hint = self._model.proto, self._request.hint
        proto.clear_solution_hint()
        if hint is None:
            return
        variables = np.flatnonzero(hint != NO_VALUE)
        proto.solution_hint.vars.extend(variables.tolist())
        proto.solution_hint.values.extend(hint[variables].tolist())
        if self._request.max_cost is not None:
            # CP-SAT adopts a hint as its incumbent only if that has the auxiliary variables too.
            self._hint_solver.set_parameters(_parse_parameters(HINT_COMPLETION_PARAMETERS))
            values = _read_values(self._hint_solver.solve(proto), len(proto.variables))
            proto.solution_hint.vars.extend(range(len(hint), len(values)))
            proto.solution_hint.values.extend(values[len(hint) :])

    def _report_bound(self, bound: float) -> None:
        if math.isfinite(bound):
            conservative_bound = math.ceil(bound - 1e-6 - abs(bound) * 1e-15)
            self._report("bound", lower_bound=conservative_bound + self._model.cost_offset)

    def _report(self, kind: Any, response: Any = None, status: str = "", **fields: Any) -> None:
        if response is not None:
            fields.update(
                deterministic_time=response.deterministic_time, nodes=response.num_branches
            )
        if status in ("OPTIMAL", "FEASIBLE"):
            csp = self._model.csp
            cost = 0
            values = np.array(_read_values(response, len(csp.names)), np.int64)
            if csp.objective:
                cost = csp.objective.evaluate(values) * (-1 if csp.objective.maximize else 1)
            fields.update(solution=ScoredSolution(cost, values), message=response.solution_info)
        self._send_event(SolverEvent(self._request.episode, kind, **fields))


def _read_values(response: Any, count: int) -> list[int]:
    solution = response.solution
    return list(map(solution.__getitem__, range(min(count, len(solution)))))


def _parse_parameters(text: str) -> Any:
    parameters = cp_sat.SatParameters()
    if not parameters.parse_text_format(COMMON_PARAMETERS + text):
        raise ValueError(f"invalid parameters of CP-SAT: {text}")
    return parameters


class RequestServer:
    """Runs each episode in a thread, so that the next message can stop it."""

    def __init__(self) -> None:
        self._output, self._output_lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
        os.dup2(2, 1)  # keeps anything that CP-SAT prints out of the events
        self._csp = CSP((), (), ())
        self._model: TranslatedModel | None = None
        self._episode: CpSatSearch | None = None
        self._thread: threading.Thread | None = None
        self._latest_message: object = None

    def serve_until_eof(self) -> None:
        """Raise EOFError once the caller has closed the pipe, or has died."""
        while True:
            message = pickle.load(sys.stdin.buffer)
            self._latest_message = message
            if self._episode:
                self._episode.stop_solving()
            self._thread = threading.Thread(
                target=self._handle_message, args=[message, self._thread]
            )
            self._thread.start()

    def _handle_message(self, message: Any, previous_thread: threading.Thread | None) -> None:
        if previous_thread:
            previous_thread.join()
        if isinstance(message, CSP):
            self._csp, self._model, self._episode = message, None, None
        elif isinstance(message, SolveRequest) and message is self._latest_message:
            try:
                self._model = self._model or TranslatedModel(self._csp)
                self._episode = CpSatSearch(self._model, message, self._send_event)
                if message is self._latest_message:
                    self._episode.solve_model()
            except Exception as error:
                self._send_event(SolverEvent(message.episode, "failed", message=repr(error)))

    def _send_event(self, event: SolverEvent) -> None:
        with self._output_lock:
            pickle.dump(event, self._output)
            self._output.flush()


if __name__ == "__main__":
    try:
        RequestServer().serve_until_eof()
    finally:
        os._exit(0)  # CP-SAT's threads may not stop soon
