"""Runs a graph's ONNX export on OpenVINO's CPU, GPU or NPU plugin."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
from msgspec.structs import replace

from flopwatt.backends.base import (
    Device,
    Job,
    ModelJob,
    PlainRun,
    Prepared,
    Quantised,
    QuantiseJob,
    Unsupported,
)
from flopwatt.backends.built_in import declared
from flopwatt.backends.decoder import Decoder, DecoderJob
from flopwatt.backends.openvino import decoder, int4, models, quantiser
from flopwatt.backends.openvino.calls import prepare_model
from flopwatt.backends.openvino.devices import discover, locate
from flopwatt.backends.openvino.errors import translated
from flopwatt.backends.openvino.requests import share
from flopwatt.graph.data import DTYPES, aligned_copy
from flopwatt.schema.precision import multiplies_integers


class OpenVinoBackend:
    @cached_property
    def core(self) -> Any:
        return ov.Core()

    def devices(self) -> Sequence[Device]:
        # Its plugins convert to 16 bits themselves.
        conversions: dict[str, tuple[str, ...]] = {"int8": ("static", "weights")}
        devices = (
            replace(
                device,
                conversions=conversions,
                weight_formats=("int4",),
                decoder_format="onnx",
                decoder_precisions=decoder.precisions(device),
            )
            for device in discover(self.core)
        )
        return declared("openvino", devices)

    def versions(self) -> Mapping[str, str]:
        return {"openvino": ov.__version__}

    def prepare_model(self, job: ModelJob) -> Prepared:
        return models.prepare(self.core, job)

    def prepare_decoder(self, job: DecoderJob) -> Decoder:
        return decoder.prepare(self.core, job)

    def load_plainly(self, file: Path, opset: int, threads: int) -> PlainRun:
        return models.load_plainly(self.core, file, threads)

    def quantiser(self) -> str:
        return quantiser.version()

    def quantise(self, job: QuantiseJob) -> Quantised:
        return quantiser.quantise(job)

    def prepare(self, job: Job) -> Prepared:
        from flopwatt.backends.exports import prepare_runnable

        if job.kernel is not None:
            raise Unsupported("OpenVINO runs models, not custom Python kernels")
        if multiplies_integers(job.precision):
            return _prepare_int8(self.core, job)
        prepare = _prepare_int4 if job.packed else _prepare_floats
        return prepare_runnable(job, partial(prepare, self.core, job))


def _prepare_floats(core: Any, job: Job, decompose: Collection[str]) -> Prepared:
    from flopwatt.backends.exports import with_form
    from flopwatt.graph.onnx_export import name_of

    site = locate(core, job.device)
    model, opset = _model(core, job, job.precision, decompose)
    call = prepare_model(
        site,
        model,
        {name_of(source.tensor): job.data[source.tensor] for source in job.graph.inputs},
        precision=job.precision,
        threads=job.threads,
        options=job.options,
        serve=job.serve,
        has_weights=bool(job.graph.weights),
    )
    return with_form(call, opset, decompose)


@translated()
def _prepare_int4(core: Any, job: Job, decompose: Collection[str]) -> Prepared:
    from flopwatt.backends.exports import with_form
    from flopwatt.graph.onnx_export import name_of

    site = locate(core, job.device)
    floats, products = int4.floats_on(site), int4.Int4Products(site, job)
    model, opset = _model(core, job, floats, decompose)
    given = {name_of(source.tensor): job.data[source.tensor] for source in job.graph.inputs}
    inputs = {name: aligned_copy(x.astype(DTYPES[floats])) for name, x in given.items()}
    call = prepare_model(
        site,
        model,
        inputs,
        precision=floats,
        threads=job.threads,
        options=products.options,
        serve=job.serve,
        overrides=products.properties,
        describe=products.describe,
    )

    def feed() -> None:
        for name, x in given.items():
            np.copyto(inputs[name], x)
        if call.feed:
            call.feed()

    return with_form(dataclasses.replace(call, feed=feed), opset, decompose)


def _prepare_int8(core: Any, job: Job) -> Prepared:
    from flopwatt.backends.exports import with_form
    from flopwatt.backends.int8 import prepare_int8
    from flopwatt.graph.onnx_int8 import OPSET, Int8Export, Int8Style

    @translated()
    def prepare(exported: Int8Export) -> Prepared:
        return prepare_model(
            locate(core, job.device),
            core.read_model(exported.model),
            exported.inputs,
            precision=job.precision,
            threads=job.threads,
            options=job.options,
            serve=job.serve,
            has_weights=bool(job.graph.weights),
        )

    return with_form(prepare_int8(job, Int8Style(fuses_silu=True), prepare), OPSET)


@translated()
def _model(core: Any, job: Job, floats: str, decompose: Collection[str]) -> tuple[Any, int]:
    """The model, and its opset."""
    from flopwatt.graph.onnx_export import export, name_of

    # Its Gather widens fp16.
    by_rows = job.device.kind == "cpu" and floats != "fp16"
    # The ONNX front end takes packed weights only from inside a model, which holds 2 GiB at most.
    sources = tuple(
        dataclasses.replace(source, weight=False) if source.tensor in job.packed else source
        for source in job.graph.sources
    )
    # OpenVINO repeats keys and values for grouped heads, which makes decoding 6× slower.
    exported = export(
        dataclasses.replace(job.graph, sources=sources),
        job.data,
        floats,
        detach_as="input",
        fold_groups=True,
        copy_rows=by_rows,
        decompose=decompose,
    )
    model = core.read_model(exported.model)
    packed = {name_of(tensor): weight for tensor, weight in job.packed.items()}
    for parameter in model.get_parameters():
        name, element = parameter.get_friendly_name(), parameter.element_type
        if name in packed:
            weight = int4.unpacking(packed[name], element)
        elif name in exported.detached:
            weight = ov.op.Constant(share(exported.detached[name], element), shared_memory=True)
        else:
            continue
        parameter.output(0).replace(weight.output(0))
        model.remove_parameter(parameter)
    return model, exported.opset
