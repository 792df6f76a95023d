"""A model's latency beside hand-written loops' and benchmark_app's: `model.py [MODEL] [-p NAME=N]`.

MODEL is an ONNX file, a .pt2 file, or a Hugging Face encoder as a folder or an `hf:` name.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from overhead import APP_PAIRS, LIMIT, REST_S, SLICE_S, THREADS, benchmark_app, by_flopwatt
from pairs import by_hand, ratio, report_ratio

from flopwatt import Prepared
from flopwatt.backends.quiet import silence_telemetry
from flopwatt.commands.parsing import parse_params, parse_shapes
from flopwatt.core.measure.timing import call_once, warm_up
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.matrix import combine
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner.machine import describe_host
from flopwatt.core.runner.setup import evaluate, ready
from flopwatt.graph.data import Array
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

# Its sequences have 128 tokens unless -p says otherwise.
DEFAULT_MODEL = "hf:sentence-transformers/all-MiniLM-L6-v2"
LOOP_PAIRS = 100
APP_SLICE_S = 0.4


def input_flags(inputs: Mapping[str, Array], folder: Path) -> list[str]:
    """The same shapes and values for benchmark_app."""
    files = {name: folder / f"{index}.npy" for index, name in enumerate(inputs)}
    for name, file in files.items():
        np.save(file, inputs[name])
    shapes = ",".join(f"{name}[{','.join(map(str, a.shape))}]" for name, a in inputs.items())
    return ["-shape", shapes, "-i", ",".join(f"{name}:{file}" for name, file in files.items())]


def cpu_item(case: Case, backend: str) -> Item:
    """The case on that backend's CPU, in eager mode."""
    cpu = import_module(f"flopwatt.backends.{backend}").backend.devices()[0]
    items = combine([case], [Target(backend=backend, device=cpu)], describe_host(), {})
    eager = next(item for item in items if item.options.get("mode", "eager") == "eager")
    return replace(eager, threads=THREADS)


def reference_for(item: Item) -> bytes:
    form = load_form(item.case.form)
    return form.convert(item, THREADS) if form.version(item) else evaluate(item.case, THREADS)


def verified(item: Item, reference: bytes) -> Prepared:
    """The call that `flopwatt run` times."""
    made = ready(item, THREADS, reference)
    call = next(made.prepare())
    if (outcome := made.proof.check(call, call_once(call))).status != Status.OK:
        sys.exit(f"{item.case.id} on {item.target.backend}: {outcome.reason}")
    if outcome.ran.threads != THREADS:
        sys.exit(f"{item.case.id} ran on {outcome.ran.threads} threads, not {THREADS}")
    return call


def goals(model: str, case: Case, folder: Path, pairs: int | None) -> Iterator[bool]:
    inputs = load_form(case.form).timed_inputs(case)

    def against_loop(backend: str, loop: Callable[[], object]) -> tuple[bool, Prepared]:
        item = cpu_item(case, backend)
        call = verified(item, reference_for(item))
        ours, theirs = partial(by_flopwatt, call, SLICE_S), partial(by_hand, loop, SLICE_S)
        found = ratio(ours, theirs, pairs or LOOP_PAIRS, REST_S.get(backend, 0))
        return report_ratio(f"{backend} / hand-written loop", found, LIMIT), call

    print(case.id, flush=True)
    file = model
    if case.form != "onnx":
        import hand_torch

        # An export of its own, so that the comparison takes in flopwatt's conversion too.
        file = str(folder / "model.onnx")
        yield against_loop("torch", hand_torch.model(model, inputs, THREADS, export_to=file))[0]
    for backend in ("onnxruntime", "openvino"):
        loop = import_module(f"hand_{backend}").model(file, inputs, THREADS)
        met, call = against_loop(backend, loop)
        yield met
    calls = max(5, round(APP_SLICE_S / by_flopwatt(call, APP_SLICE_S)))
    theirs = partial(benchmark_app, file, *input_flags(inputs, folder), "-niter", str(calls))

    def ours() -> float:
        # As a run does. The call has stood idle for seconds while the app started.
        warm_up(call)
        return by_flopwatt(call, APP_SLICE_S)

    found = ratio(ours, theirs, pairs or APP_PAIRS)
    yield report_ratio("openvino / benchmark_app", found, LIMIT)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("-p", action="append")
    parser.add_argument("--shape", action="append")
    parser.add_argument("--inputs")
    parser.add_argument(
        "--pairs", type=int, help=f"default: {LOOP_PAIRS}, or {APP_PAIRS} of the app"
    )
    asked = parser.parse_args()
    silence_telemetry()
    selection = Selection(
        what=asked.model,
        params=dict(parse_params(asked.p)),
        shapes=parse_shapes(asked.shape),
        inputs=asked.inputs,
    )
    met = []
    for case in expand(selection).cases:
        with tempfile.TemporaryDirectory() as folder:
            met += goals(asked.model, case, Path(folder), asked.pairs)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
