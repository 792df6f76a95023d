"""flopwatt's latency beside the best hand-written loop's: `overhead.py BACKEND`."""

import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from pairs import by_hand, ratio, report_ratio

from flopwatt import Device, Job, Prepared
from flopwatt.backends.quiet import silence_telemetry
from flopwatt.core.measure.timing import NANO, sample
from flopwatt.core.runner.machine import usable_cores
from flopwatt.graph.data import generate
from flopwatt_kernels.gemm import gemm
from flopwatt_kernels.yolo import yolo

LIMIT = 1.03
# A shared machine's speed wanders within a second, so many short pairs beat a few long ones.
PAIRS = {"gemm": 100, "yolo": 160}
APP_PAIRS = 20
SLICE_S = 0.03
# Each session of these has its own threads, which spin for a while after a call.
REST_S = {"onnxruntime": 0.1, "openvino": 0.01}
THREADS = usable_cores()


def by_flopwatt(call: Prepared, seconds: float) -> float:
    sample(call, 0)
    return statistics.median(sample(call, seconds).nanoseconds) * NANO


def onnx_model(job: Job) -> bytes:
    from flopwatt.graph.onnx_export import export

    return export(job.graph, job.data, job.precision).model


def hand_written(name: str, workload: str, job: Job) -> Callable[[], object]:
    hand = import_module(f"hand_{name}")
    inputs = [job.data[source.tensor] for source in job.graph.inputs]
    if workload == "gemm":
        return hand.gemm(*inputs, THREADS)
    if name in ("onnxruntime", "openvino"):
        return hand.yolo(onnx_model(job), *inputs, THREADS)
    return hand.yolo(640, THREADS)


def benchmark_app_output(model: Path | str, *flags: str) -> str:
    start = (
        "from flopwatt.backends.quiet import silence_telemetry; silence_telemetry();"
        "from openvino.tools.benchmark.main import main; main()"
    )
    command = [
        sys.executable,
        "-c",
        start,
        "-m",
        str(model),
        "-d",
        "CPU",
        "-infer_precision",
        "f32",
    ]
    return subprocess.run([*command, *flags], capture_output=True, text=True, check=True).stdout


def benchmark_app(model: Path | str, *more: str) -> float:
    flags = f"-hint none -api sync -nstreams 1 -nthreads {THREADS}"
    printed = benchmark_app_output(model, *flags.split(), *more)
    value, unit = re.findall(r"Median:\s+([\d.]+) (ms|us)", printed)[-1]
    return float(value) * {"ms": 1e-3, "us": 1e-6}[unit]


def main(name: str) -> bool:
    silence_telemetry()
    backend = import_module(f"flopwatt.backends.{name}").backend
    graphs = {
        "gemm": gemm.build({"m": 1024, "n": 1024, "k": 1024, "batch": 1}),
        "yolo": yolo.build({"size": 640, "batch": 1}),
    }
    met = []
    for workload, graph in graphs.items():
        data = generate(graph, "fp32")
        cpu = Device(slot="cpu")
        job = Job(graph=graph, data=data, precision="fp32", device=cpu, threads=THREADS)
        call = backend.prepare(job)
        theirs = partial(by_hand, hand_written(name, workload, job), SLICE_S)
        ours = partial(by_flopwatt, call, SLICE_S)
        found = ratio(ours, theirs, PAIRS[workload], REST_S.get(name, 0))
        met.append(report_ratio(f"{name} {workload} / hand-written loop", found, LIMIT))
        if name == "openvino":
            with tempfile.TemporaryDirectory() as folder:
                model = Path(folder, "model.onnx")
                model.write_bytes(onnx_model(job))
                ours, theirs = (
                    partial(by_flopwatt, call, 1),
                    partial(benchmark_app, model, "-t", "1"),
                )
                found = ratio(ours, theirs, APP_PAIRS)
            met.append(report_ratio(f"{name} {workload} / benchmark_app", found, LIMIT))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
