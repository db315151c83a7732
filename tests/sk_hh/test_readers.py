import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csp_backend import label
from csp_backend.generators import quasigroup
from sk_hh import TableError, read_features, read_scenario, read_tables
from sk_hh.readers.arff import read_arff

FEATURES = "instance,size\n007,1\nNA,2\nc,3\n"
EXPECTED = pd.DataFrame(
    {"fast": [1.5, np.inf, np.nan], "slow": [1200.25, 3, 4]},
    pd.Index(["007", "NA", "c"], name="instance"),
)
LONG = "007,fast,1.5\n007,slow,1200.25\nNA,slow,3\nNA,fast,timeout\nc,slow,4\n"


@pytest.fixture
def read_costs(tmp_path):
    def write_and_read(costs, features=FEATURES, **options):
        for name, text in (("features.csv", features), ("costs.csv", costs)):
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_tables(tmp_path / "features.csv", tmp_path / "costs.csv", **options)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        "instance,fast,slow\n007,1.5,1200.25\nNA,inf,3\nc,,4\n",
        "instance,slow,fast\nc,4,?\nNA,3,Time-Out\n007,1200.25,1.5",
        "\ufeffinstance;fast;slow\r\n007;1,5;1.200,25\r\nNA;timeout;3\r\nc;;4\r\n",
        "sep=;\nProblem;fast;slow\n007;1,5;1\u00a0200,25\nNA;>100;3\nc;n/a;4\n",
        'instance,fast,slow\n007,"1,5","1200,25"\nNA,TO,3\nc,-,4\n',
        'instance\tfast\tslow\r007\t1.5\t"1,200.25"\rNA\tmemout\t3\rc\tNA\t4\r',
        "Runtimes, March\n\n,,\nid,fast,slow\n007,1.5,1200.25\n,,\nNA,inf,3\nc,,4\n\n",
        "Runs,by,solver\nInstance ID, fast, slow\n007, 1.5, 1200.25\nNA, inf, 3\nc, , 4\n",
        ",Runtimes,,,\n,name,fast,slow,\n,007,1.5,1200.25,\n,NA,inf,3,\n,c,,4,\n",
        ",instance,fast,slow\n0,007,1.5,1200.25\n1,NA,inf,3\n2,c,,4\n# the end\n",
        ",fast,slow\n007,15e-1,+1200.25\n,fast,slow\nNA,∞,3\nc,NaN,4\n",
        "fast,slow,instance\n1.5,1200.25,007\ninf,3,NA\n,4,c\n",
        "|instance|fast|slow|\n|---|--:|--:|\n|007|1.5|1200.25|\n|NA|inf|3|\n|c|\u2014|4|\n",
        "Unnamed: 0,instance,fast,slow\n0,007,1.5,1200.25\n1,NA,inf,3\n2,c,,4\n",
        "Instances,fast,slow\n007,1.5,1200.25\nNA,Infinity,3\nc,-nan,4\n",
        "instance,solver,time,status\n007,fast,1.5,ok\n007,slow,1200.25,ok\nNA,slow,3,ok\n"
        "NA,fast,,timeout\nc,slow,4,ok\nc,fast,,not run\n",
        "instance,solver,time\n" + LONG,
        "graph,tool,took\n" + LONG,
        "instance solver time\n" + LONG.replace(",", " "),
        "  instance   fast     slow\n  007  1.5  1200.25 \n  NA  timeout  3\n  c  -  4\n",
        "Runtimes, March\ninstance fast slow\n007 1.5 1200.25\nNA inf 3\nc ? 4\n",
        "# runs of March\n# instance fast slow\n007 1,5 1200,25\nNA inf 3\nc NA 4\n",
        '"fast" "slow"\n"007" 1.5 1200.25\n"NA" "time out" 3\n"c" NA 4\n',
        'instance, "fast", "slow"\n007, 1.5, "1,200.25"\nNA, gave up (exit 3), 3\nc, , 4\n',
        "instance,fast,slow\n007\u00a0,1.5,1200.25\nN\u200bA,no-sol,3\nc,,4\n",
        "Solver,Problem,Time,Status\nfast,007,1.5,OK\nslow,007,1200.25,sat\n"
        "slow,NA,3,ok\nfast,NA,0.1,crash\nslow,c,4,ok\n",
        "instance,seed,algorithm,time\n007,1,fast,1.5\n007,1,slow,1200.25\nNA,1,slow,3\n"
        "NA,1,fast,inf\nNA,2,fast,inf\nc,1,slow,3\nc,2,slow,4\nc,3,slow,timeout\n",
    ],
)
def test_table_variants_give_the_same_costs(read_costs, text):
    pd.testing.assert_frame_equal(read_costs(text, cutoff=2000).costs, EXPECTED, check_like=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("instance,a\n", "no rows"),
        ("instance\n007\n", "no columns"),
        ("instance,a\n007,1\nNA,ca. 0.5\nc,1\n", "line 3.*'ca. 0.5' is not a number"),
        ("instance a b\n007 1 2\nNA 1\nc 1 2\n", "line 3: 2 cells separated by ' '"),
        ("hash,filename,a,b\nf1,x.cnf,1,2\ne2,y.cnf,1,2\nf1,z.cnf,1,2\n", "4: 'f1' is also in"),
        ("instance,a,notes\n007,1,\nNA,2,rerun\nc,3,check\n", "line 3.*'rerun'.*--ignore"),
        (
            "tool\tA\tA\tB\tB\nrun set\tx\tx\ty\ty\n\tstatus\tcputime (s)\tstatus\tcputime (s)\n"
            "007\ttrue\t1.5\tTIMEOUT\t9.5\n",
            "lines 1 to 3: the table has several header rows",
        ),
        (
            "Solver,,,A,A\nConfiguration,,,Default,Default\nMeta,,,Value,Seed\n"
            "Objective,Instance,Run,,\nPAR10,007,1,1.5,42\n",
            "lines 1 to 4: the table has several header rows",
        ),
        (",A,,B,\ninstance,time,nodes,time,nodes\n007,1,2,3,4\n", "several header rows"),
        ("instance,a,b\n,seconds,seconds\n007,1,2\n", "several header rows"),
        ("007,1,2\nNA,1,2\nc,1,2\n", "no header"),
        ("instance,a\n007,1\nNA,2 min\nc,1\n", "line 3, column 'a': '2 min' is not a number"),
        ("instance,a\n007,1\nNA,1,5\nc,1\n", "line 3: 3 cells"),
        ("instance,a,b\n007,1,2\nNA,1,2\nc,1", "line 4: 2 cells"),
        ("instance,a,a\n007,1,2\n", "more than one column is named 'a'"),
        ("instance,a,,b\n007,1,2,3\n", "has no name"),
        ("instance,a\n007,1\n,2\n", "line 3.*the name is missing"),
        ("instance,a\n007,1\nc,2\n007,3\n", "line 4: '007' is also in line 2"),
        ("instance,a\n007,1\nNA,1\nc,1\nMean,1\n", "summary"),
        ("instance,a\n007,1\nNA,1\nd,1\n", "'c' in .*features.csv but not.*'d' in .*costs.csv but"),
        ("instance;a\n007;1.234\nNA;2\nc;3\n", "line 2.*'1.234'.*--decimal"),
        ('instance,a\n007,"1,234"\nNA,2\nc,3\n', "line 2.*'1,234'.*--decimal"),
        (
            "instance;a\n007;1,5\nNA;2.5\nc;3\n",
            "line 3.*'2.5' has a decimal point.*'1,5' in line 2",
        ),
        ("instance;a\n007;2.5\nNA;1,5\nc;3\n", "'1,5' has a decimal comma, but '2.5' in line 2"),
        ("instance,a\n007,1_0\nNA,2\nc,3\n", "line 2.*'1_0' is not a number"),
        ('instance,a\n007,1\nNA,"2\nc,3\n', "line 3: a quote is never closed"),
        ('instance,a\n007,1\nNA,2\nc,"3', "line 4: a quote is never closed"),
        ('instance,a,b\n"0,\n7",1,2\nNA,"1,5"\n', "line 4: 2 cells"),
        ("size,a\n0.5,1\n0.25,2\n", "'size', holds measurements rather than names"),
        ("instance,a\n007,1\nNA,1\nc,1\nMean:,1\nStd,0\nMax,1\n", "line 5.*summary"),
        ("instance,solver,time,ended\n007,a,1,ok\n007,b,0,crash\n", "'time', 'ended'.*--measure"),
        ("instance,solver,time,status\n007,a,1,ok\n007,b,1,\n", "line 3.*not a known status"),
        (FEATURES, "'size' is that heuristic's cost"),
        ("instance,a\n007,-1\nNA,2\nc,3\n", "negative time for '007'"),
        ("instance,solver,time,nodes\n007,a,1,2\n007,b,1,2\n", "'time', 'nodes'.*--measure"),
        ("instance,solver,time\n007,a,1\n007,a,2\n", "line 3: '007', 'a' is also in line 2"),
        ("instance,solver,time,status\n007,a,1,ok\n007,b,1,hm\n", "line 3.*not a known status"),
        ("instance,é\n007,1\n".encode("cp1252"), "line 1: not UTF-8"),
        ("instance,a\n007,1\n".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_invalid_table_is_rejected_with_its_cause(read_costs, text, message):
    with pytest.raises(TableError, match=message) as error_info:
        read_costs(text, cutoff=10)
    assert ("features.csv" if text == FEATURES else "costs.csv") in str(error_info.value)


def test_options_resolve_ambiguity(read_costs):
    text = "instance;a\n007;1.234\nNA;2\nc;3\n"
    assert [read_costs(text, decimal=mark).costs.iloc[0, 0] for mark in ".,"] == [1.234, 1234]
    text = "instance,solver,time,nodes\n007,a,1,5\n007,b,1,6\nNA,a,1,7\nc,a,1,8\n"
    assert read_costs(text, measure="Nodes").costs["a"].tolist() == [5, 7, 8]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            "instance,fast,kind,slow,size,notes\n007,1.5,b,1200.25,1,\nNA,TO,a,3,2,x\nc,,,4,3,\n",
            {"heuristics": ["fast", "slow"], "ignore": ["notes"]},
        ),
        (
            "instance,kind,size,solver,time,nodes\n007,b,1,fast,1.5,9\n007,b,1,slow,1200.25,8\n"
            "NA,a,2,slow,3,9\nNA,a,2,fast,timeout,9\nc,,3,slow,4,9\nc,,3,other,1,9\n",
            {"heuristics": ["fast", "slow"], "measure": "time"},
        ),
    ],
)
def test_features_and_costs_in_one_table(tmp_path, text, options):
    (path := tmp_path / "sheet.csv").write_text(text)
    scenario = read_tables(path, categories=["kind"], cutoff=2000, **options)
    pd.testing.assert_frame_equal(scenario.costs, EXPECTED)
    expected = {"size": [1, 2, 3], "kind=a": [0, 1, 0], "kind=b": [1, 0, 0]}
    assert scenario.features.to_dict("list") == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heuristics": ["fats"]}, "costs.csv: 'fats' not found among 'fast', 'slow'"),
        ({"categories": ["kind"]}, "'kind' not found"),
        ({"ignore": ["notes"]}, "'notes' not found"),
        ({"ignore": ["size"]}, "features.csv: no column beside"),
    ],
)
def test_unknown_column_in_an_option_is_rejected(read_costs, options, message):
    with pytest.raises(TableError, match=message):
        read_costs(EXPECTED.to_csv(), **options)


def test_combined_table_has_one_decimal_mark_ignoring_categories(tmp_path):
    (path := tmp_path / "sheet.csv").write_text("id;version;x;time\na;2.1;1.234;1,5\n")
    scenario = read_tables(path, heuristics="time", categories="version")
    assert scenario.features["x"].item() == 1234
    path.write_text("id;x;time\na;2.5;1,234\n")
    assert read_tables(path, heuristics=np.array(["time"])).costs["time"].item() == 1234
    path.write_text("id;x;time\na;2.5;1,5\n")
    with pytest.raises(TableError, match=r"'1,5' has a decimal comma, but '2\.5'"):
        read_tables(path, heuristics="time")


@pytest.mark.parametrize(("column", "name"), [("case", "e1"), ("case", "007"), ("id", "1.5")])
def test_names_may_look_like_numbers(tmp_path, column, name):
    (path := tmp_path / "features.csv").write_text(f"{column},size\n{name},1\n")
    assert read_features(path).index.tolist() == [name]


def test_count_of_instances_is_a_feature(tmp_path):
    (path := tmp_path / "meta.csv").write_text("dataset,instances\niris,150\n")
    assert read_features(path, "instances").loc["iris", "instances"] == 150


def test_very_wide_table(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).random((2, 8000))).add_prefix("f")
    table.to_csv(tmp_path / "wide.csv")
    np.testing.assert_array_equal(read_features(tmp_path / "wide.csv"), table)


def test_category_has_a_limit(read_costs):
    text = "instance,kind\n" + "".join(f"i{number},k{number}\n" for number in range(101))
    with pytest.raises(TableError, match="101 values, past the limit of 100"):
        read_costs(text, text, categories=["kind"])


def test_oversized_file_is_rejected_before_reading(tmp_path):
    (path := tmp_path / "huge.csv").touch()
    os.truncate(path, 2**28 + 1)
    with pytest.raises(TableError, match="limit of 256 MiB"):
        read_features(path)


@settings(max_examples=40)
@given(
    st.lists(st.floats(allow_nan=False), min_size=1, max_size=4),
    st.sampled_from([",.", ";,", "\t."]),
)
def test_pandas_output_round_trips(tmp_path_factory, values, style):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    table = pd.DataFrame({"a; b": values, "c, d": 1.0}).rename(index='x "{}", y'.format)
    table.to_csv(path, sep=style[0], decimal=style[1])
    pd.testing.assert_frame_equal(read_features(path), table, check_exact=True, check_names=False)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*',,;\n\n"1.#a ', "instance", "solver", "status"]), max_size=25))
def test_fuzzed_text_is_read_or_raises_table_error(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.csv").write_text("".join(pieces))
    try:
        assert read_features(path).index.is_unique
    except TableError as error:
        assert "fuzzed.csv" in str(error)


def test_run_directory(tmp_path):
    names = ["=1+1", "'-x", "plain"]
    instances = {name: quasigroup(order=5, holes=12, seed=seed) for seed, name in enumerate(names)}
    labels = label(instances, tmp_path, strategies=["dom", "kappa"], work_limit=10**6)
    scenario = read_scenario(tmp_path)
    assert (scenario.cutoff, scenario.unit) == (10**6, "work")
    np.testing.assert_array_equal(scenario.costs.loc[names, ["dom", "kappa"]], labels.runtimes)
    np.testing.assert_array_equal(scenario.features.loc[names], labels.features)


@pytest.fixture
def aslib(tmp_path):
    def write_arff(name, attributes, rows):
        header = "".join(f"@Attribute {each} STRING\n" for each in attributes.split())
        (tmp_path / name).write_text(f"% note\n@RELATION r\n{header}\n@DATA\n{rows}")

    (tmp_path / "description.txt").write_text(
        "performance_measures: [runtime]\nperformance_type: [runtime]\nmaximize: [false]\n"
        "algorithm_cutoff_time: '?'\ndefault_steps: [graph]\nfeature_steps:\n"
        "  base: {provides: [n]}\n  graph: {provides: [m], requires: [base]}\n"
        "  probe: {provides: [p]}\n"
    )
    ids = "instance_id repetition"
    write_arff("feature_values.arff", f"{ids} n 'm' p", "'a, b',1,1,2,?\nc,1,3,4,5\nc,2,5,4,5\n")
    write_arff("feature_costs.arff", f"{ids} base graph probe", "c,1,1,2,4\n'a, b',1,1,?,1\n")
    write_arff("cv.arff", f"{ids} fold", 'c,2,1\nc,1,2\n"a, b",1,1\n')
    runs = "c,1,x,7,ok\nc,1,\"y\",2,memout\n'a, b', 1, x, 50, timeout\n"
    write_arff("algorithm_runs.arff", f"{ids} algorithm runtime runstatus", runs)
    return tmp_path


def test_aslib_scenario(aslib):
    scenario = read_scenario(aslib)
    assert scenario.features.index.tolist() == ["a, b", "c"]
    np.testing.assert_array_equal(scenario.features, [[1, 2, np.nan], [4, 4, 5]])
    np.testing.assert_array_equal(scenario.costs[["x", "y"]], [[np.inf, np.nan], [7, np.inf]])
    assert scenario.cutoff == pytest.approx(50)
    assert scenario.folds.tolist() == [1, 2] and scenario.feature_costs.tolist() == [2, 7]
    default = read_scenario(aslib, steps=["default"])
    assert list(default.features) == ["n", "m"] and default.feature_costs.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("algorithm_runs.arff", "c,1,x,7", "c,1,x,soon", "line 10, attribute 'runtime': 'soon'"),
        ("algorithm_runs.arff", "c,1,x,7,ok", "c,1,x,7", "line 10: 4 values, 5 attributes"),
        ("algorithm_runs.arff", "c,1,x", "d,1,x", "'d' in .*algorithm_runs.arff but not"),
        ("cv.arff", "fold", "part", "no attribute 'fold'"),
        ("description.txt", "maximize: [false]", "maximize: [", "not valid YAML"),
        ("description.txt", "maximize: [false]", "", "maximize is missing"),
        ("description.txt", "'?'", "-1", "must be a positive number"),
        ("description.txt", "{provides: [p]}", "", "what each step provides"),
    ],
)
def test_invalid_aslib_scenario_is_rejected(aslib, name, old, new, message):
    (aslib / name).write_text((aslib / name).read_text().replace(old, new))
    with pytest.raises(TableError, match=message):
        read_scenario(aslib, steps="default")


def test_aslib_nominal_features_sparse_rows_and_algorithm_steps(aslib):
    description = (aslib / "description.txt").read_text()
    (aslib / "description.txt").write_text(
        description.replace("[graph]", "[graph, code]").replace("[m]", "[m, kind]")
        + "algorithm_feature_steps: {code: {provides: [lines]}}\nruntime_unit: work\n"
    )
    (aslib / "feature_values.arff").write_text(
        "@attribute instance_id string\n@attribute n real\n@attribute kind {x, 'y z'}\n@data\n"
        "'a, b',1,'y z' % a comment, with a comma\n{0 c}\n"
    )
    scenario = read_scenario(aslib, steps="default")
    assert scenario.features.to_dict("list") == {"n": [1, 0], "kind=x": [0, 1], "kind=y z": [1, 0]}
    assert scenario.unit == "work" and scenario.steps is None
    assert read_scenario(aslib).steps["graph"] == (["kind=x", "kind=y z"], ["base"])


def test_arff_values(tmp_path):
    (path := tmp_path / "a.arff").write_text(
        "@ATTRIBUTE 'a\\'b' STRING\n@attribute x NUMERIC % cm\n@attribute y{0,1}\n@data\n"
        "a%20b,?,1\n'50% \\n?',2,?%no space\n{0 'c, d', 2 1}\n{}\n"
    )
    table = read_arff(path)
    assert table["a'b"].tolist()[:3] == ["a%20b", "50% \n?", "c, d"]
    np.testing.assert_array_equal(table["x"], [np.nan, 2, 0, 0])
    assert table["y"].cat.codes.tolist() == [1, -1, 1, 0]
    for row, message in (("{7 1}", "'7 1' is not an attribute's"), ("a,1,2", "'2' is not one of")):
        path.write_text(path.read_text().rpartition("@data")[0] + f"@data\n{row}")
        with pytest.raises(TableError, match=f"line 5.*{message}"):
            read_arff(path)


def test_public_scenarios(data):
    runtime, quality = (
        read_scenario(data / "aslib" / name) for name in ("MIP-2016", "OPENML-WEKA-2017")
    )
    assert (runtime.features.shape, runtime.costs.shape, runtime.cutoff) == (
        (218, 143),
        (218, 5),
        7200,
    )
    assert quality.maximize and quality.cutoff is None and quality.folds.nunique() == 10


def test_run_store_and_aslib_export_keep_the_unit(tmp_path):
    instances = [quasigroup(order=5, holes=12, seed=seed) for seed in range(2)]
    labels = label(instances, tmp_path / "runs", strategies=["dom", "kappa"], work_limit=10**6)
    labels.to_aslib(tmp_path / "scenario")
    for name in ("labels.json", "features.csv", "runtimes.csv"):
        (tmp_path / "runs" / name).unlink(missing_ok=True)
    for directory in ("runs", "scenario"):
        scenario = read_scenario(tmp_path / directory)
        assert (scenario.cutoff, scenario.unit) == (10**6, "work")
        np.testing.assert_array_equal(scenario.costs[["dom", "kappa"]], labels.runtimes)


def test_any_word_among_costs_is_a_counted_failure(read_costs):
    text = "instance,a,b,c\n007,no-sol,2,gaveup\nNA,incorrect,gaveup,gaveup\nc,1,no-sol,gaveup\n"
    scenario = read_costs(text, cutoff=10)
    assert scenario.failure_words == {"gaveup": 4, "no-sol": 2, "incorrect": 1}
    assert np.isinf(scenario.costs).sum().tolist() == [2, 2, 3] and scenario.lower_bounds is None


def test_solver_and_configuration_name_one_heuristic(read_costs):
    runs = [("kissat", "sat"), ("kissat", "unsat"), ("cadical", "")]
    results = {"007": "SAT-VERIFIED", "NA": "UNSAT-VERIFIED", "c": "UNKNOWN"}
    text = "benchmark,solver,configuration,solver time,status,result\n" + "".join(
        f"{instance},{solver},{configuration},{time},complete,{result}\n"
        for instance, result in results.items()
        for time, (solver, configuration) in enumerate(runs, start=1)
    )
    assert read_costs(text, cutoff=10).costs.to_dict("list") == {
        "kissat/sat": [1, 1, np.inf],
        "kissat/unsat": [2, 2, np.inf],
        "cadical": [3, 3, np.inf],
    }


def test_names_that_display_alike_are_one_instance(read_costs):
    text = "instance,solver,time\njob 1,a,1\njob\u00a01,b,2\n"
    assert read_costs(text, "instance,size\njob\u202f1,5\n").costs.to_dict("index") == {
        "job 1": {"a": 1, "b": 2}
    }


def test_bare_question_mark_in_an_aslib_description(aslib):
    path = aslib / "description.txt"
    text = path.read_text().replace("'?'", "?")
    path.write_text(text + "features_cutoff_memory: ? # unknown\nfeatures_stochastic:\n  - ?\n")
    assert read_scenario(aslib).cutoff == pytest.approx(50)


def test_exported_capped_and_unexecuted_runs(aslib):
    with (aslib / "description.txt").open("a") as file:
        file.write("lower_bounds: true\n")
    path = aslib / "algorithm_runs.arff"
    path.write_text(path.read_text().replace("memout", "other") + "'a, b',1,y,0,other\n")
    scenario = read_scenario(aslib)
    assert scenario.lower_bounds["y"].tolist() == [0, 2] and scenario.costs["y"].isna().all()
