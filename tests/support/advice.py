"""Runs of `yolo` on a large GPU and a small NPU, and their prices."""

from msgspec.structs import replace

from flopwatt.analysis.queueing import Policy
from flopwatt.features.load.demand import Demand
from flopwatt.schema.costs import Costs, Entry
from flopwatt.schema.load import Load, LoadPoint, Service
from flopwatt.schema.power import Energy, Source
from flopwatt.schema.result import Latency, Round
from flopwatt.schema.run import Machine
from support.records import run_of, timed

GPU, NPU = "Large GPU, torch", "Small NPU, openvino"
ON_GPU = {"backend": "torch", "device": "cuda:0", "device_name": "Large GPU"}
ON_NPU = {"backend": "openvino", "device": "npu", "device_name": "Small NPU"}
COSTS = Costs(
    currency="USD",
    electricity_price_per_kwh=0.2,
    pue=1.2,
    grid_g_per_kwh=400,
    hardware=(
        Entry(
            name="Large GPU",
            price_per_hour=3.0,
            purchase_price=25_000,
            lifetime_years=4,
            embodied_kg=1000,
        ),
        Entry(name="Small NPU", purchase_price=600, lifetime_years=4, embodied_kg=60),
    ),
)


def bench(seconds, batch=1, precision="fp16", size=640, watts=None, idle=None, **fields):
    """A result whose every call takes `seconds`. It is on the GPU unless `fields` say otherwise."""
    params = {"size": size, **({"batch": batch} if batch > 1 else {})}
    listing = ",".join(f"{name}={value}" for name, value in params.items())
    scope = fields.pop("scope", "device")
    energy = Energy(reason="no power sensor")
    if watts:
        energy = Energy(
            joules_per_call=watts * seconds, watts=watts, idle_watts=idle, source="s", scope=scope
        )
    own = {
        **ON_GPU,
        "case": f"yolo({listing})/{precision}",
        "workload": "yolo",
        "params": params,
        "precision": precision,
        "latency_s": Latency(median=seconds),
        "rounds": (Round(count=256, median_s=seconds, samples_s=(seconds,) * 256),) * 3,
        "energy": energy,
    }
    return timed(**{**own, **fields})


def point(rate, p99_s, watts=None, **fields):
    energy = Energy(watts=watts, idle_watts=50, source="s", scope="device") if watts else None
    own = {"achieved_per_s": rate, "requests": 5000, "duration_s": 5000 / rate, "energy": energy}
    return LoadPoint(offered_per_s=rate, p99_s=p99_s, **{**own, **fields})


def loaded(seconds, *points, **fields):
    """A load test on the GPU, in which a request takes `seconds`."""
    service = (Service(batch=1, count=5000, mean_s=seconds, samples_s=(seconds,) * 256),)
    load = Load(points=points, **{"service": service, **fields})
    policy = Policy(load.arrivals, load.max_batch, load.max_wait_s)
    timing = bench(seconds, options=Demand(rates=(1,), policy=policy).options)
    return replace(timing, kind="load", load=load, rounds=(), latency_s=None)


def run_on(*results, host="server", hardware="xeon-64c", **fields):
    source = Source(
        name="s", sensor="planted", scope="device", covers="the card", counter=True, period_s=0.1
    )
    machine = Machine(host=host, hardware=hardware)
    own = {"id": f"20261225T103000Z-{host}", "machine": machine, "sources": (source,)}
    return run_of(*results, **{**own, **fields})


def gpu_run():
    """Up to 16,000 a second, at 80 W when idle."""
    times = {1: 0.001, 8: 0.0015, 64: 0.004}
    return run_on(*(bench(s, b, watts=200 + 5 * b, idle=80) for b, s in times.items()))


def npu_run():
    """Up to 125 a second in int8 and 80 in fp16, at 1 W when idle."""
    times = {"int8": 0.008, "fp16": 0.0125}
    results = (bench(s, precision=p, watts=8, idle=1, **ON_NPU) for p, s in times.items())
    return run_on(*results, host="edge", hardware="ultra-8c")
