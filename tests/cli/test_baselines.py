"""Which runs `diff` chooses, from a folder and from a store of the same files."""

import json
import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from flopwatt.analysis.gate import Gate
from flopwatt.schema import folders
from flopwatt.schema.cautions import Caution
from flopwatt.schema.files import encode_run
from flopwatt.schema.run import Git, Machine, Selection, Settings
from flopwatt.store.bucket import Bucket
from flopwatt.store.keys import key_of
from support.gates import diff
from support.records import bare, run_of, save
from support.saved import measured

START = {"baseline": "start"}


def night(day, threads=4, keyword=None, branch=None, tags=None, **times):
    """Each other argument is a case: its time, its status or its result."""

    def result(case, value):
        if isinstance(value, str):
            return bare(case=case, status=value)
        return measured(value, case=case) if isinstance(value, int | float) else value

    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day)
    return run_of(
        *(result(case, value) for case, value in times.items()),
        id=f"night{day}",
        started=started,
        settings=Settings(threads=threads, selection=Selection(keyword=keyword)),
        git=branch and Git(commit=f"{day:040}", branch=branch),
        tags=tags or {},
    )


def lay_out(history, new):
    for place in ("folder", "store"):
        shutil.rmtree(place, ignore_errors=True)
    for number, run in enumerate(history):
        for path in (Path(f"folder/{number * 7 % 11}-{number}.json"), Path("store", key_of(run))):
            path.parent.mkdir(parents=True, exist_ok=True)
            save(path, run)
    save(Path("new.json"), new)


@pytest.fixture
def judge(cli):
    """The exit status, each case's verdict and the report, on which folder and store must agree."""

    def judged(history, new, *flags):
        lay_out(history, new)
        answers = []
        for base in ("folder", "store"):
            status, out, _ = cli("diff", base, "new.json", "--format", "json", *flags)
            report = json.loads(out or '{"rows": [], "notes": []}')
            answers.append((status, report["rows"], report.get("headline")))
        assert answers[0] == answers[1]
        return status, {row["case"]: row["verdict"] for row in report["rows"]}, report

    return judged


@pytest.mark.parametrize("partial_runs", [1, 7])
@pytest.mark.parametrize(("bbb", "verdict"), [(4.5, "slower"), ("wrong", "broken")])
def test_a_later_run_of_some_cases_does_not_hide_the_others(judge, partial_runs, bbb, verdict):
    history = [night(day, aaa=1, bbb=1) for day in range(3)]
    history += [night(3 + day, keyword="aaa", aaa=1) for day in range(partial_runs)]
    assert judge(history, night(20, aaa=1, bbb=bbb))[:2] == (1, {"aaa": "same", "bbb": verdict})
    assert judge(history, night(20, aaa=1))[1] == {"aaa": "same", "bbb": "missing"}


def test_the_latest_run_of_the_same_command_says_which_cases_are_missing(judge):
    history = [night(day, aaa=1, bbb=1) for day in range(1, 9)]
    new = night(20, keyword="aaa", aaa=1)
    assert judge(history, new)[1] == {"aaa": "same", "bbb": "missing"}
    assert judge([night(0, keyword="aaa", aaa=1), *history], new)[:2] == (0, {"aaa": "same"})


def test_baselines_have_the_threads_of_new(judge):
    single = night(6, threads=1, a=4)
    status, verdicts, report = judge([*(night(d, a=1) for d in range(5)), single], night(9, a=1.8))
    assert (status, verdicts) == (1, {"a": "slower"})
    assert "Left out of BASE: 1 with other --threads." in report["notes"]
    assert judge([single], night(9, a=1.8))[0] == 2


@pytest.mark.parametrize("fact", ["fingerprint", "device_name"])
def test_baselines_are_of_the_series_of_new(judge, fact):
    def of(name, time):
        return measured(time, case="a", **{fact: name})

    history = [night(0, a=of("x", 1)), *(night(day, a=of("y", 9)) for day in range(1, 8))]
    assert judge(history, night(9, a=of("x", 1.5)))[1] == {"a": "slower"}


def test_a_later_trial_of_other_software_is_not_the_baseline(judge):
    old, trial, new = night(1, a=1), night(2, a=3), night(3, a=1.5)
    old, new = (replace(run, software={"torch": "1"}) for run in (old, new))
    _, verdicts, report = judge([old, replace(trial, software={"torch": "2"})], new)
    assert verdicts == {"a": "slower"}
    assert "Left out of BASE: 1 with another torch." in report["notes"]


def test_a_start_keeps_a_gain_but_only_of_its_own_cases(judge):
    history = [night(day, a=2, b=2) for day in range(4)]
    for keyword in (None, "a"):
        start = night(5, keyword=keyword, tags=START, a=1, **({} if keyword else {"b": 2}))
        _, verdicts, report = judge([*history, start], night(9, a=2, b=3))
        assert verdicts == {"a": "slower", "b": "slower"}
        assert report["rows"][0]["ratio"] == pytest.approx(2)


def test_a_gain_that_has_held_is_the_baseline_without_a_start(judge):
    history = [night(day, a=2 if day < 2 else 1) for day in range(5)]
    _, verdicts, report = judge(history, night(9, a=1.5))
    assert verdicts == {"a": "slower"}
    assert "night1 for 1 case, night0 for 1 case" in " ".join(report["notes"])


def test_failed_nights_do_not_erase_a_baseline(judge):
    history = [night(day, a=1, b="crashed" if day else 1) for day in range(8)]
    assert judge(history, night(9, a=1, b=4))[1]["b"] == "slower"


@pytest.mark.parametrize("branch", ["main", "topic"])
def test_pull_requests_are_no_baseline(judge, branch):
    history = [night(0, branch="main", a=1)]
    history += [night(day, branch="topic", a=2) for day in range(1, 7)]
    new = night(9, branch=branch, a=2)
    _, verdicts, report = judge(history, new)
    assert verdicts == {"a": "slower"}
    assert "Left out of BASE: 6 not of the main branch." in report["notes"]
    _, verdicts, report = judge(history, new, "--base-tag", "branch=topic", "--base-runs", 2)
    assert (verdicts, report["base"].split(" on ")[0]) == ({"a": "same"}, "night6 and 1 earlier")


def test_a_main_branch_of_another_name_is_found_without_reading_everything(judge, monkeypatch):
    keys, get = [], Bucket.get
    monkeypatch.setattr(Bucket, "get", lambda self, key: keys.append(key) or get(self, key))
    history = [night(day, branch="develop", a=1) for day in range(60)]
    history.append(night(60, branch="topic", a=2))
    _, verdicts, report = judge(history, night(61, branch="topic", a=2))
    assert verdicts == {"a": "slower"} and "BASE is of develop" in " ".join(report["notes"])
    assert len(keys) < 45


@pytest.mark.parametrize("branch", ["topic", ""])
def test_a_pull_request_that_is_pushed_often_is_not_its_own_baseline(branch):
    def pushed(day, name, time):
        return replace(night(day, a=time), git=Git(commit="f" * 40, branch=name or None))

    history = [pushed(0, "main", 1), *(pushed(day, branch, 1.5) for day in range(1, 31))]
    assert diff(history, pushed(40, branch, 1.5), Gate()).verdict == "fail"


def test_many_runs_of_some_cases_do_not_hide_a_missing_one_in_silence():
    history = [night(0, a=1, b=1), *(night(day, keyword="a", a=1) for day in range(1, 300))]
    assert diff(history[:100], night(300, a=1), Gate()).rows[0].verdict == "missing"
    assert "may go unnoticed" in " ".join(diff(history, night(300, a=1), Gate()).notes)


@pytest.mark.parametrize("last", [{}, {"a": "crashed"}])
def test_a_night_that_measured_nothing_retires_no_case(judge, last):
    found = judge([night(1, a=1, b=1), night(2, **last)], night(3, a=1))
    assert found[:2] == (1, {"a": "same", "b": "missing"})


def test_a_retired_case_and_a_stale_baseline_are_named(judge):
    status, _, report = judge([night(1, a=1, b=1), night(2, a=1)], night(402, a=1))
    notes = " ".join(report["notes"])
    assert status == 0 and "lack: 1, such as b." in notes and "400 days older than NEW" in notes


def test_a_row_says_if_its_failure_began_before_new(judge):
    status, _, report = judge(
        [night(1, a=1, b=1), night(2, a=1, b="wrong")], night(3, a=1, b="wrong")
    )
    assert status == 1
    assert report["rows"][0]["notes"] == ["NEW is wrong", "the latest baseline is wrong"]


def test_a_case_added_last_night_borrows_the_drift_of_the_others(judge):
    def suite(day, level, **added):
        return night(day, **dict.fromkeys("abcd", level), **added)

    history = [*(suite(day, t) for day, t in enumerate((1, 1.1, 0.9, 1.05))), suite(4, 1, e=1)]
    assert judge(history, suite(5, 1.1, e=1.1))[0] == 0
    assert judge(history, suite(5, 1, e=1.1))[1]["e"] == "slower"


def test_an_interrupted_run_stands_in_only_if_it_reached_every_case(cli, judge):
    history = [replace(night(1, a=1), complete=False)]
    assert judge(history, night(9, a=1, b=5))[0] == 2
    assert cli("diff", "folder", save(Path("new.json"), night(9, a=2)))[0] == 1


def test_a_folder_measured_after_new_stands_in_with_its_complete_runs(cli):
    lay_out([night(2, a=1, b=1), replace(night(3, a=1), complete=False)], night(1, a=1, b=2))
    status, report = cli.json("diff", "folder", "new.json")
    assert status == 1 and report["base"].startswith("night2 on")


def test_no_later_run_stands_in_where_an_earlier_one_was_left_out(judge):
    history = [night(1, a=1), night(9, tags={"p": "1"}, a=2)]
    assert judge(history, night(5, a=2), "--base-tag", "p=1")[0] == 2
    assert judge([night(9, threads=1, a=4)], night(5, a=2))[0] == 2


def test_only_the_chosen_files_of_a_folder_are_read(cli, monkeypatch):
    lay_out([night(day, a=1) for day in range(30)], night(40, a=1))
    read, whole = [], folders.read_run_bytes
    monkeypatch.setattr(folders, "read_run_bytes", lambda file: read.append(file) or whole(file))
    assert cli("diff", "folder", "new.json")[0] == 0
    assert len(read) == 5


def test_a_folder_s_files_may_be_saved_in_any_way_but_not_damaged(cli):
    lay_out([night(1, a=1)], night(9, a=2))
    content = json.loads(encode_run(night(2, a=1)))
    file = Path("folder/other.json")
    for text, code in (
        (json.dumps(content, sort_keys=True), "utf-8"),
        (json.dumps(content), "utf-16"),
    ):
        file.write_text(text, encoding=code)
        assert cli.json("diff", "folder", "new.json")[1]["base"].startswith("night2 and 1 earlier")
    file.write_bytes(encode_run(night(0, a=1))[:-40])
    status, _, err = cli("diff", "folder", "new.json", "--base-runs", 1)
    assert (status, "other.json is truncated" in err) == (2, True)


def test_a_folder_of_another_machine_stands_in_and_says_so(cli):
    other = Machine(host="x", hardware="old")
    lay_out([replace(night(day, threads=1, a=1), machine=other) for day in (5, 6)], night(1, a=2))
    status, report = cli.json("diff", "folder", "new.json")
    assert status == 1 and "its runs of quick on old stand in" in " ".join(report["notes"])


@pytest.mark.parametrize("status", ["wrong", "crashed", "error"])
@pytest.mark.parametrize("before", [{}, {"b": "unsupported"}])
def test_a_failure_fails_whatever_base_lacks(judge, status, before):
    found = judge([night(1, a=1, **before)], night(2, a=1, b=status))
    assert found[:2] == (1, {"a": "same", "b": "broken"})


@pytest.mark.parametrize("before", [1, "unsupported"])
def test_a_run_that_measured_nothing_says_so_first_and_fails(cli, judge, before):
    status, _, report = judge([night(1, a=before)], night(2, a="unsupported"), "--junit", "a.xml")
    assert (status, report["headline"]) == (1, "FAIL: NEW measured nothing; 1 broken")
    assert ElementTree.parse("a.xml").getroot().get("failures") == "1"
    assert "measured nothing" in cli("show", "new.json")[1].splitlines()[0]


@pytest.mark.parametrize("form", ["text", "markdown", "json"])
def test_a_busy_machine_s_warnings_stay_beside_the_figures(cli, form):
    busy = measured(2, case="a", warnings=("other-load: in an earlier release's words",))
    noisy = replace(measured(1, case="a"), warnings=(Caution.NOISY,))
    lay_out([night(1, a=1), night(2, a=noisy)], night(3, a=busy))
    out = " ".join(
        cli("diff", "folder", "new.json", "--format", form, "--junit", "a.xml")[1].split()
    )
    failure = ElementTree.parse("a.xml").find("testsuite/testcase/failure").text
    for text in (out, failure):
        assert "other-load in NEW" in text and "noisy in 1 of 2 baselines" in text
    assert "NEW has the warning other-load in 1 failing row" in out
    assert "other processes were using the CPU" in out


def any_night(rng, day):
    keyword = rng.choice([None, None, None, "a", "b"])
    level = rng.choice([1, 1, 1, 1.02, 2])

    def result(case):
        if rng.random() < 0.15:
            return rng.choice(["wrong", "crashed", "unsupported"])
        time = level * rng.uniform(0.99, 1.01)
        return measured(time, rounds=3, case=case, fingerprint=rng.choice("xxxxxy"))

    run = night(
        day,
        threads=rng.choice([4, 4, 4, 1]),
        keyword=keyword,
        branch=rng.choice(["main", "main", "topic", "develop", None]),
        tags=rng.choice([{}, {}, {"p": "1"}, {"p": "1"}, START]),
        **{case: result(case) for case in keyword or "abc"},
    )
    odd = [
        {"machine": Machine(host="x", hardware="other")},
        {"suite": "other"},
        {"complete": False},
        {"software": {"torch": "2"}},
    ]
    fields = {"software": {"torch": "1"}, **rng.choice([*odd, *[{}] * 10])}
    return replace(run, id=f"run{rng.randrange(10**9)}", **fields)


def test_any_history_gives_one_verdict_as_a_folder_and_as_a_store(cli):
    """Where one of them refuses to judge, it is for one of two reasons, which the other names."""
    rng, seen = random.Random(16), set()

    def answer(base, flags):
        status, out, err = cli("diff", base, "new.json", "--format", "json", *flags)
        report = json.loads(out or '{"rows": [], "notes": []}')
        return (status, report["rows"], report.get("headline")), " ".join([*report["notes"], err])

    for _ in range(50):
        new = any_night(rng, 10)
        history = [any_night(rng, rng.randrange(12)) for _ in range(rng.choice([1, 2, 6, 15]))]
        history += [new] * rng.randrange(2)
        flags = rng.choice([(), (), ("--base-tag", "p=1"), ("--base-runs", 2), ("--strict",)])
        lay_out(history, new)
        (folder, said), (store, why) = answer("folder", flags), answer("store", flags)
        if folder != store:
            assert store[0] == 2 and "no baseline" in why and "stand in" in said
            assert not any(
                (run.suite, run.machine) == (new.suite, new.machine)
                for run in history
                if run.complete and run.started <= new.started
            )
        seen.add(store[0] if folder == store else "stand-in")
        if rng.random() < 0.2:
            cut = replace(new, id="cut", started=new.started - timedelta(hours=1))
            for path in (Path("folder/cut.json"), Path("store", key_of(cut))):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(encode_run(cut)[: rng.randrange(100, 600)])
            (refusal, said), (despite, _) = answer("folder", flags), answer("store", flags)
            assert (refusal[0], "cut.json" in said, despite) == (2, True, store)
            seen.add("damaged")
    assert seen == {0, 1, 2, "stand-in", "damaged"}
