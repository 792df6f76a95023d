"""Runs a `.tflite` file on the CPU, or through a delegate."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from flopwatt import Device, Job, ModelJob, Option, PlainRun, Prepared, Unsupported
from flopwatt.backends.litert import calls
from flopwatt.backends.litert.delegates import CPU_OPS, DELEGATE
from flopwatt.backends.litert.scales import Array

_CPU = Device(
    slot="cpu",
    precisions=("fp32", "fp16", "int8", "int4"),
    forms=("tflite",),
    declared_only=True,
    options={calls.XNNPACK: Option(choices=("on", "off"))},
)
# A delegate does not say what hardware it drives, so it gets none of the CPU's roofs or sensors.
_DELEGATE = replace(
    _CPU,
    slot=DELEGATE,
    options={
        DELEGATE: Option(),
        CPU_OPS: Option(choices=("refuse", "allow")),
        **_CPU.options,
        # Any other key is the delegate's own.
        "*": Option(),
    },
    chosen_by=DELEGATE,
    # As an Edge TPU and many NPUs are.
    exclusive=True,
)


class LiteRtBackend:
    def devices(self) -> Sequence[Device]:
        return [_CPU, _DELEGATE]

    def versions(self) -> Mapping[str, str]:
        return {"ai-edge-litert": version("ai-edge-litert")}

    def prepare(self, job: Job) -> Prepared:
        raise Unsupported("LiteRT runs only .tflite files")

    def prepare_model(self, job: ModelJob) -> Prepared:
        return calls.prepare(job)

    def load_plainly(self, file: Path, opset: int, threads: int) -> PlainRun:
        return calls.load_plainly(file, threads)

    def tensor_shapes(self, file: Path, inputs: Mapping[str, Array]) -> dict[int, tuple[int, ...]]:
        """By each tensor's index, those known after a run on the inputs. Raises as a plain run."""
        return calls.tensor_shapes(file, inputs)
