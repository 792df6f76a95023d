"""A user's model in int8, by NNCF. The result is in OpenVINO's own format."""

import math
from importlib import metadata
from typing import Any

import openvino as ov

from flopwatt.backends.base import Quantised, QuantiseJob, Unsupported
from flopwatt.backends.openvino.errors import translated

_PRODUCTS = ("MatMul", "Convolution", "GroupConvolution", "ConvolutionBackpropData")
_BYTES = (ov.Type.i8, ov.Type.u8)


def version() -> str:
    try:
        return f"NNCF {metadata.version('nncf')} with OpenVINO {ov.__version__}"
    except metadata.PackageNotFoundError:
        raise Unsupported("quantising for OpenVINO needs NNCF: run `pip install nncf`") from None


@translated()
def quantise(core: Any, job: QuantiseJob) -> Quantised:
    # Its telemetry is OpenVINO's module, which this package has blocked.
    import nncf

    model = core.read_model(job.model)
    if job.calibration is None:
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    else:
        batches = [dict(batch) for batch in job.calibration()]
        # x86 kernels without VNNI add pairs of products in 16 bits, which weights of 7 bits cannot
        # overflow. They are used on every CPU, so that the file is right wherever it is shipped.
        fix = nncf.OverflowFix["ENABLE" if job.device_kind == "cpu" else "DISABLE"]
        model = nncf.quantize(
            model,
            nncf.Dataset(batches),
            subset_size=len(batches),
            target_device=nncf.TargetDevice[job.device_kind.upper()],
            model_type=nncf.ModelType.TRANSFORMER if _has_attention(model) else None,
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
        )
    ov.save_model(model, job.folder / "model.xml", compress_to_fp16=False)
    return Quantised(file="model.xml", weights=("model.bin",), share=_share(model))


def _has_attention(model: Any) -> bool:
    """A convolutional network with a little attention does not count."""
    kinds = [op.get_type_name() for op in model.get_ops()]
    if kinds.count("Convolution") > kinds.count("MatMul"):
        return False
    products = (op for op in model.get_ops() if op.get_type_name() == "MatMul")
    return "ScaledDotProductAttention" in kinds or not all(map(_table, products))


def _share(model: Any) -> float:
    """Of the products' weights, those that are stored in bytes."""
    tables = [t for op in model.get_ops() if op.get_type_name() in _PRODUCTS and (t := _table(op))]
    in_bytes = sum(math.prod(table.shape) for table in tables if table.get_element_type() in _BYTES)
    return float(in_bytes / max(1, sum(math.prod(table.shape) for table in tables)))


def _table(product: Any) -> Any:
    """The constant behind a product's second operand, or None if that is an activation."""
    op = product.input_value(1).get_node()
    while op.get_input_size() and op.get_type_name() not in (*_PRODUCTS, "Gather"):
        op = op.input_value(0).get_node()
    return op if op.get_type_name() == "Constant" else None
