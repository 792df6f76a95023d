from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from flopwatt.analysis.gate import Gate
from flopwatt.analysis.verdicts import Metric
from flopwatt.schema.accelerator import Accelerator, Link
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Energy, Memory, Ran, Round
from flopwatt.schema.run import Machine, Settings
from flopwatt.series.differences import differences
from support.gates import diff
from support.noise import measured
from support.records import bare, run_of, timed

WOBBLE = (0.99, 0.995, 1.0, 1.005, 1.01)


def at(time=1.0, **fields):
    return measured([time * w for w in WOBBLE], **fields)


def having(**fields):
    return at(rounds=(Round(count=9, median_s=1.0, **fields),) * 5)


def night(day, *results, **fields):
    return run_of(*results, id=f"day{day}", started=datetime(2026, 1, day, tzinfo=UTC), **fields)


def compare(base, new, **gate):
    return diff([night(1, *base)], night(2, *new), Gate(**gate))


def row(base, new, **gate):
    """The row of one case, in a suite with another that is unchanged."""
    sides = ([at(case="other"), *filter(None, [side])] for side in (base, new))
    (found,) = (r for r in compare(*sides, **gate).rows if r.case != "other")
    return found


@pytest.mark.parametrize(
    ("base", "new", "verdict", "fails"),
    [
        (at(), at(1.2), "slower", True),
        (at(), at(1.06), "inconclusive", False),
        (at(), at(1.01), "same", False),
        (at(), at(0.8), "faster", False),
        (at(), None, "missing", True),
        (None, at(), "new", False),
        (None, bare(status="wrong"), "broken", True),
        (bare(status="error"), at(), "new", False),
        (at(), bare(status="wrong"), "broken", True),
        (at(), bare(status="unsupported"), "broken", True),
        (at(), bare(status="from a later release"), "broken", True),
        (bare(status="wrong"), bare(status="crashed"), "inconclusive", False),
        (at(fingerprint="a"), at(fingerprint="b"), "incomparable", True),
        (at(), at(ran=Ran(emulated=True)), "incomparable", True),
        (at(), at(0.0), "incomparable", True),
        (at(0.0), at(), "incomparable", True),
        (measured([1.0]), measured([1.0]), "inconclusive", False),
        (measured([1.0]), measured([1.9]), "inconclusive", False),
        (measured([1.0]), measured([2.1]), "inconclusive", True),
        (timed(median=1.0), timed(median=1.5), "inconclusive", False),
        (at(), measured([1.5]), "slower", True),
    ],
)
def test_verdicts(base, new, verdict, fails):
    found = row(base, new)
    assert (found.verdict, found.fails) == (verdict, fails)


def test_the_worst_row_comes_first_and_sets_the_verdict():
    base = [at(case=name) for name in "abc"]
    found = compare(base, [at(case="a"), at(1.2, case="b"), at(1.5, case="c")])
    assert (found.verdict, [r.case for r in found.rows]) == ("fail", ["c", "b", "a"])
    worst = found.rows[0]
    assert (worst.base, worst.new, worst.ratio) == pytest.approx((1, 1.5, 1.5))
    assert 1.45 < worst.low < 1.5 < worst.high < 1.55
    assert compare([at()], [at()]).verdict == "pass"
    assert compare([at()], [at(1.05)]).verdict == "inconclusive"


def test_strict_and_allow_missing():
    assert row(at(), at(1.05), strict=True).fails
    assert row(None, bare(status="wrong"), strict=True).fails
    assert not row(None, at(), strict=True).fails
    assert not row(at(), None, allow_missing=True).fails


def test_a_run_that_died_is_not_a_suite_that_changed():
    base, new = night(1, at(), at(case="b")), night(2, at(), complete=False)
    found = diff([base], new, Gate(allow_missing=True))
    assert (found.verdict, found.rows[0].verdict) == ("fail", "missing")
    assert any("NEW is incomplete" in note for note in found.notes)


def test_a_change_cannot_loosen_its_own_gate():
    assert row(at(threshold=0.3), at(1.2)).verdict == "same"
    assert row(at(threshold=0.3), at(1.2), threshold=0.1).verdict == "slower"
    for base in (at(), at(threshold=0.05)):
        found = row(base, at(1.2, threshold=0.3))
        assert found.verdict == "slower"
        assert "not NEW's 30%" in found.notes[0]


def test_the_rounds_asked_for_are_enough():
    def with_rounds(count):
        times = ([0.95, 1.05] * 50)[:count]
        return compare([measured(times)], [measured([1.12 * t for t in times])]).rows[0]

    needed = with_rounds(4).rounds_needed
    assert with_rounds(needed).verdict == "slower"
    assert with_rounds(needed // 2).verdict == "inconclusive"


def joules(value, scope="device"):
    return having(energy=Energy(joules_per_call=value, scope=scope))


def busy(value, method="profiler"):
    return having(device_time_s=value, device_time_method=method)


def memory(host, device=None):
    return having(memory=Memory(host_bytes=host, device_bytes=device))


@pytest.mark.parametrize(
    ("metric", "base", "new", "verdict", "ratio"),
    [
        ("throughput", having(calls_per_s=10), having(calls_per_s=5), "slower", 2),
        ("energy", joules(2), joules(1), "faster", 0.5),
        ("energy", joules(1), joules(1, "system"), "incomparable", None),
        ("energy", joules(1), at(), "incomparable", None),
        ("device-time", busy(1), busy(3), "slower", 3),
        ("device-time", busy(1), busy(1, "graph replay"), "incomparable", None),
        ("memory", memory(1, 2**20), memory(1, 2**21), "slower", 2),
        ("memory", memory(0), memory(0), "same", 1),
        ("memory", memory(2**20), memory(2**20, 2**20), "incomparable", None),
    ],
)
def test_metrics(metric, base, new, verdict, ratio):
    found = row(base, new, metric=Metric(metric))
    assert (found.verdict, found.ratio) == (verdict, pytest.approx(ratio))


@pytest.mark.parametrize(
    ("base", "new", "gate", "message"),
    [
        ([at()], [at(case="b")], {"allow_missing": True}, "nothing in common"),
        ([at()], [], {}, "NEW measured nothing"),
        ([at()], [bare(case="b", status="skipped")], {}, "NEW measured nothing"),
        ([at()], [at(backend="jax")], {}, "--base-target torch:cpu --new-target jax:cpu"),
        ([at()], [at()], {"metric": Metric.ENERGY}, "has energy"),
        ([bare(status="error")], [at()], {}, "none is ok"),
        ([at()], [at()], {"threshold": float("nan")}, "threshold"),
        ([at()], [at()], {"new_target": "jax:tpu"}, "Choose from: torch:cpu"),
        ([at(device="cuda:0"), at(device="cuda:1")], [at()], {"base_target": "torch"}, "several"),
    ],
)
def test_an_empty_comparison_never_passes(base, new, gate, message):
    with pytest.raises(UserError, match=message):
        compare(base, new, **gate)


def test_what_was_left_out_or_unchecked_is_said():
    side = [at(relative_error=None), bare(status="unsupported", case="b")]
    found = compare(side, side)
    assert [r.notes[0].split(":")[0] for r in found.rows] == ["unchecked"]
    assert "drift between runs is not covered" in found.notes[1]
    assert found.notes[2] == "Left out 1 of 2 cases: unsupported or skipped."


def test_the_spread_of_baselines_is_noise():
    def against(*times):
        base = [night(day, at(time)) for day, time in enumerate(times, 1)]
        return diff(base, night(20, at(1.15)), Gate())

    assert against(1, 1.002, 0.998, 1).verdict == "fail"
    drifting = against(1, 1.12, 0.9, 1)
    assert (drifting.verdict, drifting.notes[1:]) == ("inconclusive", ())
    assert drifting.rows[0].rounds_needed is None


@pytest.mark.parametrize(
    "nights", [(1,), (1, 1.01), (1, 1.01, 3, 0.99, 1), (1, 1.01, 0.99) * 3 + (1.6,)]
)
@pytest.mark.parametrize("whole_run", [False, True])
def test_more_history_does_not_blunt_the_gate(nights, whole_run):
    def suite(day, first, rest):
        return night(day, at(first, case="0"), *(at(rest, case=str(n)) for n in range(1, 20)))

    base = [suite(day, time, time if whole_run else 1) for day, time in enumerate(nights, 1)]
    worst, *others = diff(base, suite(20, 1.89, 1), Gate(), wanted=10).rows
    assert (worst.case, worst.verdict) == ("0", "slower")
    assert 1.6 < worst.low < 1.89 < worst.high < 2.2
    assert not any(row.fails for row in others)
    assert {row.verdict for row in diff(base, suite(20, 1.3, 1.3), Gate()).rows[1:]} == {"slower"}


@pytest.mark.parametrize(
    ("older", "latest", "verdict"),
    [
        (at(9), at(), "slower"),
        (at(), at(9, warnings=("other-load: busy",)), "slower"),
        (at(), at(9), "inconclusive"),
    ],
)
def test_the_far_worse_of_two_baselines_yields_if_older_or_disturbed(older, latest, verdict):
    (found,) = diff([night(1, older), night(2, latest)], night(3, at(1.3)), Gate()).rows
    assert found.verdict == verdict


def test_files_of_one_round_each_give_an_interval():
    base = [night(day, measured([time])) for day, time in enumerate(WOBBLE, 1)]
    assert diff(base, night(9, measured([1.2])), Gate()).rows[0].verdict == "slower"


def test_only_comparable_baselines_count():
    new = night(9, at(1.2, fingerprint="b"))
    base = [
        night(4, at(fingerprint="b"), software={"torch": "2"}),
        night(1, at(5), machine=Machine(host="x", hardware="other")),
        night(2, at(5), software={"torch": "1"}),
        night(3, at(5, fingerprint="a"), at(case="retired")),
        new,
    ]
    found = diff(base, new, Gate())
    (only,) = found.rows
    assert only.verdict == "slower"
    assert found.base.startswith("day4 on")
    assert found.notes[1].endswith("1 of other hardware; 1 with another torch; 1 NEW itself.")


@pytest.mark.parametrize("other", [{"machine": Machine(host="x", hardware="old")}, {"suite": "x"}])
def test_a_later_run_of_another_machine_or_suite_is_not_the_baseline(other):
    later = at(5) if "machine" in other else at(case="b")
    found = diff([night(1, at()), night(2, later, **other)], night(3, at(1.2)), Gate())
    assert [r.verdict for r in found.rows] == ["slower"]


def test_a_bad_night_does_not_erase_a_baseline():
    failed = bare(status="crashed")
    base = [night(1, at(), at(case="b")), night(2, failed, complete=False)]
    found = diff(base, night(3, failed), Gate())
    assert [r.verdict for r in found.rows] == ["broken", "missing"]


def test_one_target_against_another():
    cuda, tpu = {"device": "cuda:0"}, {"backend": "jax", "device": "tpu:0"}
    base = [
        at(9),
        at(1, **cuda),
        at(0.25, **cuda, options={"mode": "compile"}),
        at(4, **cuda, options={"cache": "cold"}),
    ]
    found = compare(base, [at(0.5, **tpu)], base_target="torch:cuda", new_target="jax:tpu")
    assert [(r.verdict, r.base, r.notes) for r in found.rows] == [
        ("missing", None, ()),
        ("slower", 0.25, ("BASE ran with mode=compile",)),
        ("faster", 1, ()),
    ]
    assert found.base.startswith("torch:cuda:0")


def test_differences_are_facts_that_can_change_a_figure():
    card = Accelerator(vendor="NVIDIA", name="H100", model="h100", pcie=Link(generation=5))
    twin = replace(card, uuid="other", pcie=Link(generation=1))

    def on(host, card, **fields):
        return run_of(machine=Machine(host=host, hardware="h", accelerators=(card,)), **fields)

    assert differences(on("a", card), on("b", twin)) == ()
    capped = replace(card, power_limit_watts=350.0)
    new = on("a", capped, software={"torch": "2"}, settings=Settings(threads=4))
    found = [(fact.name, fact.new) for fact in differences(on("a", card), new)]
    assert found == [("power limit", "350 W"), ("threads", "4"), ("torch", "2")]
