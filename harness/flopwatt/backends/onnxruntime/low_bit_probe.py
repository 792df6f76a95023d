"""What the kernel of a low-bit product does, which no profile names: seen on a narrow copy."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

from flopwatt.backends.activations import rounds_to_int8
from flopwatt.backends.onnxruntime.errors import translated
from flopwatt.backends.onnxruntime.profiling import end_profile, nodes_in
from flopwatt.backends.onnxruntime.session import SerialisedModel, Session, Setup
from flopwatt.graph import onnx_int4
from flopwatt.graph.data import Array
from flopwatt.graph.onnx_export import Writer
from flopwatt.graph.onnx_int4 import MICROSOFT, STANDARD_OPSET, Int4Style

# The runtime changes kernels at 16 rows or fewer.
_MAX_ROWS = 64
# It asks only what n is a multiple of. With these, a float weight outgrows all other scratch.
_COLUMNS = 256
# The largest group that every version has a CPU kernel for.
_MAX_GROUP = 256


@dataclass(frozen=True, kw_only=True)
class LowBitProduct:
    m: int
    n: int = _COLUMNS
    k: int
    group: int
    bits: int = 4

    def narrowed(self) -> "LowBitProduct":
        """A cheap one that gets the same kernel."""
        m, n = min(self.m, _MAX_ROWS), _COLUMNS + self.n % _COLUMNS
        return LowBitProduct(m=m, n=n, k=self.k, group=self.group, bits=self.bits)


class Behaviour(NamedTuple):
    # It rounds the activations to int8.
    rounds: bool
    # It writes the whole weight out in floats on each call. None where that cannot be seen.
    expands: bool | None


def probe(product: LowBitProduct, floats: str, style: Int4Style, setup: Setup) -> Behaviour:
    """`setup` must not be pooled, so that the allocator's peak is this product's own."""
    product = product.narrowed()
    nodes: list[Mapping[str, Any]] = []

    def multiply(x: Array, codes: Array) -> Array:
        writer = Writer(floats, fold_groups=False)
        writer.int4 = style
        with TemporaryDirectory(prefix="flopwatt-") as folder:
            session = Session(_model(writer, product, codes), setup, Path(folder))
            try:
                with translated():
                    y: Array = session.native.run(None, {"x": x.astype(writer.dtype)})[0]
            finally:
                nodes.extend(nodes_in(end_profile(session)))
        return y

    rounds = rounds_to_int8(multiply, product.m, product.n, product.k, product.bits)
    if style.standard:
        # A provider that compiles the model shows one node for all of it.
        apart = any(node["op_name"] == "DequantizeLinear" for node in nodes)
        return Behaviour(rounds, apart or None)
    return Behaviour(rounds, not rounds and _expands(product, nodes, setup))


def _model(w: Writer, product: LowBitProduct, codes: Array) -> SerialisedModel:
    scales = np.ones((product.n, product.k // product.group), np.float32)
    y = onnx_int4.product(w, "x", "w", codes, scales, bits=product.bits)
    graph = helper.make_graph(
        w.nodes,
        "probe",
        [helper.make_tensor_value_info("x", w.element_type, (product.m, product.k))],
        [helper.make_tensor_value_info(y, w.element_type, (product.m, product.n))],
        [*w.initializers, *(numpy_helper.from_array(a, name) for name, a in w.weights.items())],
    )
    opsets = [helper.make_opsetid("", STANDARD_OPSET), helper.make_opsetid(MICROSOFT, 1)]
    model = helper.make_model(graph, ir_version=10, opset_imports=opsets)
    return SerialisedModel(model.SerializeToString())


def _expands(product: LowBitProduct, nodes: list[Mapping[str, Any]], setup: Setup) -> bool:
    """Whether the node took, and gave back, enough memory for the weight in 16 bits."""
    for node in nodes:
        if node["op_name"] == "MatMulNBits" and "mem_in_use_peak" in node:
            scratch = int(node["mem_in_use_peak"]) - int(node["mem_bytes_in_use"])
            return scratch >= 2 * product.n * product.k
    # Older versions do not profile memory. These are the shapes that they have kernels for.
    if setup.provider.kind == "cpu":
        return product.bits != 4 or product.group > _MAX_GROUP
    return product.m > 1 or product.n % 8 != 0
