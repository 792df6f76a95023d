"""Makes a case of any form ready to measure. Only workers import this."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from flopwatt import plugins
from flopwatt.backends.autograd import float64_step
from flopwatt.backends.base import Backend, Job, Prepared
from flopwatt.backends.calls import site_of
from flopwatt.core.measure.cold import prepare_copies
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import CALLABLE, GRAPH, MODEL, TRAINING, TRANSFER, Case, Item
from flopwatt.core.plan.workloads import build, load_benchmark, place_in, with_defaults
from flopwatt.forms.callable.call import OwnCall, OwnProof, seed
from flopwatt.forms.onnx.call import evaluate_model, model_calls, model_jobs, model_proof
from flopwatt.forms.training.gradients import StepReference, gradient_tolerance, sample
from flopwatt.forms.training.proof import TrainingProof
from flopwatt.forms.transfer import call as transfers
from flopwatt.graph.data import generate, output_dtype
from flopwatt.graph.ir import Graph
from flopwatt.graph.quantizable import is_quantized
from flopwatt.graph.quantize import Calibration, calibrate
from flopwatt.graph.reference import Reference, reference
from flopwatt.graph.tolerance import tolerance
from flopwatt.graph.training import with_cotangents
from flopwatt.schema.privacy import restore


@dataclass(frozen=True)
class Ready:
    # Yields the call, then any replicas for cold caches.
    prepare: Callable[[], Iterator[Prepared]]
    proof: Proof
    # Started after the runtime has loaded and before the case has any data.
    peak: HostPeak
    # The user's file, where its code runs in the call.
    file: str | None = None

    @contextmanager
    def located(self) -> Iterator[None]:
        """Adds the user's file and line to an error raised inside."""
        try:
            yield
        except Exception as error:
            if self.file is not None:
                error.add_note(place_in(error, self.file))
            raise


def ready(item: Item, threads: int, reference: bytes, *, serve: bool = False) -> Ready:
    """`reference` is what `evaluate` gave for the case. `serve` asks for `Prepared.serve`."""
    return _FORMS[item.case.form].ready(item, threads, reference, serve)


def evaluate(case: Case, threads: int) -> bytes:
    """The case's reference. Empty where the case brings its own, or has none."""
    return _FORMS[case.form].evaluate(case, threads)


def _evaluate_graph(case: Case, threads: int) -> bytes:
    _, graph = build(case)
    compute = calibrate if is_quantized(graph, case.precision) else reference
    return compute(graph, generate(graph, case.precision, threads)).to_bytes()


def _evaluate_training(case: Case, threads: int) -> bytes:
    _, graph = build(case)
    data = generate(with_cotangents(graph), case.precision, threads)
    gradients = sample(float64_step(graph, data, threads)[len(graph.outputs) :])
    # The outputs' comes from NumPy, which shares no op with the runtime under test.
    return StepReference(graph, reference(graph, data), gradients).to_bytes()


def _ready_graph(item: Item, threads: int, reference: bytes, serve: bool) -> Ready:
    """For inference, or for a training step."""
    case, target = item.case, item.target
    train = case.form == TRAINING
    backend = _load(target.backend)
    workload, graph = build(case)
    limit = tolerance(workload, graph, case.precision)
    ranges = None
    if train:
        proof = _training_proof(item, graph, reference, limit)
    else:
        if is_quantized(graph, case.precision):
            calibration = Calibration.from_bytes(reference)
            expected, ranges = calibration.reference, calibration.ranges
        else:
            expected = Reference.from_bytes(reference)
        proof = Proof(
            device=target.device.slot,
            precision=case.precision,
            error=expected.error,
            tolerance=limit,
        )
    options = {key: restore(value) for key, value in item.options.items()}
    kernels = {k.name: k.function for k in workload.kernels if k.backend == target.backend}
    kernel = kernels[options.pop("kernel")] if "kernel" in options else None
    cold = options.pop("cache", None) == "cold"
    peak = _peak_of(graph, case.precision)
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
        serve=serve and not train,
    )
    prepare = partial(prepare_copies, backend, job, item.copies)
    return Ready(prepare, proof, peak, None if kernel is None else case.file)


def _training_proof(item: Item, graph: Graph, reference: bytes, limit: float) -> Proof:
    expected = StepReference.from_bytes(graph, reference)
    return TrainingProof(
        device=item.target.device.slot,
        precision=item.case.precision,
        error=expected.forward_error,
        tolerance=limit,
        reference=expected,
        gradient_tolerance=gradient_tolerance(graph, item.case.precision, limit),
    )


def _ready_callable(item: Item, threads: int, reference: bytes, serve: bool) -> Ready:
    case, target = item.case, item.target
    _load(target.backend)
    site = site_of(target.backend, target.device, threads)
    # The file may draw data as it loads.
    seed()
    found = load_benchmark(case)
    set_up = partial(found.definition, site.native, **with_defaults(found, case.params))
    code = getattr(found.definition, "__code__", None)
    place = f" ({code.co_filename}, line {code.co_firstlineno})" if code else ""
    own = OwnCall(set_up, site, found.name + place)
    proof = OwnProof(
        device=site.slot,
        precision=case.precision,
        error=own.error,
        tolerance=found.tolerance,
        own=own,
    )
    return Ready(own.prepare, proof, HostPeak(), case.file)


def _ready_transfer(item: Item, threads: int, reference: bytes, serve: bool) -> Ready:
    backend = _load(item.target.backend)
    peak = HostPeak()
    return Ready(*transfers.set_up(item, backend), peak)


def _ready_model(item: Item, threads: int, reference: bytes, serve: bool) -> Ready:
    _load(item.target.backend)
    proof, peak = model_proof(item, reference), HostPeak()
    jobs = model_jobs(item, threads, serve=serve)
    return Ready(partial(model_calls, item, next(jobs), jobs), proof, peak)


def _peak_of(graph: Graph, precision: str) -> HostPeak:
    # A type's library loads on first use, and its memory is not the case's.
    output_dtype(graph, precision)
    return HostPeak()


def _load(name: str) -> Backend:
    backend: Backend = plugins.registered(plugins.BACKENDS)[name].load()
    return backend


@dataclass(frozen=True)
class _Form:
    evaluate: Callable[[Case, int], bytes]
    ready: Callable[[Item, int, bytes, bool], Ready]


_FORMS = {
    GRAPH: _Form(_evaluate_graph, _ready_graph),
    TRAINING: _Form(_evaluate_training, _ready_graph),
    MODEL: _Form(evaluate_model, _ready_model),
    CALLABLE: _Form(lambda case, threads: b"", _ready_callable),
    TRANSFER: _Form(lambda case, threads: b"", _ready_transfer),
}
