import numpy as np
import pytest
from msgspec.structs import replace

from flopwatt import Device
from flopwatt.analysis.queueing import Policy
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.verified import verify
from flopwatt.core.measure.whole_request import served
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.runner.results import blank
from flopwatt.features.load.demand import Demand
from flopwatt.features.load.power import PART_S, LoadPower
from flopwatt.features.load.rate_search import RateSearch
from flopwatt.features.load.record import LoadRecord
from flopwatt.features.load.server import BatchServer, Calibration, Offered, OfferLoad
from flopwatt.features.load.sizes import Sizes
from flopwatt.schema.cautions import Caution
from flopwatt.schema.errors import UserError
from flopwatt.schema.load import Service
from flopwatt.schema.power import Reading, Source
from flopwatt.schema.result import Ran, Status
from flopwatt.schema.run import Selection
from flopwatt.sensors.poller import Readings, SourceSamples
from support.clocks import FakeClock, FakeDevice
from support.loads import overloaded, point

NUMPY = Target(backend="numpy", device=Device(slot="cpu"))
YOLO = Selection(what="yolo", params={"size": ("64",)}, precisions=("fp32",))
OK = Outcome(status=Status.OK, ran=Ran())


@pytest.fixture(scope="module")
def item():
    (case,) = expand(YOLO).cases
    return Item(case=case, target=NUMPY)


@pytest.mark.parametrize(("most", "sizes"), [(1, [1]), (2, [1, 2]), (6, [1, 2, 4, 6])])
def test_batch_sizes_double_up_to_the_limit(most, sizes):
    assert Demand(rates=(100,), policy=Policy(max_batch=most)).sizes == sizes


def test_a_rate_is_held_for_its_duration_or_else_for_a_p99_and_the_sensor():
    assert Demand(rates=(30,), duration_s=10).requests(30) == 300
    unasked = Demand(rates=(30,))
    assert unasked.requests(30, capacity=1000) == 662
    assert unasked.requests(30, capacity=1000, sensor_s=60) == 1800
    assert unasked.requests(1, capacity=1000) == 120
    assert Demand(target_p99_s=1, duration_s=1).probe_requests(30, 1000) == 662
    batched = Demand(target_p99_s=1, duration_s=1, policy=Policy(max_batch=512))
    assert batched.probe_requests(30, 1000) == 20 * 512


def test_what_will_be_null_is_said_beforehand():
    few, short = Demand(rates=(30,), duration_s=2).notes(sensor_s=3.5)
    assert "p99 will be null" in few and "--duration 23s" in few and "--duration 4s" in short
    (capped,) = Demand(rates=(1e6,), duration_s=60).notes(0)
    assert "ends after 2 s" in capped
    assert Demand(rates=(30,)).notes(3.5) == []


def test_a_larger_batch_is_the_same_case_at_that_batch(item):
    sizes = Sizes(replace(YOLO, keyword="size=64"), [1, 2, 3], expand)
    sizes.learn(expand(YOLO))
    flops = [each.case.work.flops for each in sizes.of(item, None)]
    assert flops == [batch * item.case.work.flops for batch in (1, 2, 3)]
    (alone,) = sizes.of(item, host_bytes=2 * item.case.memory_bytes)
    assert alone.skip.startswith("with batches of up to 3 it ")


def test_requests_that_are_batches_already_are_not_joined():
    batched = Selection(what="yolo", params={"size": ("64",), "batch": ("4",)})
    with pytest.raises(UserError, match="its batch is 4"):
        Sizes(batched, [1, 2], expand).learn(expand(batched))


NAP = """import flopwatt
@flopwatt.workload
def nap(g, *, batch: int = 4):
    return g.relu(g.input("x", (batch, 8)))
"""


def test_a_batch_that_the_id_leaves_out_is_not_taken_for_one(tmp_path):
    (file := tmp_path / "nap.py").write_text(NAP)
    usual = Selection(what=str(file), precisions=("fp32",))
    with pytest.raises(UserError, match="its batch is 4"):
        Sizes(usual, [1, 2], expand).learn(expand(usual))
    single = replace(usual, params={"batch": ("1",)})
    sizes, found = Sizes(single, [1, 2, 4], expand), expand(single)
    sizes.learn(found)
    trial = sizes.of(Item(case=found.cases[0], target=NUMPY), None)
    assert [blank(each, OK).batch for each in trial] == [1, 2, 4]


def service(seconds, count=1000, batch=1):
    return Service(batch=batch, count=count, mean_s=seconds, samples_s=(seconds,) * min(count, 256))


def record_of(item, *stretches, **demand):
    """A stretch is a point and the time of its calls."""
    record = LoadRecord(item, Demand(**demand))
    record.add_calibration(1, Calibration(OK, service(0.001)))
    for each, seconds in stretches:
        times = (service(seconds, each.requests),)
        record.add(Offered(point=each, service=times, start_s=0, end_s=1))
    return record


def test_service_times_are_pooled_by_their_counts(item):
    stretches = (point(10, requests=1000), 0.004), (point(20, requests=3000), 0.002)
    (pooled,) = record_of(item, *stretches, rates=(10, 20)).result().load.service
    assert (pooled.count, pooled.mean_s) == (4000, pytest.approx(0.0025))
    assert pooled.samples_s == (0.004,) * 64 + (0.002,) * 192


def test_a_probe_leaves_a_given_rates_point_and_a_disagreement_is_noted(item):
    stretches = [(point(100, 0.05), 0.001), (point(100, 0.01), 0.001), (point(200, 0.01), 0.001)]
    record = record_of(item, *stretches, rates=(100,), target_p99_s=0.033)
    record.conclude(RateSearch((), 200))
    result = record.result()
    assert [each.p99_s for each in result.load.points] == [0.05, 0.01]
    assert result.missed and "disagrees" in result.load.reason


def test_a_search_that_was_cut_short_gives_a_lower_bound_or_no_verdict(item):
    load = record_of(item, (point(100, 0.01), 0.001), target_p99_s=0.033).result().load
    assert load.highest_per_s == 100 and load.reason.startswith("a lower bound")
    result = record_of(item, (overloaded(), 0.001), target_p99_s=0.033).result()
    assert (result.load.highest_per_s, result.missed) == (None, False)


@pytest.mark.parametrize(
    ("rate", "seconds", "warned"), [(110, 0.0013, True), (110, 0.0011, False), (30, 0.002, False)]
)
def test_a_speed_that_changes_near_the_highest_rate_is_a_warning(item, rate, seconds, warned):
    record = record_of(item, (point(100), 0.001), (point(rate), seconds), target_p99_s=0.033)
    record.conclude(RateSearch((), 100))
    assert record.result().warnings == (Caution.UNSTEADY,) * warned


def test_one_wrong_batch_size_fails_the_result(item):
    record = record_of(item, rates=(100,))
    record.add_calibration(4, Calibration(Outcome(status=Status.WRONG, reason="relative error 1")))
    result = record.result()
    assert (result.status, result.load) == ("wrong", None)
    assert result.reason == "at batch 4, relative error 1"


RAPL = Source(name="rapl", sensor="rapl", scope="package", covers="", counter=True, period_s=0.01)


def drawn(joules, seconds, spin_share=0.0, silent=(0, 0)):
    """A stretch from 0 s at 50 a second, and the longest reach back that its readings took."""
    now_s, reach_s = 0.0, 0.0

    def take(_, start_s, end_s):
        nonlocal reach_s
        reach_s = max(reach_s, now_s - start_s)
        if silent[0] <= start_s < silent[1]:
            return Readings(series={"rapl": SourceSamples(failure="unplugged")})
        times = np.arange(start_s - 0.05, end_s + 0.05, 0.01).tolist()
        samples = tuple((t, Reading(joules=joules(t))) for t in times)
        return Readings(series={"rapl": SourceSamples(samples=samples)})

    draw = LoadPower(Coverage(own=RAPL), take, {"rapl": 10.0}, 0.0)
    for now_s in range(int(seconds)):
        draw.keep_up(now_s)
    return *draw.finish(point(50, spin_share=spin_share), 0.0, seconds), reach_s


def test_a_long_stretch_is_read_in_parts_and_all_of_it_counts():
    energy, cautions, reach_s = drawn(lambda t: 40 * t + 60 * max(0, t - 75), 100)
    assert energy.watts == pytest.approx(55, rel=0.01) and energy.idle_watts == 10
    assert energy.joules_per_call == pytest.approx(energy.watts / 50)
    assert energy.items_per_joule == pytest.approx(50 / energy.watts)
    assert not cautions and reach_s <= 2 * PART_S + 1


def test_no_watts_of_a_stretch_that_was_short_or_mostly_unread():
    short, *_ = drawn(lambda t: 40 * t, 0.3)
    assert short.watts is None and "too short" in short.reason
    unread, *_ = drawn(lambda t: 40 * t, 100, silent=(20, 70))
    assert unread.watts is None and "unplugged" in unread.reason


def test_spinning_that_a_hosts_sensor_counts_is_a_warning():
    assert drawn(lambda t: 40 * t, 5, spin_share=0.2)[1] == [Caution.SPINNING]


def test_the_station_verifies_before_a_load_and_after_it():
    clock, output = FakeClock(), np.ones(4, np.float32)
    proof = Proof(
        device="cuda:0",
        precision="fp32",
        error=lambda outputs: float(np.abs(outputs[0] - 1).max()),
        tolerance=1e-4,
    )
    call = FakeDevice(clock, 0.002).call(fetch=lambda _: [output.copy()])
    timer = Timer(clock, clock.pass_time)
    server = BatchServer(verify(iter([served(call, on_cpu=False)]), proof, timer))
    calibrated = server.calibrate(1)
    stretch = OfferLoad(sizes=(1,), rate=100, requests=700, policy=Policy("fixed"))
    assert calibrated.service.mean_s == pytest.approx(0.002) and not calibrated.transfers
    good = stretch.serve({1: server}, timer)
    assert good.point.p99_s == pytest.approx(0.002) and not good.verdicts
    output[0] = 2
    assert stretch.serve({1: server}, timer).verdicts[1].status == "wrong"
    refused = server.calibrate(1)
    assert (refused.outcome.status, refused.service) == ("wrong", None)


@pytest.mark.parametrize(("rate", "over"), [(40, False), (75, True), (200, True)])
def test_an_overload_of_few_and_ever_larger_batches_is_seen(rate, over):
    clock = FakeClock()
    proof = Proof(device="cuda:0", precision="fp32", error=lambda _: 0.0, tolerance=1e-4)
    timer, servers = Timer(clock, clock.pass_time), {}
    for batch in Demand(rates=(rate,), policy=Policy(max_batch=128)).sizes:
        call = served(FakeDevice(clock, 0.02 * batch).call(), on_cpu=False)
        servers[batch] = BatchServer(verify(iter([call]), proof, timer))
        servers[batch].calibrate(batch)
    stretch = OfferLoad(
        sizes=(*servers,), rate=rate, requests=rate // 2, policy=Policy("fixed", 128)
    )
    assert stretch.serve(servers, timer).point.overloaded == over
