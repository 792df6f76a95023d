"""Graphs with int4 weights: the form that a provider takes, and what then ran."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from msgspec import structs

from flopwatt.backends.activations import ACTIVATIONS
from flopwatt.backends.base import Device, Job, Prepared, Unsupported
from flopwatt.backends.onnxruntime.low_bit_probe import Behaviour, LowBitProduct, probe
from flopwatt.backends.onnxruntime.session import Setup
from flopwatt.graph.data import DTYPES
from flopwatt.graph.onnx_export import EMBED_LIMIT
from flopwatt.graph.onnx_int4 import FLOAT_LEVEL, INT8_LEVEL, Int4Style
from flopwatt.schema.precision import BITS
from flopwatt.schema.result import Ran

_MIN_GROUP = 16


def prepare_int4(
    job: Job,
    setup_for: Callable[[Device, str, int, Mapping[str, str]], Setup],
    prepare: Callable[[Job, Setup, Int4Style], Prepared],
) -> Prepared:
    """`prepare` is given the job in the precision of its floats."""
    options = dict(job.options)
    in_int8 = options.pop(ACTIVATIONS, None) == "int8"
    floats = "fp32" if job.device.kind == "cpu" else "fp16"
    setup = setup_for(job.device, floats, job.threads, options)
    style = Int4Style(
        standard=not setup.provider.has_low_bit_ops,
        accuracy_level=INT8_LEVEL if in_int8 else FLOAT_LEVEL,
    )
    _refuse(job, style)
    data = {tensor: array.astype(DTYPES[floats], copy=False) for tensor, array in job.data.items()}
    call = prepare(replace(job, precision=floats, data=data), setup, style)

    def feed() -> None:
        for source in job.graph.inputs:
            data[source.tensor][...] = job.data[source.tensor]
        if call.feed is not None:
            call.feed()

    @cache
    def behaviours() -> list[Behaviour]:
        return [probe(product, floats, style, setup) for product in _products(job)]

    if in_int8 and not all(each.rounds for each in behaviours()):
        raise Unsupported(
            f"{setup.provider.name} has no kernel here for int4 weights with int8 activations, "
            f"and would keep them in {floats}; use {ACTIVATIONS}=float"
        )

    def inspect() -> Ran:
        # Reported as int8, a faulty float kernel would be judged by int8's wider tolerance.
        if not in_int8 and any(each.rounds for each in behaviours()):
            raise Unsupported(
                f"{setup.provider.name} does not keep the activations of int4 weights in {floats}; "
                f"use {ACTIVATIONS}=int8"
            )
        return _described(call.inspect(), job, floats, behaviours())

    return replace(call, feed=feed, inspect=inspect)


def _refuse(job: Job, style: Int4Style) -> None:
    weights = job.packed.values()
    if style.standard:
        if sum(each.codes.nbytes for each in weights) > EMBED_LIMIT:
            raise Unsupported("this provider's int4 weights must fit in one ONNX model of 2 GiB")
        return
    for group in {each.group for each in weights}:
        if group < _MIN_GROUP or group.bit_count() != 1:
            raise Unsupported(
                f"MatMulNBits takes a group that is a power of two from {_MIN_GROUP}, not {group}"
            )


def _products(job: Job) -> set[LowBitProduct]:
    found = set()
    for node in job.graph.nodes:
        if node.op == "linear" and (weight := job.packed.get(node.inputs[1])) is not None:
            n, k = weight.shape
            product = LowBitProduct(m=node.output.size // n, n=n, k=k, group=weight.group)
            found.add(product.narrowed())
    return found


def _described(ran: Ran, job: Job, floats: str, behaviours: list[Behaviour]) -> Ran:
    """`ran` tells of the session's floats, which the scales share."""
    weights = job.packed.values()
    values = sum(2 * each.codes.size for each in weights)
    scales = sum(each.scales.size for each in weights)
    return structs.replace(
        ran,
        precision="int4",
        activations="int8" if any(each.rounds for each in behaviours) else ran.precision,
        emulated=any(each.expands for each in behaviours),
        integers_unproved=any(each.expands is None for each in behaviours),
        bits_per_weight=BITS["int4"] + BITS[floats] * scales / values,
        group_size=values // scales,
    )
