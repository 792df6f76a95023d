import csv
import io

import pytest
from msgspec.structs import replace

from flopwatt.analysis import roofline
from flopwatt.features.export.csv import to_csv
from flopwatt.output.roofline import roof_share, roofline_legend
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import DeviceTime, Ran
from flopwatt.schema.roofline import Roof
from support.records import bare
from support.roofs import COPY, CPU, DECODE, LARGE, SMALL, TRIAD, did, measured_run, placed


def rated(per_s):
    return Roof(per_s=per_s, basis="rated", source="card")


CARD = CPU._replace(
    rated_compute={"fp32": rated(2e11), "bf16": rated(1e12)}, rated_memory=rated(4e10)
)


def test_measured_roofs_are_the_best_of_any_backend():
    assert [roof_share(result.roofline) for result in measured_run().results] == [
        "memory-bound: sets the measured roof",
        "memory-bound: 50% of measured roof",
        "compute-bound: sets the measured roof",
        "compute-bound: 50% of measured roof",
        "memory-bound: 25% of measured roof",
    ]


def test_a_rated_roof_needs_no_other_result():
    assert roof_share(placed(LARGE, site=CARD)[0].roofline) == "compute-bound: 50% of rated roof"


def test_a_precision_that_is_not_rated_is_measured():
    line = placed(SMALL, LARGE, site=CARD._replace(rated_compute={}))[0].roofline
    assert (line.basis, line.memory.basis, line.share) == ("measured", "rated", pytest.approx(0.5))


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        ((LARGE, SMALL, DECODE), roofline.NO_BANDWIDTH),
        ((LARGE, SMALL, did("copy", 0, 4 * 10**7, 1e-3)), roofline.NO_BANDWIDTH),
        ((COPY, replace(COPY, backend="jax")), roofline.ONLY_ITSELF),
        ((LARGE, DECODE, COPY), roofline.ONLY_ITSELF),
        ((DECODE, COPY, did("gemm tiny", 10**6, 10**4, 1e-4)), "no fp32 peak"),
        ((did("model", None, 10**6, 0.1), COPY, LARGE), roofline.NO_COUNT),
        ((did("model", 10**6, None, 0.1), COPY, LARGE), roofline.NO_COUNT),
        ((did("transfer", 0, 10**9, 0.1), COPY), roofline.OFF_DEVICE),
    ],
)
def test_no_roof_is_made_of_nothing(results, reason):
    first = placed(*results)[0]
    assert first.roofline is None and reason in first.roofline_reason


def test_only_sound_results_on_the_same_device_set_a_roof():
    fast = did("copy fast", 0, 10**9, 1e-3)
    others = [
        (fast, CPU._replace(device="cuda:0")),
        (fast, CPU._replace(counted=False)),
        (replace(fast, workload="transfer"), CPU),
        (replace(fast, ran=Ran(unchecked=True)), CPU),
        (replace(fast, status="wrong"), CPU),
        (did("copy cached", 0, 10**7, 1e-5), CPU),
    ]
    results = roofline.place(*zip((TRIAD, CPU), (COPY, CPU), *others, strict=True))
    assert results[0].roofline.memory.per_s == pytest.approx(2e10)


@pytest.mark.parametrize("ran", [Ran(precision="fp32"), Ran(precision="bf16", emulated=True)])
def test_emulation_is_judged_by_the_precision_that_ran(ran):
    line = placed(replace(LARGE, precision="bf16", ran=ran), site=CARD)[0].roofline
    assert (line.precision, line.share) == ("fp32", pytest.approx(0.5))


@pytest.mark.parametrize(
    ("result", "in_cache", "warned"),
    [
        (did("copy", 0, 10**7, 1e-4), True, False),
        (did("copy", 0, 10**7, 1e-4, options={"cache": "cold"}), False, True),
        (did("copy", 0, 10**9, 1e-2), False, True),
        (did("gemm", 10**9, 10**7, 1e-3), True, True),
    ],
)
def test_only_the_cache_excuses_a_result_above_the_rated_roof(result, in_cache, warned):
    (result,) = placed(*placed(result, site=CARD), site=CARD)
    assert result.roofline.share > 1 and result.roofline.in_cache == in_cache
    assert result.warnings == ((Caution.ABOVE_PEAK,) if warned else ())


def pruned(result):
    return replace(result, work=replace(result.work, sparsity="2:4"))


@pytest.mark.parametrize(("share", "warned"), [(1.9, False), (2.1, True)])
def test_a_sparse_result_may_reach_twice_the_rated_dense_peak(share, warned):
    (result,) = placed(pruned(did("linear", 10**10, 10**7, 0.05 / share)), site=CARD)
    assert result.roofline.share == pytest.approx(share)
    assert result.warnings == ((Caution.ABOVE_PEAK,) if warned else ())
    assert any("FLOPs count the pruned" in line for line in roofline_legend([result]).terms)


def test_a_sparse_result_sets_no_compute_roof():
    faster = pruned(did("linear", 10**10, 5 * 10**7, 0.1 / 1.5))
    *_, dense, sparse = placed(COPY, SMALL, LARGE, faster)
    assert dense.roofline.sets_roof and not sparse.roofline.sets_roof
    assert sparse.roofline.share == pytest.approx(1.5)


def test_launch_bound_by_device_time_or_by_the_empty_call():
    tiny = did("gemm tiny", 10**4, 10**3, 1.5e-5)
    results = placed(
        did("launch", 0, 8, 1e-5),
        tiny,
        replace(tiny, backend="jax"),
        replace(LARGE, device_time_s=DeviceTime(median=0.04)),
        replace(LARGE, device_time_s=DeviceTime(median=0.06)),
        site=CARD,
    )
    assert [r.roofline.bound for r in results] == [
        "launch",
        "launch",
        "compute",
        "launch",
        "compute",
    ]


def test_a_failure_has_no_roofline_and_no_reason():
    assert placed(bare(status="wrong"), site=CARD) == (bare(status="wrong"),)


def test_the_legend_gives_the_roofs_or_one_short_line():
    assert roofline_legend(measured_run().results).terms[-1] == (
        "Roofs of cpu: memory 20.0 GB/s measured, fp32 100 GFLOP/s measured."
    )
    (line,) = roofline_legend(placed(LARGE, SMALL, did("model", None, None, 1))).remarks
    assert "`copy`" in line and len(line) <= 80


def test_csv_has_the_share_and_its_basis():
    row = list(csv.DictReader(io.StringIO(to_csv([measured_run()]).decode())))[1]
    assert (row["bound"], row["roof_basis"], row["roof_flops_per_s"]) == ("memory", "measured", "")
    assert float(row["roof_share"]) == pytest.approx(0.5)


def int4(flops, size, seconds, activations):
    ran = Ran(precision="int4", activations=activations)
    return did("linear", flops, size, seconds, precision="int4", ran=ran)


@pytest.mark.parametrize(
    ("activations", "others", "precision", "share"),
    [
        ("fp32", [], "fp32", 0.5),
        ("bf16", [], "fp32", 0.5),
        ("bf16", [replace(LARGE, precision="bf16", case="bf16")], "bf16", 0.5),
        ("int8", [], "fp32", 0.5),
        ("int8", [did("gemm int8", 10**10, 10**7, 0.05, precision="int8")], "int8", 0.25),
    ],
)
def test_int4_is_held_against_the_compute_of_its_activations(activations, others, precision, share):
    line = placed(COPY, LARGE, *others, int4(10**10, 10**7, 0.2, activations))[-1].roofline
    assert (line.bound, line.precision, line.share) == ("compute", precision, pytest.approx(share))


def test_int4_sets_no_roof():
    _, large, quick = placed(COPY, LARGE, int4(10**10, 10**7, 0.05, "fp32"))
    assert (large.roofline, quick.roofline.share) == (None, pytest.approx(2))


def test_one_row_of_linear_needs_only_the_bandwidth():
    namesake = did("linear", 10**8, 10**7 * 3, 0.003)
    layer = replace(namesake, work=replace(namesake.work, is_linear=True))
    rows = [int4(10**8, 10**7 * 3, 0.003, "bf16"), layer, namesake]
    *lines, without = (result.roofline for result in placed(COPY, *rows)[1:])
    assert without is None
    assert [(line.bound, line.share) for line in lines] == [("memory", pytest.approx(0.5))] * 2
