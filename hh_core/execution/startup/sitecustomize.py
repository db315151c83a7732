"""Logs the files that a command's Python interpreter opens, its modules included.

`observe_python` puts this directory on PYTHONPATH. Any Python from 3.8 on may run it.
"""

import os
import sys


def _install_hook() -> None:
    log_path = os.environ.get("HYPERHEURISTICS_FILE_LOG", os.devnull)
    seen = set()

    def log_open(event: str, arguments: tuple) -> None:
        if event == "open" and not isinstance(arguments[0], int) and arguments[0] != log_path:
            mode = b"w" if arguments[2] & (os.O_WRONLY | os.O_CREAT) else b"r"
            write_entry(mode, arguments[0])
        elif event == "import" and arguments[1]:  # an extension module
            write_entry(b"r", arguments[1])

    def write_entry(mode: bytes, path: str) -> None:
        try:
            entry = mode + os.fsencode(os.path.abspath(path)) + b"\0"
            if entry not in seen and b"-packages" not in entry:
                seen.add(entry)
                with open(log_path, "ab") as log:
                    log.write(entry)
        except OSError:
            pass

    sys.addaudithook(log_open)


def _run_shadowed_module() -> None:
    """Import the installation's own sitecustomize, which this file would otherwise hide."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = this_module


if __name__ == "sitecustomize":
    _install_hook()
    _run_shadowed_module()
