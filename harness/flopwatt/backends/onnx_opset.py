"""Brings a user's ONNX model up to the opset that a conversion needs."""

from typing import Any

from onnx import version_converter

from flopwatt.backends.base import Unsupported
from flopwatt.graph.onnx_reading import domain_of


def upgraded(proto: Any, opset: int) -> Any:
    """Raises `Unsupported`, with the reason, if onnx cannot do it."""
    own = max((each.version for each in proto.opset_import if not domain_of(each)), default=None)
    if own is None:
        raise Unsupported("the model has no standard operator to convert")
    if own >= opset:
        return proto
    try:
        return version_converter.convert_version(proto, opset)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise Unsupported(
            f"the conversion needs opset {opset}, and onnx cannot upgrade this model from "
            f"{own}: {str(error).strip().rpartition(': ')[2]}"
        ) from error
