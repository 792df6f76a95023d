"""What a compiled language model does with its weights, its activations and its cache."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from flopwatt.backends.base import Unsupported
from flopwatt.backends.decoder import DecoderJob
from flopwatt.backends.onnx_decoder import DecoderFolder
from flopwatt.backends.openvino.devices import OpenVinoDevice, native_precisions, optional
from flopwatt.backends.openvino.products import (
    FLOAT_BITS,
    named,
    precision_of,
    stored,
    with_weights,
)
from flopwatt.backends.openvino.properties import DYNAMIC_GROUP
from flopwatt.backends.openvino.readback import Layer, coarsest, layers_of, read_back
from flopwatt.schema.precision import is_coarser, is_quantised
from flopwatt.schema.result import Ran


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
    held = stored(products)
    # 16-bit weights are emulated too where they are widened for each product.
    weights = held if is_quantised(held) else floats or held
    lowered = is_quantised(weights) and _quantises(site, product, config, job, compiled)
    return replace(
        named(ran, products),
        precision=weights,
        emulated=is_coarser(job.precision, weights),
        activations="int8" if lowered else floats,
        cache=precision_of(compiled.input("value_cache.0").element_type.get_type_name()),
        bits_per_weight=FLOAT_BITS.get(held, folder.bits_per_weight),
        group_size=folder.group_size if is_quantised(weights) else None,
    )


def weight_bytes(site: OpenVinoDevice, folder: DecoderFolder, compiled: Any) -> int:
    """More than in the file, where the runtime widened the products' weights beforehand."""
    if (bits := FLOAT_BITS.get(stored(_products(site, compiled)))) is None:
        return folder.stored_bytes
    held = round((folder.layer_weights + folder.head_weights) * bits / 8)
    return folder.stored_bytes - folder.weight_bytes + held


def _products(site: OpenVinoDevice, compiled: Any) -> list[Layer]:
    products = with_weights(layers_of(site, compiled) or ())
    if not products:
        raise Unsupported("the compiled model shows no FullyConnected kernel")
    return products


def _quantises(
    site: OpenVinoDevice, product: Any, config: Mapping[str, Any], job: DecoderJob, compiled: Any
) -> bool:
    """Whether activations are rounded to bytes.

    The property only allows it, and no kernel's name shows it: so see if forbidding it matters.
    """
    if not optional(compiled, DYNAMIC_GROUP):
        return False
    shape = (job.batch * job.timed_tokens, 1, product.input(0).partial_shape[2].get_length())
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    allowed, forbidden = (
        site.core.compile_model(product, site.name, {**config, **change})(x)[0]
        for change in ({}, {DYNAMIC_GROUP: 0})
    )
    return not np.array_equal(allowed, forbidden)
