import os
import time
from pathlib import Path

import psutil
import pytest

from sk_hh.portfolio import Command

collect_ignore_glob = [] if os.name == "posix" else ["test_*.py"]  # the solvers are shell scripts


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for number in range(3):
        Path(f"in/{number}").write_text(f"{number}\n")


def make_shell_command(script, **options):
    """A command that has the instance as $0."""
    return Command(["sh", "-c", script, "{instance}"], **options)


def read_lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def list_running(path="pids"):
    """Which of the processes that the file lists still run."""

    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    assert read_lines(path)
    return [pid for pid in map(int, read_lines(path)) if is_running(pid)]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
