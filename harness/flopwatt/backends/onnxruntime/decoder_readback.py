"""What a decoder's products really compute in."""

import numpy as np
from msgspec.structs import replace
from onnx import helper, numpy_helper

from flopwatt.backends.onnx_decoder import DecoderFolder
from flopwatt.backends.onnxruntime.session import SerialisedModel, Session, Setup
from flopwatt.graph.data import DTYPES
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import Ran

# The runtime chooses a kernel by whether a product has one row or many.
_MAX_ROWS = 64
_COLUMNS = 16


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
        if _rounds_to_int8(model, setup, min(rows, _MAX_ROWS)):
            activations = "int8"
        else:
            # Beside floats, the CPU has a kernel for 4 bits only. It expands others on each call.
            expands = model.precision != "int4"
    return replace(ran, precision=model.precision, activations=activations, emulated=expands)


def _rounds_to_int8(model: DecoderFolder, setup: Setup, rows: int) -> bool:
    """Tried on one small product, since `accuracy_level` only allows it, and no profile shows it.

    Each row is a large number and then ones, which vanish in 8 bits. Only the ones have weights.
    """
    bits, size = int(model.precision.removeprefix("int")), model.group_size or 0
    floats = np.dtype(DTYPES[model.floats])
    codes = np.full((_COLUMNS, size), 2 ** (bits - 1) + 1)
    codes[:, 0] -= 1
    packed = codes.reshape(_COLUMNS, 1, -1, 8 // bits) << np.arange(0, 8, bits)
    weights = {"w": packed.sum(-1).astype(np.uint8), "s": np.ones((_COLUMNS, 1), floats)}
    node = helper.make_node(
        "MatMulNBits",
        ["x", *weights],
        ["y"],
        domain="com.microsoft",
        K=size,
        N=_COLUMNS,
        bits=bits,
        block_size=size,
        accuracy_level=model.accuracy_level,
    )
    element = helper.np_dtype_to_tensor_dtype(floats)
    x, y = (helper.make_tensor_value_info(name, element, None) for name in "xy")
    stored = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    probe = helper.make_model(
        helper.make_graph([node], "probe", [x], [y], stored),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
    )
    values = np.ones((rows, size), floats)
    values[:, 0] = 1024
    session = Session(SerialisedModel(probe.SerializeToString()), setup)
    return bool(session.native.run(None, {"x": values})[0].max() < size / 2)
