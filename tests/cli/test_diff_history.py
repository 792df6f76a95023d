"""`flopwatt diff STORE --history`."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.schema.power import Energy
from flopwatt.schema.result import Throughput
from flopwatt.schema.run import Git
from support.nights import commit, night, nights
from support.records import CASE, bare, save, timed

STEP = [5] * 10 + [6] * 10


def folder(runs):
    Path("nights").mkdir()
    for number, run in enumerate(runs):
        save(Path("nights", f"{number}.json"), run)
    return "nights"


def series(cli, *flags, source="nights"):
    status, history = cli.json("diff", source, "--history", *flags)
    assert status == 0
    return history["series"]


def text(cli, *flags):
    status, out, _ = cli("diff", "nights", "--history", *flags)
    assert status == 0
    return " ".join(out.split())


def test_a_step_has_its_size_its_commits_and_the_runtime_that_changed(cli):
    versions = [{"torch": "2.9", "jax": "1"}] * 10 + [{"torch": "2.10", "jax": "2"}] * 10
    folder(
        night(n, timed(median=ms / 1000), timed("jax"), software=versions[n])
        for n, ms in enumerate(STEP)
    )
    torch, jax = series(cli)
    (step,) = torch["steps"]
    assert [step[side]["commit"] for side in ("last_before", "first_after")] == [
        commit(9),
        commit(10),
    ]
    assert [step["before"], step["after"], step["ratio"]] == pytest.approx([0.005, 0.006, 1.2])
    assert step["differences"] == [{"name": "torch", "base": "2.9", "new": "2.10"}]
    assert (torch["machine"], jax["steps"]) == ("20 hosts", [])
    answer = text(cli).partition("1 step in 1 of 2 series: 1 worse, 0 better.")[2]
    assert "c009000000..c010000000, torch 2.9 → 2.10" in answer
    assert answer.endswith("20.0% slower.")
    assert "| 5.00 ms | 6.00 ms |" in text(cli, "--format", "markdown").replace("\\", "")


def test_a_store_and_a_folder_agree(cli):
    Path("store").mkdir()
    assert cli("publish", folder(nights([*STEP, "wrong"])), "store")[0] == 0
    assert series(cli, source="store") == series(cli)


def test_a_pull_request_has_a_line_of_its_own_and_no_part_in_the_answer(cli):
    pulls = [night(n + 0.5, timed(median=1), branch="fix") for n in range(4, 10)]
    folder([*nights([5] * 10), *pulls, night(11, bare(status="wrong"), branch="fix")])
    main, fix = series(cli)
    assert (main["runs"], main["steps"], main["failures"]) == (10, [], [])
    assert (fix["branch"], fix["too_short"], fix["on_main_branch"]) == ("fix", True, False)
    assert text(cli).endswith("No step in 1 series.")
    assert "leaves out 1 series of fix" in text(cli)
    assert "Still failing" in text(cli, "--base-tag", "branch=fix")


def test_failed_nights_are_failures_even_without_a_fingerprint(cli):
    known = {"fingerprint": "f1", "device_name": "H100"}
    folder(
        night(n, bare(status="crashed") if n in (0, 4, 11, 12) else timed(**known))
        for n in range(13)
    )
    (line,) = series(cli)
    assert [(f["runs"], f["ongoing"]) for f in line["failures"]] == [(1, 0), (1, 0), (2, 1)]
    assert line["failures"][-1]["last_ok"]["commit"] == commit(10)
    assert text(cli).endswith("has failed since 2026-01-12 02:00 (crashed).")


def test_other_work_under_one_name_is_another_series(cli):
    folder(night(n, timed(median=ms, fingerprint=f"f{ms}")) for n, ms in enumerate(STEP))
    assert [(line["runs"], line["steps"]) for line in series(cli)] == [(10, [])] * 2
    assert "1 series gave way to another fingerprint" in text(cli)


def test_a_replaced_series_says_nothing_of_now(cli):
    old = [night(n, timed(median=ms, fingerprint="a")) for n, ms in enumerate(STEP)]
    folder([*old, night(20, bare(status="wrong")), night(21, timed(fingerprint="b"))])
    said = text(cli)
    assert "Too short to tell: 1 more." in said and "none is failing now" in said
    assert "than at first" not in said


def test_a_dropped_target_is_named(cli):
    folder(night(n, timed(), *[timed("jax")] * (n < 9)) for n in range(10))
    assert f"same suite: {CASE} on jax:cpu." in text(cli)


def test_a_step_that_was_undone_is_said_to_be(cli):
    folder(nights([*STEP, *[5] * 10]))
    assert text(cli).endswith("No series is on a worse level now than at first.")


def measured(order, dated):
    """A night for each of these commits, of which the tenth and later are slow."""
    for n, number in enumerate(order):
        made = night(number - 50).started if number in dated else None
        git = Git(commit=commit(number), branch="main", committed=made)
        yield replace(night(n, timed(median=STEP[number])), git=git)


@pytest.mark.parametrize(
    ("order", "dated"),
    [
        ([*range(20), 3, 4, 5, 6], ()),
        (range(19, -1, -1), range(20)),
        ([*range(8), 19, 13, 10, 8, 9, 11], range(8, 20)),
    ],
    ids=["reruns", "newest first", "bisected after undated runs"],
)
def test_runs_are_placed_by_their_commits(cli, order, dated):
    folder(measured(order, dated))
    ((step,),) = (line["steps"] for line in series(cli))
    assert (step["last_before"]["commit"], step["first_after"]["commit"]) == (commit(9), commit(10))
    assert "out of turn" in text(cli) and text(cli).endswith("20.0% slower.")


def test_machines_that_run_side_by_side_are_named_and_kept_apart(cli):
    folder([*nights(STEP, host="slow"), *(night(n + 0.01, timed(), host="ok") for n in range(20))])
    assert [(s["machine"], len(s["steps"])) for s in series(cli)] == [("slow", 1), ("ok", 0)]
    assert text(cli).endswith("on torch:cpu, machine slow, 20.0% slower.")


def test_the_threshold_hides_a_step_but_not_the_sum_of_many(cli):
    folder(nights([5] * 10 + [6] * 10 + [7] * 10))
    (line,) = series(cli, "--threshold", "25%")
    assert (line["steps"], line["drift_ratio"]) == ([], pytest.approx(1.4))
    assert "drifted 40.0% slower" in text(cli, "--threshold", "25%")


def test_a_change_in_the_last_run_is_named_but_is_no_step(cli):
    folder(nights([5] * 10 + [15]))
    assert "No step in 1 series. Worse in the latest runs" in text(cli)
    assert text(cli).endswith("3.00× slower.")


def test_less_throughput_is_worse(cli):
    folder(night(n, timed(throughput=Throughput(calls_per_s=30 / ms))) for n, ms in enumerate(STEP))
    (line,) = series(cli, "--metric", "throughput")
    assert line["steps"][0]["ratio"] == pytest.approx(1.2)
    assert "16.7% slower" in text(cli, "--metric", "throughput")


def test_energy_of_another_scope_is_no_step(cli):
    spent = [Energy(joules_per_call=ms, scope="device" if ms == 5 else "system") for ms in STEP]
    folder(night(n, timed(energy=energy)) for n, energy in enumerate(spent))
    assert "Left out 10 figures" in text(cli, "--metric", "energy")
    assert text(cli, "--metric", "energy").endswith("No step in 1 series.")


def test_a_warning_follows_its_step(cli):
    folder(
        night(n, timed(median=ms, warnings=("other-load: busy",) * (ms > 5)))
        for n, ms in enumerate(STEP)
    )
    assert "other-load only after" in text(cli)


def test_runs_and_targets_can_be_chosen(cli):
    folder(night(n, timed(median=ms), timed("jax")) for n, ms in enumerate(STEP))
    assert [line["backend"] for line in series(cli, "--base-target", "JAX")] == ["jax"]
    assert text(cli, "--base-runs", "7").endswith("needs 8 runs, and the longest has 7.")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "Missing argument NEW"),
        ("--history nights/0.json", "takes no NEW"),
        ("--history --strict --junit x.xml", "takes no --strict or --junit"),
        ("--history --allow-missing", "takes no --allow-missing"),
        ("--history --new-target torch", "--base-target"),
        ("--history --base-target tor", "torch:cpu"),
        ("--history --base-tag branch=x", "None of the 2 runs"),
        ("--history --metric energy", "has a figure for energy"),
    ],
)
def test_what_makes_no_sense_is_refused(cli, flags, cause):
    status, out, err = cli("diff", folder(nights([5, 5])), *flags.split())
    assert (status, out) == (2, "")
    assert cause in " ".join(err.split())
