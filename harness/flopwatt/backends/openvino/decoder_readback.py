"""What a compiled language model does with its weights, its activations and its cache."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from flopwatt.backends.base import Unsupported
from flopwatt.backends.decoder import DecoderJob
from flopwatt.backends.onnx_decoder import DecoderFolder
from flopwatt.backends.openvino.devices import OpenVinoDevice, native_precisions, optional
from flopwatt.backends.openvino.readback import Layer, coarsest, layers_of, read_back
from flopwatt.backends.spans import MAX_KERNELS
from flopwatt.schema.precision import is_coarser, is_quantised
from flopwatt.schema.result import Ran

_GROUP = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_NAMES = {"f32": "fp32", "f16": "fp16", "u8": "int8", "i8": "int8", "u4": "int4", "i4": "int4"}
_BITS = {"fp32": 32.0, "fp16": 16.0, "bf16": 16.0}


def read_decoder(
    site: OpenVinoDevice,
    job: DecoderJob,
    folder: DecoderFolder,
    compiled: Any,
    config: Mapping[str, Any],
    product: Any,
) -> Ran:
    """`product` is a model of one of its products."""
    ran = read_back(site, compiled, job.precision, copies=False)
    products = _products(site, compiled)
    floats = coarsest(products, native_precisions(site.core, site.name))
    stored = _stored(products)
    # 16-bit weights are emulated too where they are widened for each product.
    weights = stored if is_quantised(stored) else floats or stored
    lowered = is_quantised(weights) and _quantises(site, product, config, job, compiled)
    return replace(
        ran,
        precision=weights,
        emulated=is_coarser(job.precision, weights),
        kernels=tuple(dict.fromkeys([*map(_kernel, products), *ran.kernels]))[:MAX_KERNELS],
        activations="int8" if lowered else floats,
        cache=_name(compiled.input("value_cache.0").element_type.get_type_name()),
        bits_per_weight=_BITS.get(stored, folder.bits_per_weight),
        group_size=folder.group_size if is_quantised(weights) else None,
    )


def weight_bytes(site: OpenVinoDevice, folder: DecoderFolder, compiled: Any) -> int:
    """More than in the file, where the runtime widened the products' weights beforehand."""
    if (bits := _BITS.get(_stored(_products(site, compiled)))) is None:
        return folder.stored_bytes
    held = round((folder.layer_weights + folder.head_weights) * bits / 8)
    return folder.stored_bytes - folder.weight_bytes + held


def _products(site: OpenVinoDevice, compiled: Any) -> list[Layer]:
    layers = layers_of(site, compiled) or []
    products = [layer for layer in layers if layer.family == "fullyconnected"]
    if not products:
        raise Unsupported("the compiled model shows no FullyConnected kernel")
    return products


def _stored(products: list[Layer]) -> str:
    return Counter(_name(layer.weights) for layer in products).most_common(1)[0][0]


def _name(element: str) -> str:
    return _NAMES.get(element, element)


def _kernel(product: Layer) -> str:
    return f"{product.kind}:{product.primitive}:{product.weights}"


def _quantises(
    site: OpenVinoDevice, product: Any, config: Mapping[str, Any], job: DecoderJob, compiled: Any
) -> bool:
    """Whether activations are rounded to bytes.

    The property only allows it, and no kernel's name shows it: so see if forbidding it matters.
    """
    if not optional(compiled, _GROUP):
        return False
    shape = (job.batch * job.timed_tokens, 1, product.input(0).partial_shape[2].get_length())
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    allowed, forbidden = (
        site.core.compile_model(product, site.name, {**config, **change})(x)[0]
        for change in ({}, {_GROUP: 0})
    )
    return not np.array_equal(allowed, forbidden)
