"""What the runtimes that read ONNX share in running a job in int8."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from flopwatt.backends.base import Job, Prepared, Unsupported
from flopwatt.graph.builder import Builder
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Graph
from flopwatt.graph.onnx_export import EMBED_LIMIT
from flopwatt.graph.onnx_int8 import Int8Export, Int8Style, export_int8

_PROBE_SIDE = 64


def prepare_int8(
    job: Job, layout: Int8Style, prepare: Callable[[Int8Export], Prepared]
) -> Prepared:
    """`prepare` makes the runtime's call of a model. Outputs are decoded as they are fetched."""
    if job.ranges is None and not job.graph.is_lone_product:
        raise Unsupported(
            "int8 needs a single matrix product, or a network of convolutions and linear layers "
            "with constant weights, pooling, sums, ReLU, sigmoid and SiLU"
        )
    if sum(source.tensor.size for source in job.graph.weights) > EMBED_LIMIT:
        raise Unsupported("int8 weights are written into the ONNX model, which cannot hold 2 GiB")
    if job.ranges is None and job.device.kind == "cpu" and _saturates(job.graph, layout, prepare):
        layout = replace(layout, saturates=True)
    exported = export_int8(job.graph, job.data, job.ranges, layout)
    return _decoding(prepare(exported), exported.decode)


def _saturates(like: Graph, layout: Int8Style, prepare: Callable[[Int8Export], Prepared]) -> bool:
    """Whether products of whole bytes overflow, as in x86 kernels without VNNI.

    The probe has the case's own op, since a constant weight gets another kernel.
    """
    g, square = Builder(), (_PROBE_SIDE, _PROBE_SIDE)
    a = g.input("a", square)
    b = g.weight("b", square) if like.is_linear else g.input("b", square)
    graph = g.finish(g.linear(a, b) if like.is_linear else g.matmul(a, b))
    data = dict.fromkeys((a, b), np.full(square, 127, np.int8))
    call = prepare(export_int8(graph, data, None, layout))
    return bool((call.fetch(call.run())[0] != _PROBE_SIDE * 127**2).any())


def _decoding(call: Prepared, decode: Callable[[Sequence[Array]], Sequence[Array]]) -> Prepared:
    def derived(make: Callable[[], Prepared] | None) -> Callable[[], Prepared] | None:
        return None if make is None else lambda: _decoding(make(), decode)

    return replace(
        call,
        fetch=lambda handle: decode(call.fetch(handle)),
        decode=decode,
        pipeline=derived(call.pipeline),
        replicate=derived(call.replicate),
    )
