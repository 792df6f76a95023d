"""Load results for tests: points written by hand, or made by the real simulation and search."""

from msgspec.structs import replace

from flopwatt.analysis.queueing import Policy
from flopwatt.analysis.queueing.simulation import capacity, simulate
from flopwatt.features.load.rate_search import highest_rate
from flopwatt.schema.load import Load, LoadPoint, Service
from flopwatt.schema.result import Energy, Ran, Work
from support.records import bare


def drawn(watts, rate, scope="device", idle_watts=None):
    """The energy of a point, or its absence."""
    if watts is None:
        return Energy(reason="no power sensor")
    return Energy(
        watts=watts, idle_watts=idle_watts, joules_per_call=watts / rate, sensor="nvml", scope=scope
    )


def point(rate=100.0, p99_s=0.02, *, watts=None, scope="device", **fields):
    """A rate that was kept up with. Its median is half its p99."""
    made = {
        "offered_per_s": rate,
        "achieved_per_s": rate,
        "requests": 2000,
        "duration_s": 2000 / rate,
        "mean_s": p99_s * 0.55,
        "median_s": p99_s / 2,
        "p90_s": p99_s * 0.8,
        "p99_s": p99_s,
        "max_s": p99_s * 1.5,
        "mean_batch": 1.0,
        "utilisation": 0.5,
        "energy": drawn(watts, rate, scope),
    }
    return LoadPoint(**{**made, **fields})


def overloaded(rate=400.0, achieved=200.0, *, watts=None):
    return LoadPoint(
        offered_per_s=rate,
        achieved_per_s=achieved,
        requests=600,
        duration_s=600 / achieved,
        overloaded=True,
        mean_batch=1.0,
        utilisation=1.0,
        energy=drawn(watts, achieved),
        reason="overloaded: requests arrived faster than they were served",
    )


def load_of(*points, **fields):
    return Load(points=tuple(sorted(points, key=lambda each: each.offered_per_s)), **fields)


def searched(service_s=0.005, target_p99_s=0.033, *, watts=None, policy=None):
    """A search on a simulated device. `service_s` is one time, or one for each batch size.

    `watts` is (idle, busy).
    """
    times = service_s if isinstance(service_s, dict) else {1: service_s}
    service = {size: (seconds,) for size, seconds in times.items()}
    policy = policy or Policy(max_batch=max(service))

    def probe(rate):
        found = simulate(service, rate, policy, requests=2000)
        idle, busy = watts or (None, None)
        power = watts and idle + (busy - idle) * found.utilisation
        return replace(found, energy=drawn(power, found.achieved_per_s, idle_watts=idle))

    search = highest_rate(
        probe, target_p99_s, capacity(service, policy), policy=policy, noisy=False
    )
    return Load(
        arrivals=policy.arrivals,
        max_batch=policy.max_batch,
        max_wait_s=policy.max_wait_s,
        target_p99_s=target_p99_s,
        highest_per_s=search.highest_per_s,
        reason=search.reason,
        points=search.points,
        service=tuple(
            Service(batch=n, count=1, mean_s=s, samples_s=(s,)) for n, s in times.items()
        ),
    )


def loaded(load=None, *, backend="torch", status="ok", **fields):
    """A load test's result. One that is not ok has no `load`."""
    made = {"kind": "load", "work": Work(flops=2**28)}
    if status == "ok":
        load = load or load_of(point(), rates_per_s=(100.0,))
        made |= {"load": load, "ran": Ran(), "relative_error": 2.9e-7}
    return bare(backend, status, **{**made, **fields})
