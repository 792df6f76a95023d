"""`compare`, `advise` and `outliers` choose and merge results by one rule, and say so."""

import pytest
from msgspec.structs import replace

from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Work
from flopwatt.schema.run import Git, Machine, Selection, Settings
from support.advice import bench
from support.records import bare, timed
from support.saved import saved

NEED = ("--rate", "10", "--p99", "1s")
BUSY = (Caution.OTHER_LOAD, Caution.NOISY)


def at(commit, branch="main"):
    return {"git": Git(commit=commit, branch=branch)}


def on(host, hardware="epyc"):
    return {"machine": Machine(host=host, hardware=hardware)}


def said(cli, *arguments):
    return " ".join(" ".join(cli(*arguments)[1:]).split())


def table(cli, *arguments):
    matrix = cli.json("compare", *arguments)[1]
    values = [[cell["value"] for cell in row["cells"]] for row in matrix["rows"]]
    return [column["label"] for column in matrix["columns"]], values, " ".join(matrix["notes"])


@pytest.mark.parametrize(
    ("before", "after", "labels"),
    [
        (at("c1"), at("c2"), ["torch:cpu (commit=c1)", "torch:cpu (commit=c2)"]),
        (at("c1"), at("c1", "pr"), ["torch:cpu (branch=main)", "torch:cpu (branch=pr)"]),
        (on("a") | at("c1"), on("b") | at("c2"), ["a torch:cpu", "b torch:cpu"]),
        ({}, {"software": {"cuda": "13"}}, ["torch:cpu", "torch:cpu (cuda=13)"]),
        ({"tags": {"bios": "a"}}, {"tags": {"bios": "b"}}, [f"torch:cpu (bios={v})" for v in "ab"]),
        ({}, {}, ["torch:cpu (before.json)", "torch:cpu (after.json)"]),
    ],
)
def test_named_runs_get_a_column_each(cli, before, after, labels):
    files = saved("before.json", timed(median=1), **before), "after.json"
    saved("after.json", timed(median=4), day=2, **after)
    assert table(cli, *files)[:2] == (labels, [[1, 4]])
    assert cli.json("compare", *files, "--baseline", "after.json")[1]["baseline"] == 1


def test_folders_stand_side_by_side_even_with_the_same_file_names(cli):
    saved("old/run.json", timed(median=1))
    saved("new/run.json", timed(median=4), day=2)
    assert table(cli, "old", "new")[:2] == (["torch:cpu (old)", "torch:cpu (new)"], [[1, 4]])
    assert table(cli, "old/run.json", "new/run.json")[0][1] == "torch:cpu (new/run.json)"
    assert cli.json("compare", "old", "new", "--baseline", "torch")[1]["baseline"] == 0


def test_runs_with_no_case_in_common_fill_one_column(cli):
    files = [saved(f"{case}.json", timed(median=1, case=case)) for case in "ab"]
    assert table(cli, *files)[:2] == (["torch:cpu"], [[1], [1]])


def test_rows_keep_the_suites_order_where_the_first_target_lacks_a_case(cli):
    results = [timed(case="a"), timed("jax", case="b"), timed(case="c")]
    rows = cli.json("compare", saved("run.json", *results))[1]["rows"]
    assert [row["case"] for row in rows] == ["a", "b", "c"]


def nightly(make):
    """A renamed runner: an old commit, three repeats of the newest, and then a pull request."""
    nights = [(9, at("c1")), (1, at("c2")), (2, at("c2")), (6, at("c2")), (50, at("c3", "pr"))]
    for day, (ms, revision) in enumerate(nights, 1):
        saved(f"runs/{day}.json", make(ms / 1000), day=day, **on(f"ci{day}"), **revision)


def test_a_folder_merges_only_repeats_of_the_main_branch(cli):
    nightly(lambda seconds: timed(median=seconds))
    _, values, notes = table(cli, "runs")
    assert values == [[0.002]]
    for words in ("1 of 5 runs", "4 host names", "1 earlier result"):
        assert words in notes
    assert "median of up to 3 runs" in said(cli, "compare", "runs")
    _, values, notes = table(cli, "runs", "runs/5.json")
    assert (values, "main branch" in notes) == ([[0.002, 0.05]], False)
    assert "(branch=pr, commit=c3)" in said(cli, "compare", "runs", "runs/5.json")


def test_the_newest_failure_stands_for_its_series(cli):
    saved("runs/1.json", timed())
    saved("runs/2.json", bare(status="wrong"), timed(case="other"), day=2)
    assert cli.json("compare", "runs")[1]["rows"][0]["cells"][0]["status"] == "wrong"


def test_advise_takes_the_same_results(cli):
    nightly(bench)
    advice = cli.json("advise", "runs", "--workload", "yolo", *NEED)[1]
    assert [(o["run"], o["twins"]) for o in advice["options"]] == [("3", 1)]
    for words in ("1 of 5 runs", "4 host names", "1 earlier result", "up to 3 runs"):
        assert words in " ".join(advice["notes"])


def test_a_renamed_runner_is_no_fleet(cli):
    nightly(lambda seconds: timed(median=seconds))
    verdict = cli.json("outliers", "runs")[1]
    assert (verdict["runs"], verdict["nodes"]) == (4, 1)
    for words in ("1 of 5 runs", "4 host names", "earlier results"):
        assert words in said(cli, "outliers", "runs")
    assert cli.json("outliers", *(f"runs/{day}.json" for day in range(1, 6)))[1]["nodes"] == 5


def page(cli, *arguments):
    return cli("report", *arguments, "-o", "-")[1].replace("<wbr>", "")


@pytest.mark.parametrize("field", ["tags", "software"])
def test_runs_that_a_heading_tells_apart_are_never_merged(cli, field):
    saved("runs/1.json", bench(0.009), **{field: {"cuda": "12"}})
    saved("runs/2.json", bench(0.001), day=2, **{field: {"cuda": "13"}})
    _, values, notes = table(cli, "runs")
    assert (values, "Left out 1 earlier result" in notes) == ([[0.001]], True)
    assert "<span>1.00 ms</span>" in page(cli, "runs/1.json", "runs/2.json")
    assert cli.json("advise", "runs", "--workload", "yolo", *NEED)[1]["options"][0]["run"] == "2"


def test_a_named_pull_request_counts_in_the_report_as_in_advise(cli):
    nightly(bench)
    assert "<span>2.00 ms</span>" in page(cli, "runs")
    advice = cli.json("advise", "runs", "runs/5.json", "--workload", "yolo", *NEED)[1]
    assert [(o["run"], o["twins"]) for o in advice["options"]] == [("5", 1)]
    both = page(cli, "runs", "runs/5.json")
    assert "newest counts: here from pr." in both
    assert "are not of the main branch" not in both
    assert 'id="fleet"' not in both


def test_a_history_that_a_pattern_names_is_one_folder_but_for_its_columns(cli):
    files = [
        saved(f"{n}.json", timed(median=n), day=n, **on(f"ci{n}"), **at(f"c{n}", branch))
        for n, branch in enumerate(["main"] * 9 + ["pr"], 1)
    ]
    verdict = cli.json("outliers", *files)[1]
    assert (verdict["runs"], verdict["nodes"]) == (9, 1)
    assert verdict["notes"][0].startswith("10 files, taken as one folder: Left out 1 of 10 runs")
    assert "The 9 host names" in page(cli, *files)
    assert table(cli, *files)[1] == [list(range(1, 11))]


def test_hosts_that_have_a_folder_each_are_the_same_machines_in_every_command(cli):
    for day, host in enumerate("abc", 1):
        saved(f"{host}/{host}.json", timed(median=day), day=day, **on(host), **at(f"c{day}"))
    assert cli.json("outliers", *"abc")[1]["nodes"] == 3
    assert "the median of 3 like machines" in page(cli, *"abc")
    assert 'id="fleet"' in page(cli, *"abc")


def test_a_node_on_another_branch_is_still_judged(cli):
    for n in range(4):
        result, branch = (timed(), "main") if n else (bare(status="wrong"), None)
        saved(f"runs/{n}.json", result, tags={"node": f"n{n}"}, **on(f"n{n}"), **at("c1", branch))
    status, verdict = cli.json("outliers", "runs")
    assert (status, [(f["node"], f["kind"]) for f in verdict["findings"]]) == (1, [("n0", "wrong")])


def test_the_reports_fleet_says_which_runs_it_left_out(cli):
    for n in range(3):
        saved(f"runs/{n}.json", timed(), **on(f"n{n}"), **at("c1", "main" if n else "pr"))
    (note,) = cli.json("outliers", "runs")[1]["notes"]
    assert note in page(cli, "runs")


def network(mark, parameters, batch=1, precision="fp32", flops=None):
    return replace(
        bench(0.001, precision=precision, fingerprint=mark),
        case=f"model.onnx(batch={batch})/{precision}",
        workload="model.onnx",
        params={"batch": batch},
        work=Work(parameters=parameters, flops=(flops or 2 * parameters) * batch, items=batch),
    )


@pytest.mark.parametrize(
    ("second", "paths", "words"),
    [
        (9000, ("/x/cats/", "/x/dogs/"), ["cats/model.onnx", "dogs/model.onnx"]),
        (9000, ("", ""), ["1,000 parameters", "9,000 parameters"]),
        (1000, ("", ""), ["measured 2026-12-01", "measured 2026-12-02"]),
    ],
)
def test_compare_shows_both_networks_of_one_name(cli, second, paths, words):
    for day, (size, path) in enumerate(zip((1000, second), paths, strict=True), 1):
        settings = Settings(selection=Selection(what=f"{path}model.onnx"))
        saved(f"runs/{day}.json", network(f"f{day}", size), day=day, settings=settings)
    assert [row["work"] for row in cli.json("compare", "runs")[1]["rows"]] == words
    assert all(f"[{each}]" in said(cli, "compare", "runs") for each in words)
    assert f"the same name: model.onnx(batch=1)/fp32, {words[0]}." in page(cli, "runs")


@pytest.mark.parametrize("other", [{}, {"batch": 8}, {"precision": "int8"}])
def test_advise_never_ranks_two_networks_as_one(cli, other):
    saved("runs/a.json", network("aa", 1000), network("ab", 1000, batch=4), **on("a"))
    saved("runs/b.json", network("bb", 9000, **other), **on("b", "xeon"))
    status, _, err = cli("advise", "runs", "--workload", "model.onnx", *NEED)
    assert status == 2
    assert "aa (1,000 parameters), bb (9,000 parameters)" in " ".join(err.split())
    advice = cli.json("advise", "runs", "--workload", "aa", "--rate", "2000", "--p99", "1s")[1]
    assert [(o["run"], o["max_batch"]) for o in advice["options"]] == [("a", 4)]


@pytest.mark.parametrize("path", ["cats/model.onnx", "./cats/model.onnx", "/x/cats/model.onnx"])
def test_advise_takes_the_network_whose_path_is_given(cli, path):
    files = [("a", "/x/cats", 1000), ("b", "/x/dogs", 9000), ("c", "/copy", 1000)]
    for host, folder, size in files:
        settings = Settings(selection=Selection(what=f"{folder}/model.onnx"))
        saved(f"runs/{host}.json", network(str(size), size), settings=settings, **on(host, host))
    advice = cli.json("advise", "runs", "--workload", path, *NEED)[1]
    assert sorted(option["run"] for option in advice["options"]) == ["a", "c"]
    assert cli("advise", "runs", "--workload", "birds/model.onnx", *NEED)[0] == 2


def test_compare_names_the_network_of_every_row(cli):
    saved("runs/a.json", network("aa", 1000), network("ab", 1000, batch=4))
    saved("runs/b.json", network("bb", 9000, batch=8))
    works = [row["work"] for row in cli.json("compare", "runs")[1]["rows"]]
    assert works == ["1,000 parameters", "1,000 parameters", "9,000 parameters"]


def test_flops_tell_networks_apart_only_at_equal_dimensions(cli):
    short, long = network("a", 1000), network("b", 1000, precision="fp16", flops=8000)
    works = [row["work"] for row in cli.json("compare", saved("a.json", short, long))[1]["rows"]]
    assert works == ["2,000 FLOPs", "8,000 FLOPs"]
    file = saved("b.json", short, replace(long, params={"length": 512}))
    assert [row["work"] for row in cli.json("compare", file)[1]["rows"]] == [None, None]


def test_one_network_is_ranked_across_precisions_and_batches(cli):
    saved("runs/a.json", network("a", 1000), **on("a"))
    saved("runs/b.json", network("b", 1000, batch=8, flops=1500), **on("b", "xeon"))
    saved("runs/c.json", network("c", 1100, precision="int8", flops=2000), **on("c", "arm"))
    assert len(cli.json("advise", "runs", "--workload", "model.onnx", *NEED)[1]["options"]) == 3


def test_warnings_stay_beside_the_figure(cli):
    saved("runs/1.json", bench(0.001, warnings=BUSY[:1]))
    saved("runs/2.json", bench(0.001, warnings=BUSY[1:]), day=2)
    (cell,) = cli.json("compare", "runs")[1]["rows"][0]["cells"]
    assert cell["warnings"] == ["other-load", "noisy"]
    assert said(cli, "compare", "runs").count("1.000× marked other-load, noisy") == 2
    assert "(1.000×) other-load, noisy" in said(cli, "compare", "runs", "--format", "markdown")
    advice = cli.json("advise", "runs/2.json", "--workload", "yolo", *NEED)[1]
    assert advice["options"][0]["labels"] == ["noisy"]


def test_a_slow_node_that_was_busy_is_said_to_be(cli):
    for n in range(8):
        result = timed(median=1 + n / 1000) if n else timed(median=2, warnings=BUSY)
        saved(f"runs/{n}.json", result, **on(f"n{n}"))
    (finding,) = cli.json("outliers", "runs")[1]["findings"]
    assert finding["warnings"] == ["other-load", "noisy"]
    assert "marked other-load, noisy" in said(cli, "outliers", "runs")
