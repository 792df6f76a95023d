"""The cases of a graph workload, and the precisions that each can take."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flopwatt.backends.built_in import TRAITS
from flopwatt.core.plan.form import Form, ParameterSweep, WorkloadSpec
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.plan.workloads import place_in
from flopwatt.forms.training.form import STEP, TRAIN, training_case
from flopwatt.graph.elements import stored
from flopwatt.graph.ir import Graph
from flopwatt.graph.work import count, memory_needed, source_bytes
from flopwatt.graph.workload import Workload
from flopwatt.schema.errors import UserError, describe_error
from flopwatt.schema.result import Param

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready

# These ops only rearrange values, so they do not turn a single operation into a model.
_VIEWS = ("reshape", "slice", "transpose")
# These precisions are defined for a graph that is one matrix product.
_FOR_PRODUCTS = ("fp64", "int8", "fp8")


class GraphForm(Form):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if not isinstance(what, Workload):
            return None
        has_own_step = any(parameter.name.lower() == STEP.name for parameter in what.parameters)
        return WorkloadSpec(
            name=what.name,
            workload=what,
            summary=what.summary,
            parameters=what.parameters,
            implied=() if has_own_step else (STEP,),
            kernels=what.kernels,
        )

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        spec, kernels = sweep.spec, _kernels(sweep.spec)
        if "int4" in sweep.precisions:
            raise UserError(
                f"{spec.name} has no int4, which only the weights of a language model can have.",
                "Choose another precision, or run `causal_lm` or a language model's folder.",
            )
        # One graph serves every precision.
        for values, group in groupby(sweep.cases(), key=itemgetter(1)):
            cases = [case for case, _ in group]
            graph = _build(spec.workload, values, cases[0].id.rpartition("/")[0], sweep.file)
            ops = [node.op for node in graph.nodes]
            for case in cases:
                case = replace(
                    case,
                    fingerprint=graph.fingerprint(case.precision),
                    work=count(graph, case.precision),
                    memory_bytes=memory_needed(graph, case.precision),
                    kernels=kernels,
                    source_bytes=source_bytes(graph, stored(graph, case.precision)),
                    ops=tuple(dict.fromkeys(ops)),
                    is_model=sum(op not in _VIEWS for op in ops) > 1,
                    magnifies_rounding=case.precision == "int8",
                    exact_work=True,
                )
                trains = spec.implied and case.params.get(STEP.name) == TRAIN
                yield training_case(case, graph) if trains else case

    def refusal(self, item: Item) -> str | None:
        return _undefined(item.case, item.target) or super().refusal(item)

    def reference(self, case: Case, threads: int) -> bytes:
        from flopwatt.forms.graph import call

        return call.evaluate(case, threads)

    def ready(
        self, item: Item, backend: Backend, threads: int, reference: bytes, serve: bool
    ) -> Ready:
        from flopwatt.forms.graph import call

        return call.ready(item, backend, threads, reference, serve)


form = GraphForm()


def build(
    case: Case, fingerprint: Callable[[Graph, str], str] = Graph.fingerprint
) -> tuple[Workload, Graph]:
    """A case's workload and graph, checked against the plan."""
    workload, values = form.load(case)
    graph = _build(workload, values, case.id, case.file)
    if fingerprint(graph, case.precision) != case.fingerprint:
        raise UserError(
            f"{case.id} does not build the graph that was planned.",
            "Leave the workload unchanged during a run, and build it from its parameters alone.",
        )
    return workload, graph


def _build(workload: Workload, params: Mapping[str, Param], label: str, file: str | None) -> Graph:
    """The graph for a value of every parameter; `label` names the case in errors."""
    try:
        return workload.build(params)
    except UserError:
        raise
    except ValueError as error:
        raise UserError(
            f"Cannot build {label}{place_in(error, file)}: {str(error).rstrip('.')}.",
            "Choose parameters that fit together; in a sweep, every combination must.",
        ) from None
    except (Exception, SystemExit) as error:
        if file is None:
            raise
        raise UserError(
            f"Cannot build {label}{place_in(error, file)}: {describe_error(error)}.",
            "Correct the workload's code.",
        ) from None


def _kernels(spec: WorkloadSpec) -> tuple[tuple[str, str], ...]:
    kernels = tuple((kernel.backend, kernel.name) for kernel in spec.kernels)
    for backend, name in kernels:
        if kernels.count((backend, name)) > 1:
            raise UserError(
                f"{spec.name} has two {backend} kernels named {name}.",
                "Rename one: a result is known by its kernel's name.",
            )
    return kernels


def _undefined(case: Case, target: Target) -> str | None:
    """Why this graph has no meaning in its precision on that target, if it has none."""
    if case.precision not in _FOR_PRODUCTS or (case.ops == ("matmul",) and not case.is_model):
        return None
    if case.precision != "int8":
        return f"{case.precision} is for a single matrix product, such as gemm"
    if "conv2d" not in case.ops:
        return "int8 is for a single matrix product, such as gemm, and for convolutional networks"
    if not target.device.quantizes:
        others = " and ".join(name for name, traits in TRAITS.items() if traits.quantizes)
        return f"{target.backend} runs only gemm in int8; {others} run convolutions too"
    return None
