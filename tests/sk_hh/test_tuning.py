import itertools
import json
import math
import os
import zlib
from pathlib import Path

import ConfigSpace as cs
import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

from sk_hh.cli import app
from sk_hh.portfolio import Command, Metered, Portfolio
from sk_hh.tuning import Tuner
from sk_hh.tuning.features import Effects, FeatureMap
from sk_hh.tuning.grid import ParameterGrid
from sk_hh.tuning.spaces import convert_space
from sk_hh.tuning.validation import estimate_ratio

INSTANCES = range(50)
IRRELEVANT = {f"unused{index}": (0.0, 1.0) if index % 2 else [0, 1, 2] for index in range(12)}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_space():
    space = cs.ConfigurationSpace(IRRELEVANT | {"restart": [False, True], "mode": ["a", "b", "c"]})
    space.add(cs.Integer("interval", (1, 1000), log=True, default=10))
    space.add(cs.EqualsCondition(space["interval"], space["restart"], True))
    clauses = [cs.ForbiddenEqualsClause(space["mode"], "c")]
    space.add(
        cs.ForbiddenAndConjunction(*clauses, cs.ForbiddenEqualsClause(space["restart"], True))
    )
    return space


def compute_factor(restart, mode, interval=None, **_):
    """The least legal cost is 0.2 * 0.5, at interval 100 and mode b."""
    factor = {"a": 1, "b": 0.5, "c": 0.4}[mode]
    return factor * (0.2 + 0.3 * math.log10(interval / 100) ** 2 if restart else 1)


def draw_noise(instance, parameters, scale):
    seed = zlib.crc32(repr((instance, sorted(parameters.items()))).encode())
    return math.exp(scale * np.random.default_rng(seed).standard_normal())


def tune(factor, space, *, budget=120, noise=0.2, calls=None, out=None, **options):
    """`budget` is in mean runs of the defaults."""

    def solve(instance, limit, **parameters):
        cost = (5 + instance % 11) * factor(**parameters) * draw_noise(instance, parameters, noise)
        if calls is not None:
            calls.append((instance, parameters, min(cost, limit)))
        return cost if cost <= limit else math.inf

    tuner = Tuner(Metered(solve, version=1), space, cutoff=100, budget=10 * budget, **options)
    return tuner.fit(INSTANCES, out)


def test_the_optimum_is_found_within_the_budget_and_only_relevant_parameters_change():
    space, calls = create_space(), []
    tuner = tune(compute_factor, space, calls=calls)
    assert compute_factor(**tuner.best_params_) < 0.11
    assert set(tuner.importances_.index) == {"restart", "interval", "mode"}
    assert tuner.importances_["mode"] == pytest.approx(2, rel=0.2)
    low, high = tuner.validation_.confidence_interval
    assert low < tuner.validation_.speedup < high and 7 < low < high < 13
    assert 1000 < sum(cost for *_, cost in calls) <= 1200
    for _, parameters, _ in calls:
        cs.Configuration(space, parameters)  # raises if it is forbidden, or sets an inactive one
        assert {type(value) for value in parameters.values()} <= {bool, int, float, str}
    phases = tuner.runs_.groupby("instance")["phase"].nunique()
    assert phases.max() == 1 and 12 <= tuner.validation_.instance_count <= 20


@pytest.mark.parametrize("seed", range(3))
def test_noise_alone_gives_the_defaults(seed):
    tuner = tune(lambda **_: 1, IRRELEVANT, noise=0.5, budget=150, random_state=seed)
    assert tuner.best_params_ == dict(convert_space(IRRELEVANT).get_default_configuration())
    assert tuner.importances_.empty


def test_two_parameters_that_pay_only_together_are_found():
    def compute_joint_factor(a, b, **_):
        return 0.3 if a and b else 1.3 if a or b else 1

    tuner = tune(compute_joint_factor, IRRELEVANT | {"a": [0, 1], "b": [0, 1]}, budget=300)
    assert set(tuner.importances_.index) == {"a", "b"}


def test_crashing_configurations_are_avoided():
    def compute_crashing_factor(mode, **parameters):
        return compute_factor(mode=mode, **parameters) / (mode != "b")

    tuner = tune(compute_crashing_factor, create_space())
    assert tuner.best_params_["mode"] != "b" and tuner.validation_.is_better
    assert 0 < (tuner.runs_["status"] == "crash").mean() < 0.1


def test_failing_defaults_are_reported_at_once():
    calls = []
    tuner = Tuner(
        Metered(lambda *_, a: calls.append(a) or 1 / 0), {"a": [1, 2]}, cutoff=9, budget=99
    )
    with pytest.raises(ValueError, match=r"fails with its default parameters .*ZeroDivisionError"):
        tuner.fit(INSTANCES)
    assert calls == [1, 1, 1]


def test_a_wrong_configuration_does_not_win():
    def solve(instance, shortcut, effort):
        sum(range(0 if shortcut else 20_000 * effort))
        return "unsat" if shortcut or instance % 2 else "sat"

    space = {"shortcut": [False, True], "effort": [9, 1]}
    tuner = Tuner(solve, space, cutoff=5, budget=1000, max_runs=80, clock="cpu").fit(range(20))
    assert tuner.best_params_ == {"shortcut": False, "effort": 1}
    assert "wrong" in set(tuner.runs_["status"])


def test_tuning_resumes_after_ctrl_c_and_with_a_larger_budget():
    counter = itertools.count()

    def interrupt_once(**parameters):
        if next(counter) == 150:
            raise KeyboardInterrupt
        return compute_factor(**parameters)

    first = tune(interrupt_once, create_space(), out="runs")
    assert first.interrupted_ and len(first.runs_) == 150
    assert compute_factor(**first.best_params_) < 0.3
    second = tune(compute_factor, create_space(), out="runs")
    assert second.runs_[:150].equals(first.runs_) and second.runs_["elapsed"].sum() <= 1200
    again = tune(compute_factor, create_space(), out="runs", calls=(calls := []))
    assert (calls, again.best_params_) == ([], second.best_params_)
    larger = tune(compute_factor, create_space(), out="runs", budget=140)
    assert second.runs_["elapsed"].sum() + 100 < larger.runs_["elapsed"].sum() <= 1400
    assert larger.runs_.groupby("instance")["phase"].nunique().max() == 1


def test_a_small_space_ends_before_the_budget():
    tuner = tune(lambda a: a, {"a": [2, 1]}, budget=10**6, noise=0)
    assert tuner.best_params_ == {"a": 1} and len(tuner.runs_) <= 100


@pytest.mark.parametrize("maximize", [False, True])
def test_a_quality_is_tuned_by_relative_gaps_with_seeds(maximize):
    def solve(instance, seed, x, **_):
        gap = (x - 0.2) ** 2 + 0.01 * np.random.default_rng(seed).random()
        return 10.0 ** (instance % 5) * (1 + gap) * (-1 if maximize else 1)

    options = {"quality": True, "maximize": maximize, "max_runs": 120}
    tuner = Tuner(solve, {"x": (0.0, 1.0), "y": [0, 1]}, cutoff=9, budget=999, **options)
    tuner.fit(range(20), n_jobs=2)
    assert tuner.best_params_["x"] == pytest.approx(0.2, abs=0.1)
    assert tuner.validation_.speedup == pytest.approx(1.09, abs=0.015)
    assert len(tuner.runs_) <= 120 and tuner.runs_["seed"].nunique() > 50


def test_a_portfolio_has_a_configuration_for_each_family():
    def solve(instance, limit, mode, shared, **_):
        return (5 + instance % 11) * (0.3 if mode == instance % 3 else 1) * (0.5 if shared else 1)

    space = IRRELEVANT | {"mode": [3, 0, 1, 2], "shared": [0, 1]}
    options = {"portfolio_size": 3, "features": lambda instance: {"family": instance % 3}}
    tuner = Tuner(Metered(solve), space, cutoff=100, budget=1500, **options).fit(INSTANCES)
    assert sorted(item["mode"] for item in tuner.configurations_.values()) == [0, 1, 2]
    assert tuner.portfolio_validation_.speedup > 1.5 * tuner.validation_.speedup
    costs = [tuner.portfolio_.solve(instance).seconds for instance in (110, 121, 132)]
    assert costs == pytest.approx([5 * 0.15] * 3)


def test_the_minimiser_agrees_with_enumeration():
    space = cs.ConfigurationSpace({"a": [0, 1, 2], "b": [0, 1], "c": (1, 4), "d": [0, 1]})
    space.add(cs.InCondition(space["c"], space["a"], [1, 2]))
    clauses = cs.ForbiddenEqualsClause(space["a"], 2), cs.ForbiddenEqualsClause(space["b"], 1)
    space.add(cs.ForbiddenAndConjunction(*clauses))
    grid = ParameterGrid(space)
    features, rng = FeatureMap(grid), np.random.default_rng(0)
    rows, is_legal = grid.normalize(
        np.array(list(itertools.product(*map(range, grid.level_counts))))
    )
    for _ in range(50):
        effects = Effects(rng.normal(size=grid.level_counts.sum()), np.zeros(0))
        best = features.minimize_effects(effects, grid.default)
        expected = features.evaluate_effects(effects, rows[is_legal]).min()
        assert features.evaluate_effects(effects, best[None])[0] == pytest.approx(expected)


def test_the_interval_agrees_with_a_bootstrap():
    first, second = np.random.default_rng(0).lognormal(0, 0.5, (2, 200))
    result = stats.bootstrap(
        (first, second), lambda a, b, axis: a.mean(axis) / b.mean(axis), paired=True,
        confidence_level=0.9, n_resamples=2000, rng=0,
    )  # fmt: skip
    assert estimate_ratio(first, second)[1] == pytest.approx(result.confidence_interval, rel=0.01)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("old.pcs", "# comment\nr {on, off} [on]\nn [1, 100] [10]il\nn | r in {on}\n"),
        ("new.PCS", "r categorical {on, off} [on]\r\nn integer [1, 100] [10] log\r\nn | r == on"),
        ("space.json", None),
        ("space.yaml", None),
    ],
)
def test_every_file_format_gives_the_same_space(name, text):
    expected = cs.ConfigurationSpace({"r": ["on", "off"]})
    expected.add(cs.Integer("n", (1, 100), default=10, log=True))
    expected.add(cs.EqualsCondition(expected["n"], expected["r"], "on"))
    if text:
        Path(name).write_text(text)
    else:
        (expected.to_json if name.endswith("json") else expected.to_yaml)(name)
    assert convert_space(name) == expected


def test_a_line_that_pcs_would_skip_is_refused():
    Path("space.pcs").write_text("r {on, off} [on]\nn 1..100\n")
    with pytest.raises(ValueError, match=r"space\.pcs: .*line 2"):
        convert_space("space.pcs")


def test_values_reach_a_command_as_single_words():
    command = Command("s {parameters} {instance}", format={"*": "-{name} {value}", "f": "{value}"})
    words = command.fill({"instance": "x"}, {"a": "1; rm b", "on": True, "f": ""})
    assert words == ["s", "-a", "1; rm b", "-on", "true", "x"]


TOML = """
cutoff = 60
quality = true
[solvers.s]
command = "sh solver.sh {instance} {parameters}"
format = "{value}"
[solvers.s.parameters]
a = { choices = [9, 5, 1], default = 9, forbidden = { a = [1] } }
b = { range = [1, 4], default = 4, when = { a = [5] } }
"""


@pytest.mark.skipif(os.name != "posix", reason="the solver is a shell script")
def test_the_command_writes_files_that_run_and_label_take(monkeypatch):
    Path("tools").mkdir()
    Path("tools/p.toml").write_text(TOML)
    Path("tools/solver.sh").write_text('echo $(($(cat "$1") + $2 + ${3:-4}))')
    for number in range(10):
        Path(f"{number}.txt").write_text(str(number))
    files = " ".join(f"{number}.txt" for number in range(10))
    original = Tuner.from_toml.__func__
    limited = classmethod(
        lambda *arguments, **options: original(*arguments, **options, max_runs=60)
    )
    monkeypatch.setattr(Tuner, "from_toml", limited)
    result = CliRunner().invoke(app, f"tune tools/p.toml {files} --budget 1h --out tuned -j 2")
    assert result.exit_code == 0, result.output
    assert "90% interval" in result.stdout
    assert Portfolio.from_toml("tuned/portfolio.toml").solvers["s"].words[-2:] == ["5", "1"]
    result = CliRunner().invoke(app, "run tuned/portfolio.toml tuned/model.npz 3.txt")
    assert (result.exit_code, result.stdout) == (0, "9\n")
    assert CliRunner().invoke(app, "label tuned/portfolio.toml 3.txt -o runs").exit_code == 0
    assert json.loads(Path("runs/labels.json").read_text())["unit"] == "quality"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("default = 9", "default = 7"), "parameters.a: the default 7 is not among"),
        ((", default = 4", ""), "parameters.b: default is missing"),
        (("when = { a", "when = { c"), "there is no parameter 'c'"),
        (("when", "wen"), "did you mean 'when'"),
        ((" {parameters}", ""), "needs the word {parameters}"),
        ((".parameters]", "2]"), "unknown setting 'a'"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(edit, message):
    Path("p.toml").write_text(TOML.replace(*edit))
    result = CliRunner().invoke(app, "tune p.toml . --budget 1h --out tuned")
    assert (result.exit_code, message in result.stderr) == (1, True), result.stderr
