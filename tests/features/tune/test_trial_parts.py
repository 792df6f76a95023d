import pytest
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.memory import bytes_together
from flopwatt.core.plan.records import Item, Target
from flopwatt.features.tune.machine.cores import physical_cores, share_out
from flopwatt.features.tune.machine.durations import Durations, Step
from flopwatt.features.tune.machine.grouping import Grouping
from flopwatt.features.tune.machine.overlap import Stretch, Turns, common_window
from flopwatt.schema.run import Selection
from flopwatt.schema.tune import Setting


def test_instances_get_whole_cores_of_one_package_where_there_are_enough(tmp_path):
    # Two packages that are numbered in turn, and siblings four apart.
    for cpu in range(8):
        folder = tmp_path / f"devices/system/cpu/cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "thread_siblings_list").write_text(f"{cpu % 4},{cpu % 4 + 4}\n")
        (folder / "physical_package_id").write_text(f"{cpu % 2}\n")
    cores = physical_cores(range(8), tmp_path)
    assert share_out(cores, 2, 2) == [(0, 4, 2, 6), (1, 5, 3, 7)]
    assert share_out(cores, 1, 2) == [(0, 4), (2, 6)]
    assert share_out(cores, 2, 4) == [(0, 4), (2, 6), (1, 5), (3, 7)]
    assert share_out(cores, 4, 1) == [()]
    assert share_out(cores, 4, 3) == [()] * 3
    assert physical_cores([4, 5, 1], tmp_path) == [(4,), (1, 5)]
    assert physical_cores([0, 1], tmp_path / "absent") == [(0,), (1,)]


def test_calls_made_while_an_instance_ran_alone_do_not_count():
    # Alone, a call takes 1 s. Together, from 3 to 9, it takes 2 s.
    early = Stretch(0, 9, [1, 1, 1, 2, 2, 2])
    late = Stretch(3, 13, [2, 2, 2, 1, 1, 1, 1])
    turns = Turns([[], []])
    turns.add([early, late])
    assert (turns.calls, turns.seconds, turns.times) == (6, 6, [[2, 2, 2], [2, 2, 2]])
    turns.add([Stretch(0, 1, [1]), Stretch(1, 2, [1])])
    assert turns.count == 1


def test_a_window_leaves_out_the_ramp_and_counts_cut_calls_in_part():
    queued = Stretch(0, 3, [1, 1, 1], calls=[50, 10, 10])
    window = common_window([queued, Stretch(0, 4, [4])], ramp_s=1)
    assert (window.start_s, window.end_s, window.calls) == (1, 3, pytest.approx(20.5))


def item(batch, backend="torch", **options):
    selection = Selection(what="gemm", params={"batch": (batch,)}, precisions=("fp32",))
    target = Target(backend=backend, device=Device(slot="cpu"))
    return Item(case=expand(selection).cases[0], target=target, options=options)


def test_durations_come_from_the_most_similar_step():
    durations = Durations({"torch": 3.0})
    assert durations.of(Step.START, item(1)) == 3
    durations.learn(Step.PREPARE, item(1), 0.1)
    durations.learn(Step.PREPARE, item(2), 0.2)
    assert [durations.of(Step.PREPARE, each) for each in (item(1), item(4), item(1, "jax"))] == [
        0.1,
        0.2,
        0.2,
    ]
    assert durations.of(Step.PREPARE, item(1, mode="compile")) > 10
    durations.cut_short(Step.PREPARE, item(1, mode="compile"), 30)
    assert durations.of(Step.PREPARE, item(2, mode="compile")) == 60
    durations.learn(Step.CALL, item(2), 0.5)
    assert durations.of(Step.CALL, item(8)) == 2
    durations.learn(Step.REFERENCE, item(1), 4)
    durations.learn(Step.REFERENCE, item(1), 0)
    assert [durations.of(Step.REFERENCE, item(batch)) for batch in (1, 2)] == [0, 4]


def settings_of(*points, device=None):
    """Each point is a batch, a count of instances and a power limit."""
    items = {}
    for batch, instances, watts in points:
        planned = item(batch)
        if device:
            planned = replace(planned, target=Target(backend="torch", device=device))
        where = {"backend": "torch", "device": planned.target.device.slot, "precision": "fp32"}
        counts = {"threads": 1, "batch": batch, "instances": instances}
        items[Setting(**where, **counts, options={"watts": watts}, case=planned.case.id)] = planned
    return items


def test_the_values_in_force_take_their_turns_first():
    low, high, larger = items = settings_of((1, 1, "300"), (1, 1, "700"), (2, 1, "700"))
    grouping = Grouping(items, ["watts"], 2**40)
    assert grouping.next_group([*items], ("700",), fresh=False) == [high, larger]
    assert grouping.next_group([*items], (), fresh=False) == [low]


def test_settings_take_turns_only_if_they_fit_in_memory_together():
    one, two, larger, four = items = settings_of((1, 1, ""), (1, 2, ""), (2, 1, ""), (1, 4, ""))
    grouping = Grouping(items, [], 3 * bytes_together([items[one]]))
    assert grouping.next_group([one, two, larger], (), fresh=False) == [one, larger]
    assert grouping.refusal(two) is None and grouping.refusal(four).status == "skipped"


def test_an_exclusive_device_takes_turns_only_within_one_worker():
    items = settings_of((1, 1, ""), (2, 1, ""), device=Device(slot="tpu:0", exclusive=True))
    grouping = Grouping(items, [], 2**40)
    sizes = [len(grouping.next_group([*items], (), fresh=fresh)) for fresh in (False, True)]
    assert sizes == [2, 1]
