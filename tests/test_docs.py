"""Each page's examples run in order in an empty directory, and print what they state."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.common import ROOT

EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STATED_OUTPUT = re.compile(r"^\s*print\(.*\)  # (.*)$")
EXAMPLES = {
    page.relative_to(ROOT).as_posix(): examples
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if (examples := EXAMPLE.findall(page.read_text(encoding="utf-8")))
}


def create_checking_print(code):
    """A comment on the line of a `print` is its output, in which `...` matches anything."""

    def check_print(*values, sep=" ", **_):
        lines, number = code.splitlines(), sys._getframe(1).f_lineno
        if match := number <= len(lines) and STATED_OUTPUT.match(lines[number - 1]):
            output, flags = (
                sep.join(map(str, values)),
                doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
            )
            assert doctest.OutputChecker().check_output(match[1], output, flags), (output, match[1])

    return check_print


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {"__name__": "example"}
    for language, code in EXAMPLES[page]:
        if language == "python":
            namespace["print"] = create_checking_print(code)
            exec(compile(code, page, "exec"), namespace)
            continue
        for command in re.findall(r"^\$ (.*)", code, re.MULTILINE):
            finished = subprocess.run(command, shell=True, capture_output=True, text=True)
            assert finished.returncode == 0, f"{command}\n{finished.stderr}"
