import pytest
from msgspec.structs import replace

from flopwatt.backends.base import CPU, Device, Option
from flopwatt.core.measure import device_time, sustain, timing
from flopwatt.core.plan.estimate import item_seconds
from flopwatt.core.plan.matrix import combine, digest, idle
from flopwatt.core.plan.memory import check_fits
from flopwatt.core.plan.records import Case, Item, Target, Use
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Work
from flopwatt.schema.run import Machine

GIB = 2**30
HOST = Machine(host="h", hardware="h", memory_bytes=16 * GIB)
NUMPY = Target(backend="numpy", device=CPU)
GPU = Target(backend="torch", device=Device(slot="cuda:0", memory_bytes=4 * GIB))


def case(name, gib=0, flops=1, **fields):
    base = Case(
        id=name,
        workload="w",
        params={},
        precision="fp32",
        fingerprint="f",
        work=Work(flops=flops),
        memory_bytes=gib * GIB,
    )
    return replace(base, **fields)


def test_items_go_case_by_case_with_kernels_on_their_own_backend():
    items = combine([case("a", kernels=(("torch", "fused"),)), case("b")], [NUMPY, GPU], HOST, {})
    assert [(i.case.id, i.target.backend, i.options) for i in items] == [
        ("a", "numpy", {}),
        ("a", "torch", {}),
        ("a", "torch", {"kernel": "fused"}),
        ("b", "numpy", {}),
        ("b", "torch", {}),
    ]


def test_a_case_is_skipped_where_it_leaves_no_headroom():
    items = combine([case("a", 3), case("b", 8)], [NUMPY, GPU], HOST, {})
    assert items[0].skip is None
    assert "cuda:0 has 4.0 GiB" in items[1].skip
    assert all("the host has 16.0 GiB" in item.skip for item in items[2:])


def test_a_plan_in_which_nothing_fits_is_refused():
    check_fits([case("huge", 99), case("small", 1)], 16 * GIB)
    check_fits([case("huge", 99)], None)
    with pytest.raises(UserError, match="the smallest, large,"):
        check_fits([case("huge", 99), case("large", 8)], 16 * GIB)
    with pytest.raises(UserError, match="cuda:0 has"):
        combine([case("a", 3)], [GPU], HOST, {})


def test_the_digest_follows_identity_and_fingerprint_alone():
    item = Item(case=case("a"), target=NUMPY)
    others = [
        replace(item, target=GPU),
        replace(item, options={"kernel": "k"}),
        replace(item, case=case("b")),
        replace(item, case=case("a", fingerprint="g")),
    ]
    assert len({digest([one]) for one in [item, *others]}) == 5
    assert digest(others) == digest(others[::-1])
    assert digest([item]) == digest([replace(item, case=case("a", file="/moved.py"))])


def test_estimates_follow_the_work_and_the_hardware():
    tiny, large = (Item(case=case("a", flops=flops), target=NUMPY) for flops in (1, 10**12))
    half = replace(large, case=replace(large.case, precision="fp16"), widened=True)
    assert item_seconds(tiny, 2) == pytest.approx(0.75, abs=0.1)
    assert item_seconds(half, 2) > item_seconds(large, 2) > item_seconds(large, 8)
    assert item_seconds(large, 8) > item_seconds(replace(large, target=GPU), 8)
    assert item_seconds(replace(large, skip="too large"), 2) == 0


def test_the_estimate_covers_an_accelerators_windows():
    cpu, gpu = (Item(case=case("a"), target=replace(GPU, device=d)) for d in (CPU, GPU.device))
    windows = sustain.RAMP_S + sustain.WINDOW_S + sustain.BURST_S + device_time.PROFILE_S
    extra = windows + 2 * sustain.REST_S + timing.ACCELERATOR_SAMPLE_S - timing.CPU_SAMPLE_S
    assert item_seconds(gpu, 2) - item_seconds(cpu, 2) == pytest.approx(extra, rel=0.1)


def test_a_device_that_an_option_chooses_displaces_its_backends_others():
    chosen = Device(slot="dsp", options={"driver": Option()}, chosen_by="driver")
    cpu, dsp = (Target(backend="edge", device=device) for device in (CPU, chosen))
    flags = {"edge.Driver": ("a.so",)}

    def planned(targets, flags, cases=None, named=False):
        items = combine(cases or [case("a")], targets, HOST, flags, named=named)
        return [item.target.name for item in items]

    assert planned([NUMPY, cpu, dsp], {}) == ["numpy:cpu", "edge:cpu"]
    assert planned([NUMPY, cpu, dsp], flags) == ["numpy:cpu", "edge:dsp"]
    assert planned([cpu, dsp], flags, named=True) == ["edge:cpu", "edge:dsp"]
    suite = [case("a"), case("b", uses=(Use(options=flags),))]
    assert planned([cpu, dsp], {}, suite) == ["edge:cpu", "edge:dsp"]
    assert idle([case("a")], [cpu, dsp]) == []
    with pytest.raises(UserError, match=r"edge.driver names"):
        planned([cpu, dsp], {}, named=True)
    with pytest.raises(UserError, match="Unknown edge option 'Driver' on cpu"):
        planned([cpu], flags, named=True)
