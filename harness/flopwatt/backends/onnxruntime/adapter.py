"""Runs a graph's ONNX export on any execution provider."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime as ort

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
from flopwatt.backends.cards import cuda_cards, find, rocm_cards
from flopwatt.backends.decoder import Decoder, DecoderJob
from flopwatt.backends.onnxruntime import models, plugins
from flopwatt.backends.onnxruntime.calls import Calls
from flopwatt.backends.onnxruntime.discovery import Drivers, discover, with_decoders
from flopwatt.backends.onnxruntime.providers import configured, of_kind
from flopwatt.backends.onnxruntime.session import SerialisedModel, Setup
from flopwatt.graph.data import Array, aligned_empty, output_dtype
from flopwatt.schema.precision import multiplies_integers

if TYPE_CHECKING:
    from flopwatt.graph.onnx_int4 import Int4Style


class OnnxRuntimeBackend:
    def __init__(self, drivers: Drivers | None = None) -> None:
        self._drivers = drivers or {"cuda": cuda_cards, "rocm": rocm_cards}

    def devices(self) -> Sequence[Device]:
        return list(map(with_decoders, declared("onnxruntime", discover(self._drivers))))

    def versions(self) -> Mapping[str, str]:
        return {"onnxruntime": ort.__version__, **plugins.versions()}

    def setup(
        self, device: Device, precision: str, threads: int, chosen: Mapping[str, str]
    ) -> Setup:
        """How any model runs on `device`, with the user's `chosen` provider options."""
        provider = plugins.provider_of(device) or of_kind(
            device.kind, ort.get_available_providers()
        )
        if provider is None:
            raise Unsupported(f"no ONNX Runtime provider is known for {device.slot}")
        if precision not in provider.precisions:
            raise Unsupported(f"{provider.name} has no {precision} on {device.slot}")
        cards = provider.cards
        ordinal = 0 if cards is None else find(self._drivers[cards](), device).ordinal
        ready = configured(provider, precision, ordinal, threads, chosen)
        return Setup(provider=ready, ordinal=ordinal, threads=threads, chosen=chosen)

    def prepare_model(self, job: ModelJob) -> Prepared:
        return models.prepare(job, self.setup)

    def prepare_decoder(self, job: DecoderJob) -> Decoder:
        from flopwatt.backends.onnxruntime.decoder import prepare

        return prepare(job, self.setup)

    def load_plainly(self, file: Path, opset: int, threads: int) -> PlainRun:
        return models.load_plainly(file, opset, threads)

    def quantiser(self) -> str:
        return f"ONNX Runtime {ort.__version__}"

    def quantise(self, job: QuantiseJob) -> Quantised:
        from flopwatt.backends.onnxruntime.quantiser import quantise

        return quantise(job)

    def prepare(self, job: Job) -> Prepared:
        if job.kernel is not None:
            raise Unsupported("ONNX Runtime runs models, not custom Python kernels")
        if job.packed:
            from flopwatt.backends.onnxruntime.int4 import prepare_int4

            return prepare_int4(job, self.setup, _prepare_floats)
        setup = self.setup(job.device, job.precision, job.threads, job.options)
        if multiplies_integers(job.precision):
            return _prepare_int8(job, setup)
        return _prepare_floats(job, setup)


def _prepare_floats(job: Job, setup: Setup, int4: "Int4Style | None" = None) -> Prepared:
    from flopwatt.backends.exports import prepare_runnable

    return prepare_runnable(job, partial(_prepare_export, job, setup, int4), setup.provider.lacks)


def _prepare_export(
    job: Job, setup: Setup, int4: "Int4Style | None", decompose: Collection[str]
) -> Prepared:
    from flopwatt.backends.exports import with_form
    from flopwatt.graph.onnx_export import OPSETS, export, name_of

    graph, on_cpu = job.graph, job.device.kind == "cpu"
    # At the lowest opset, the CPU provider turns an fp16 Relu into a Max that it cannot fuse.
    opset = OPSETS[-1] if on_cpu else None
    exported = export(
        graph,
        job.data,
        job.precision,
        copy_rows=on_cpu,
        decompose=decompose,
        opset=opset,
        packed=job.packed,
        int4=int4,
    )
    dtype = output_dtype(graph, job.precision)
    call = _placed_call(
        job,
        replace(setup, decomposed=tuple(decompose)),
        SerialisedModel(exported.model, exported.detached),
        {name_of(source.tensor): job.data[source.tensor] for source in graph.inputs},
        {name_of(t): aligned_empty(t.shape, dtype) for t in graph.outputs},
    )
    return with_form(call, exported.opset, decompose)


def _prepare_int8(job: Job, setup: Setup) -> Prepared:
    from flopwatt.backends.exports import with_form
    from flopwatt.backends.int8 import prepare_int8
    from flopwatt.graph.onnx_int8 import OPSET, Int8Export, Int8Style

    def prepare(exported: Int8Export) -> Prepared:
        return _placed_call(
            job, setup, SerialisedModel(exported.model), exported.inputs, exported.outputs
        )

    kind = setup.provider.kind
    layout = Int8Style(
        signed=kind == "tensorrt",
        fuses_silu=setup.provider.short in ("Tensorrt", "OpenVINO"),
        integer_matmul=kind == "cpu",
    )
    return with_form(prepare_int8(job, layout, prepare), OPSET)


def _placed_call(
    job: Job,
    setup: Setup,
    model: SerialisedModel,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
) -> Prepared:
    """The call of a model that flopwatt wrote, if the provider takes all of its work."""
    calls = Calls(
        model,
        inputs,
        outputs,
        setup,
        slot=job.device.slot,
        precision=job.precision,
        cold=job.cold,
        serve=job.serve,
        has_weights=bool(job.graph.weights),
    )
    if ops := calls.declined():
        raise Unsupported(f"{setup.provider.name} cannot run {', '.join(ops)} in {job.precision}")
    return calls.first()
