"""A model's OpenVINO latency beside benchmark_app's: `model.py MODEL [-p NAME=N] [--pairs N]`."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from overhead import APP_PAIRS, LIMIT, THREADS, by_flopwatt
from pairs import ratio, report

from flopwatt import Device
from flopwatt.backends.quiet import silence_telemetry
from flopwatt.commands.parsing import parse_params, parse_shapes
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.setup import evaluate, ready
from flopwatt.forms.onnx.inputs import inputs_of
from flopwatt.forms.onnx.records import model_of
from flopwatt.graph.data import Array
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

SLICE_S = 0.4
_START = (
    "from flopwatt.backends.quiet import silence_telemetry; silence_telemetry();"
    "from openvino.tools.benchmark.main import main; main()"
)


def input_flags(inputs: Mapping[str, Array], folder: Path) -> list[str]:
    """The same shapes and values for benchmark_app."""
    files = {name: folder / f"{index}.npy" for index, name in enumerate(inputs)}
    for name, file in files.items():
        np.save(file, inputs[name])
    shapes = ",".join(f"{name}[{','.join(map(str, a.shape))}]" for name, a in inputs.items())
    return ["-shape", shapes, "-i", ",".join(f"{name}:{file}" for name, file in files.items())]


def benchmark_app(model: str, more: list[str]) -> float:
    flags = f"-d CPU -hint none -api sync -nstreams 1 -nthreads {THREADS} -infer_precision f32"
    command = [sys.executable, "-c", _START, "-m", model, *flags.split(), *more]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    value, unit = re.findall(r"Median:\s+([\d.]+) (ms|us)", printed)[-1]
    return float(value) * {"ms": 1e-3, "us": 1e-6}[unit]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("-p", action="append")
    parser.add_argument("--shape", action="append")
    parser.add_argument("--inputs")
    parser.add_argument("--pairs", type=int, default=APP_PAIRS)
    asked = parser.parse_args()
    silence_telemetry()
    from flopwatt.backends.openvino import backend

    cpu: Device = backend.devices()[0]
    selection = Selection(
        what=asked.model,
        params=dict(parse_params(asked.p)),
        shapes=parse_shapes(asked.shape),
        inputs=asked.inputs,
    )
    met = []
    for case in expand(selection).cases:
        item = Item(case=case, target=Target(backend="openvino", device=cpu))
        made = ready(item, THREADS, evaluate(case, THREADS))
        call = next(made.prepare())
        if (outcome := made.proof.check(call, call_once(call))).status != Status.OK:
            sys.exit(f"{case.id}: {outcome.reason}")
        calls = max(5, round(SLICE_S / by_flopwatt(call, SLICE_S)))
        with tempfile.TemporaryDirectory() as folder:
            flags = [*input_flags(inputs_of(model_of(case)), Path(folder)), "-niter", str(calls)]
            theirs = partial(benchmark_app, asked.model, flags)
            value, note = ratio(partial(by_flopwatt, call, SLICE_S), theirs, asked.pairs)
        met.append(report(f"{case.id} / benchmark_app", value, LIMIT, note))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
