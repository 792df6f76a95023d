"""The quantised model simulated in floats, on the user's own graph and with no integer kernel.

Two sound implementations now and then round a value at a tie to different bytes. Each such
difference causes many more in the next layer, until the outputs are as far from each other as from
the original, and no tolerance could tell a fault. So ties, and only ties, follow the real run.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from flopwatt.backends.torch.modules.int8_kernels import LEVELS, Range, Rounded, grid, range_of
from flopwatt.backends.torch.modules.int8_layers import Layer, per_channel

# In steps of the grid. Beyond the half that rounding moves a value, this allows for fp32's error.
_TIE = 0.52


class Simulation(Interpreter):
    def __init__(
        self,
        module: GraphModule,
        layers: Sequence[Layer],
        ranges: Mapping[str, Range] | None,
        seen: Mapping[str, Rounded],
    ) -> None:
        """`seen` is what each layer's kernel was given, by the layer's name."""
        super().__init__(module)
        self._layers = {layer.node: layer for layer in layers}
        self._ranges = ranges
        self._seen = seen

    def run_node(self, n: Node) -> Any:
        layer = self._layers.get(n)
        if layer is None:
            return super().run_node(n)
        x = self._rounded(layer)
        weight = layer.weight * per_channel(layer.scales, layer.weight)
        if layer.geometry is None:
            return torch.nn.functional.linear(x, weight, layer.bias)
        convolve = (torch.conv1d, torch.conv2d, torch.conv3d)[weight.ndim - 3]
        return convolve(x, weight, layer.bias, *layer.geometry)

    def _rounded(self, layer: Layer) -> torch.Tensor:
        values, seen = self.env[layer.activation], self._seen[layer.node.name]
        span = self._ranges[layer.activation.name] if self._ranges else range_of(values)
        scale, zero = grid(*span)
        zero = seen.zero if abs(zero - seen.zero) <= _TIE else round(zero)
        exact = (values / scale + zero).clamp(0, LEVELS)
        codes = torch.where((exact - seen.codes).abs() <= _TIE, seen.codes, exact.round())
        return (codes - zero) * scale
