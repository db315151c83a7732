"""Labelling with real processes, which are really killed."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest

from csp_backend import label, write
from csp_backend.generators import model_b
from csp_backend.labelling import Labels
from hh_core.execution.store import open_store

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")

WORK = {"strategies": ["dom", "deg"], "work_limit": 10**8}
LABEL = ["-m", "csp_backend", "label", "--out", "out", "--strategy", "dom,deg"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for seed in range(6):
        write(model_b(variables=12, values=5, constraints=40, seed=seed), f"in/{seed}.xml")
    return label("in", **WORK).runtimes


@contextmanager
def start_python(*arguments, **options):
    # A shell's background job ignores Ctrl-C, and so would its children.
    options.setdefault("preexec_fn", lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    with subprocess.Popen([sys.executable, *arguments], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def read_text(path):
    return Path(path).read_text() if Path(path).exists() else ""


def make_stalling_ordering(marker):
    """An ordering that, the first time anywhere, leaves its process id and waits to be killed."""

    def stalls(state):
        if not marker.exists():
            marker.write_text(str(os.getpid()))
            time.sleep(300)
        return int((state.sizes > 1).argmax())

    return stalls


def test_a_worker_that_dies_is_replaced_and_its_task_named(expected, caplog):
    def fatal(state):
        if len(state.sizes) == 13:
            os._exit(1)
        return int((state.sizes > 1).argmax())

    instances = {name: name for name in expected.index}
    instances["poison"] = model_b(variables=13, constraints=5, seed=0)
    labels = label(instances, strategies=["dom", "deg", fatal], work_limit=10**8, n_jobs=2)
    pd.testing.assert_frame_equal(labels.runtimes.iloc[:-1, :2], expected)
    assert labels.runtimes.count().to_dict() == {"dom": 7, "deg": 7, "fatal": 6}
    assert list(labels.problems) == ["poison"]
    assert "fatal: its worker died twice" in caplog.text


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_command_that_is_ended_loses_nothing_and_leaves_no_worker(expected, signal_number):
    # The bad file comes after the quick ones: when it is reported, the slow one's turn is next.
    Path("in/y.xml").write_text("<instance")
    write(model_b(variables=60, constraints=700, tightness=0.21, seed=0), "in/z.xml")
    arguments = [*LABEL, "in", "--work-limit", str(10**14), "--jobs", "2"]
    with start_python(*arguments, stderr=subprocess.PIPE, start_new_session=True) as command:
        assert "in/y.xml" in command.stderr.readline()
        children = psutil.Process(command.pid).children(recursive=True)
        if signal_number == signal.SIGINT:
            os.killpg(command.pid, signal_number)  # as a terminal does
            assert command.wait(30) == 130
            assert "the same command resumes" in command.stderr.read()
        else:
            command.send_signal(signal_number)
            command.wait(30)
        racing = json.loads(read_text("out/labels.json")).get("racing", False)
        assert racing == (signal_number == signal.SIGKILL) != Path("out/runtimes.csv").exists()
        wait_until(lambda: not any(map(is_alive, children)))
    kept = Labels.load("out").runtimes.stack().dropna()
    assert len(kept) >= 10  # the other worker may have been in the middle of an instance
    assert kept.to_dict().items() <= expected.stack().to_dict().items()
    pd.testing.assert_frame_equal(label(expected.index, "out", **WORK).runtimes, expected)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_full_disk_is_reported_and_loses_nothing(expected):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (140_000, 140_000))

    arguments = [*LABEL, "in", "--work-limit", str(10**8), "--jobs", "1"]
    with start_python(*arguments, stderr=subprocess.PIPE, preexec_fn=limit_file_size) as command:
        error_output = command.stderr.read()
        assert command.wait() == 1
    assert "error: out/runs.sqlite" in error_output
    assert "Traceback" not in error_output
    assert 0 < Labels.load("out").runtimes.count().sum() < 12
    pd.testing.assert_frame_equal(label("in", "out", **WORK).runtimes, expected)


def test_a_second_command_waits_its_turn(expected):
    label(expected.index[:3], "out", **WORK)
    arguments = [*LABEL, *expected.index[3:], "--jobs", "1"]
    with ThreadPoolExecutor(1) as pool, start_python(*arguments, stderr=subprocess.PIPE) as command:
        with open_store(Path("out"), logging.getLogger()):
            assert "in use by another command" in command.stderr.readline()
            third = pool.submit(label, "in", "out", **WORK)
        assert command.wait(300) == 0
        third.result()
    pd.testing.assert_frame_equal(pd.read_csv("out/runtimes.csv", index_col=0), expected)


def test_a_cluster_survives_losing_a_worker_in_mid_run(expected, tmp_path, caplog):
    pytest.importorskip("distributed")
    marker = tmp_path / "stalled"
    Path("elsewhere").mkdir()  # from here the workers cannot see the instances' paths
    quiet = {"cwd": "elsewhere", "stderr": subprocess.DEVNULL}
    scheduler = ["scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", "../scheduler.json"]
    with ThreadPoolExecutor(1) as pool, start_python("-m", "dask", *scheduler, **quiet):
        wait_until(lambda: read_text("scheduler.json").rstrip().endswith("}"))
        address = json.loads(read_text("scheduler.json"))["address"]
        worker = ["-m", "dask", "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny"]
        with start_python(*worker, **quiet) as one:
            options = {
                "strategies": ["dom", "deg", make_stalling_ordering(marker)],
                "work_limit": 10**8,
            }
            labelling = pool.submit(label, "in", "out", scheduler=address, **options)
            assert int(wait_until(lambda: labelling.done() or read_text(marker))) == one.pid
            with start_python(*worker, **quiet):
                one.kill()
                labels = labelling.result(300)
    assert labels.problems == {}
    assert labels.runtimes["stalls"].count() == 6
    pd.testing.assert_frame_equal(labels.runtimes[["dom", "deg"]], expected)
    assert "a worker died; trying once more" in caplog.text
