"""The client side of the supervisor, and the slot through which a solver reaches one."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from hh_core.execution import supervisor
from hh_core.execution.supervisor import CANCEL, OUTPUT_FILE, Event, ProcessRequest, ProcessResult


class RunCancelledError(Exception):
    """The run was cancelled, or the process that managed it died."""


class SupervisorClient:
    """A supervisor process, and the private directory through which data passes to and from it."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="hyperheuristics-"))
        self.output_path = self.directory / OUTPUT_FILE
        self.function_files: dict[bytes, str] = {}
        self._owner_id = os.getpid()
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", supervisor.__file__, str(self.directory), str(self._owner_id)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._send_lock, self.is_cancelled = threading.Lock(), False
        self.close = weakref.finalize(
            self, _shut_down, self._process, self.directory, self._owner_id
        )

    @property
    def is_usable(self) -> bool:
        return self.close.alive and self._owner_id == os.getpid() and self._process.poll() is None

    def run_process(self, request: ProcessRequest) -> ProcessResult:
        try:
            self._send(tuple(request))
            event, *fields = pickle.load(self._process.stdout)
        except EOFError, OSError, ValueError, pickle.UnpicklingError:
            self.close()
            process_id, exit_code = self._process.pid, self._process.wait()
            message = f"supervisor process {process_id} exited with code {exit_code}"
            raise RunCancelledError(message) from None
        except BaseException:  # Ctrl-C
            self.close()
            raise
        if event == Event.CANCELLED:
            raise RunCancelledError("the run was cancelled")
        return ProcessResult(Event(event), *fields)

    def cancel(self) -> None:
        """Cancel the current request, or the next one. The supervisor stays for reuse."""
        self.is_cancelled = True
        with suppress(OSError, ValueError):
            self._send()

    def _send(self, *requests: tuple) -> None:
        with self._send_lock:
            messages = [*requests, CANCEL] if self.is_cancelled else requests
            self._process.stdin.write(b"".join(map(pickle.dumps, messages)))
            self._process.stdin.flush()


def _shut_down(process: Any, directory: Path, owner_id: int) -> None:
    if owner_id != os.getpid():  # a fork has only a copy of the client
        return
    with suppress(OSError, ValueError), process.stdin:
        process.stdin.write(pickle.dumps(None))
    process.wait()
    process.stdout.close()
    shutil.rmtree(directory, ignore_errors=True)


class Slot:
    """The resources for one run at a time. Supervisors start on first use, and are reused.

    Parameters
    ----------
    allows_in_process
        Whether a run that needs no supervision may use the calling thread.
    """

    def __init__(self, *, allows_in_process: bool) -> None:
        self.allows_in_process = allows_in_process
        self._supervisors: dict[str, SupervisorClient] = {}
        self._lock, self._is_cancelled = threading.Lock(), False

    def get_supervisor(self, purpose: str) -> SupervisorClient:
        """Each `purpose` has its own, so that a command does not evict an idle worker."""
        with self._lock:
            if self._is_cancelled:
                raise RunCancelledError("the run was cancelled")
            if purpose not in self._supervisors or not self._supervisors[purpose].is_usable:
                self._supervisors[purpose] = SupervisorClient()
            self._supervisors[purpose].is_cancelled = False
            return self._supervisors[purpose]

    def cancel(self) -> None:
        """Kill the current run, and start no other until `resume`."""
        with self._lock:
            self._is_cancelled = True
            for client in self._supervisors.values():
                client.cancel()

    def resume(self) -> None:
        self._is_cancelled = False

    def close(self) -> None:
        with self._lock:
            self._is_cancelled = True
        for client in self._supervisors.values():
            client.close()
