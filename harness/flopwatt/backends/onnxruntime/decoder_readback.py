"""What a decoder's products really compute in."""

from msgspec.structs import replace

from flopwatt.backends.onnx_decoder import DecoderFolder
from flopwatt.backends.onnxruntime.low_bit_probe import LowBitProduct, probe
from flopwatt.backends.onnxruntime.session import Setup
from flopwatt.graph.onnx_int4 import Int4Style
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import Ran

# So long a row that the probe's weight outweighs the fp32 copies of fp16 activations.
_GROUPS = 64


def describe(ran: Ran, model: DecoderFolder, setup: Setup, rows: int) -> Ran:
    """`ran` tells of the session's floats. The timed step multiplies `rows` tokens at once."""
    ran = replace(
        ran,
        activations=ran.precision,
        cache=model.floats,
        bits_per_weight=model.bits_per_weight,
        group_size=model.group_size,
        copies=ran.copies or not model.in_place,
    )
    if not is_quantised(model.precision):
        return ran
    activations, expands = ran.activations, "DequantizeLinear" in ran.kernels
    if model.accuracy_level is None:
        # The runtime fused the products itself, at a level that it does not show.
        activations = activations if expands else None
    elif setup.provider.kind == "cpu":
        bits, group = int(model.precision.removeprefix("int")), model.group_size or 0
        product = LowBitProduct(m=rows, k=_GROUPS * group, group=group, bits=bits)
        seen = probe(product, model.floats, Int4Style(accuracy_level=model.accuracy_level), setup)
        activations, expands = "int8" if seen.rounds else activations, bool(seen.expands)
    return replace(ran, precision=model.precision, activations=activations, emulated=expands)
