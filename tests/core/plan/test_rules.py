import pytest

from flopwatt.backends.base import Device
from flopwatt.core.plan.rules import Rule
from flopwatt.features.run.plan_view import plan_summary
from flopwatt.schema.errors import UserError

GEMM = '[[case]]\nworkload = "gemm"\n'


def rows(made):
    return [(item.case.workload, item.case.precision) for item in made.items]


def test_quick_on_a_cpu_is_five_fp32_cases(plan):
    made = plan(devices=("cpu",))
    assert plan_summary(made).startswith("5 cases on 2 targets")
    assert {item.case.precision for item in made.items} == {"fp32"}
    assert made.run.settings.planned == 10


def test_quick_on_a_large_card_adds_five_16_bit_cases(plan):
    made = plan(devices=("cuda",))
    assert plan_summary(made).startswith("10 cases on 1 target")
    assert rows(made)[5:] == [
        *[("yolo", "fp16")] * 2,
        ("gemm", "fp16"),
        ("gemm", "bf16"),
        ("attention", "bf16"),
        ("conv2d", "fp16"),
        ("copy", "fp32"),
    ]
    assert not any(item.skip for item in made.items)


def test_quick_gives_fp16_rows_to_a_device_with_no_fp32(plan):
    made = plan(devices=("npu",))
    small = ["gemm", "attention", "conv2d", "yolo"]
    more = [("gemm", "fp16"), ("copy", "fp32"), ("copy", "fp16")]
    assert rows(made) == [(w, p) for p in ("fp32", "fp16") for w in small] + more
    for item in made.items:
        if item.case.precision == "fp32":
            assert item.skip_status == "unsupported"
            assert item.skip == "openvino:npu has no fp32, only fp16"
        else:
            assert item.skip is None


def test_overrides_that_merge_entries_make_each_result_once(plan):
    sizes = dict.fromkeys("mnk", ("64",))
    made = plan(precisions=("fp16",), params=sizes, keyword="gemm")
    assert [i.target.device.slot for i in made.items] == ["cpu", "cpu", "cuda:0", "npu"]


def test_an_override_that_breaks_an_entry_matters_only_where_the_entry_runs(plan):
    params = {"kv_len": ("1024",)}
    assert len(plan(params=params, backends=("numpy",)).items) == 5
    with pytest.raises(UserError, match="Cannot build attention"):
        plan(params=params)


def test_rules_that_leave_nothing_are_an_error(plan):
    with pytest.raises(UserError, match=r"applies to cpu.*accelerator with at least 16 GiB"):
        plan(keyword="8192", devices=("cpu",))


def test_a_target_with_no_case_is_not_counted_and_a_case_with_no_target_is_not_weighed(plan):
    huge = GEMM + "params = { m = 1e9 }\nwhere = { min_memory_gib = 999 }\n"
    made = plan(huge + GEMM + 'where = { device = "CPU" }')
    assert plan_summary(made).startswith("1 case on 2 targets")
    assert "The suite's `where` leaves no case for torch:cuda:0, openvino:npu." in made.notes
    assert "openvino: its GPU has no driver." in made.notes


@pytest.mark.parametrize(("gib", "admitted"), [(16, True), (15.7, True), (14.6, False), (0, False)])
def test_least_memory_allows_for_what_the_driver_keeps(gib, admitted):
    device = Device(slot="cuda:0", memory_bytes=int(gib * 2**30) or None)
    assert Rule(min_memory_gib=16).admits(device) is admitted


def test_tf32_is_unsupported_on_a_cpu(plan):
    cpu, cuda = plan("gemm", precisions=("tf32",), backends=("torch",)).items
    assert (cpu.skip_status, cuda.skip) == ("unsupported", None)
    assert "tf32 is a mode of some GPUs" in cpu.skip


def test_an_absent_device_is_an_error_with_the_backends_notes(plan):
    with pytest.raises(UserError) as caught:
        plan(devices=("gpu",))
    assert "openvino: its GPU has no driver." in caught.value.remedy
    assert "`flopwatt devices`" in caught.value.remedy
