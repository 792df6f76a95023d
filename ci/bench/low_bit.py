"""int4 `linear` beside a hand-written call of the same kernel, and beside the memory's roof."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import cycle

import numpy as np
from overhead import LIMIT, SLICE_S, THREADS, by_flopwatt
from pairs import by_hand, ratio, report_ratio

from flopwatt import Job, Prepared
from flopwatt.backends.base import CPU, Unsupported
from flopwatt.backends.quiet import silence_telemetry
from flopwatt.core.measure.cold import prepare_copies, rotating
from flopwatt.core.runner.machine import describe_host
from flopwatt.graph.data import generate
from flopwatt.graph.int4 import generate_int4
from flopwatt.graph.linear_weights import with_int4
from flopwatt.graph.work import count
from flopwatt_kernels.gemm import gemm
from flopwatt_kernels.linear import linear
from flopwatt_kernels.memory import copy

AIM = 0.7
# Each runtime, with each kind of activations that it offers.
SIDES = (
    ("torch", "float"),
    ("onnxruntime", "float"),
    ("onnxruntime", "int8"),
    ("openvino", "float"),
    ("openvino", "int8"),
)
DECODE = {"m": 1, "n": 4096, "k": 14336}
# It stays in the cache, and is short enough for a few microseconds of overhead to show.
SMALL = {"m": 1, "n": 2048, "k": 2048}
GROUPS = (32, 128)
PAIRS, ROOF_PAIRS = 60, 20
# Long enough for another runtime's threads to stop spinning.
REST_S = 0.06
# Above what int8 activations cost, and far below the error of any other product.
SAME_PRODUCT = 2e-2
CACHE_BYTES = describe_host().cache_bytes or 2**29


def backend_named(name: str):
    return import_module(f"flopwatt.backends.{name}").backend


def int4_job(sizes: dict[str, int], group: int) -> Job:
    graph = with_int4(linear.build(sizes), group)
    data, packed = generate_int4(graph, THREADS)
    return Job(graph=graph, data=data, packed=packed, precision="int4", device=CPU, threads=THREADS)


def cold_copies(job: Job) -> int:
    """As many as `--cache cold` takes."""
    return 1 + -(-2 * CACHE_BYTES // count(job.graph, job.precision).bytes)


def ours(name: str, activations: str, job: Job, copies: int) -> Prepared:
    options = {} if name == "torch" else {"activations": activations}
    # Cold even with one copy, so that all of ONNX Runtime's sessions share one pool of threads.
    job = replace(job, options=options, cold=True)
    call = rotating(list(prepare_copies(backend_named(name), job, copies)))
    ran = call.inspect()
    if ran.precision != "int4" or ran.emulated:
        sys.exit(f"{name} did not run an int4 kernel: {ran}")
    return call


def hand_written(name: str, activations: str, job: Job, copies: int) -> Callable[[], object]:
    (x,), (weight,) = job.data.values(), job.packed.values()
    make = import_module(f"hand_{name}").int4_linear
    calls = [make(x, weight.codes, weight.scales, THREADS, activations) for _ in range(copies)]
    expected = np.concatenate([x @ block.T for block in weight.blocks()], axis=1)
    error = np.linalg.norm(calls[0].output() - expected) / np.linalg.norm(expected)
    if not error < SAME_PRODUCT:
        sys.exit(f"the hand-written call of {name} is wrong, by {error:.1e}")
    turn = cycle(calls)
    return calls[0] if copies == 1 else lambda: next(turn)()


def rate(call: Prepared, size: float) -> float:
    return size / by_flopwatt(call, SLICE_S)


def roofs() -> Iterator[tuple[str, Callable[[], float]]]:
    """The bytes a second of the cases that `run` measures a CPU's memory with, on each runtime."""
    elements = 2 ** (CACHE_BYTES - 1).bit_length()
    read = {"m": 1, "n": 8192, "k": max(elements // 8192, 1), "batch": 1}
    for what, graph in {"copy": copy.build({"n": elements}), "gemm": gemm.build(read)}.items():
        data = generate(graph, "fp32", THREADS)
        job = Job(graph=graph, data=data, precision="fp32", device=CPU, threads=THREADS, cold=True)
        for name in dict(SIDES):
            call = backend_named(name).prepare(job)
            yield f"{what} on {name}", partial(rate, call, count(graph, "fp32").bytes)


def overhead(name: str, activations: str, job: Job, *, cold: bool) -> bool:
    copies = cold_copies(job) if cold else 1
    call = ours(name, activations, job, copies)
    theirs = partial(by_hand, hand_written(name, activations, job, copies), SLICE_S)
    found = ratio(partial(by_flopwatt, call, SLICE_S), theirs, PAIRS)
    title = f"{name} {activations}, {'cold' if cold else 'warm'} / hand-written call"
    return report_ratio(title, found, LIMIT)


def share(name: str, activations: str, job: Job, roof: Callable[[], float]) -> None:
    """The kernel is the runtime's, so a low share is a finding, and fails nothing."""
    call = ours(name, activations, job, cold_copies(job))
    ran = call.inspect()
    # The input and the output would add under 0.3%.
    size = job.graph.weights[0].tensor.size * ran.bits_per_weight / 8
    found = ratio(partial(rate, call, size), roof, ROOF_PAIRS, REST_S)
    note = f"; {by_flopwatt(call, 0.2) * 1e3:.2f} ms for {size / 1e6:.1f} MB"
    title = f"{name} {activations}, group {ran.group_size}: share of the roof"
    report_ratio(title, found, AIM, note, least=True)


def main() -> bool:
    silence_telemetry()
    best, what, roof = max((max(each() for _ in range(8)), what, each) for what, each in roofs())
    print(f"roof: {what}, up to {best / 1e9:.1f} GB/s on {THREADS} threads")
    small, decodes = int4_job(SMALL, GROUPS[0]), [int4_job(DECODE, group) for group in GROUPS]
    met = []
    for side in SIDES:
        try:
            met += [overhead(*side, small, cold=False), overhead(*side, decodes[0], cold=True)]
            for job in decodes:
                share(*side, job, roof)
        except Unsupported as refusal:
            if side[1] == "float":
                raise
            print(f"{' '.join(side)} is unsupported: {refusal}")
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
