import os
import subprocess
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from flopwatt import Run, UserError, read_run
from flopwatt.analysis.gate import Gate
from flopwatt.backends.base import CPU, Device
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.runner.turns import turn_order
from flopwatt.features.ab.checkout import Checkout, check_out
from flopwatt.features.ab.matches import Match, match_items
from flopwatt.features.ab.outputs import mismatch, sketch, sketch_all
from flopwatt.features.ab.pair import Pair, SideRound
from flopwatt.features.ab.session import AbSession
from flopwatt.features.ab.sides import Side, check_variables
from flopwatt.features.ab.verdict import comparison_of
from flopwatt.output.changes import changes_json, changes_markdown
from flopwatt.output.junit import to_junit
from flopwatt.schema.result import Round, Status, Work
from flopwatt.schema.run import Machine, Selection
from support.plans import plan_of


def item(name, **options):
    facts = {"params": {}, "precision": "fp32", "fingerprint": "f", "memory_bytes": 1}
    case = Case(id=name, workload=name, work=Work(), has_reference=False, own_code=True, **facts)
    return Item(case=case, target=Target(backend="numpy", device=CPU), options=options)


def compare(folder, base, new, alike=False, outputs=lambda side, pair: (), strict=False):
    """Each side maps a case to its seconds in a given pair. A pair takes one tick of ten."""

    def start(sides, runners, number):
        def show(n, item):
            seconds = (base, new)[n][item.case.id](number)
            if seconds is None:
                return SideRound(Outcome(status=Status.CRASHED, reason="it died"))
            outcome = Outcome(status=Status.OK, round=Round(count=1, median_s=seconds))
            return SideRound(outcome, sketch_all(outputs(n, number)), [seconds])

        now.append(number)
        return SimpleNamespace(
            measure=lambda items, *_: {n: show(n, each) for n, each in items.items()},
            close=lambda: None,
            proved={},
        )

    now, machine = [0], Machine(host="h", hardware="h")
    run = Run(
        id="r", started=datetime.now(UTC), complete=False, suite="s", machine=machine, results=()
    )
    plan = plan_of(run=run)
    sides = [Side(name=name, label=name, plan=plan) for name in ("BASE", "NEW")]
    matches = match_items([*map(item, base)], [*map(item, new)], ())
    session = AbSession(sides, matches, Gate(strict=strict), [folder / "a.json", folder / "b.json"])
    session.measure(10.5, print, lambda: now[-1], start)
    return comparison_of(session, alike=alike)


def play(*arguments, **options):
    return {row.case: row for row in compare(*arguments, **options).rows}


def steady(seconds):
    return lambda pair: seconds * (1 + 0.001 * (pair % 3))


def test_decided_cases_drop_out_and_the_budget_ends_the_rest(tmp_path):
    base = dict.fromkeys(("same", "slow", "wild", "gone"), lambda _: 1.0)
    new = {"same": steady(1), "slow": steady(1.2), "wild": lambda n: 2.0 ** (-1) ** n}
    rows = play(tmp_path, base, {**new, "added": steady(1)})
    assert {name: (row.verdict, row.fails) for name, row in rows.items()} == {
        "same": ("same", False),
        "slow": ("slower", True),
        "wild": ("inconclusive", False),
        "gone": ("missing", True),
        "added": ("new", False),
    }
    pairs = {
        r.case: [each.pair for each in r.rounds] for r in read_run(tmp_path / "b.json").results
    }
    assert pairs["wild"] == [*range(1, 11)] and len(pairs["slow"]) < 10
    assert pairs["added"] == [None]


def test_a_base_that_fails_late_does_not_make_its_case_new(tmp_path):
    base = dict.fromkeys(("slow", "same"), lambda n: 1.0 if n < 3 else None)
    base |= {"mended": lambda _: None, "other": steady(1)}
    rows = play(tmp_path, base, {**dict.fromkeys(base, steady(1)), "slow": steady(3)})
    assert {name: (row.verdict, row.fails) for name, row in rows.items()} == {
        "slow": ("inconclusive", True),
        "same": ("inconclusive", False),
        "mended": ("new", False),
        "other": ("same", False),
    }


def test_equal_sides_report_the_noise(tmp_path):
    rows = play(tmp_path, {"a": lambda _: 1.0}, {"a": steady(1)}, alike=True)
    assert "noise between pairs is 0.1%" in rows["a"].notes[0]


@pytest.mark.parametrize(
    ("strict", "verdict", "why", "junit"),
    [
        (False, "INCONCLUSIVE", "", b"<skipped"),
        (True, "FAIL", "; 1 fails because of --strict", b"<failure"),
    ],
)
def test_a_faster_change_with_other_answers_does_not_pass(tmp_path, strict, verdict, why, junit):
    sides = {"a": lambda _: 1.0}, {"a": steady(0.5)}
    found = compare(tmp_path, *sides, outputs=lambda side, _: [np.full(3, side)], strict=strict)
    headline = f"{verdict}: 1 faster; the outputs differ in 1 row{why}"
    report = changes_json(found)
    assert (report["headline"], report["rows"][0]["outputs_differ"]) == (headline, True)
    assert "the outputs differ in 1 row" in changes_markdown(found).splitlines()[0]
    assert headline.encode() in to_junit(found) and junit in to_junit(found)


def test_outputs_that_vary_in_base_itself_are_not_held_against_new(tmp_path):
    sides = {"a": lambda _: 1.0}, {"a": steady(1)}
    found = compare(tmp_path, *sides, outputs=lambda n, pair: [np.array(n + 2 * pair)], strict=True)
    assert found.verdict == "pass" and "were not compared" in found.rows[0].notes[0]


def test_a_long_list_of_numbers_is_one_sketch():
    numbers = [*map(np.array, range(1000))]
    assert len(sketch_all(numbers)) == 1
    assert "differ" in mismatch(sketch_all(numbers), sketch_all(numbers[::-1]), "fp32")


@pytest.mark.parametrize(("form", "second"), [("pytest", "ok"), ("callable", "error")])
def test_a_test_that_cannot_follow_another_gets_fresh_processes(form, second):
    class OneUse(Pair):
        def _measure_together(self, items, *_):
            status = Status.ERROR if self._workers else Status.OK
            self._workers[0] = SimpleNamespace(close=lambda: None)
            return {0: SideRound(Outcome(status=status))}

    pair, each = OneUse([], [], 1), item("a")
    items = {0: replace(each, case=replace(each.case, form=form))}
    assert [pair.measure(items, 2)[0].outcome.status for _ in range(2)] == ["ok", second]


def test_turns_come_in_whole_mirrored_blocks():
    assert list(turn_order([1, 0], 0, count(0, 0.5).__next__)) == [1, 0, 0, 1] * 2


def test_cases_pair_by_name_apart_from_a_varied_option():
    base, new = [item("a"), item("b")], [item("b", mode="x"), item("a", mode="x")]
    assert [m.items for m in match_items(base, new, ["numpy.mode"])] == [
        (base[0], new[1]),
        (base[1], new[0]),
    ]
    with pytest.raises(UserError, match="nothing in common"):
        match_items(base, new, [])


@pytest.mark.parametrize(
    ("step", "precision", "fingerprint", "agree"),
    [
        ("infer", "fp32", None, True),
        ("train", "fp32", None, False),
        ("infer", "int8", None, False),
        ("train", "fp32", "edited", True),
    ],
)
def test_gradients_and_int8_are_left_to_their_shared_reference(step, precision, fingerprint, agree):
    (case,) = expand(
        Selection(what="gemm", params={"step": (step,)}, precisions=(precision,))
    ).cases
    base = replace(item("a"), case=case)
    new = replace(base, case=replace(case, fingerprint=fingerprint or case.fingerprint))
    assert Match((base, new)).outputs_agree == agree


def test_one_wrong_element_shows_and_rounding_does_not():
    right = np.random.default_rng(0).standard_normal(300_000)
    wrong = right.copy()
    wrong[-1] += 1
    assert mismatch([sketch(right)], [sketch(right.astype(np.float32))], "fp32") is None
    assert "differ" in mismatch([sketch(right)], [sketch(wrong)], "fp32")


def test_an_installed_copy_of_any_changed_module_is_refused(tmp_path):
    work, site = tmp_path / "work", tmp_path / "site-packages"
    ours = {"solo": "solo.py", "space.a": "space/a.py", "deep": "deep/__init__.py"}
    changed = [*(f"a/lib/{file}" for file in ours.values()), "a/lib/deep/six.py", "a/torch.py"]
    changed.append("examples/onnx/helper.py")
    work.mkdir()
    for name in (*changed, "a/lib/same.py", "../site-packages/onnx/__init__.py"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).touch()
        os.utime(work / name, (1, 1))
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for line in ("init", "add .", "commit -m first"):
        subprocess.run([*git, *line.split()], cwd=work, check=True, capture_output=True)
    for name in changed:
        (work / name).write_text("slow = True")
    checkout = check_out("HEAD", work, tmp_path)

    theirs = {"six": "six.py", "torch": "torch/__init__.py", "same": "same.py"}
    theirs["onnx.helper"] = "onnx/helper.py"
    assert checkout.prove("NEW", work, {k: str(site / v) for k, v in theirs.items()}) == 0
    for module, file in ours.items():
        with pytest.raises(UserError, match="not its own copy") as caught:
            checkout.prove("BASE", checkout.copy, {module: str(site / file)})
        assert f"PYTHONPATH={work}/a/lib," in caught.value.remedy


@pytest.mark.parametrize("place", ["work/lib", "work/.venv/site-packages", "elsewhere"])
def test_the_base_may_not_take_the_package_from_anywhere_else(tmp_path, place):
    copy = tmp_path / "copy"
    work = tmp_path / "work"
    checkout = Checkout(commit="c", working=work, copy=copy, packages={"mine": "lib"}, changed={})
    fine = {"mine": f"{copy}/lib/mine.py", "numpy": f"{tmp_path}/work/.venv/site-packages/numpy.py"}
    assert checkout.prove("BASE", copy, fine) == 1
    with pytest.raises(UserError, match="PYTHONPATH"):
        checkout.prove("BASE", copy, {"mine": f"{tmp_path}/{place}/mine.py"})


def test_a_variable_that_would_be_overruled_is_refused():
    needed = {"TF32": "0", "CUDA_VISIBLE_DEVICES": "GPU-1"}
    targets = [Target(backend="torch", device=Device(slot="cuda:0", environment=needed))]
    check_variables("NEW", {"TF32": "0", "CUDA_VISIBLE_DEVICES": "1", "MINE": "1"}, targets)
    for name in ("TF32", "OMP_NUM_THREADS"):
        with pytest.raises(UserError, match=f"--new-env cannot set {name}"):
            check_variables("NEW", {name: "1"}, targets)
