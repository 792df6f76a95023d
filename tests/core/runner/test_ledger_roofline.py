import pytest
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.runner.results import RoundResults
from flopwatt.hardware.ratings import load_ratings
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Round, Status, Work
from support.records import run_of


def test_the_roofline_and_its_warning_follow_the_rounds_across_a_resume():
    work = Work(flops=10**12, bytes=10**9)
    case = Case(
        exact_work=True,
        id="gemm/fp16",
        workload="gemm",
        params={},
        precision="fp16",
        fingerprint="1",
        work=work,
        memory_bytes=10**9,
    )
    item = Item(
        case=case, target=Target(backend="torch", device=Device(slot="cuda:0", name="Tesla T4"))
    )
    run, seen = run_of(), []
    for rates in ([130], [13, 13]):
        results = RoundResults(run, [item], load_ratings({}))
        for rate in rates:
            timed = Round(count=1, median_s=1 / rate, calls_per_s=rate)
            results.add(item, Outcome(status=Status.OK, round=timed))
        run = replace(run, results=results.all())
        (result,) = run.results
        seen.append((result.roofline.share, Caution.ABOVE_PEAK in result.warnings))
    assert seen == [(pytest.approx(2), True), (pytest.approx(0.2), False)]
