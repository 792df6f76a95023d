"""Which cards a job's tasks take. The cards are stand-ins, and no process is started."""

import dataclasses

import pytest
from msgspec.structs import replace

from flopwatt.backends.base import CPU, Device
from flopwatt.core.job.agreement import check_nodes, check_plans, differences
from flopwatt.core.job.launch import read_launch
from flopwatt.core.job.placement import JobPlacement, Task, TaskPlacement
from flopwatt.core.plan.groups import THIS_MACHINE
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Rank, Round, Work
from support.jobs import srun_variables
from support.plans import plan_of
from support.records import bare, run_of


@pytest.fixture(autouse=True)
def _many_cpus(monkeypatch):
    monkeypatch.setattr("flopwatt.core.job.placement._cpus", lambda: tuple(range(64)))


def cards(node, numbers, **fields):
    return [
        Device(
            slot=f"cuda:{slot}",
            uuid=f"GPU-{node}{number}",
            pci=f"0000:0{number}:00.0",
            environment={"CUDA_VISIBLE_DEVICES": f"GPU-{node}{number}"},
            **fields,
        )
        for slot, number in enumerate(numbers)
    ]


def case(ranks, **fields):
    facts = {"params": {}, "precision": "fp32", "fingerprint": "9b1c", "memory_bytes": 1}
    return Case(id="sum", workload="sum", work=Work(), ranks=ranks, **facts | fields)


def planned(placement, wanted, devices):
    return [
        Item(
            case=wanted, target=Target(backend="x", device=group), options=placement.options(group)
        )
        for group in placement.groups(wanted, "x", devices)
    ]


class Job:
    """`seen` has the devices that each task sees."""

    def __init__(self, nodes, seen, wanted=None):
        wanted = wanted or case(len(nodes))
        first, *others = (read_launch(srun_variables(rank, nodes)) for rank in range(len(nodes)))
        self.followers, self.own = [], []
        for launch, devices in zip(others, seen[1:], strict=True):
            self.own += (items := planned(placement := TaskPlacement(launch), wanted, devices))
            self.followers.append(Task(launch.node, placement.summary(plan_of(items))))
        self.placement = JobPlacement(first, lambda: self.followers)
        self.items = planned(self.placement, wanted, seen[0])
        self.group = self.items[0].target.device
        self.summary = self.placement.summary(plan_of(self.items))
        check_plans(self.summary, self.followers, resumed=False)

    @property
    def uuids(self):
        return [member.uuid.removeprefix("GPU-") for member in self.group.members]


def test_each_task_takes_the_card_of_its_local_rank_and_sees_the_others():
    job = Job("aabb", [cards(node, [0, 1]) for node in "aabb"])
    assert job.uuids == ["a0", "a1", "b0", "b1"]
    assert (job.group.slot, job.items[0].options) == ("cuda:0-1", {"nodes": "2"})
    assert job.placement.ranks(job.group)[3] == Rank(
        node="b", device="cuda:1", device_uuid="GPU-b1"
    )
    assert job.own[2].target.device.environment == {"CUDA_VISIBLE_DEVICES": "GPU-b0,GPU-b1"}
    assert (job.placement.ranks_here(job.group), job.placement.notes(job.items)) == (2, [])


@pytest.mark.parametrize("seen", [[[0, 1, 2]] * 3, [[2], [0], [1]]], ids=["all", "its own"])
@pytest.mark.parametrize("wanted", [case(3), case(2, every_pair=True)], ids=["group", "pairs"])
def test_a_job_on_one_node_has_the_identities_of_a_local_run(seen, wanted):
    def described(items):
        return {i.identity: {(m.slot, m.uuid) for m in i.target.device.members} for i in items}

    job = Job("aaa", [cards("a", numbers) for numbers in seen], wanted)
    assert described(job.items) == described(planned(THIS_MACHINE, wanted, cards("a", range(3))))
    assert {rank.node for rank in job.placement.ranks(job.group)} == {None}


@pytest.mark.parametrize("seen", [[[0, 1]] * 3, [[0], [1], [0]]], ids=["all", "its own"])
def test_two_ranks_never_share_a_card(seen):
    with pytest.raises(UserError, match="3 tasks on a would share 2 cuda devices"):
        Job("aaa", [cards("a", numbers) for numbers in seen])


def test_one_task_a_node_uses_one_card_and_says_so():
    job = Job("ab", [cards(node, range(8)) for node in "ab"])
    assert (job.uuids, job.group.slot, job.group.uuid) == (["a0", "b0"], "cuda:0", None)
    (note,) = job.placement.notes(job.items)
    assert "1 of the 8 cuda devices" in note


def test_slurms_default_of_one_cpu_a_task_is_noted(monkeypatch):
    monkeypatch.setattr("flopwatt.core.job.placement._cpus", lambda: (0, 1))
    job = Job("aabb", [cards(node, [0, 1]) for node in "aabb"])
    (note,) = job.placement.notes(job.items)
    assert note.startswith("The tasks on a have 2 CPUs for 2 ranks")


def test_fewer_ranks_are_the_first_tasks():
    job = Job("aabb", [cards(node, [0, 1]) for node in "aabb"], case(2))
    assert (job.uuids, job.items[0].options) == (["a0", "a1"], {})


@pytest.mark.parametrize(("nodes", "processes"), [("aa", False), ("ab", True)])
def test_one_process_drives_the_cards_of_one_node_where_it_can(nodes, processes):
    job = Job(nodes, [cards(node, [0, 1], ranks_share_process=True) for node in nodes])
    assert job.items[0].process_per_rank == processes


def test_a_node_without_the_device_is_named():
    with pytest.raises(UserError, match="Rank 1 on b planned no case for x:cuda"):
        Job("ab", [cards("a", [0]), [CPU]])


def test_other_work_is_refused_and_other_hardware_is_noted():
    job = Job("abc", [[CPU]] * 3)
    (part,), summary = job.summary.items, job.summary
    edited = replace(summary, items=frozenset([replace(part, fingerprint="other")]))
    with pytest.raises(UserError, match="Rank 2 on c and rank 0 planned different work"):
        check_plans(summary, [job.followers[0], Task("c", edited)], resumed=False)
    assert not list(differences(summary, job.followers))
    (note,) = differences(
        summary, [job.followers[0], Task("c", replace(summary, hardware="older"))]
    )
    assert note.startswith("On c, the hardware is older, where rank 0 has")


def test_a_run_is_resumed_only_on_its_own_nodes():
    began, moved = Job("ab", [[CPU]] * 2), Job("ac", [[CPU]] * 2)
    ranks, rounds = tuple(began.placement.ranks(began.group)), (Round(count=1, median_s=1.0),)
    result = bare("x", case="sum", options={"nodes": "2"}, ranks=ranks, rounds=rounds)
    plan = dataclasses.replace(plan_of(began.items), run=replace(run_of(), results=(result,)))
    check_nodes(plan, began.placement)
    with pytest.raises(UserError, match="rank 1 on b; it is now on c"):
        check_nodes(plan, moved.placement)
