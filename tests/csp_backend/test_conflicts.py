"""`find_conflict` and `csp-backend conflict`."""

import itertools
import json
import operator
import random

import pytest
from typer.testing import CliRunner

from csp_backend import CSP, Model, find_conflict, write
from csp_backend.cli import app
from csp_backend.solving import conflicts
from tests.csp_backend.test_hybrid import build_nights


def build_cycle():
    model = Model()
    a, b, c, d = (model.variable(name, range(9)) for name in "abcd")
    model.add(a < b, a < d, b < c, d != 3, c < a)
    return model


def test_conflicts_are_unsatisfiable_and_minimal_by_brute_force():
    n_conflicts = 0
    for seed in range(40):
        rng, model, rules = random.Random(seed), Model(), {}
        x = model.array("x", 4, range(3))
        for name in map(str, range(rng.randint(1, 7))):
            comparisons = rng.choices([operator.lt, operator.ne, operator.eq], k=rng.randint(1, 2))
            rules[name] = [(compare, *rng.sample(range(4), 2)) for compare in comparisons]
            with model.constraint_group(name):
                model.add(compare(x[i], x[j]) for compare, i, j in rules[name])
        satisfied_sets = [
            {name for name in rules if all(test(row[i], row[j]) for test, i, j in rules[name])}
            for row in itertools.product(range(3), repeat=4)
        ]
        conflict = find_conflict(model)
        assert conflict.status == ("sat" if set(rules) in satisfied_sets else "unsat")
        if conflict:
            n_conflicts, groups = n_conflicts + 1, set(conflict.groups)
            assert conflict.is_minimal
            assert not any(groups <= each for each in satisfied_sets)
            assert all(any(groups - {name} <= each for each in satisfied_sets) for name in groups)
    assert n_conflicts > 10


def test_unnamed_constraints_are_shown_one_by_one():
    conflict = find_conflict(build_cycle())
    assert (conflict.groups, conflict.constraints) == ((), ("a < b", "b < c", "c < a"))


def test_a_counting_conflict_needs_cp_sat():
    model = Model()
    nights = model.array("night", (20, 14), range(2))
    with model.constraint_group("cover"):
        model.add(model.sum(day) >= 3 for day in nights.T)
    with model.constraint_group("leave"):
        model.add(nights[0, 0] == 0)
    with model.constraint_group("limit"):
        model.add(model.sum(nurse) <= 2 for nurse in nights)
    conflict = find_conflict(model)
    assert (conflict.groups, conflict.is_minimal) == (("cover", "limit"), True)


def test_a_timeout_before_the_refutation_is_unknown():
    conflict = find_conflict(build_nights()[0], time_limit=0)
    assert (conflict.status, bool(conflict), conflict.constraints) == ("unknown", False, ())


def test_ctrl_c_returns_the_smallest_conflict_so_far(monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(conflicts._ConflictSearch, "_select_necessary_rules", raise_interrupt)
    conflict = find_conflict(build_cycle())
    assert (len(conflict.constraints), conflict.is_minimal, conflict.interrupted) == (
        5,
        False,
        True,
    )
    assert "not proved minimal" in str(conflict)


def test_an_empty_domain_and_an_undefined_objective_are_conflicts():
    assert find_conflict(CSP(("x",), ((),), ())).constraints == ("the domain of x is empty",)
    model = Model()
    x = model.variable("x", range(3))
    model.add(x < 1)
    model.minimize(6 // x)
    assert len(find_conflict(model).constraints) == 2


@pytest.mark.parametrize("as_json", [False, True])
def test_the_command_prints_the_conflict_of_a_file(as_json, tmp_path):
    write(build_cycle(), tmp_path / "cycle.xml")
    result = CliRunner().invoke(
        app, ["conflict", str(tmp_path / "cycle.xml"), *["--json"] * as_json]
    )
    assert result.exit_code == 0
    lines = json.loads(result.stdout)["constraints"] if as_json else result.stdout.splitlines()[1:]
    assert [line.strip() for line in lines] == ["a < b", "b < c", "c < a"]
