"""A user's model in int8, by NNCF. The result is in OpenVINO's own format."""

import io
import math
from importlib import metadata
from typing import Any

import openvino as ov

from flopwatt.backends.base import Quantised, QuantiseJob, Unsupported
from flopwatt.backends.openvino.errors import translated

# Raise it with any change to what is quantised or how, so that cached models are made again.
_SETTINGS = 3
_PRODUCTS = ("MatMul", "Convolution", "GroupConvolution", "ConvolutionBackpropData")
# Where attention was not fused, one scale would have to hold its scores and its mask.
_IN_FLOATS = ("Add", "Softmax")
_BYTES = (ov.Type.i8, ov.Type.u8)


def version() -> str:
    try:
        return (
            f"NNCF {metadata.version('nncf')} with OpenVINO {ov.__version__}, settings {_SETTINGS}"
        )
    except metadata.PackageNotFoundError:
        raise Unsupported("quantising for OpenVINO needs NNCF: run `pip install nncf`") from None


@translated()
def quantise(job: QuantiseJob) -> Quantised:
    # Its telemetry is OpenVINO's module, which this package has blocked.
    import nncf

    # Unlike reading it, this fuses normalisation and attention, whose parts must not be rounded.
    model = ov.convert_model(io.BytesIO(job.model))
    if job.calibration is None:
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    else:
        attention = _attention(model)
        transformer = bool(attention) and not _convolutional(model)
        batches = [dict(batch) for batch in job.calibration()]
        # x86 kernels without VNNI add pairs of products in 16 bits, which weights of 7 bits cannot
        # overflow. They are used on every CPU, so that the file is right wherever it is shipped.
        fix = nncf.OverflowFix["ENABLE" if job.device_kind == "cpu" else "DISABLE"]
        model = nncf.quantize(
            model,
            nncf.Dataset(batches),
            subset_size=len(batches),
            target_device=nncf.TargetDevice[job.device_kind.upper()],
            model_type=nncf.ModelType.TRANSFORMER if transformer else None,
            # Its products of two activations overflow as weights of 8 bits would.
            ignored_scope=nncf.IgnoredScope(
                names=attention, types=list(_IN_FLOATS) if transformer else [], validate=False
            ),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=fix,
                # With these two, MiniLM's cosine is 0.99. NNCF's defaults give 0.96.
                smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=0.5),
                disable_bias_correction=transformer,
            ),
        )
    ov.save_model(model, job.folder / "model.xml", compress_to_fp16=False)
    return Quantised(file="model.xml", weights=("model.bin",), share=_share(model))


def _attention(model: Any) -> list[str]:
    """The names of the products that have no weights."""
    return [
        op.get_friendly_name()
        for op in model.get_ops()
        if op.get_type_name() == "ScaledDotProductAttention"
        or (op.get_type_name() == "MatMul" and not _table(op))
    ]


def _convolutional(model: Any) -> bool:
    kinds = [op.get_type_name() for op in model.get_ops()]
    return kinds.count("Convolution") > kinds.count("MatMul")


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
