"""Calls in a persistent child process, for solvers that abort or hang on some configurations."""

import math
import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Connection
from typing import Any

# CP-SAT can loop without counting work. A run to the cutoff needs about a tenth of this.
MAX_CPU_SECONDS = 2


def call_isolated(function: Callable[..., float], *arguments: Any) -> float:
    """Return `function(*arguments)`, or inf if the process dies, as for an unsolved instance."""
    connection = connect_worker(os.getpid())
    try:
        connection.send((function, arguments))
        result = connection.recv()
    except EOFError:
        connect_worker.cache_clear()
        return math.inf
    except BaseException:  # after an interrupt, the pending result would answer the next call
        connect_worker.cache_clear()
        raise
    if isinstance(result, Exception):
        raise result
    return result


@cache
def connect_worker(parent_pid: int) -> Connection:
    """Fork a worker, which restarts in milliseconds. A forked caller gets its own, by its pid."""
    connection, worker_connection = multiprocessing.Pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # idle threads
        multiprocessing.get_context("fork").Process(
            target=serve_calls, args=(worker_connection, connection), daemon=True
        ).start()
    worker_connection.close()
    return connection


def serve_calls(connection: Connection, parent_connection: Connection) -> None:
    parent_connection.close()  # so that the parent's exit ends this loop with EOFError
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    for descriptor in (1, 2):  # stack traces and debug output
        os.dup2(null_descriptor, descriptor)
    while True:
        function, arguments = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)  # SIGPROF ends the process
        try:
            connection.send(function(*arguments))
        except Exception as error:
            connection.send(error)
