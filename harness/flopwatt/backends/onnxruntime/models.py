"""A user's ONNX file: its timed call, and its unoptimised run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from msgspec import structs
from onnxruntime.capi import onnxruntime_pybind11_state as native

from flopwatt.backends.base import Device, ModelJob, PlainRun, Prepared, Unsupported
from flopwatt.backends.model_outputs import as_arrays
from flopwatt.backends.onnxruntime.binding import Operands
from flopwatt.backends.onnxruntime.calls import Calls
from flopwatt.backends.onnxruntime.errors import reason_of, restated, translated
from flopwatt.backends.onnxruntime.providers import CPU_PROVIDER
from flopwatt.backends.onnxruntime.readback import read_back
from flopwatt.backends.onnxruntime.session import SerialisedModel, Session, Setup, share
from flopwatt.graph.data import Array
from flopwatt.schema.precision import multiplies_integers
from flopwatt.schema.result import Ran

# The runtime has few kernels for opsets before the first of these, so such a model is converted.
_OLDEST_OPSET, _CONVERTED_OPSET = 7, 11
_DYNAMIC = frozenset(
    {"ConvInteger", "DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat"}
)
REFUSALS = (native.Fail, native.InvalidGraph, native.InvalidArgument, native.InvalidProtobuf)


def prepare(job: ModelJob, setup_for: Callable[[Device, str, int, Any], Setup]) -> Prepared:
    call = _prepare(job, setup_for)

    def inspect() -> Ran:
        ran = call.inspect()
        # Dynamic quantisation leaves products of two activations in floats: that is no emulation.
        if (
            multiplies_integers(job.precision)
            and not job.mixed
            and _DYNAMIC.intersection(ran.kernels)
        ):
            return structs.replace(ran, precision="int8", emulated=False)
        return ran

    return replace(call, inspect=inspect)


def _prepare(job: ModelJob, setup_for: Callable[[Device, str, int, Any], Setup]) -> Prepared:
    setup = replace(setup_for(job.device, job.precision, job.threads, job.options), mixed=job.mixed)
    if job.precision not in (job.own_precision, "tf32") and not _converts(job, setup, setup_for):
        raise Unsupported(
            f"{setup.provider.name} does not convert an {job.own_precision} model; "
            f"export it in {job.precision}"
        )
    model, slot = SerialisedModel(_source(job.file, job.opset)), job.device.slot
    try:
        if job.outputs is not None:
            return Calls(
                model,
                job.inputs,
                job.outputs,
                setup,
                slot=slot,
                precision=job.precision,
                cold=job.cold,
                serve=job.serve,
            ).first()
        session = Session(model, setup)
    except REFUSALS as error:
        raise Unsupported(f"it cannot load the model: {reason_of(error)}") from error
    if not job.numeric:
        return _unbound_call(session, job)
    operands = _FreeOutputs(session, job.inputs)
    return Prepared(
        run=operands.runner(session),
        feed=operands.feeder(session),
        fetch=lambda _: operands.fetch(),
        inspect=lambda: read_back(session, operands, slot, job.precision),
        serve=operands.server(session) if job.serve and slot != "cpu" else None,
        snippet=session.snippet,
    )


def _unbound_call(session: Session, job: ModelJob) -> Prepared:
    operands = _PythonOutputs(session, job.inputs)
    run = operands.runner(session)

    def inspect() -> Ran:
        ran = read_back(session, operands, job.device.slot, job.precision)
        return structs.replace(ran, copies=True)

    return Prepared(
        run=run,
        # Each call reads the inputs anew.
        feed=lambda: None,
        fetch=as_arrays,
        inspect=inspect,
        # Every call already begins and ends on the host.
        serve=(lambda: as_arrays(run())) if job.serve and job.device.slot != "cpu" else None,
        snippet=session.snippet,
    )


def _converts(
    job: ModelJob, setup: Setup, setup_for: Callable[[Device, str, int, Any], Setup]
) -> bool:
    """A provider that converts is told the precision in its options, or has only that one."""
    if job.own_precision not in setup.provider.precisions:
        return True
    own = setup_for(job.device, job.own_precision, job.threads, job.options)
    return own.provider.options != setup.provider.options


def _source(file: Path, opset: int) -> bytes | Path:
    if 0 < opset < _OLDEST_OPSET:
        import onnx
        from onnx.version_converter import ConvertError, convert_version

        # The runtime then says what it lacks.
        with suppress(RuntimeError, ConvertError):
            return bytes(convert_version(onnx.load(file), _CONVERTED_OPSET).SerializeToString())
    return file


class _FreeOutputs(Operands):
    """The runtime allocates the outputs on every call, in whatever shapes they come."""

    def __init__(self, session: Session, inputs: Mapping[str, Array]) -> None:
        super().__init__(session, inputs, {})
        self._timed: Any = None

    def _receiver(self, binding: Any) -> Callable[[], Sequence[Array]]:
        receive: Callable[[], Sequence[Array]] = binding.copy_outputs_to_cpu
        return receive

    def runner(self, session: Session) -> Callable[[], None]:
        call, binding = super().runner(session), self._latest
        # Later sessions are for the profiler.
        if self._timed is None:
            self._timed = binding
        names = [output.name for output in session.native.get_outputs()]
        place = self._place if self.on_device and self._place else ("cpu", 0)
        device = ort.OrtDevice.make(*place)._get_c_device()

        def run() -> None:
            # Left bound, the last call's outputs would fix this one's shapes.
            for name in names:
                binding.bind_output(name, device)
            call()

        return run

    def fetch(self) -> list[Array]:
        return [np.array(output) for output in self._timed.copy_outputs_to_cpu()]


class _PythonOutputs(Operands):
    """Text and maps cannot be bound to buffers, so each call returns them as Python objects."""

    def __init__(self, session: Session, inputs: Mapping[str, Array]) -> None:
        super().__init__(session, {}, {})
        self.inputs = inputs

    def runner(self, session: Session) -> Callable[[], Any]:
        names = [output.name for output in session.native.get_outputs()]
        call, feed = session.native._sess.run, dict(self.inputs)

        def run(_keep_alive: object = session) -> Any:
            try:
                return call(names, feed, None)
            except Exception as error:
                raise restated(error) from None

        return run


def load_plainly(file: Path, opset: int, threads: int) -> PlainRun:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    # Its threads must not spin into the next measurement.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        with translated():
            session = ort.InferenceSession(_source(file, opset), options, [CPU_PROVIDER])
    except (*REFUSALS, native.RuntimeException) as error:
        raise Unsupported(reason_of(error)) from error

    kinds = [output.type for output in session.get_outputs()]
    numeric = all(kind.startswith("tensor") and "string" not in kind for kind in kinds)

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        try:
            with translated():
                if not numeric:
                    return as_arrays(session.run(None, dict(inputs)))
                shared = {name: share(array) for name, array in inputs.items()}
                return [np.array(v.numpy()) for v in session.run_with_ort_values(None, shared)]
        except (*REFUSALS, native.RuntimeException, RuntimeError, Unsupported) as error:
            raise ValueError(reason_of(error)) from error

    return PlainRun("an unoptimised run on ONNX Runtime's CPU provider", run)
