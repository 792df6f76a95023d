"""Cases with ranks, planned onto groups of made-up devices."""

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.backends.built_in import declared
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.groups import NoRanks, group_of
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.runner import planning
from flopwatt.core.runner.request import Request
from flopwatt.features.run.forecast import estimated_seconds
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection
from support.commands import Commands

GIB = 2**30
CPU = Device(slot="cpu")
OWN_RANKS = """
import flopwatt

@flopwatt.workload
def mine(g, ranks: int = 3):
    return g.relu(g.input("x", (ranks, 4)))
"""


def card(index, name="H100", kind="cuda", gib=80):
    return Device(
        slot=f"{kind}:{index}",
        name=name,
        uuid=f"GPU-{index}",
        pci=f"0000:0{index}:00.0",
        memory_bytes=gib * GIB,
        environment={"CUDA_VISIBLE_DEVICES": f"GPU-{index}", "SHARED": "1"},
    )


@pytest.fixture
def machine(plan, monkeypatch):
    """Gives torch these devices. Returns the names of the backends that get loaded."""
    loaded = []

    def install(*devices, jax=()):
        reports = [
            BackendReport(name="numpy", devices=(CPU,)),
            BackendReport(name="torch", devices=tuple(declared("torch", devices)), startup_s=100),
            BackendReport(name="jax", devices=tuple(declared("jax", jax)), startup_s=100),
        ]

        def discover(names, _):
            loaded.extend(names)
            return [report for report in reports if report.name in names]

        monkeypatch.setattr(planning, "discover", discover)
        return loaded

    install(CPU, *map(card, range(4)))
    return install


pytestmark = pytest.mark.usefixtures("machine")


def placed(made):
    return [(item.case.ranks, item.target.device.slot) for item in made.items]


def test_the_default_is_every_device_of_a_kind_and_two_on_a_cpu(plan, machine):
    machine(CPU, *map(card, range(4)), *(card(n, "Arc", "xpu") for n in range(3)))
    made = plan("all_reduce", params={"bytes": ("1KiB",)})
    assert [(item.case.id, item.target.name) for item in made.items] == [
        ("all_reduce(bytes=1024,ranks=2)/fp32", "torch:cpu"),
        ("all_reduce(bytes=1024,ranks=4)/fp32", "torch:cuda:0-3"),
        ("all_reduce(bytes=1024,ranks=3)/fp32", "torch:xpu:0-2"),
    ]
    assert [len(item.target.device.members) for item in made.items] == [2, 4, 3]
    assert {target.name for target in made.targets} == {item.target.name for item in made.items}


def test_the_default_and_the_same_count_are_one_case(plan):
    (default,), (given,), (both,) = (
        plan("all_gather", devices=("cuda",), params={"ranks": ranks}).items
        for ranks in (("All",), (4,), ("all", "4"))
    )
    assert default == given == both


def test_selected_devices_make_the_group(plan):
    (item,) = plan("broadcast", devices=("cuda:3", "cuda:1")).items
    group = item.target.device
    assert (group.slot, group.name, group.uuid, group.pci) == ("cuda:1+3", "H100", None, None)
    assert group.environment == {"CUDA_VISIBLE_DEVICES": "GPU-1,GPU-3", "SHARED": "1"}
    assert [member.uuid for member in group.members] == ["GPU-1", "GPU-3"]


@pytest.mark.parametrize(
    ("indices", "slot"),
    [([3], "cuda:3"), ([0, 1], "cuda:0-1"), ([0, 1, 2, 5, 9, 10], "cuda:0-2+5+9-10")],
)
def test_a_groups_slot_names_its_cards(indices, slot):
    assert group_of([card(index) for index in indices]).slot == slot


def test_mixed_models_have_what_all_have_and_a_note(plan, machine):
    machine(card(0), replace(card(1, "T4", gib=16), precisions=("fp32", "fp16")))
    made = plan("all_reduce", precisions=("fp32", "bf16"))
    assert [item.skip and item.skip_status for item in made.items] == [None, Status.UNSUPPORTED]
    assert made.items[0].target.device.memory_bytes == 16 * GIB
    assert sum("cuda:0-1 mixes models (H100 + T4)" in note for note in made.notes) == 1


def test_a_suites_rule_chooses_the_members(plan, machine):
    machine(card(0, "Display", gib=2), card(1), card(2))
    suite = '[[case]]\nworkload = "all_reduce"\nwhere = { min_memory_gib = 16 }'
    assert placed(plan(suite)) == [(2, "cuda:1-2")]


def test_two_ranks_of_send_recv_take_every_pair(plan):
    made = plan("send_recv", params={"ranks": (2, 3)})
    pairs = ["cpu", "cuda:0-1", "cuda:0+2", "cuda:0+3", "cuda:1-2", "cuda:1+3", "cuda:2-3"]
    assert placed(made) == [*((2, slot) for slot in pairs), (3, "cpu"), (3, "cuda:0-2")]
    assert placed(plan("broadcast", params={"ranks": (2,)})) == [(2, "cpu"), (2, "cuda:0-1")]


def test_too_few_devices_skip_the_case(plan):
    made = plan("all_reduce", devices=("cuda",), params={"ranks": (2, 8, 65)})
    assert [item.skip for item in made.items] == [
        None,
        "needs 8 cuda devices, and the run has 4",
        "the limit is 64 ranks on one machine",
    ]
    assert {item.skip_status for item in made.items} == {Status.SKIPPED}


def test_slices_of_one_card_are_skipped(plan, machine):
    slices = [replace(card(n), uuid=f"MIG-{n}", pci=card(n // 2).pci) for n in range(3)]
    machine(*slices)
    same, *apart = plan("send_recv", params={"ranks": (2,)}).items
    assert "MIG slices of the same" in same.skip
    assert [item.skip for item in apart] == [None, None]


def test_too_many_ranks_or_bytes_are_refused_before_a_backend_loads(plan, machine):
    loaded = machine(CPU)
    with pytest.raises(UserError, match="the limit is 64 ranks on one machine"):
        plan("all_reduce", params={"ranks": (65,)})
    with pytest.raises(UserError, match="No case fits in memory"):
        plan("all_reduce", params={"bytes": ("1000TiB",)})
    assert not loaded


def test_notes_say_where_ranks_share_cores_or_have_no_link(plan, machine, monkeypatch):
    monkeypatch.setattr(planning, "usable_cores", lambda: 2)
    machine(CPU, card(0))
    notes = " ".join(plan("all_reduce").notes)
    assert "cuda:0 is a single rank" in notes and "ranks share" not in notes
    assert "3 ranks share 2 usable cores" in " ".join(
        plan("broadcast", params={"ranks": (3,)}).notes
    )


def test_the_ranks_share_the_hosts_memory(plan):
    made = plan("all_reduce", devices=("cpu",), params={"bytes": ("1GiB",), "ranks": (2, 16)})
    assert made.items[0].skip is None
    assert made.items[1].skip == "needs about 100.0 GiB of memory, and the host has 64.0 GiB"


@pytest.mark.parametrize(
    ("keyword", "slots"),
    [
        ("RANKS=4)", ["cuda:0-3"]),
        ("ranks=2", ["cpu"]),
        ("=4)/fp32", ["cuda:0-3"]),
        ("reduce(bytes", ["cpu", "cuda:0-3"]),
    ],
)
def test_k_sees_the_finished_id(plan, keyword, slots):
    assert [slot for _, slot in placed(plan("all_reduce", keyword=keyword))] == slots


@pytest.mark.parametrize("keyword", ["ranks=5", "ranks=all", "gemm"])
def test_k_that_matches_nothing_says_so(plan, keyword):
    with pytest.raises(UserError, match="No case id"):
        plan("all_reduce", keyword=keyword)


def test_a_run_resumes_only_on_the_same_groups(plan, machine, tmp_path):
    first = plan("interconnect", keyword="ranks=4")
    (tmp_path / "run.json").write_bytes(encode(first.run))
    request = Request(selection=Selection(), resume=tmp_path / "run.json")
    assert planning.make_plan(request).items == first.items
    machine(CPU, *map(card, (0, 1, 2, 4)))
    with pytest.raises(UserError, match="the devices have changed"):
        planning.make_plan(request)


@pytest.mark.parametrize("reference", ["ranks=2", "bytes=1KiB", "bytes=1024"])
def test_relative_to_finds_finished_cases(plan, reference):
    params = {"bytes": ("1K", "4K"), "ranks": ("all", 3)}
    made = plan("all_reduce", {"relative_to": reference}, devices=("cpu",), params=params)
    assert list(map(len, made.families)) == [2, 2]


def test_other_backends_are_loaded_only_if_named(plan, machine):
    loaded = machine(CPU)
    assert {item.target.backend for item in plan("all_reduce").items} == {"torch"}
    assert loaded == ["torch", "jax"]
    named, _ = plan("all_reduce", backends=("numpy", "torch")).items
    assert named.skip == "collectives are measured on torch and jax, not on numpy"


def test_a_device_that_cannot_be_a_rank_says_why(plan, monkeypatch):
    mps = Device(slot="mps", rank_obstacle="it has no library for that")
    reports = [BackendReport(name="torch", devices=(mps,))]
    monkeypatch.setattr(planning, "discover", lambda *_: reports)
    (item,) = plan("all_reduce").items
    assert (item.skip_status, item.skip) == (Status.UNSUPPORTED, "it has no library for that")


@pytest.mark.parametrize(
    ("selection", "reason"),
    [
        *(({"precisions": (p,)}, f"fp64, not {p}") for p in ("int8", "tf32", "int4", "fp8")),
        ({"caches": ("cold",)}, "cache=cold cannot apply to a collective"),
        ({"params": {"bytes": (12,)}}, "at least 16 bytes, which is one element for each rank"),
    ],
)
def test_what_cannot_apply_is_unsupported(plan, selection, reason):
    (item,) = plan("all_to_all", devices=("cuda",), **selection).items
    assert item.skip_status == Status.UNSUPPORTED and reason in item.skip


def test_the_estimate_counts_a_start_for_each_rank(plan, machine):
    machine(CPU, jax=[replace(CPU, ranks_share_process=True)])
    params = {"bytes": (1024, 4096), "ranks": (2, 3)}
    for backend, starts in (("torch", 5), ("jax", 2)):
        made = plan("all_reduce", {"rounds": 1}, backends=(backend,), params=params)
        assert 100 * starts < estimated_seconds(made) < 100 * starts + 20


def test_the_suite_has_larger_sizes_and_the_matrix_on_accelerators(plan):
    sizes = {}
    for item in plan("interconnect").items:
        assert item.skip is None
        sizes.setdefault(item.target.device.slot, []).append(item.case.work.bytes)
    assert (min(sizes["cuda:0-3"]), max(sizes["cuda:0-3"])) == (1024, GIB)
    assert max(sizes.pop("cpu")) < max(sizes.pop("cuda:0-3"))
    assert list(sizes.values()) == [[GIB // 4]] * 6


def test_a_users_own_parameter_named_ranks_keeps_its_meaning(plan, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_RANKS)
    made = plan(tmp_path / "mine.py", backends=("torch",), params={"ranks": (100,)})
    assert {item.case.id for item in made.items} == {"mine(ranks=100)/fp32"}
    assert placed(made) == [(None, slot) for slot in ("cpu", *(f"cuda:{n}" for n in range(4)))]
    assert not any(item.skip or item.target.device.members for item in made.items)
    NoRanks("soak").check([item.case for item in made.items])


def test_a_plugin_of_the_same_name_wins_with_a_note(install_plugin, tmp_path):
    (tmp_path / "their_collective.py").write_text(OWN_RANKS)
    install_plugin("[flopwatt.workloads]\nbroadcast = their_collective:mine\n")
    found = expand(Selection(what="broadcast"))
    assert [(case.id, case.ranks) for case in found.cases] == [("broadcast(ranks=3)/fp32", None)]
    assert "A plugin replaces the built-in workload broadcast" in found.notes[0]
    suite = expand(Selection(what="interconnect"))
    assert "broadcast" not in {case.workload for case in suite.cases}
    assert "its cases are left out" in suite.notes[0]


@pytest.mark.parametrize(
    "command",
    [
        ("soak", "all_reduce"),
        ("load", "all_reduce", "--p99", "10ms"),
        ("tune", "all_reduce"),
        ("ab", "all_reduce", "--new-env", "A=1"),
        ("soak", "linear", "-p", "step=train", "-p", "ranks=2"),
    ],
)
def test_commands_for_one_device_refuse_at_once(machine, capsys, monkeypatch, tmp_path, command):
    monkeypatch.chdir(tmp_path)
    loaded = machine(CPU)
    status, _, err = Commands(capsys)(*command)
    assert f"`flopwatt {command[0]}` takes no case that has ranks" in " ".join(err.split())
    assert (status, loaded) == (2, [])
