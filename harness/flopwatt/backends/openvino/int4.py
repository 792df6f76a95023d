"""A graph's int4 weights in the form that the plugins keep packed, and the proof that they did."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from msgspec.structs import replace

from flopwatt.backends.activations import ACTIVATIONS, rounds_to_int8
from flopwatt.backends.base import Job, Unsupported
from flopwatt.backends.openvino import keys, products, properties
from flopwatt.backends.openvino.calls import compile_for
from flopwatt.backends.openvino.devices import OpenVinoDevice, native_precisions
from flopwatt.backends.openvino.readback import coarsest, layers_of
from flopwatt.backends.openvino.requests import dtype_of, infer_once
from flopwatt.graph.data import Array
from flopwatt.graph.int4 import Int4Weight
from flopwatt.graph.linear_weights import INT4
from flopwatt.schema.precision import BITS
from flopwatt.schema.result import Ran

# The error of int8 activations grows with the number that share a scale.
_MAX_DYNAMIC_GROUP = 128
# A probe has at least this many rows and columns, if its product does.
_PROBE_SIDE = 256


class _Product(NamedTuple):
    m: int
    n: int
    k: int
    group: int

    def narrowed(self) -> "_Product":
        """Small enough to add no time or memory to a case, with sides that divide as these do."""
        m, n = (min(side, _PROBE_SIDE + side % _PROBE_SIDE) for side in (self.m, self.n))
        return self._replace(m=m, n=n)


def floats_on(site: OpenVinoDevice) -> str:
    """The type of all but the codes. A CPU rounds activations to int8 only from fp32."""
    return "fp32" if site.kind == "cpu" else "fp16"


def signed(codes: Array, shape: Sequence[int]) -> Any:
    """A constant of packed codes less their zero point, which the kernel then need not subtract."""
    tensor = ov.Tensor(ov.Type.i4, ov.Shape(shape))
    # Taking 8 from four bits flips the top one.
    np.bitwise_xor(codes.reshape(-1), 0x88, out=tensor.data.view(np.uint8).reshape(-1))
    return ov.op.Constant(tensor, shared_memory=True)


def unpacking(weight: Int4Weight, floats: Any) -> Any:
    """The nodes that give the weight's values, which a plugin fuses into its product."""
    steps = ops.convert(signed(weight.codes, (*weight.scales.shape, weight.group)), floats)
    scales = ops.constant(weight.scales[..., None].astype(dtype_of(floats)))
    return ops.reshape(ops.multiply(steps, scales), list(weight.shape), special_zero=False)


class Int4Products:
    """A job's products with int4 weights. Raises `Unsupported` for activations it cannot have."""

    def __init__(self, site: OpenVinoDevice, job: Job) -> None:
        self._site, self._threads = site, job.threads
        self._products = [
            _Product(math.prod(node.output.shape[:-1]), *weight.shape, weight.group)
            for node in job.graph.nodes
            if node.op == "linear" and (weight := job.packed.get(node.inputs[1])) is not None
        ]
        self._group = self._products[0].group
        # The options that are the runtime's own properties.
        self.options = dict(job.options)
        self._in_int8 = self.options.pop(ACTIVATIONS, None) == "int8"
        # A CPU ignores a size that does not divide the weights' group.
        size = min(self._group, _MAX_DYNAMIC_GROUP)
        self.properties = {properties.DYNAMIC_GROUP: size} if self._in_int8 else {}
        self._check_activations()

    def describe(self, ran: Ran, compiled: Any) -> Ran:
        """`ran` tells of the model's floats."""
        site = self._site
        layers = layers_of(site, compiled)
        kernels = products.with_weights(layers or ())
        floats = coarsest(kernels, native_precisions(site.core, site.name)) or ran.precision
        ran = replace(products.named(ran, kernels), activations="int8" if self._in_int8 else floats)
        # By size, since a GPU merges the products that share an input.
        held = sum(k.weight_count for k in kernels if products.precision_of(k.weights) == INT4)
        if layers is not None and held < sum(each.n * each.k for each in self._products):
            # Where only some were widened, no one figure is true.
            bits = (
                None if held or not kernels else products.FLOAT_BITS.get(products.stored(kernels))
            )
            return replace(ran, emulated=True, bits_per_weight=bits)
        return replace(
            ran,
            precision=INT4,
            emulated=False,
            bits_per_weight=BITS[INT4] + BITS[floats_on(site)] / self._group,
            group_size=self._group,
            integers_unproved=layers is None,
        )

    def _check_activations(self) -> None:
        """The property only allows rounding, and a plugin decides for each product by its shape."""
        site = self._site
        offered = self.properties.keys() <= set(keys.settable(site.core, site.name))
        shapes = {each.narrowed() for each in self._products}
        if offered and all(self._rounds(each) == self._in_int8 for each in shapes):
            return
        if not self._in_int8:
            raise Unsupported(
                f"OpenVINO rounds the activations to int8 on {site.name} unasked; "
                f"use {ACTIVATIONS}=int8"
            )
        needs = " (on x86 it needs VNNI)" if site.kind == "cpu" else ""
        raise Unsupported(
            f"OpenVINO has no kernel here for int4 weights with int8 activations{needs}, "
            f"and would keep them in {floats_on(site)}; use {ACTIVATIONS}=float"
        )

    def _rounds(self, shape: _Product) -> bool:
        site, floats, (m, n, k, group) = self._site, floats_on(self._site), shape
        user, element = properties.chosen(site, self.options), properties.TYPES[floats]
        config = properties.for_latency(site, floats, self._threads, user) | self.properties

        def product(x: Array, codes: Array) -> Array:
            weight = unpacking(Int4Weight(codes, np.ones((n, k // group), np.float32)), element)
            rows = ops.parameter([m, k], element)
            model = ov.Model([ops.matmul(rows, weight, False, True)], [rows])
            compiled = compile_for(site, model, config, user)
            return infer_once(site, compiled, [x.astype(dtype_of(element))])[0]

        return rounds_to_int8(product, m, n, k)
