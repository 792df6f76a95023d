"""`step=train`: a parameter that every graph workload has without declaring it."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from msgspec.structs import replace

from flopwatt.core.plan.records import TRAINING, Case, Target
from flopwatt.graph import training
from flopwatt.graph.ir import Graph
from flopwatt.graph.work import ELEMENT_BYTES
from flopwatt.graph.workload import Parameter, Workload
from flopwatt.schema.errors import unknown
from flopwatt.schema.result import Param
from flopwatt.schema.run import Machine

STEP = Parameter("step", str, "infer", optional=True)
_TRAIN = "train"
_BACKENDS = ("torch", "jax")

# What a core sustains in float64, on convolutions and narrow products.
_REFERENCE_CORE_FLOPS = 10e9
# It is computed once a run, and must end well inside a worker's time-out.
_REFERENCE_LIMIT_S = 120
# Unfused attention holds its scores, their softmax and the gradient of each.
_SCORE_COPIES = 4


def takes_step(workload: object) -> bool:
    """A workload that declares a `step` of its own keeps it."""
    return isinstance(workload, Workload) and all(
        parameter.name.lower() != STEP.name for parameter in workload.parameters
    )


def parse_steps(values: Sequence[Param]) -> tuple[str, ...]:
    steps = tuple(dict.fromkeys(str(value).strip().lower() for value in values))
    for step in steps:
        if step not in (STEP.default, _TRAIN):
            raise unknown("step", step, (str(STEP.default), _TRAIN))
    return steps


def trains(workload: object, values: Mapping[str, Param]) -> bool:
    return values.get(STEP.name) == _TRAIN and takes_step(workload)


def training_case(case: Case, graph: Graph) -> Case:
    """The forward and backward pass of what `case` would run forward."""
    arriving = sum(source.tensor.size for source in training.cotangents(graph))
    return replace(
        case,
        form=TRAINING,
        fingerprint=training.step_fingerprint(graph, case.precision),
        work=training.step_work(graph, case.precision),
        memory_bytes=training.step_memory(graph, case.precision),
        reference_bytes=_reference_bytes(graph),
        source_bytes=case.source_bytes + arriving * ELEMENT_BYTES[case.precision],
        # A custom kernel is a forward pass.
        kernels=(),
        not_served="a training step is no request to serve",
        magnifies_rounding=True,
        exact_work=False,
    )


def cannot_train(case: Case, target: Target) -> str | None:
    if case.form != TRAINING:
        return None
    if target.backend not in _BACKENDS:
        return f"{target.backend} has no autograd; training runs on {' and '.join(_BACKENDS)}"
    if case.precision not in training.PRECISIONS:
        return f"training runs in {', '.join(training.PRECISIONS)}, and not in {case.precision}"
    return None


def cannot_check(case: Case, machine: Machine) -> str | None:
    """Why the host cannot compute the case's float64 gradients, if it cannot."""
    if case.form != TRAINING:
        return None
    if machine.memory_bytes is not None and case.reference_bytes > machine.memory_bytes:
        return (
            f"checking its gradients in float64 needs about {case.reference_bytes / 2**30:,.1f} "
            f"GiB of memory, and the host has {machine.memory_bytes / 2**30:,.1f} GiB"
        )
    seconds = (case.work.flops or 0) / (_REFERENCE_CORE_FLOPS * (machine.usable_cores or 1))
    if seconds > _REFERENCE_LIMIT_S:
        return (
            f"checking its gradients in float64 would take the host about {seconds:,.0f} s, "
            f"and the limit is {_REFERENCE_LIMIT_S} s"
        )
    return None


def _reference_bytes(graph: Graph) -> int:
    """A step in float64, beside the data in up to half that width."""
    held = 3 * training.step_memory(graph, "fp32")
    # A float64 convolution unfolds its whole batch.
    unfolded = (
        node.output.size // node.output.shape[1] * node.inputs[1].size // node.inputs[1].shape[0]
        for node in graph.nodes
        if node.op == "conv2d"
    )
    scores = sum(
        node.output.size // node.output.shape[3] * node.inputs[1].shape[2]
        for node in graph.nodes
        if node.op == "attention"
    )
    # Only torch has a fused float64 attention.
    copies = 0 if scores and find_spec("torch") else _SCORE_COPIES
    return held + 8 * (max(unfolded, default=0) + copies * scores)
