import io
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from csp_backend import CSP, Model, UnsupportedError, read, solve, write
from csp_backend.modelling.problem import Constraint
from tests.csp_backend.xcsp_cases import (
    CASES,
    declare_variables,
    enumerate_oracle_solutions,
    enumerate_solutions,
    format_instance,
    parse_text,
)


def write_to_string(model):
    write(model, text := io.StringIO())
    return text.getvalue()


def build_linear_model():
    model = Model()
    x = model.array("x", 3, range(3))
    model.add(2 * x[0] - x[1] + 1 - x[2] <= 0)
    return model


def test_a_linear_comparison_is_a_sum():
    text = write_to_string(build_linear_model())
    assert "<list> x[0] x[1] x[2] </list> <coeffs> 2 -1 -1 </coeffs> <condition> (le,-1)" in text


def test_any_names_and_values_give_a_file_with_the_same_solutions():
    model = Model()
    names = ["v1", ("row", 1), 'a"<&\0é', "x[2]", "x[0]", "y", "y[0]", "z[9999999]", 7]
    variables = [model.variable(name, [0, 5]) for name in names]
    model.add(variables[0] < variables[1], model.variable("c", ["<red>", None]) != "<red>")
    text = write_to_string(model)
    assert "0 is '&lt;red&gt;'; 1 is None" in text
    round_trip = parse_text(text)
    assert {"v1", "x[0]", "x[2]", "c"} < set(round_trip.names)
    assert len(enumerate_solutions(round_trip)) == len(enumerate_solutions(model.build())) == 2**7


@pytest.mark.parametrize(
    ("csp", "n_solutions"),
    [
        (CSP((), (), ()), 1),
        (CSP(("a", "b"), ((), range(2)), ()), 0),
        (CSP(("x[0]", "x[1]"), (range(1), range(3)), ()), 3),
    ],
)
def test_models_with_no_variable_no_value_or_no_constraint(csp, n_solutions):
    assert len(enumerate_solutions(parse_text(write_to_string(csp)))) == n_solutions


@pytest.mark.parametrize("suffix", ["", ".xz", ".lzma", ".bz2", ".gz", ".zst"])
def test_suffix_selects_compression_and_reading_detects_it(tmp_path, suffix):
    path = tmp_path / f"toy.xml{suffix}"
    write(build_linear_model(), path)
    assert path.read_bytes().startswith(b"<") == (not suffix)
    assert enumerate_solutions(read(path.rename(tmp_path / "toy"))) == enumerate_solutions(
        build_linear_model().build()
    )


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.xml"
    path.write_text("old")
    model = Model()
    model.predicate(lambda *values: True, model.array("x", 3, range(990)))
    with pytest.raises(UnsupportedError, match=r"predicate on x\[0\]"):
        write(model, path)

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "replace", raise_disk_full)
    with pytest.raises(OSError, match=r"model\.xml"):
        write(build_linear_model(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(not shutil.which("cosoco"), reason="needs the bench extra")
def test_cosoco_counts_the_same_solutions_in_what_we_write(tmp_path):
    # cosoco has no undefined values, takes every automaton to be deterministic, and miscounts
    # some globals on negative values or in their rarer forms.
    excluded_pattern = (
        r"div|mod|pow|\(a,1,a\)\(a,1,b\)|except|<lengths|</list><list|cardinality|channel"
    )
    excluded_pattern += "|binPacking|circuit|flow"
    cases = [case for case in CASES if not re.search(excluded_pattern, case[0])]
    for constraints, oracle in cases[::8]:
        write(
            parse_text(format_instance(declare_variables(oracle), constraints)),
            tmp_path / "model.xml",
        )
        command = ["cosoco", tmp_path / "model.xml", "-nbsols=0", "-colors=0"]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        actual = 0 if "s UNSAT" in output else int(re.search(r"N_SOLUTIONS (\d+)", output)[1])
        assert actual == len(enumerate_oracle_solutions(oracle)), constraints


@pytest.mark.parametrize(
    "tag",
    [
        "cumulative",
        "noOverlap",
        "cardinality",
        "binPacking",
        "channel",
        "ordered",
        "allEqual",
        "nValues",
        "knapsack",
        "flow",
        "precedence",
        "minimum",
    ],
)
def test_a_global_stays_one_constraint_and_is_written_as_itself(tag):
    constraint, oracle = next(
        case for case in CASES if re.match(f"<{tag}><(list|orig|weig)", case[0])
    )
    csp = parse_text(format_instance(declare_variables(oracle), constraint))
    assert csp.n_constraints == 1
    assert f"<{tag}>" in write_to_string(csp)


def test_unknown_constraint_type_is_an_error():
    class Unfinished(Constraint):
        pass

    with pytest.raises(TypeError, match="str is not a subclass of Constraint"):
        CSP(("x",), (range(2),), ("x > 0",))
    for operation in solve, write_to_string, enumerate_solutions:
        with pytest.raises(TypeError, match="Unfinished has no"):
            operation(CSP(("x",), (range(2),), (Unfinished(),)))


def build_model_with_fixed_task():
    model = Model()
    x, y = (model.variable(name, range(4)) for name in ("x", "v2"))
    model.cumulative([x + 1, 2, y], [2, 1, x], [1, 1, 1], y // 2 + 1)
    return model


def test_auxiliary_variables_replace_terms_where_xcsp3_requires_variables():
    text = write_to_string(build_model_with_fixed_task())
    assert "<origins> v_2 v_3 v2 </origins> <lengths> v_3 v_4 x </lengths> <heights> 1 1 1" in text
    assert "(le,v_5)" in text
    assert '<var id="v_2" class="standIn"> 1..4 </var>' in text
    assert "<intension> eq(v_2,add(x,1)) </intension>" in text
    assert parse_text(text).names == ("x", "v2")
    without_inlining = parse_text(text.replace("standIn", "other"))
    assert (
        len(enumerate_solutions(without_inlining))
        == len(enumerate_solutions(build_model_with_fixed_task().build()))
        > 0
    )


def test_auxiliary_variable_with_edited_domain_is_not_inlined():
    csp = parse_text(write_to_string(build_model_with_fixed_task()).replace("> 1..4 <", "> 2..4 <"))
    assert csp.names == ("x", "v2", "v_2")


def test_index_that_may_be_out_of_range_gets_a_guard():
    model = Model()
    model.bin_packing(model.array("x", 2, range(3)), [1, 1], [1, 1])
    assert "le(x[0],1)" in write_to_string(model)
