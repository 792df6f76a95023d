"""What a backend needs to run a user's ONNX file, besides the `Backend` protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from flopwatt.backends.base import Device, Prepared
from flopwatt.graph.data import Array


@dataclass(frozen=True, kw_only=True)
class ModelJob:
    file: Path
    inputs: Mapping[str, Array]
    # A buffer for each output, in the model's order. None where a shape may depend on the data.
    outputs: Mapping[str, Array] | None
    precision: str
    # What the model computes in when nothing converts it.
    own_precision: str
    opset: int
    device: Device
    threads: int
    options: Mapping[str, str] = field(default_factory=dict)
    cold: bool = False
    # Whether `Prepared.serve` will be called.
    serve: bool = False


@dataclass(frozen=True)
class PlainRun:
    """A model on the CPU, run as literally as the runtime allows."""

    # How, in words for the user.
    label: str
    # Raises `ValueError` with the runtime's reason if it rejects the inputs.
    run: Callable[[Mapping[str, Array]], list[Array]]


class ModelBackend(Protocol):
    def prepare_model(self, job: ModelJob) -> Prepared:
        """Raises `Unsupported`, or `MemoryError`."""

    def load_plainly(self, file: Path, opset: int, threads: int) -> PlainRun:
        """Raises `Unsupported` if the runtime cannot load the model."""
