"""Where and how llama.cpp runs a step, read from the nodes of its graph."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from flopwatt import DecoderJob, Ran
from flopwatt.backends.llamacpp import ggml
from flopwatt.backends.llamacpp.context import Context

# llama.cpp moves products to another library or device from 32 tokens on, so this many stand for
# any longer step.
_WATCHED_TOKENS = 64
# `GGML_BACKEND_BUFFER_USAGE_WEIGHTS`.
_WEIGHTS = 1
_VIEWS = ("NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")
_PRODUCTS, _LOOKUP, _FLASH_ATTENTION = ("MUL_MAT", "MUL_MAT_ID"), "GET_ROWS", "FLASH_ATTN_EXT"
_FLOATS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}
# A CPU's kernels widen these to fp32, unless they were built with the feature.
_NATIVE = {"fp16": "FP16_VA", "bf16": "AVX512_BF16"}
_BLAS = "BLAS"


@dataclass(frozen=True, kw_only=True)
class Node:
    op: str
    name: str
    # ggml's name for the device whose memory holds its result. None for the host.
    device: str | None
    # The type of the model's weights that it multiplies or looks up, such as `q4_K`.
    weights: str | None = None
    # `BLAS` where that takes the product, or else the weights' buffer, such as `CPU_REPACK`.
    kernel: str | None = None

    @property
    def is_product(self) -> bool:
        return self.op in _PRODUCTS and self.weights is not None

    @property
    def is_lookup(self) -> bool:
        return self.op == _LOOKUP and self.weights is not None


def inspect(job: DecoderJob, context: Context) -> Ran:
    gpu = context.model.gpu
    nodes = _watch(context, job.batch * job.timed_tokens)
    cache = context.settings.cache
    if gpu is None:
        how = on_cpu(nodes, job.precision, ggml.cpu_features())
    else:
        how = on_gpu(nodes, gpu.name, job.device.slot)
    return structs.replace(
        how,
        # llama.cpp keeps each tensor in the file's type.
        precision=job.precision,
        threads=context.threads,
        kernels=tuple(dict.fromkeys(filter(None, map(_kernel, nodes)))),
        # Such as `int8` for `q8_0`.
        cache=_FLOATS.get(cache) or f"int{cache.partition('_')[0][-1]}",
    )


def on_cpu(nodes: Sequence[Node], precision: str, features: Collection[str]) -> Ran:
    """Kernels round activations to the weights' float type, or to bytes. BLAS does not."""
    blas = next(node for node in nodes if node.is_product).kernel == _BLAS
    rounded = precision if precision in _FLOATS.values() else "int8"
    return Ran(
        device=_strays(nodes, None) or "cpu",
        activations="fp32" if blas else rounded,
        emulated=precision in _NATIVE and (blas or _NATIVE[precision] not in features),
    )


def on_gpu(nodes: Sequence[Node], name: str, slot: str) -> Ran:
    """llama.cpp always looks tokens up on the host, and may prepare them there for the layers.

    A GPU's kernels choose the type of their activations, and nothing shows it.
    """
    start = next(index for index, node in enumerate(nodes) if node.is_product)
    inputs = [node for index, node in enumerate(nodes) if index < start or node.is_lookup]
    return Ran(
        device=_strays([node for node in nodes[start:] if not node.is_lookup], name) or slot,
        cpu_nodes=tuple(node.name for node in inputs if node.device is None),
    )


def _strays(nodes: Sequence[Node], device: str | None) -> str | None:
    """Where those ran that did not run on `device`, and which they are unless they are all."""
    strays = [node for node in nodes if node.device != device]
    places = " and ".join(dict.fromkeys(node.device or "cpu" for node in strays))
    ops = ", ".join(dict.fromkeys(node.op for node in strays))
    return f"{places} for {ops}" if 0 < len(strays) < len(nodes) else places or None


def _kernel(node: Node) -> str | None:
    if node.is_product:
        return f"{node.op}:{node.weights}:{node.kernel}"
    return node.op if node.op == _FLASH_ATTENTION else None


def _watch(timed: Context, tokens: int) -> list[Node]:
    """The nodes of a step, in a small context of its own: watching would slow the timed one."""
    # In one pass, so that its graph is still there to be read.
    tokens = min(tokens, _WATCHED_TOKENS, timed.settings.ubatch)
    settings = replace(timed.settings, sequences=1, capacity=tokens)
    addresses: list[int] = []
    context = Context(timed.model, settings, addresses.append)
    context.step(np.zeros((1, tokens), np.int32))
    context.wait(None)
    blas = [handle for handle, library in ggml.libraries().items() if library == _BLAS]
    return [node for address in addresses if (node := _node(address, blas))]


def _node(address: int, blas: Sequence[int]) -> Node | None:
    tensor = ggml.Tensor.from_address(address)
    if (op := ggml.call("op_name", tensor.op)) in _VIEWS:
        return None
    device = None
    # Pinned host memory names a GPU as its device, though the CPU computes in it.
    if not ggml.call("backend_buffer_is_host", tensor.buffer):
        memory = ggml.call("backend_buffer_get_type", tensor.buffer)
        device = ggml.call("backend_dev_name", ggml.call("backend_buft_get_device", memory))
    node = Node(op=op, name=ggml.call("get_name", address), device=device)
    if op not in (*_PRODUCTS, _LOOKUP):
        return node
    operand = ggml.Tensor.from_address(tensor.src[0])
    if ggml.call("backend_buffer_get_usage", operand.buffer) != _WEIGHTS:
        return node
    taken = ggml.call("backend_buffer_is_host", operand.buffer) and any(
        ggml.call("backend_dev_supports_op", library, address) for library in blas
    )
    kernel = _BLAS if taken else ggml.call("backend_buffer_name", operand.buffer)
    return replace(node, weights=ggml.call("type_name", operand.type), kernel=kernel)
