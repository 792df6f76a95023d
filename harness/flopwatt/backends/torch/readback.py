"""Where, and in what precision, a call's outputs were computed."""

import os
from collections.abc import Set
from dataclasses import replace

import torch

from flopwatt.backends.torch import cpu, products, sparse
from flopwatt.backends.torch.binding import Bound
from flopwatt.backends.torch.place import TorchDevice
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.schema.precision import is_coarser, multiplies_integers
from flopwatt.schema.result import Ran

# Coarsest first.
PRECISIONS = {
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.float32: "fp32",
    torch.float64: "fp64",
}


def ran(
    asked: str,
    place: TorchDevice,
    bound: Bound,
    seen: Set[tuple[torch.dtype, torch.device]],
    tf32: bool,
) -> Ran:
    if bound.computes_in is not None:
        # A model's indices and flags say nothing of its arithmetic.
        seen = {bound.computes_in, *(each for each in seen if each[0] in PRECISIONS)}
    dtypes = {dtype for dtype, _ in seen}
    others = sorted(str(dtype).removeprefix("torch.") for dtype in dtypes - set(PRECISIONS))
    precision = [*others, *(name for dtype, name in PRECISIONS.items() if dtype in dtypes)][0]
    on_cpu = place.native.type == "cpu"
    if dtypes == {products.RESULTS.get(asked)}:
        # Products of 8-bit operands are summed, and returned, in a wider type.
        precision = asked
    if bound.integer_kernels:
        precision = "int8"
    elif precision == "fp32" and tf32:
        precision = "tf32"
    elif on_cpu and precision == asked and not cpu.computes_in(precision):
        precision = "int32" if multiplies_integers(precision) else "fp32"
    found = Ran(
        precision=precision,
        device=", ".join(sorted({place.name_of(device) for _, device in seen})),
        threads=torch.get_num_threads() if on_cpu else None,
        kernels=bound.integer_kernels,
        emulated=precision != asked and not is_coarser(precision, asked),
        # Gaudi's and Ascend's plugins run an op that they lack on the CPU, and copy it back.
        placement_unproved=place.is_plugin,
    )
    if bound.sparse_products:
        return sparse.read_back(found, bound.call, bound.sparse_products)
    return bound.int4.read_back(found, bound.call) if bound.int4 else found


def uses_tf32(bound: Bound, place: TorchDevice, settings: TorchSwitches) -> bool:
    """The switch only permits TF32. If it changes no bit of the outputs, no kernel used it."""
    if not settings.tf32:
        return False
    if place.device.kind == "cuda" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    if bound.custom:
        return True
    try:
        replace(settings, tf32=False).apply()
        exact = [output.clone() for output in bound.outputs(bound.plain())[: bound.repeating]]
    finally:
        settings.apply()
    return not all(map(torch.equal, exact, bound.outputs(bound.plain())))
