"""Each script of examples/ runs as a user would run it, and the manual shows it."""

import subprocess
import sys

import matplotlib.pyplot as plt
import pytest

from benchmarks.common import ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "examples").glob("*.py")))
def test_example_prints_its_result_and_draws_its_picture(name, tmp_path):
    script = ROOT / "examples" / f"{name}.py"
    run = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout
    assert plt.imread(tmp_path / f"{name}.png").std() > 0
    assert f"examples/{name}.py" in (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
