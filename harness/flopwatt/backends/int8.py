"""What the runtimes that read ONNX share in running a job in int8."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from flopwatt.backends.base import Job, Prepared, Unsupported
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Graph, GraphSource, Node, Tensor
from flopwatt.graph.onnx_int8 import Int8Export, Int8Style, export_int8

_PROBE_SIDE = 64


def prepare_int8(
    job: Job, layout: Int8Style, prepare: Callable[[Int8Export], Prepared]
) -> Prepared:
    """`prepare` makes the runtime's call of a model. Outputs are decoded as they are fetched."""
    if job.ranges is None and not job.graph.is_product:
        raise Unsupported(
            "int8 needs a single matrix product, or a network of convolutions and linear layers "
            "with constant weights, pooling, sums, ReLU, sigmoid and SiLU"
        )
    if job.ranges is None and job.device.kind == "cpu" and _saturates(layout, prepare):
        layout = replace(layout, saturates=True)
    exported = export_int8(job.graph, job.data, job.ranges, layout)
    return _decoding(prepare(exported), exported.decode)


def _saturates(layout: Int8Style, prepare: Callable[[Int8Export], Prepared]) -> bool:
    """Whether products of whole bytes overflow, as in x86 kernels without VNNI."""
    a, b, product = (Tensor(index, (_PROBE_SIDE, _PROBE_SIDE)) for index in range(3))
    sources = tuple(GraphSource(tensor, "", weight=False, mean=0, std=1) for tensor in (a, b))
    graph = Graph(sources, (Node("matmul", (a, b), product, {}),), (product,), items=1)
    data = dict.fromkeys((a, b), np.full(a.shape, 127, np.int8))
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
