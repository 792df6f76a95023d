"""Compiles a job for its devices, with the ops and layouts that are fast there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import jax
from jax.sharding import SingleDeviceSharding

from flopwatt.backends.base import Job, Unsupported
from flopwatt.backends.errors import first_line, is_refusal
from flopwatt.backends.jax import group, products
from flopwatt.backends.jax.devices import HOPPER, JaxDevice
from flopwatt.backends.jax.layout import PLAIN, AxisOrders, Order, rearranged
from flopwatt.backends.jax.ops import (
    CUDNN_NCHW,
    CUDNN_NHWC,
    OPS,
    XLA_NHWC,
    accelerator_ops,
    attention_in_fp32,
)
from flopwatt.backends.jax.training import averaged, differentiated, with_cotangent_orders
from flopwatt.graph.data import Array
from flopwatt.graph.ir import Tensor
from flopwatt.graph.program import straight_line
from flopwatt.graph.training import results, with_cotangents
from flopwatt.schema.precision import PRODUCT_RESULTS

# JAX has no error type for these failures, so their messages are matched.
_OUT_OF_MEMORY = ("resource_exhausted", "out of memory")
_NO_KERNEL = ("no supported config", "no valid config", "no algorithm worked")
# These measure memory bandwidth. The result has the shape of each operand.
_STREAMS = ("copy", "add_scaled")


@dataclass(frozen=True)
class Program:
    lowered: jax.stages.Lowered
    compiled: jax.stages.Compiled
    # How each tensor's axes are held. Empty for a workload's own kernel.
    orders: Mapping[Tensor, Order]
    # It takes its last output before its operands, and writes into that memory.
    recycles: bool = False

    def text(self) -> str:
        return self.compiled.as_text() or ""

    def output_restorer(self, job: Job) -> Callable[[Sequence[Array]], list[Array]]:
        """What gives a call's outputs the graph's own order of axes."""
        if not self.orders:
            return list
        held = [self.orders[t] for t in (results(job.graph) if job.train else job.graph.outputs)]
        return lambda outputs: [
            rearranged(output, order, PLAIN) for output, order in zip(outputs, held, strict=True)
        ]


def build(job: Job, place: JaxDevice) -> Program:
    """With no attention kernel chosen: cuDNN's where it takes the case, else XLA's."""
    attends = any(node.op == "attention" for node in job.graph.nodes)
    chosen = job.options.get("attention") if attends else None
    if job.kernel:
        return _compile(job, place, job.kernel, {})
    if job.precision in PRODUCT_RESULTS:
        return _compile(job, place, *products.lower(job, place.kind))
    if chosen == "cudnn":
        return _with_cudnn(job, place)
    if attends and chosen is None and place.kind == "cuda":
        with suppress(Unsupported):
            return _with_cudnn(job, place)
    return _from_graph(job, place, "xla")


def _with_cudnn(job: Job, place: JaxDevice) -> Program:
    if place.kind != "cuda":
        raise Unsupported("cuDNN attention needs a CUDA device")
    try:
        return _from_graph(job, place, "cudnn")
    # cuDNN refuses with many different messages, some only while XLA compiles.
    except (Unsupported, RuntimeError, ValueError) as error:
        raise Unsupported(f"cuDNN attention: {first_line(error)}") from error


def _from_graph(job: Job, place: JaxDevice, attention: str) -> Program:
    if place.kind not in ("cuda", "rocm"):
        axes = XLA_NHWC
    else:
        # As XLA lays out a GPU's convolutions. Any other order is transposed in every call.
        half = place.kind == "cuda" and job.precision in ("fp16", "bf16")
        axes = CUDNN_NHWC if half or place.capability >= HOPPER else CUDNN_NCHW
    ops = OPS if place.kind == "cpu" else accelerator_ops(axes, attention)
    if job.train and place.kind == "cpu" and job.precision != "fp32":
        # A product that is asked for in fp32 would get its gradient in fp32, and a convolution
        # cannot take that beside a 16-bit operand.
        ops = accelerator_ops(axes, attention)
    if (place.kind, job.precision) == ("tpu", "fp16"):
        ops = ops | {"attention": attention_in_fp32}
    layout = AxisOrders(job.graph, ops, axes)
    forward = straight_line(job.graph, layout.step)
    if job.train:
        orders = with_cotangent_orders(job.graph, layout.orders)
        return _compile(job, place, differentiated(job.graph, forward), orders)
    if place.kind == "cpu" and len(job.graph.nodes) == 1 and job.graph.nodes[0].op in _STREAMS:
        return _recycling(job, place, forward, layout.orders)
    return _compile(job, place, forward, layout.orders)


def _recycling(
    job: Job, place: JaxDevice, function: Callable[..., Any], orders: Mapping[Tensor, Order]
) -> Program:
    """A large output that the CPU allocates afresh can cost more in page faults than to write."""
    data = host_operands(job, orders)
    operands = [_like(array, place) for array in (data[0], *data)]
    with translated_errors():
        lowered = overwriting(function).lower(*operands)
        return Program(lowered, lowered.compile(), orders, recycles=True)


def overwriting(function: Callable[..., Any]) -> jax.stages.Wrapped:
    """For `calls.recycling`: it first takes an array like its output, and writes into that."""
    return jax.jit(lambda _, *rest: [function(*rest)], donate_argnums=0, keep_unused=True)


def _compile(
    job: Job, place: JaxDevice, function: Callable[..., Any], orders: Mapping[Tensor, Order]
) -> Program:
    # As arguments, since XLA may fold constants away.
    data = host_operands(job, orders)
    if job.parallel:
        ranks = group.mesh_of(job.device, job.parallel.peers)
        function, operands = ranks.spread(averaged(job.graph, function)), [*map(ranks.like, data)]
    else:
        operands = [_like(array, place) for array in data]
    exact = is_exact(job.precision, place)
    with translated_errors(), jax.default_matmul_precision("highest" if exact else None):
        lowered = jax.jit(function).lower(*operands)
        return Program(lowered, lowered.compile(), orders)


def _like(array: Array, place: JaxDevice) -> jax.ShapeDtypeStruct:
    there = SingleDeviceSharding(place.handle)
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=there)  # type: ignore[no-untyped-call]


def is_exact(precision: str, place: JaxDevice) -> bool:
    """By default GPUs multiply fp32 as TF32, and TPUs multiply everything as bf16."""
    return precision == "fp32" or (place.kind, precision) == ("tpu", "fp16")


def host_operands(job: Job, orders: Mapping[Tensor, Order]) -> list[Any]:
    """Views of the job's data, in the order and the layouts that its program takes."""
    graph = with_cotangents(job.graph) if job.train else job.graph
    tensors = (source.tensor for source in graph.sources)
    return [rearranged(job.data[t], PLAIN, orders.get(t, PLAIN)) for t in tensors]


def bytes_held(compiled: jax.stages.Compiled) -> int | None:
    """The most memory that a call takes on one device, with its operands."""
    memory = compiled.memory_analysis()
    if memory is None:
        return None
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes
    return int(held + memory.temp_size_in_bytes - memory.alias_size_in_bytes)


def width(precision: str) -> AbstractContextManager[object]:
    """Outside it, JAX turns fp64 into fp32 with no warning."""
    if precision != "fp64":
        return nullcontext()
    home = jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
    wide: AbstractContextManager[object] = home.enable_x64(True)
    return wide


@contextmanager
def translated_errors() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        reason = first_line(error)
        if any(words in reason.lower() for words in _OUT_OF_MEMORY):
            raise MemoryError(reason) from error
        if is_refusal(error, reason) or any(words in reason.lower() for words in _NO_KERNEL):
            raise Unsupported(reason) from error
        raise
