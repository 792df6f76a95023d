"""Made-up results with round rates, for the roofline."""

from flopwatt.analysis.roofline import DeviceLimits, place
from flopwatt.schema.result import Throughput, Work
from support.records import run_of, timed

CPU = DeviceLimits("cpu", cache_bytes=32 * 10**6)


def did(name, flops, size, seconds, backend="torch", **fields):
    """`name` is the workload, then anything that tells its cases apart."""
    rate = Throughput(calls_per_s=1 / seconds, flops_per_s=flops / seconds if flops else None)
    work = Work(flops=flops, bytes=size)
    named = {"case": name, "workload": name.split()[0]}
    return timed(backend, seconds, work=work, throughput=rate, **named, **fields)


# 20 GB/s and 100 GFLOP/s at best.
COPY = did("copy", 0, 10**9, 0.05)
TRIAD = did("triad", 0, 10**9, 0.1)
LARGE = did("gemm large", 10**10, 5 * 10**7, 0.1)
SMALL = did("gemm small", 10**9, 10**7, 0.02, "jax")
DECODE = did("gemm decode", 10**8, 2 * 10**8, 0.04)


def placed(*results, site=CPU):
    return place(results, [site] * len(results))


def measured_run():
    return run_of(*placed(COPY, TRIAD, LARGE, SMALL, DECODE))
