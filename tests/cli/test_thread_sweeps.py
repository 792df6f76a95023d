"""`--threads 1,2,4`: its plan, its answer, and its results beside those of runs with one count."""

import csv
import io
import warnings
from dataclasses import replace as changed
from pathlib import Path

import pytest
from msgspec.structs import replace

import flopwatt
from flopwatt.analysis.answer import summary_of
from flopwatt.analysis.roofline import DeviceLimits, device_roofs, place
from flopwatt.backends.base import Device
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.matrix import with_threads
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.roofs import roof_cases, roof_items
from flopwatt.core.plan.slow import skip_slow
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.results import blank
from flopwatt.core.runner.resume import request_of
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status, Throughput, Work
from flopwatt.schema.run import Machine, Selection, Settings
from flopwatt.store.keys import key_of
from support.nights import night
from support.records import run_of, save
from support.saved import measured

CPU = Device(slot="cpu")
MACHINE = Machine(host="h", hardware="epyc", memory_bytes=2**36, cache_bytes=2**25)


def at(threads, ms, **fields):
    return measured(ms / 1000, options={"threads": str(threads)}, **fields)


def swept(day, times, rounds=7, **fields):
    """`times` has the milliseconds at each count."""
    results = (at(threads, ms, rounds=rounds) for threads, ms in times.items())
    return night(day, *results, settings=Settings(thread_sweep=tuple(times)), **fields)


def plain(day, threads, ms, **fields):
    return night(day, measured(ms / 1000), settings=Settings(threads=threads), **fields)


def lay_out(*runs):
    for run in runs:
        for path in (Path(f"folder/{run.id}.json"), Path("store", key_of(run))):
            path.parent.mkdir(parents=True, exist_ok=True)
            save(path, run)


def item_of(what, **params):
    (case,) = expand(Selection(what=what, params=params, precisions=("fp32",))).cases
    return Item(case=case, target=Target(backend="torch", device=CPU))


@pytest.mark.parametrize(
    ("given", "threads", "sweep"),
    [(None, None, ()), (2, 2, ()), ([2, 2], 2, ()), ([4, 1, 2, 1], None, (1, 2, 4))],
)
def test_only_several_counts_are_a_sweep(given, threads, sweep):
    request = Request(selection=Selection()).with_threads(given)
    assert (request.threads, request.thread_sweep) == (threads, sweep)


@pytest.mark.parametrize("given", [[], [1, 0], [1, 2.5], "1,2", [1, 5000], range(1, 66)])
def test_bad_counts_are_refused(given):
    with pytest.raises(UserError, match=r"(?i)threads"):
        flopwatt.run("gemm", threads=given)


@pytest.mark.parametrize(
    ("command", "text", "said"),
    [
        ("run", "1,", "not a whole number"),
        ("run", "1,0", "from 1 to 4096"),
        *((name, "1,2", "takes one count") for name in ("soak", "ab", "fleet")),
    ],
)
def test_a_list_that_cannot_be_used_is_refused(cli, command, text, said):
    status, _, err = cli(command, "gemm", "--threads", text)
    assert status == 2 and said in " ".join(err.split())


def test_the_count_is_in_the_result_and_not_in_what_a_backend_reads():
    item = replace(item_of("softmax"), options={"mode": "compile"})
    items = with_threads([item], (1, 4))
    assert [(i.threads, i.options) for i in items] == [(n, {"mode": "compile"}) for n in (1, 4)]
    results = [blank(each, Outcome(status=Status.OK)) for each in items]
    assert [r.options for r in results] == [{"mode": "compile", "threads": n} for n in "14"]
    assert [r.identity for r in results] == [i.identity for i in items]
    assert with_threads([item], (4,))[0].identity == item.identity
    with pytest.raises(UserError, match=r"torch\.threads"):
        with_threads([replace(item, options={"threads": "2"})], (1, 4))


def test_each_count_is_judged_too_slow_by_itself():
    items = with_threads([item_of("gemm", m=(4096,), n=(4096,), k=(4096,))], (1, 8))
    one, eight = skip_slow(items, MACHINE, by_hand=False)
    assert one.skip.endswith("--threads 1`") and eight.skip is None


def test_a_model_gets_roofs_at_each_count():
    item = item_of("softmax")
    items = with_threads([replace(item, case=replace(item.case, wants_roofs=True))], (1, 16))
    added = roof_items(roof_cases(expand), items, MACHINE, 16)
    squares = [(i.threads, i.case.params["m"]) for i in added if i.case.params.get("m", 1) > 1]
    assert squares == [(1, 1024), (16, 2048)]
    assert len({item.identity for item in added}) == len(added) == 6


def test_a_result_stands_under_the_roofs_of_its_own_count():
    def result(threads, workload, per_s, work):
        found = at(threads, 1, case=workload, workload=workload, work=work)
        return replace(found, throughput=Throughput(calls_per_s=per_s))

    stream, light = Work(flops=0, bytes=10**9), Work(flops=0, bytes=10**8)
    results = [result(n, "copy", 10 * n, stream) for n in (1, 4)]
    results += [result(n, "relu", 50 * n, light) for n in (1, 4)]
    limits = DeviceLimits("cpu", cache_bytes=2**20)
    assert [r.roofline.share for r in place(results, [limits] * 4)[2:]] == [0.5, 0.5]
    roofs = device_roofs(results, {r.identity: limits for r in results}, MACHINE)
    assert [(roof.threads, roof.per_s) for roof in roofs] == [(1, 1e10), (4, 4e10)]


def test_a_resumed_run_keeps_its_sweep():
    settings = Settings(selection=Selection(), thread_sweep=(1, 2), plan_digest="d")
    earlier, asked = run_of(settings=settings), Request(selection=Selection(), energy=False)
    for same in (asked, asked.with_threads([2, 1])):
        assert request_of(earlier, same, Path("a.json")).thread_sweep == (1, 2)
    with pytest.raises(UserError, match="began with"):
        request_of(earlier, changed(asked, threads=2), Path("a.json"))


@pytest.mark.parametrize(
    ("times", "rounds", "pays", "said"),
    [
        ({1: 8, 2: 4, 4: 2}, 7, 4, "Use 4 threads: 1 is 4.00× slower (±1%); 2 are 2.00× slower"),
        ({1: 8, 2: 4, 4: 6}, 7, 2, "Use 2 threads: 1 is 2.00× slower (±1%); 4 are 1.50× slower"),
        ({1: 8, 2: 4, 4: 3.9999}, 7, 2, "No gain was shown beyond 2 threads: 1 is 2.00× slower"),
        ({1: 8, 2: 4}, 1, 2, "2 threads may be fastest, but one round cannot tell"),
    ],
)
def test_the_summary_ends_with_how_many_threads_pay(cli, times, rounds, pays, said):
    run = swept(1, times, rounds)
    if 3.9999 in times.values():
        # The rounds of the two must not rise and fall together, or any gap would be sure.
        last = run.results[-1]
        run = replace(run, results=(*run.results[:-1], replace(last, rounds=last.rounds[::-1])))
    out = " ".join(cli("show", save(Path("run.json"), run))[1].split())
    assert said in out.partition("How many threads pay")[2]
    assert [each["threads"] for each in cli.json("show", "run.json")[1]["summary"]["threads"]] == [
        pays
    ]


def test_many_cases_are_counted_and_one_count_has_no_answer(cli):
    results = [at(n, 8 / n if c else n, case=f"c{c}") for c in range(21) for n in (1, 2)]
    run = run_of(*results, settings=Settings(thread_sweep=(1, 2)))
    out = " ".join(cli("show", save(Path("run.json"), run))[1].split())
    assert "Of 21 cases: no gain beyond 2 threads in 20; no gain beyond 1 thread in 1." in out
    assert not summary_of(plain(1, 2, 4), lambda _: ()).threads


def verdicts(cli, base, new):
    status, report = cli.json("diff", base, save(Path("new.json"), new))
    assert not report["differences"]
    return status, {row["options"].get("threads"): row["verdict"] for row in report["rows"]}, report


@pytest.mark.parametrize("base", ["folder", "store"])
def test_baselines_come_from_sweeps_and_single_counts_alike(cli, base):
    lay_out(plain(1, 1, 8), swept(2, {1: 8, 2: 4}), plain(3, 2, 4), plain(4, 8, 1))
    status, rows, report = verdicts(cli, base, plain(9, 2, 6))
    assert (status, rows) == (1, {None: "slower"})
    notes = " ".join(report["notes"])
    assert "latest 2 matching runs" in notes and "2 with other --threads" in notes
    assert "--threads 1, which NEW lacks" in notes
    status, rows, report = verdicts(cli, base, swept(9, {1: 12, 2: 4, 4: 2}))
    assert (status, rows) == (1, {"1": "slower", "2": "same", "4": "new"})
    assert "latest 3 matching runs" in report["notes"][0]


def test_a_named_sweep_is_compared_at_the_counts_of_new(cli):
    save(Path("sweep.json"), swept(1, {1: 8, 2: 4}))
    save(Path("two.json"), plain(1, 2, 4))
    assert verdicts(cli, "sweep.json", plain(2, 2, 4))[:2] == (0, {None: "same"})
    assert verdicts(cli, "two.json", swept(2, {1: 8, 2: 6}))[:2] == (1, {"1": "new", "2": "slower"})
    status, _, err = cli("diff", "sweep.json", save(Path("four.json"), plain(2, 4, 2)))
    assert status == 2 and "counts that both runs have" in " ".join(err.split())


def test_a_history_and_a_report_have_one_line_for_each_count(cli):
    lay_out(*(swept(n, {1: 8, 2: 4}) if n % 2 else plain(n, 2, 4) for n in range(8)))
    series = cli.json("diff", "folder", "--history")[1]["series"]
    assert sorted((s["threads"], s["runs"], s["options"]) for s in series) == [
        (1, 4, {}),
        (2, 8, {}),
    ]
    page = cli("report", "folder", "-o", "-")[1]
    assert "(run threads=1)" in page and "(run threads=2)" in page and "(threads=" not in page


def test_compare_has_one_column_for_each_count(cli):
    lay_out(plain(1, 2, 4, host="a"), swept(2, {1: 8, 2: 4}, host="a"))
    matrix = cli.json("compare", "folder", "--baseline", "threads=1")[1]
    columns = matrix["columns"]
    assert sorted(column["threads"] for column in columns) == [1, 2]
    assert columns[matrix["baseline"]]["threads"] == 1
    rows = cli.json("compare", "folder", "--relative-to", "threads=1")[1]["relative"]["rows"]
    assert [(row["setting"], round(row["ratio"], 2)) for row in rows] == [("threads=2", 0.5)]


def test_a_node_with_one_count_is_a_peer_of_those_that_swept(cli):
    nodes = [swept(1, {1: 8, 2: 4 + n / 500}, host=f"n{n}", id=f"r{n}") for n in range(8)]
    lay_out(*nodes, plain(1, 2, 8, host="slow"))
    status, found = cli.json("outliers", "folder")
    assert (status, [(f["node"], f["kind"]) for f in found["findings"]]) == (1, [("slow", "slow")])


def test_an_export_has_a_row_for_each_count(cli):
    out = cli("export", save(Path("run.json"), swept(1, {1: 8, 2: 4})))[1]
    assert [r["options"] for r in csv.DictReader(io.StringIO(out))] == ["threads=1", "threads=2"]


@pytest.mark.brief
def test_each_count_reaches_its_runtime():
    sizes = dict.fromkeys("mnk", 8)
    flags = {"precision": "fp32", "backend": "numpy", "rounds": 1, "energy": False}
    with warnings.catch_warnings(action="ignore"):  # a machine with one core notes the second
        run = flopwatt.run("gemm", params=sizes, threads=[2, 1], **flags)
    assert (run.settings.threads, run.settings.thread_sweep) == (None, (1, 2))
    assert [(r.options, r.ran.threads) for r in run.results] == [
        ({"threads": "1"}, 1),
        ({"threads": "2"}, 2),
    ]
