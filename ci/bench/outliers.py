"""Time, peak memory and growth of `flopwatt outliers` on 1,000 nodes, or as many as are given."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from pairs import ratio, report, report_ratio

from flopwatt.analysis.summary import summarize
from flopwatt.analysis.trace import POINTS
from flopwatt.schema.accelerator import Accelerator, Link
from flopwatt.schema.files import encode_run
from flopwatt.schema.power import Energy, Trace
from flopwatt.schema.result import Ran, Result, Round, Work
from flopwatt.schema.run import NODE_TAG, Machine, Run

DEVICES, CASES, ROUNDS, SAMPLES = 8, 20, 5, 256
SPREAD, SLOWDOWN = 0.02, 1.4
# The smaller fleet is this fraction of the larger.
PART, PAIRS = 4, 3
# Time for each node, at the larger size over the smaller. Quadratic growth would give `PART`.
GROWTH = 1.25
# Summing up 160,000 results would take minutes, so each case is drawn from this many.
VARIANTS = 400


def measurement(rng: np.random.Generator, case: int, factor: float) -> Result:
    size = 1024 + 256 * case
    flops, watts = 2 * size**3, rng.normal(650, 8)
    source = {"source": "nvml:0", "sensor": "nvml", "scope": "device", "method": "counter slope"}
    rounds = tuple(
        Round(
            count=1000,
            median_s=median,
            calls_per_s=1 / median,
            energy=Energy(joules_per_call=watts * median, watts=watts, idle_watts=80.0, **source),
            trace=Trace(
                time_s=tuple(np.linspace(-1, 3, POINTS).round(2).tolist()),
                watts=tuple(rng.normal(watts, 5, POINTS).round(1).tolist()),
                clock_hz=tuple(rng.normal(1.8e9, 2e7, POINTS).round(-6).tolist()),
            ),
            samples_s=tuple(rng.lognormal(np.log(median), 0.05, SAMPLES).round(9).tolist()),
        )
        for median in rng.lognormal(np.log(factor * flops / 6e14), 0.005, ROUNDS).tolist()
    )
    result = Result(
        case=f"gemm(m={size},n={size},k={size})/bf16",
        workload="gemm",
        params=dict.fromkeys("mnk", size),
        precision="bf16",
        fingerprint=f"gemm{size}",
        backend="torch",
        device="cuda:0",
        device_name="NVIDIA H200",
        status="ok",
        ran=Ran(precision="bf16"),
        relative_error=3e-3,
        work=Work(flops=flops),
        rounds=rounds,
    )
    return summarize(result)


def cards(node: int) -> list[Accelerator]:
    return [
        Accelerator(
            vendor="nvidia",
            name="NVIDIA H200",
            model="h200",
            uuid=f"GPU-{node:08x}-0000-4000-8000-{index:012x}",
            pci=f"0000:{16 * index + 9:02x}:00.0",
            driver_version="570.86",
            power_limit_watts=700.0,
            pcie=Link(generation=5, width=16, max_generation=5, max_width=16),
        )
        for index in range(DEVICES)
    ]


def write_runs(large: Path, small: Path, nodes: int) -> None:
    """The first node's first card is slow."""
    rng = np.random.default_rng(0)

    def device(factor: float) -> list[Result]:
        results = [measurement(rng, case, factor) for case in range(CASES)]
        return [replace(r, rounds=msgspec.Raw(msgspec.json.encode(r.rounds))) for r in results]

    healthy = [device(factor) for factor in rng.lognormal(0, SPREAD, min(VARIANTS, nodes))]
    for node in range(nodes):
        drawn = [healthy[number] for number in rng.integers(len(healthy), size=DEVICES)]
        if node == 0:
            drawn[0] = device(SLOWDOWN)
        name, own = f"node{node:04}", cards(node)
        started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=node)
        run = Run(
            id=f"{started:%Y%m%dT%H%M%SZ}-{node:08x}",
            started=started,
            complete=True,
            suite="acceptance",
            tags={NODE_TAG: name},
            machine=Machine(host=name, hardware="epyc-9654-96c-8xh200", accelerators=tuple(own)),
            results=tuple(
                replace(result, device=f"cuda:{i}", device_uuid=card.uuid, device_pci=card.pci)
                for i, card in enumerate(own)
                for result in drawn[i]
            ),
        )
        file = large / f"{name}.json"
        file.write_bytes(encode_run(run))
        if node < nodes // PART:
            os.link(file, small / file.name)


def judge(folder: Path, seconds: list[float], peaks: list[int]) -> float:
    command = [sys.executable, "-m", "flopwatt", "outliers", folder, "--format", "json"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds.append(time.perf_counter() - start)
    peaks.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    named = [finding["uuid"] for finding in json.loads(output)["findings"]]
    if os.waitstatus_to_exitcode(status) != 1 or named[:1] != [cards(0)[0].uuid]:
        sys.exit(f"The slow card was not the first finding: {named}")
    return seconds[-1]


def main(nodes: int = 1000) -> bool:
    seconds: list[float] = []
    peaks: list[int] = []
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        large, small = Path(one), Path(other)
        # In a process of its own: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_runs, large, small, nodes).result()
        read = f"from {sum(file.stat().st_size for file in large.iterdir()) / 1e9:.2f} GB of runs"
        growth = ratio(
            lambda: judge(large, seconds, peaks) / nodes,
            lambda: judge(small, [], []) / (nodes // PART),
            PAIRS,
        )
    what = f"outliers of {nodes:,} nodes"
    return all(
        [
            report(f"{what}, seconds", statistics.median(seconds), 30, read),
            report(f"{what}, peak MB", max(peaks) / 1e6, 1000),
            report_ratio(f"{what}, time a node over {nodes // PART}'s", growth, GROWTH),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
