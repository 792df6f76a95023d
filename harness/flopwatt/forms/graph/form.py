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
from flopwatt.forms.graph.int4 import GROUP, int4_graph, missing_int4
from flopwatt.forms.graph.sparsity import SPARSITY, missing_sparsity, sparse_graph
from flopwatt.forms.training.form import RANKS, STEP, TRAIN, training_case
from flopwatt.graph.elements import stored
from flopwatt.graph.ir import Graph
from flopwatt.graph.linear_weights import INT4
from flopwatt.graph.work import count, memory_needed, source_bytes
from flopwatt.graph.workload import Parameter, Workload
from flopwatt.schema.errors import UserError, describe_error
from flopwatt.schema.precision import DENSE, PRODUCT_RESULTS, multiplies_integers
from flopwatt.schema.result import Param

if TYPE_CHECKING:
    from flopwatt.backends.base import Backend
    from flopwatt.core.runner.setup import Ready

# These ops only rearrange values, so they do not turn a single operation into a model.
_VIEWS = ("reshape", "slice", "transpose")
# Measuring the roofs takes seconds a round, which a run of smaller weights would notice.
_ROOFED_ELEMENTS = 4096 * 4096
# Up to so many rows, `linear` does little but read its weights.
_FEW_ROWS = 16


class GraphForm(Form):
    def recognise(self, what: object) -> WorkloadSpec | None:
        if not isinstance(what, Workload):
            return None
        return WorkloadSpec(
            name=what.name,
            workload=what,
            summary=what.summary,
            parameters=what.parameters,
            implied=_implied(what),
            kernels=what.kernels,
        )

    def expand(self, sweep: ParameterSweep) -> Iterator[Case]:
        spec, kernels = sweep.spec, _kernels(sweep.spec)
        # One graph serves every precision.
        for values, group in groupby(sweep.cases(), key=itemgetter(1)):
            cases = [case for case, _ in group]
            built = _build(spec.workload, values, cases[0].id.rpartition("/")[0], sweep.file)
            ops = [node.op for node in built.nodes]
            for case in cases:
                graph = _with_weights(built, spec.workload, case)
                case = replace(
                    case,
                    fingerprint=graph.fingerprint(case.precision),
                    work=count(graph, case.precision),
                    memory_bytes=memory_needed(graph, case.precision),
                    # A custom kernel takes its weights as dense floats.
                    kernels=() if any(each.element for each in graph.weights) else kernels,
                    source_bytes=source_bytes(graph, stored(graph, case.precision)),
                    ops=tuple(dict.fromkeys(ops)),
                    is_model=sum(op not in _VIEWS for op in ops) > 1,
                    magnifies_rounding=multiplies_integers(case.precision),
                    exact_work=True,
                    wants_roofs=_wants_roofs(graph, case),
                )
                if _value(STEP, spec.workload, case) == TRAIN:
                    case = training_case(case, graph, int(_value(RANKS, spec.workload, case)))
                yield case

    def refusal(self, item: Item) -> str | None:
        if item.case.work.sparsity and (reason := missing_sparsity(item)):
            return reason
        if item.case.precision == INT4 and item.case.form in item.target.device.forms:
            return missing_int4(item.target)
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
    graph = _with_weights(_build(workload, values, case.id, case.file), workload, case)
    if fingerprint(graph, case.precision) != case.fingerprint:
        raise UserError(
            f"{case.id} does not build the graph that was planned.",
            "Leave the workload unchanged during a run, and build it from its parameters alone.",
        )
    return workload, graph


def _wants_roofs(graph: Graph, case: Case) -> bool:
    """Whether it is large, and is held against a roof that it cannot set itself."""
    reads = graph.is_linear and graph.inputs[0].tensor.shape[0] <= _FEW_ROWS
    large = sum(source.tensor.size for source in graph.sources) >= _ROOFED_ELEMENTS
    return large and (reads or case.precision == INT4)


def _implied(workload: Workload) -> tuple[Parameter, ...]:
    """The parameters that the form adds, where the workload has none of that name."""
    own = {parameter.name.lower() for parameter in workload.parameters}
    # A workload with its own `step` cannot be trained, and so has no use for ranks.
    added = (GROUP, SPARSITY) if STEP.name in own else (STEP, GROUP, SPARSITY, RANKS)
    return tuple(parameter for parameter in added if parameter.name not in own)


def _value(parameter: Parameter, workload: Workload, case: Case) -> Param:
    """A case's value of a parameter that the form adds."""
    assert parameter.default is not None
    given = case.params if parameter in _implied(workload) else {}
    return given.get(parameter.name, parameter.default)


def _with_weights(graph: Graph, workload: Workload, case: Case) -> Graph:
    """The graph with its weights in the form that the case asks for."""
    if case.precision == INT4:
        graph = int4_graph(graph, case.workload, int(_value(GROUP, workload, case)))
    if _value(SPARSITY, workload, case) != DENSE:
        graph = sparse_graph(graph, case.workload, case.precision)
    return graph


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
    if case.precision not in PRODUCT_RESULTS or (case.ops == ("matmul",) and not case.is_model):
        return None
    if case.work.is_linear:
        if target.device.linear_like_gemm or case.precision not in target.device.precisions:
            return None
        return f"{target.backend} runs gemm in {case.precision}, but not linear"
    if not multiplies_integers(case.precision):
        return f"{case.precision} is for a single matrix product, such as gemm"
    if "conv2d" not in case.ops:
        return "int8 is for a single matrix product, such as gemm, and for convolutional networks"
    if not target.device.quantizes:
        others = " and ".join(name for name, traits in TRAITS.items() if traits.quantizes)
        return f"{target.backend} has no convolution in int8; {others} run them"
    return None
