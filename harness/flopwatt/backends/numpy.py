"""NumPy on the CPU. It has no narrower arithmetic, so fp16, bf16 and fp8 are computed in fp32."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from flopwatt.backends.base import CPU, Device, Job, Prepared, Unsupported
from flopwatt.backends.numpy_ops import OPS, VIEWS, Scratch
from flopwatt.graph.data import (
    DTYPES,
    Array,
    aligned_copy,
    aligned_empty,
    output_dtype,
    source_dtype,
)
from flopwatt.graph.ir import Graph, Node, Tensor
from flopwatt.graph.program import Step, as_outputs, straight_line
from flopwatt.schema.precision import multiplies_integers
from flopwatt.schema.result import Ran

FP32 = DTYPES["fp32"]


class NumpyBackend:
    def devices(self) -> Sequence[Device]:
        return [
            Device(slot="cpu", precisions=(*CPU.precisions, "fp64", "fp8"), linear_like_gemm=True)
        ]

    def versions(self) -> Mapping[str, str]:
        if blas := _blas():
            name, version = blas["internal_api"], blas["version"]
        else:
            # threadpoolctl cannot see every BLAS; Apple's Accelerate is one that it misses.
            built = np.show_config(mode="dicts")["Build Dependencies"].get("blas", {})
            name, version = built.get("name", "none"), built.get("version")
        return {"numpy": np.__version__, "numpy.blas": f"{name} {version or ''}".strip()}

    def prepare(self, job: Job) -> Prepared:
        call = _prepare(job, Scratch(job.threads))
        # After lowering, which may load SciPy and a second BLAS with it.
        ThreadpoolController().limit(limits=job.threads, user_api="blas")
        snippet = (
            "import numpy  # first, so that its BLAS is loaded",
            "from threadpoolctl import threadpool_limits",
            f"threadpool_limits({job.threads}, user_api='blas')",
        )
        return replace(call, snippet=snippet)


def _prepare(job: Job, scratch: Scratch) -> Prepared:
    if multiplies_integers(job.precision):
        raise Unsupported("NumPy multiplies integers in a scalar loop")
    computed = "fp64" if job.precision == "fp64" else "fp32"
    program = job.kernel or _lower(job.graph, scratch, source_dtype(job.graph, computed))
    emulated = job.precision != computed
    arguments = [job.data[source.tensor] for source in job.graph.sources]

    def replicate() -> Prepared:
        # Working arrays are shared: they hold no operand, and can be far larger than the data.
        data = {tensor: aligned_copy(value) for tensor, value in job.data.items()}
        return _prepare(replace(job, data=data), scratch)

    return Prepared(
        run=_emulate(job, program) if emulated else partial(program, *arguments),
        fetch=lambda value: [np.asarray(output) for output in as_outputs(value)],
        inspect=lambda: Ran(
            precision=computed, device="cpu", threads=_blas().get("num_threads"), emulated=emulated
        ),
        replicate=replicate if job.cold else None,
    )


def _blas() -> dict[str, Any]:
    """What threadpoolctl reads from NumPy's BLAS. SciPy's wheel brings another."""
    libraries = ThreadpoolController().select(user_api="blas").info()
    libraries.sort(key=lambda library: "numpy" not in library["filepath"])
    return dict(libraries[0]) if libraries else {}


def _emulate(job: Job, program: Step) -> Callable[[], Any]:
    """Widens inputs and narrows outputs inside the call. Weights are widened once."""
    graph, dtype = job.graph, output_dtype(job.graph, job.precision)
    wide = {source.tensor: aligned_empty(source.tensor.shape, FP32) for source in graph.sources}
    for source in graph.weights:
        np.copyto(wide[source.tensor], job.data[source.tensor])
    inputs = [(wide[source.tensor], job.data[source.tensor]) for source in graph.inputs]
    compute = partial(program, *wide.values())

    def widened() -> tuple[Any, ...]:
        for target, value in inputs:
            np.copyto(target, value)
        return as_outputs(compute())

    if job.kernel is not None:
        # Copying into arrays of the right shape could hide a kernel's wrong one by broadcasting.
        return lambda: [np.asarray(output).astype(dtype) for output in widened()]

    outputs = [aligned_empty(tensor.shape, dtype) for tensor in graph.outputs]

    def run() -> list[Array]:
        for target, value in zip(outputs, widened(), strict=True):
            np.copyto(target, value, casting="unsafe")
        return outputs

    return run


def _lower(graph: Graph, scratch: Scratch, dtype: np.dtype[Any]) -> Step:
    buffers = _buffers(graph, dtype)

    def lower(node: Node) -> Step:
        if node.op in OPS:
            return OPS[node.op](node, buffers[node.output], scratch)
        if node.op not in VIEWS:
            raise Unsupported(f"NumPy has no lowering of {node.op}")
        view = partial(VIEWS[node.op], **node.attrs)
        if node.output not in buffers:
            return view
        # An output's bytes count as written, so they must really be written.
        out = buffers[node.output]

        def copy(x: Array) -> Array:
            np.copyto(out, view(x))
            return out

        return copy

    return straight_line(graph, lower)


def _buffers(graph: Graph, dtype: np.dtype[Any]) -> dict[Tensor, Array]:
    """Where each node writes. Memory is used again once nothing reads it, even through a view."""
    owner: dict[Tensor, Tensor] = {}
    last_use: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        operands = [owner.get(tensor, tensor) for tensor in node.inputs]
        last_use.update(dict.fromkeys(operands, node.output))
        if node.op in VIEWS and node.output not in graph.outputs:
            owner[node.output] = operands[0]

    buffers = {tensor: aligned_empty(tensor.shape, dtype) for tensor in graph.outputs}
    lent: dict[Tensor, Array] = {}
    free: list[Array] = []
    for node in graph.nodes:
        tensor = node.output
        if tensor not in owner and tensor not in buffers:
            fitting = [i for i, block in enumerate(free) if block.size >= tensor.size]
            if fitting:
                lent[tensor] = free.pop(min(fitting, key=lambda i: free[i].size))
            else:
                lent[tensor] = aligned_empty((tensor.size,), dtype)
            buffers[tensor] = lent[tensor][: tensor.size].reshape(tensor.shape)
        free += [lent.pop(done) for done in list(lent) if last_use[done] == tensor]
    return buffers


backend = NumpyBackend()
