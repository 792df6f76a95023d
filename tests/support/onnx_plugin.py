"""A backend that a plugin adds with exported names only: the onnx package's own evaluator."""

from functools import partial

import onnx
from onnx.reference import ReferenceEvaluator

from flopwatt import Device, ModelJob, Prepared, Ran, Unsupported


class Evaluator:
    def devices(self):
        return [Device(slot="cpu", forms=("onnx",), precisions=("fp32",))]

    def versions(self):
        return {"onnx": onnx.__version__}

    def prepare(self, job):
        raise Unsupported("it runs only ONNX files")

    def prepare_model(self, job: ModelJob):
        run = partial(ReferenceEvaluator(str(job.file)).run, None, dict(job.inputs))

        def inspect():
            return Ran(device="cpu", precision=f"fp{run()[0].itemsize * 8}", threads=1)

        return Prepared(run=run, fetch=list, inspect=inspect)


backend = Evaluator()
