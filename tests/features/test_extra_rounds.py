from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import flopwatt
from flopwatt.analysis.summary import summarize
from flopwatt.backends.base import CPU
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.results import blank
from flopwatt.features.run.extra_rounds import ExtraRounds
from flopwatt.features.run.rounds import execute
from flopwatt.schema.result import Round, Status, Work
from flopwatt.schema.run import Selection, Settings
from support.plans import plan_of
from support.records import run_of

STEADY, TIED, SLOW = (1.0, 1.0, 1.0), (0.9, 1.15, 1.0), (9.0, 9.01, 9.02)


def measured(name, backend, medians):
    sizes = {"work": Work(), "memory_bytes": 0}
    case = Case(id=name, workload=name, params={}, precision="fp32", fingerprint="", **sizes)
    item = Item(case=case, target=Target(backend=backend, device=CPU))
    rounds = [Round(count=9, median_s=s, turns_s=s, group=n) for n, s in enumerate(medians)]
    return item, summarize(replace(blank(item, Outcome(status=Status.OK)), rounds=tuple(rounds)))


def chooser(cases, seconds, **settings):
    """`cases` has each rival's rounds, and `seconds` what a round of each case is to take."""
    items, results = zip(
        *(measured(name, f"b{n}", each) for name in cases for n, each in enumerate(cases[name])),
        strict=True,
    )
    clock = SimpleNamespace(s=100.0)
    extra = ExtraRounds(
        plan_of(items, run=run_of(complete=False, settings=Settings(rounds=3, **settings))),
        lambda groups: sum(seconds[group[0].case.id] for group in groups),
        lambda: clock.s,
    )

    def after(elapsed_s):
        clock.s += elapsed_s
        return [f"{i.case.id}:{i.target.backend}" for g in extra.next_round(results) for i in g]

    return extra, after


def test_only_the_two_sides_of_a_tie_go_again():
    cases = {"open": (STEADY, TIED, SLOW), "sure": (STEADY, SLOW), "alone": (TIED,)}
    _, after = chooser(cases, dict.fromkeys(cases, 1), budget_s=30)
    assert after(0) == ["open:b0", "open:b1"]


def test_the_run_ends_when_all_is_decided_or_there_is_no_budget():
    assert not chooser({"a": (STEADY, SLOW)}, {"a": 1}, budget_s=30)[1](0)
    extra, after = chooser({"a": (STEADY, TIED)}, {"a": 1})
    assert not after(0)
    assert extra.charged(run_of()).settings.budget_spent_s is None


def test_no_round_starts_that_would_overrun():
    cases = dict.fromkeys(("long", "short"), (STEADY, TIED))
    _, after = chooser(cases, {"long": 12, "short": 4}, budget_s=26)
    # The planned rounds are not charged.
    assert after(500) == ["long:b0", "long:b1", "short:b0", "short:b1"]
    assert after(16) == after(4) == ["short:b0", "short:b1"]
    assert not after(4)


def test_a_forecast_that_was_too_short_is_corrected():
    _, after = chooser({"a": (STEADY, TIED)}, {"a": 5}, budget_s=30)
    assert after(0)
    assert not after(20)


def test_the_case_with_fewest_rounds_goes_first():
    cases = {"quick": (2 * STEADY, 2 * TIED), "behind": (STEADY, TIED)}
    _, after = chooser(cases, {"quick": 4, "behind": 8}, budget_s=10)
    assert after(0) == ["behind:b0", "behind:b1"]


def test_a_resumed_run_spends_only_the_rest():
    extra, after = chooser({"a": (STEADY, TIED)}, {"a": 5}, budget_s=30, budget_spent_s=22)
    assert after(0)
    assert not after(5)
    assert extra.charged(run_of()).settings.budget_spent_s == 27


WORKLOAD = """
from pathlib import Path
from flopwatt import workload

@workload
def twice(g):
    x = g.input("x", (64, 64))
    return g.add(x, x)

@twice.kernel("numpy")
def mine(x):
    assert not Path(__file__).with_name("break").exists()
    return x + x
"""


def test_an_extra_round_can_be_interrupted_and_resumed_and_can_fail(tmp_path):
    file, output = tmp_path / "twice.py", tmp_path / "run.json"
    file.write_text(WORKLOAD)
    selection = Selection(what=str(file), backends=("numpy",))
    # One round decides nothing.
    fields = {"rounds": 1, "budget_s": 600, "threads": 1, "energy": False, "output": output}

    def interrupt(progress):
        if progress.round > progress.rounds:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        execute(make_plan(Request(selection=selection, **fields), budgeted=True), interrupt)
    begun = flopwatt.read_run(output)
    assert not begun.complete and begun.settings.budget_spent_s is not None
    (tmp_path / "break").touch()
    run = flopwatt.run(resume=output)
    assert [(r.status, len(r.rounds)) for r in run.results] == [("ok", 2), ("error", 0)]
    assert run.complete and run.failed and run.settings.budget_s == 600
    assert run.settings.budget_spent_s > begun.settings.budget_spent_s
