"""The reference, the call and the proof of a graph. Only workers import this."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from flopwatt.backends.base import Backend, Job
from flopwatt.core.measure.cold import prepare_copies
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.graph.form import build
from flopwatt.forms.graph.int4_proof import Int4Proof, Int4Reference
from flopwatt.graph.data import Array, generate, output_dtype
from flopwatt.graph.int4 import generate_int4
from flopwatt.graph.ir import Graph, Tensor
from flopwatt.graph.linear_weights import INT4
from flopwatt.graph.quantizable import is_quantized
from flopwatt.graph.quantize import Int8Calibration, calibrate
from flopwatt.graph.reference import Reference, reference
from flopwatt.graph.tolerance import int4_tolerance, tolerance
from flopwatt.graph.training import with_cotangents
from flopwatt.graph.workload import Workload
from flopwatt.schema.privacy import restore


def evaluate(case: Case, threads: int) -> bytes:
    _, graph = build(case)
    if case.precision == INT4:
        return Int4Reference.of(graph, threads).to_bytes()
    compute = calibrate if is_quantized(graph, case.precision) else reference
    return compute(graph, generate(graph, case.precision, threads)).to_bytes()


def ready(item: Item, backend: Backend, threads: int, reference: bytes, serve: bool) -> Ready:
    precision = item.case.precision
    workload, graph = build(item.case)
    if precision == INT4:
        return _ready_int4(item, backend, threads, workload, graph, reference, serve)
    if is_quantized(graph, precision):
        calibration = Int8Calibration.from_bytes(reference)
        expected, ranges = calibration.reference, calibration.ranges
    else:
        expected, ranges = Reference.from_bytes(reference), None
    proof = Proof(
        device=item.target.device.slot,
        precision=precision,
        error=expected.error,
        tolerance=tolerance(workload, graph, precision),
    )
    return ready_job(item, backend, threads, workload, graph, proof, ranges=ranges, serve=serve)


def _ready_int4(
    item: Item,
    backend: Backend,
    threads: int,
    workload: Workload,
    graph: Graph,
    reference: bytes,
    serve: bool,
) -> Ready:
    expected, peak = Int4Reference.from_bytes(reference), HostPeak()
    data, packed = generate_int4(graph, threads)
    limit = partial(int4_tolerance, workload, graph)
    proof = Int4Proof.of(graph, data, expected, item.target.device.slot, limit)
    job = replace(_job(item, threads, workload, graph, data), packed=packed, serve=serve)
    return Ready(partial(prepare_copies, backend, job, item.copies), proof, peak)


def ready_job(
    item: Item,
    backend: Backend,
    threads: int,
    workload: Workload,
    graph: Graph,
    proof: Proof,
    *,
    ranges: Mapping[int, tuple[float, float]] | None = None,
    serve: bool = False,
    train: bool = False,
    finish: Callable[[Job], Job] = lambda job: job,
) -> Ready:
    """Generate the data and hand the graph to the backend, for inference or a training step."""
    precision = item.case.precision
    # A type's library loads on first use, and its memory must not count as the case's.
    output_dtype(graph, precision)
    peak = HostPeak()
    data = generate(with_cotangents(graph) if train else graph, precision, threads)
    job = _job(item, threads, workload, graph, data)
    job = finish(replace(job, ranges=ranges, train=train, serve=serve))
    prepare = partial(prepare_copies, backend, job, item.copies)
    return Ready(prepare, proof, peak, None if job.kernel is None else item.case.file)


def _job(
    item: Item, threads: int, workload: Workload, graph: Graph, data: Mapping[Tensor, Array]
) -> Job:
    options = {key: restore(value) for key, value in item.options.items()}
    kernels = {k.name: k.function for k in workload.kernels if k.backend == item.target.backend}
    kernel = kernels[options.pop("kernel")] if "kernel" in options else None
    cold = options.pop("cache", None) == "cold"
    return Job(
        graph=graph,
        data=data,
        precision=item.case.precision,
        device=item.target.device,
        threads=threads,
        options=options,
        kernel=kernel,
        cold=cold,
    )
