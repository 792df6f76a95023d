"""`--relative-to`, and `compare` agreeing with a run's own table."""

import pytest
from msgspec.structs import replace

from flopwatt.analysis.summary import summarize
from flopwatt.schema.result import Ran, Round, Throughput
from flopwatt.schema.run import Machine, Selection, Settings
from support.records import bare
from support.saved import measured, saved

COMMANDS = pytest.mark.parametrize("command", ["show", "compare"])
ANSWER = "impl=mine is 1.31× slower than impl=lib on torch:cpu (±"


def case(impl, n=8):
    params = {"n": n, "impl": impl}
    return {"case": f"op(n={n},impl={impl})/fp32", "params": params, "fingerprint": f"{n}{impl}"}


def op(impl, seconds, n=8, **fields):
    return measured(seconds, **case(impl, n), **fields)


def answer(cli, *arguments):
    status, out, _ = cli(*arguments)
    assert status == 0
    return " ".join(out.split("\n\n")[-1].split())


@COMMANDS
def test_the_output_ends_in_the_answer(cli, command):
    run = saved("a.json", op("mine", 1.31), op("lib", 1.0))
    asked = command, run, "--relative-to", "impl=lib"
    assert answer(cli, *asked).startswith(ANSWER)
    assert "is 1.31× slower than" in answer(cli, *asked, "--format", "markdown")
    (row,) = cli.json(*asked)[1]["relative"]["rows"]
    assert (row["setting"], row["verdict"]) == ("impl=mine", "slower")
    assert 1 < row["low"] < row["ratio"] == pytest.approx(1.31)
    assert row["ratio"] < row["high"]


def test_show_takes_the_saved_setting_unless_told_another(cli):
    settings = Settings(relative_to="impl=lib")
    run = saved("a.json", op("mine", 1.31), op("lib", 1.0), settings=settings)
    assert answer(cli, "show", run).startswith(ANSWER)
    other = "show", run, "--relative-to", "impl=mine"
    assert answer(cli, *other).startswith("impl=lib is 1.31× faster than impl=mine")
    assert cli.json(*other)[1]["settings"]["relative_to"] == "impl=lib"


@COMMANDS
@pytest.mark.parametrize(
    ("reference", "fields", "setting"),
    [
        (
            "precision=fp32",
            {"case": "gemm(m=512,n=512,k=512)/bf16", "precision": "bf16"},
            "precision=bf16",
        ),
        ("kernel=default", {"options": {"kernel": "mine"}}, "kernel=mine"),
        ("torch.mode=default", {"options": {"mode": "compile"}}, "mode=compile"),
        ("cache=warm", {"options": {"cache": "cold"}}, "cache=cold"),
    ],
)
def test_a_precision_or_an_option_can_be_the_reference(cli, command, reference, fields, setting):
    # conv2d has a parameter with the name of an option.
    shared = {"params": {"kernel": 3}}
    run = saved("a.json", measured(2.0, **shared), measured(1.0, **shared, **fields))
    said = answer(cli, command, run, "--relative-to", reference)
    assert said.startswith(f"{setting} is 2.00× faster than {reference} on torch:cpu (±")


@COMMANDS
def test_a_value_that_the_id_leaves_out_is_known_from_the_sweep(cli, command):
    settings = Settings(selection=Selection(params={"impl": ("mine", "lib")}))
    mine = measured(1.31, case="op(n=8)/fp32", params={"n": 8})
    run = saved("a.json", mine, op("lib", 1.0), settings=settings)
    assert answer(cli, command, run, "--relative-to", "impl=lib").startswith(ANSWER)


@COMMANDS
@pytest.mark.parametrize("value", ["lib", "default"])
def test_a_recorded_default_is_known_by_its_name(cli, command, value):
    lib = measured(1.0, case="op(n=8)/fp32", params={"n": 8}, defaults={"impl": "lib"})
    run = saved("a.json", op("mine", 1.31), lib)
    said = answer(cli, command, run, "--relative-to", f"impl={value}")
    assert said.startswith(ANSWER.replace("lib", value))
    said = answer(cli, command, run, "--relative-to", "impl=mine")
    assert said.startswith("impl=lib is 1.31× faster")


@COMMANDS
def test_several_cases_are_counted_and_the_rest_explained(cli, command):
    mine = {1: 1.5, 2: 2.0, 3: 0.5, 4: 1.0}
    run = saved(
        "a.json",
        *(op("mine", seconds, n, ran=Ran(unchecked=True)) for n, seconds in mine.items()),
        *(op("lib", 1.0, n) for n in (*mine, 6)),
        op("mine", 1.0, 5),
        bare(status="wrong", **case("mine", 6)),
    )
    asked = command, run, "--relative-to", "impl=lib"
    assert answer(cli, *asked) == (
        "impl=mine against impl=lib on torch:cpu, of 4 cases: 1.50× to 2.00× slower in 2; "
        "2.00× faster in 1; tied in 1 [impl=mine: unchecked]."
    )
    out = cli(*asked)[1]
    assert "op(n=5,impl=mine)/fp32" in out.partition("No counterpart for ")[2].split("\n")[0]
    assert "op(n=6,impl=mine)/fp32: wrong on torch:cpu." in out


@COMMANDS
def test_an_answer_from_one_of_several_cases_names_it(cli, command):
    targets = {1: "torch", 2: "jax"}
    results = (
        op(k, s, n, backend=targets[n]) for n in targets for k, s in (("mine", 2), ("lib", 1))
    )
    said = answer(cli, command, saved("a.json", *results), "--relative-to", "impl=lib")
    assert "than impl=lib on jax:cpu, in op(n=2,impl=mine)/fp32 (±" in said


@COMMANDS
def test_a_tie_gives_its_ratio_and_what_disturbed_both_sides(cli, command):
    run = saved("a.json", *(op(k, 1.0, warnings=("other-load: x",)) for k in ("mine", "lib")))
    assert answer(cli, command, run, "--relative-to", "impl=lib") == (
        "impl=mine is tied with impl=lib on torch:cpu (ratio 1.000 ±1%) [both: other-load]."
    )


@COMMANDS
def test_a_row_says_whose_each_warning_is(cli, command):
    mine = op("mine", 2.0, warnings=("other-load: x", "unsettled: x"))
    run = saved("a.json", mine, op("lib", 1.0, warnings=("other-load: x", "thermal: x")))
    out = cli(command, run, "--relative-to", "impl=lib", "--format", "markdown")[1]
    assert "| other-load (both), unsettled, thermal (reference) |" in out


@COMMANDS
def test_one_round_gives_no_verdict(cli, command):
    run = saved("a.json", op("mine", 2.0, rounds=1), op("lib", 1.0, rounds=1))
    assert "may be 2.00× slower" in answer(cli, command, run, "--relative-to", "impl=lib")


@COMMANDS
@pytest.mark.parametrize(
    ("reference", "listed"), [("iml=lib", "n, impl, precision."), ("impl=blas", "mine, lib.")]
)
def test_an_unknown_name_or_value_lists_those_there_are(cli, command, reference, listed):
    run = saved("a.json", op("mine", 1.31), op("lib", 1.0))
    status, out, error = cli(command, run, "--relative-to", reference)
    assert (status, out) == (2, "")
    assert f"Choose from: {listed}" in error


def test_compare_finds_a_counterpart_in_another_run_but_not_on_another_machine(cli):
    mine = saved("a.json", op("mine", 1.31))
    lib = saved("b.json", op("lib", 1.0), day=2)
    far = saved("c.json", op("lib", 1.0), machine=Machine(host="far", hardware="other"))
    assert answer(cli, "compare", mine, lib, "--relative-to", "impl=lib").startswith(ANSWER)
    assert answer(cli, "compare", mine, far, "--relative-to", "impl=lib").startswith("Nothing")
    assert cli("compare", mine, lib, "--relative-to", "impl=lib", "--baseline", "A")[0] == 2


def test_compare_puts_the_ratio_in_the_cell_for_any_metric(cli):
    def rate(calls):
        return Throughput(calls_per_s=calls, calls_per_s_low=calls - 1, calls_per_s_high=calls + 1)

    results = (replace(op(k, 1.0), throughput=rate(n)) for k, n in (("mine", 10), ("lib", 20)))
    asked = "--relative-to", "impl=lib", "--metric", "throughput"
    matrix = cli.json("compare", saved("a.json", *results), *asked)[1]
    assert [row["cells"][0]["ratio"] for row in matrix["rows"]] == [2, None]
    (row,) = matrix["relative"]["rows"]
    assert (row["low"], row["high"]) == pytest.approx((19 / 11, 21 / 9))


@pytest.mark.parametrize("baseline", ["torch", "jax"])
def test_compare_of_one_run_has_that_runs_ratio(cli, baseline):
    def drifting(backend, factors):
        times = [drift * factor for drift, factor in zip((1, 2, 3, 4, 5), factors, strict=True)]
        rounds = tuple(Round(count=9, median_s=t, group=n) for n, t in enumerate(times))
        return summarize(bare(backend, rounds=rounds))

    run = saved("a.json", drifting("torch", [1] * 5), drifting("jax", [1.2, 1.2, 1.23, 1.2, 1.2]))
    (rival,) = cli.json("show", run)[1]["summary"]["fastest"][0]["rivals"]
    torch, jax = cli.json("compare", run, "--baseline", baseline)[1]["rows"][0]["cells"]
    assert jax["low"] < torch["high"]
    assert rival["verdict"] == "slower"
    assert jax["ratio"] / torch["ratio"] == pytest.approx(rival["ratio"])
    assert (jax if baseline == "torch" else torch)["distinct"]


@pytest.mark.parametrize("baseline", ["torch", "jax"])
def test_compare_calls_a_pair_with_the_best_as_the_table_does(cli, baseline):
    """The rivals that are surely slower leave the last one a narrower interval."""
    scatter = {"torch": (0, 0, 0), "jax": (0.01, 0, -0.01)}
    slow = ("numpy", "onnxruntime", "openvino")

    def result(backend, seconds):
        times = (seconds * (1 + each) for each in scatter.get(backend, (0, 0.01, -0.01)))
        rounds = tuple(Round(count=9, median_s=t, group=n) for n, t in enumerate(times))
        return summarize(bare(backend, rounds=rounds))

    verdicts = set()
    for gap in range(2, 40, 2):
        pair = result("torch", 1), result("jax", 1 + gap / 400)
        run = saved("a.json", *pair, *(result(backend, 5) for backend in slow))
        verdict = cli.json("show", run)[1]["summary"]["fastest"][0]["rivals"][0]["verdict"]
        cells = cli.json("compare", run, "--baseline", baseline)[1]["rows"][0]["cells"]
        assert cells[baseline == "torch"]["distinct"] == (verdict == "slower")
        verdicts.add(verdict)
    assert verdicts == {"tied", "slower"}


@COMMANDS
def test_many_cases_with_no_counterpart_share_a_line(cli, command):
    run = saved("a.json", op("mine", 1.31), *(op("lib", 1.0, n) for n in range(8, 20)))
    out = " ".join(cli(command, run, "--relative-to", "impl=lib")[1].split())
    assert "No counterpart for op(n=9,impl=lib)/fp32, op(n=10," in out
    assert "and 8 more." in out
