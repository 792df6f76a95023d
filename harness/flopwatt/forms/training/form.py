"""`step=train` and `ranks`: parameters that every graph workload has without declaring them."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flopwatt.backends.built_in import backends_taking
from flopwatt.backends.ranks import DATA_PARALLEL
from flopwatt.core.plan.form import Form
from flopwatt.core.plan.records import Case, Item
from flopwatt.graph import training
from flopwatt.graph.ir import Graph
from flopwatt.graph.work import ELEMENT_BYTES
from flopwatt.graph.workload import Parameter
from flopwatt.schema.result import Work
from flopwatt.schema.scaling import one_device_case

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready

TRAINING, TRAIN = "training", "train"
STEP = Parameter("step", str, "infer", optional=True, choices=("infer", TRAIN))
RANKS = Parameter("ranks", int, 1, optional=True, gives_way=True, needs=(STEP.name, TRAIN))

# Unfused attention holds its scores, their softmax and the gradient of each.
_SCORE_COPIES = 4


class TrainingForm(Form):
    """It recognises nothing itself: the graph form makes its cases, with `training_case`."""

    def refusal(self, item: Item) -> str | None:
        target, precision = item.target, item.case.precision
        if item.case.work.sparsity:
            return "2:4 is for inference: a compressed weight has no gradient"
        if TRAINING not in target.device.forms:
            others = " and ".join(backends_taking(TRAINING))
            return f"{target.backend} has no autograd; training runs on {others}"
        if precision not in training.PRECISIONS:
            return f"training runs in {', '.join(training.PRECISIONS)}, and not in {precision}"
        return (_parallel_refusal(item) if item.case.ranks else None) or super().refusal(item)

    def reference(self, case: Case, threads: int) -> bytes:
        from flopwatt.forms.training import call

        return call.evaluate(case, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.training import call

        return call.ready(item, backend, threads, reference)


form = TrainingForm()


def _parallel_refusal(item: Item) -> str | None:
    if not item.case.work.parameters:
        return f"{item.case.workload} has no weights, so its ranks have no gradients to share"
    if DATA_PARALLEL not in item.target.device.forms:
        others = " and ".join(backends_taking(DATA_PARALLEL))
        return f"{item.target.name} trains on one device only; several ranks run on {others}"
    if "cache" in item.options:
        return "a step on several ranks runs with warm caches only"
    return None


def training_case(case: Case, graph: Graph, ranks: int) -> Case:
    """The forward and backward pass of a graph on each rank, given its case for inference."""
    case = replace(case, form=TRAINING, exact_work=False)
    if ranks > 1:
        alone = one_device_case(case.id, ranks)
        case = replace(case, ranks=ranks, one_device=alone, declared_only=True)
    if case.precision not in ELEMENT_BYTES:
        # Its weights have no gradient to count, and `refusal` says why it does not run.
        return replace(case, work=Work(ranks=ranks))
    arriving = sum(source.tensor.size for source in training.cotangents(graph))
    work = training.step_work(graph, case.precision, ranks)
    return replace(
        case,
        fingerprint=training.step_fingerprint(graph, case.precision, ranks),
        work=work,
        memory_bytes=training.step_memory(graph, case.precision, ranks),
        reference_bytes=_reference_bytes(graph),
        reference_flops=(work.flops or 0) // ranks,
        source_bytes=case.source_bytes + arriving * ELEMENT_BYTES[case.precision],
        # A custom kernel has no backward pass.
        kernels=(),
        not_served="a training step is no request to serve",
        magnifies_rounding=True,
    )


def _reference_bytes(graph: Graph) -> int:
    """The memory of a step in float64, plus the case's own data in fp32 at most."""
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
