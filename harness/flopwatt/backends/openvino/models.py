"""A user's ONNX file: its timed call, and its unoptimised run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import openvino as ov

from flopwatt.backends.base import ModelJob, PlainRun, Prepared, Unsupported
from flopwatt.backends.openvino.calls import prepare_model
from flopwatt.backends.openvino.devices import locate
from flopwatt.backends.openvino.errors import cause, raise_if_no_memory, translate
from flopwatt.backends.openvino.requests import dtype_of, share
from flopwatt.graph.data import Array

# The plugin cannot turn all its rewrites off. These are the ones that change values.
_LITERAL = {
    "EXECUTION_MODE_HINT": "ACCURACY",
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    "KV_CACHE_PRECISION": "f32",
}


def prepare(core: Any, job: ModelJob) -> Prepared:
    if not job.numeric:
        raise Unsupported(
            "it gives only tensors of numbers, and an output is text, a sequence or a map"
        )
    return prepare_model(
        locate(core, job.device),
        read(core, job.file),
        job.inputs,
        precision=job.precision,
        threads=job.threads,
        options=job.options,
        serve=job.serve,
        mixed=job.mixed,
    )


def read(core: Any, file: Path) -> Any:
    try:
        return core.read_model(file)
    except Exception as error:  # each front end has a type of its own
        translate(error)
        raise Unsupported(f"it cannot load the model: {cause(error)}") from error


def load_plainly(core: Any, file: Path, threads: int) -> PlainRun:
    model = read(core, file)
    # NNCF's model, rounded in floats, or the integer kernels would check themselves.
    simulated = {"LP_TRANSFORMS_MODE": "NO"} if file.suffix == ".xml" else {}

    def run(inputs: Mapping[str, Array]) -> list[Array]:
        arrays = [next(inputs[n] for n in port.names if n in inputs) for port in model.inputs]
        fixed = model.clone()
        try:
            if arrays:
                fixed.reshape({i: ov.PartialShape(list(a.shape)) for i, a in enumerate(arrays)})
            config = _LITERAL | simulated | {"INFERENCE_NUM_THREADS": threads}
            request = core.compile_model(fixed, "CPU", config).create_infer_request()
            for index, array in enumerate(arrays):
                request.set_input_tensor(index, share(array, fixed.input(index).element_type))
            request.infer()
        except RuntimeError as error:
            raise_if_no_memory(error)
            raise ValueError(cause(error)) from error
        return [t.data.view(dtype_of(t.element_type)).copy() for t in request.output_tensors]

    return PlainRun("an fp32 run on OpenVINO's CPU plugin in accuracy mode", run)
