"""Tiny ONNX files from their text form, and the check of one case in this process."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from flopwatt.backends.base import Device
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.setup import evaluate, ready
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

BACKENDS = ("onnxruntime", "openvino")
CPU = Device(slot="cpu", precisions=("fp32", "fp16", "int8"))


def save(path, text, **weights):
    header = '<ir_version: 9, opset_import: ["": 17, "ai.onnx.ml": 1]>'
    model = parser.parse_model(f"{header} g {text}")
    if "ai.onnx.ml" not in text:
        del model.opset_import[1]
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()
    )
    onnx.save(model, path)
    return path


def cases(file, **more):
    return expand(Selection(what=str(file), **more)).cases


def called(case, backend):
    """The outputs of a call, and a function that judges any outputs as if they were its own."""
    item = Item(case=case, target=Target(backend=backend, device=CPU))
    made = ready(item, 1, evaluate(case, 1))
    call = next(made.prepare())
    call.run()
    outputs, ran = call.fetch(call.run()), call.inspect()
    return outputs, lambda given: made.proof.judge(ran, given)


def judged(case, backend, change=lambda output: output):
    outputs, judge = called(case, backend)
    return judge([change(output) for output in outputs])


def refusal(file, **more):
    with pytest.raises(UserError) as caught:
        cases(file, **more)
    return f"{caught.value.cause} {caught.value.remedy}"
