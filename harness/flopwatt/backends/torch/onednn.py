"""Layers with weights packed ahead of time for oneDNN, as PyTorch's own compiler emits them.

The eager calls run the same kernels, but repack the weight every time.
"""

import math

import torch

from flopwatt.graph.ir import Node
from flopwatt.graph.program import Step

LAYERS = frozenset({"conv2d", "linear"})

# oneDNN's name and algorithm for each activation that it applies as it writes a layer's result.
ACTIVATIONS = {
    "relu": ("relu", ""),
    "sigmoid": ("sigmoid", ""),
    "silu": ("swish", ""),
    "gelu": ("gelu", "none"),
}


def packs(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether packed layers exist here. Only x86 builds are known to have them all."""
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if device.type != "cpu" or not x86 or not torch._C._has_mkldnn:
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if dtype == torch.float16:
        return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())
    return dtype == torch.float32


def layer(node: Node, weight: torch.Tensor, activation: str | None) -> Step:
    """The node's call, followed by `activation`. It ignores the weight that it is passed."""
    ops = torch.ops.mkldnn
    name, algorithm = ACTIVATIONS[activation] if activation else ("none", "")
    shape = node.inputs[0].shape
    if node.op == "linear":
        packed = ops._reorder_linear_weight(weight, math.prod(shape[:-1]))
        linear = ops._linear_pointwise.default
        return lambda x, _, bias=None: linear(x, packed, bias, name, (), algorithm)
    padding, stride = (node.attrs["padding"],) * 2, (node.attrs["stride"],) * 2
    groups = node.attrs["groups"]
    weight = weight.contiguous(memory_format=torch.channels_last)
    packed = ops._reorder_convolution_weight(weight, padding, stride, (1, 1), groups, shape)
    convolve = ops._convolution_pointwise.default
    return lambda x, _, bias=None: convolve(
        x, packed, bias, padding, stride, (1, 1), groups, name, (), algorithm
    )
