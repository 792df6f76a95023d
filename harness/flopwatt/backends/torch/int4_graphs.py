"""A graph whose `linear` ops have int4 weights: its operands, its layers and its read-back."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from msgspec.structs import replace

from flopwatt.backends.base import Job, Unsupported
from flopwatt.backends.torch import int4
from flopwatt.backends.torch.profiling import operators_run
from flopwatt.backends.torch.transfer import upload
from flopwatt.graph.ir import Node, Tensor
from flopwatt.graph.program import Step
from flopwatt.schema.result import Ran


class Int4Layers:
    def __init__(self, job: Job, device: torch.device) -> None:
        """Raises `Unsupported`."""
        if job.kernel is not None or job.train:
            raise Unsupported("torch's int4 has no gradients, and no form for a custom kernel")
        layers = [node for node in job.graph.nodes if job.packed.keys() & node.inputs]
        for node in layers:
            weight = job.packed[node.inputs[1]]
            int4.check(device, math.prod(node.output.shape[:-1]), *weight.shape, weight.group)
        # A compiler may compute a repeated product once.
        self._products = len({node.inputs[:2] for node in layers})
        alone = len(layers) == len(job.graph.nodes)
        wide = not alone and int4.floats_beside(device) == "fp32"
        # The type of every other source.
        self._floats = torch.float32 if wide else int4.ACTIVATIONS
        self._weights = {
            tensor: int4.pack_codes(upload(weight.codes, device), upload(weight.scales, device))
            for tensor, weight in job.packed.items()
        }
        self._kernel, self._device = int4.KERNELS[device.type], device
        self._inputs = [job.data[source.tensor] for source in job.graph.inputs]

    def narrowed(self, values: Mapping[Tensor, torch.Tensor]) -> dict[Tensor, torch.Tensor]:
        return {tensor: value.to(self._floats) for tensor, value in values.items()}

    def weights(self, *, copy: bool) -> Mapping[Tensor, int4.Packed]:
        return {t: weight.clone() if copy else weight for t, weight in self._weights.items()}

    def feed(self, operands: Sequence[torch.Tensor]) -> None:
        """Fills the inputs' operands from the job's arrays, as those are now."""
        for operand, array in zip(operands, self._inputs, strict=True):
            operand.copy_(upload(array, self._device))

    def read_back(self, ran: Ran, call: Callable[[], object]) -> Ran:
        """`ran` is what the outputs show. It stands, as emulated, unless the kernel is seen."""
        calls = operators_run(call)
        # Compiled code reaches the CPU's kernel under a name of its own.
        names = (f"aten::{self._kernel}", "quantized::int4mm_packed_weight_cpu")
        if max(calls[name] for name in names) < self._products:
            return replace(ran, emulated=True)
        stored = sum(weight.nbytes for weight in self._weights.values())
        return replace(
            ran,
            precision="int4",
            emulated=False,
            kernels=(self._kernel,),
            activations="bf16",
            bits_per_weight=8 * stored / sum(tensor.size for tensor in self._weights),
            group_size=max(weight.group for weight in self._weights.values()),
        )


def layer(node: Node, weight: int4.Packed, floats: torch.dtype, *, bare: bool) -> Step:
    """The node's call. `bare` says that its input is a source, and so is contiguous."""
    rows = len(node.inputs[0].shape) == 2 and floats == int4.ACTIVATIONS
    if bare and rows and len(node.inputs) == 2 and weight.scales.shape[1] == weight.outputs:
        kernel, group = weight.kernel, weight.group
        return lambda x, packed: kernel(x, packed.values, group, packed.scales)
    return lambda x, packed, bias=None: int4.linear(x, packed.multiply, bias)
