import pickle
from itertools import count
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from flopwatt import Device, Ran, Reading, Source
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.sustain import Window
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Target
from flopwatt.core.power.coverage import Coverage
from flopwatt.core.runner.held import Prepare
from flopwatt.core.runner.runfile import RunFile
from flopwatt.features.soak import session
from flopwatt.features.soak.choice import SoakDevice, assign_threads, group_by_device
from flopwatt.features.soak.loop import SoakStep, WarmedUp, WarmUpSoak
from flopwatt.features.soak.planning import SoakPlan
from flopwatt.features.soak.power import SoakPower, includes
from flopwatt.features.soak.progress_view import SoakLog
from flopwatt.features.soak.record import SoakRecord
from flopwatt.features.soak.session import DeviceProgress, SoakProgress
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Status
from flopwatt.schema.run import Machine, Selection
from flopwatt.schema.soak import Soak
from flopwatt.sensors.poller import Readings, SourceSamples
from support.plans import plan_of

MACHINE = Machine(host="h", hardware="h", memory_bytes=2**40)
NVML = Source(name="nvml", sensor="nvml", scope="device", covers="", counter=True, period_s=0.1)
START_S = 100.0


def card(slot, number, **fields):
    ids = {"uuid": f"GPU-{number}", "pci": f"0000:0{number + 1}:00.0", "memory_bytes": 2**36}
    return Device(slot=slot, **{**ids, **fields})


def devices(targets, cards=(), threads=None):
    targets = [Target(backend=backend, device=device) for backend, device in targets]
    items = combine(expand(Selection(what="soak")).cases, targets, MACHINE, {})
    return assign_threads(group_by_device(items, cards), 16, threads)


def chosen(found):
    return [(s.candidates[0].target.name, s.candidates[0].case.id, s.threads) for s in found]


def test_each_physical_device_gets_one_worker_and_its_heaviest_case():
    targets = [
        ("numpy", Device(slot="cpu")),
        ("onnxruntime", Device(slot="dnnl")),
        ("onnxruntime", card("tensorrt:0", 0, pci=None)),
        ("jax", card("cuda:0", 0, uuid=None)),
        ("torch", Device(slot="cpu")),
        ("torch", card("cuda:0", 0)),
        ("torch", card("cuda:1", 1, precisions=("fp32", "fp16"), memory_bytes=2**33)),
    ]
    found, notes = devices(targets)
    assert chosen(found) == [
        ("torch:cpu", "gemm(m=2048,n=2048,k=2048)/fp32", 13),
        ("torch:cuda:0", "gemm(m=8192,n=8192,k=8192)/bf16", 5),
        ("torch:cuda:1", "gemm(m=4096,n=4096,k=4096)/fp16", 5),
    ]
    assert found[1].candidates[1].target.name == "jax:cuda:0"
    assert "13 of its 16 cores" in notes[0]
    assert sorted(chosen(devices(targets[::-1])[0])) == chosen(found)
    found, notes = devices(targets, threads=16)
    assert (found[0].threads, notes) == (16, [])


def test_slices_are_devices_and_a_provider_with_no_address_is_its_card():
    slices = [("torch", card(f"cuda:{n}", 0, uuid=f"MIG-{n}")) for n in (0, 1)]
    assert len(devices(slices)[0]) == 2
    arc = Accelerator(vendor="Intel", name="Arc", model="arc", pci="0000:01:00.0")
    both = [("openvino", card("gpu:0", 0)), ("onnxruntime", Device(slot="openvino"))]
    assert len(devices(both, [arc])[0]) == 1


def record_of(coverage, loaded=1):
    item = devices([("torch", card("cuda:0", 0))])[0][0].candidates[0]
    warmed_up = WarmedUp(Outcome(status=Status.OK, ran=Ran(precision="bf16")), "queued calls")
    power = SoakPower(coverage, {"nvml": loaded}, {"nvml": 70.0})
    return SoakRecord(item, warmed_up, power, Soak(planned_s=20, duration_s=0))


def metered(loaded=1, failure=None, failing=range(80)):
    """500 W for 20 s. After 2 s the power cap takes a fifth of the rate."""
    record = record_of(Coverage(own=NVML), loaded)
    samples = [
        (
            START_S + n / 50,
            Reading(joules=50 * (n // 5), temperature_c=60, throttle=("power cap",) * (n > 100)),
        )
        for n in range(1001)
    ]
    for n in range(80):
        series = SourceSamples(samples=tuple(samples), failure=failure if n in failing else None)
        readings = Readings(series={"nvml": series})
        window = Window(125 if n < 8 else 100, START_S + n / 4, START_S + (n + 1) / 4)
        record.add(SoakStep(window=window, checks=n, last=n == 79), START_S, readings)
    return record


def test_rates_and_energy_are_those_of_the_settled_part():
    result = metered().result()
    assert (result.kind, result.soak.duration_s, result.soak.checks) == ("soak", 20, 79)
    assert result.throughput.flops_per_s == pytest.approx(400 * 2 * 8192**3)
    assert result.throughput.burst_calls_per_s == pytest.approx(500)
    assert result.energy.watts == pytest.approx(500, rel=0.01)
    assert result.energy.joules_per_call == pytest.approx(1.25, rel=0.01)
    assert (result.soak.fade.cause, result.warnings) == ("power cap", (Caution.POWER_CAPPED,))
    # The counter needs 0.5 s of ramp and 1.5 s of load.
    trace = result.soak.trace
    assert [w is not None for w in trace.watts] == [t >= 2 for t in trace.time_s]


def test_a_shared_or_failed_source_gives_no_joules():
    shared = metered(loaded=2).result()
    assert shared.energy.watts and "2 devices" in shared.energy.reason
    assert shared.energy.joules_per_call is shared.energy.flops_per_joule is None
    assert Caution.SHARED_SOURCE in shared.warnings
    failed = metered(failure="it has gone").result()
    assert (failed.energy.watts, failed.energy.reason) == (None, "nvml: it has gone")
    package = msgspec.structs.replace(NVML, scope="package", kinds=("cpu",))
    assert includes(package, Device(slot="gpu:0", pci="0000:00:02.0"), Coverage())
    assert not includes(package, card("cuda:0", 0), Coverage(own=NVML))


def test_energy_needs_readings_for_80_percent_of_the_settled_part():
    # The settled part is the last 40 stretches.
    enough = metered(failure="it has gone", failing=range(72, 80)).result().energy
    assert (enough.watts, enough.joules_per_call) == pytest.approx((500, 1.25), rel=0.01)
    short = metered(failure="it has gone", failing=range(71, 80)).result().energy
    assert short.watts is short.joules_per_call is None
    assert short.reason == "readings cover under 80% of the time: nvml: it has gone"


def test_a_stretch_keeps_its_highest_temperature():
    record = record_of(Coverage(own=NVML))
    samples = tuple((START_S + n / 4, Reading(temperature_c=t)) for n, t in enumerate((60, 90, 63)))
    readings = Readings(series={"nvml": SourceSamples(samples=samples)})
    record.add(SoakStep(window=Window(9, START_S, START_S + 1)), START_S, readings)
    assert record.result().soak.fade.peak_temperature_c == 90


def test_a_refusal_under_load_is_a_failure():
    record = metered()
    record.fail(Outcome(status=Status.UNSUPPORTED, reason="no"))
    result = record.result()
    assert result.failed and result.throughput is None and result.soak.trace.calls


def test_a_day_takes_no_more_room_than_an_hour():
    record, nothing, sizes = record_of(Coverage()), Readings(series={}), []
    for second in range(86_400):
        record.add(SoakStep(window=Window(400, second, second + 1)), 0, nothing)
        if second + 1 in (3600, 86_400):
            sizes.append((len(pickle.dumps(record)), len(msgspec.json.encode(record.result()))))
    assert all(day < 1.3 * hour for hour, day in zip(*sizes, strict=True))
    assert sum(record.result().soak.trace.calls) == 400 * 86_400


def test_a_slow_disk_does_not_thin_out_the_saves(monkeypatch):
    clock, saved = SimpleNamespace(s=0.0), []
    monkeypatch.setattr(session, "now", lambda: clock.s)
    # After a slow write, a run file asks for a long rest.
    monkeypatch.setattr(RunFile, "due", False)
    monkeypatch.setattr(RunFile, "save", lambda *_: saved.append(clock.s))
    record = record_of(Coverage())

    class Worker:
        waited_s = 0.0

        closed, steps = False, count()

        def send(self, task):
            pass

        def receive(self, task, *_):
            if isinstance(task, Prepare):
                return record.outcome
            if isinstance(task, WarmUpSoak):
                return WarmedUp(record.outcome)
            n = next(self.steps)
            return SoakStep(window=Window(9, 5 * n + 1, 5 * n + 6), last=n == 199)

        def close(self):
            self.closed = True

    item = replace(record.item, case=replace(record.item.case, has_reference=False))
    base = plan_of([item], lambda *_: Worker())
    plan = SoakPlan(
        base=base, devices=(SoakDevice(candidates=(item,)),), duration_s=1000, max_drop=None
    )
    assert session.execute(plan, lambda _: setattr(clock, "s", clock.s + 5)).complete
    assert max(b - a for a, b in zip([0, *saved], [*saved, 1000], strict=True)) == 60


def test_a_log_gets_a_few_entries():
    record, lines = metered(), []
    device = DeviceProgress(
        item=record.item, latest=record.latest, result=record.result(), ended=False
    )
    log = SoakLog(lambda *more: lines.extend(more))
    for second in range(600):
        log(SoakProgress(elapsed_s=second, duration_s=600, devices=(device,)))
    assert len(lines) == 18
    assert lines[:2] == [
        "9 min left of 10 min",
        "  torch:cuda:0  440 TFLOP/s  80% of burst  500 W  60 C  power cap",
    ]
