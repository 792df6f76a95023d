"""The reference, the call and the proof of a graph. Only workers import this."""

from collections.abc import Mapping
from functools import partial

from flopwatt.backends.base import Backend, Job
from flopwatt.core.measure.cold import prepare_copies
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.graph.form import build
from flopwatt.graph.data import generate, output_dtype
from flopwatt.graph.ir import Graph
from flopwatt.graph.quantizable import is_quantized
from flopwatt.graph.quantize import Int8Calibration, calibrate
from flopwatt.graph.reference import Reference, reference
from flopwatt.graph.tolerance import tolerance
from flopwatt.graph.training import with_cotangents
from flopwatt.graph.workload import Workload
from flopwatt.schema.privacy import restore


def evaluate(case: Case, threads: int) -> bytes:
    _, graph = build(case)
    compute = calibrate if is_quantized(graph, case.precision) else reference
    return compute(graph, generate(graph, case.precision, threads)).to_bytes()


def ready(item: Item, backend: Backend, threads: int, reference: bytes, serve: bool) -> Ready:
    precision = item.case.precision
    workload, graph = build(item.case)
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
) -> Ready:
    """Generate the data and hand the graph to the backend, for inference or a training step."""
    case, target = item.case, item.target
    options = {key: restore(value) for key, value in item.options.items()}
    kernels = {k.name: k.function for k in workload.kernels if k.backend == target.backend}
    kernel = kernels[options.pop("kernel")] if "kernel" in options else None
    cold = options.pop("cache", None) == "cold"
    # A type's library loads on first use, and its memory must not count as the case's.
    output_dtype(graph, case.precision)
    peak = HostPeak()
    job = Job(
        graph=graph,
        data=generate(with_cotangents(graph) if train else graph, case.precision, threads),
        precision=case.precision,
        device=target.device,
        threads=threads,
        options=options,
        ranges=ranges,
        kernel=kernel,
        cold=cold,
        train=train,
        serve=serve,
    )
    prepare = partial(prepare_copies, backend, job, item.copies)
    return Ready(prepare, proof, peak, None if kernel is None else case.file)
