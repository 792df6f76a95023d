"""The backend protocol: what an adapter is given, and what it hands back."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from msgspec import Struct

from flopwatt.schema.result import Ran

if TYPE_CHECKING:
    from pathlib import Path

    from flopwatt.backends.ranks import DataParallel
    from flopwatt.graph.data import Array
    from flopwatt.graph.int4 import Int4Weight
    from flopwatt.graph.ir import Graph, Tensor

# A model as a function on the host, from its named inputs to its outputs.
Inference = Callable[[Mapping[str, "Array"]], Sequence["Array"]]


class Unsupported(Exception):
    """The runtime refuses this op, precision or shape. The message is its reason."""


class NoProfile(Exception):
    """The device's own time cannot be read. The message says why."""


class Option(Struct, frozen=True, kw_only=True):
    """A setting that `--option BACKEND.KEY=VALUE` can change."""

    # Empty where any text may do.
    choices: tuple[str, ...] = ()
    # It bears only on graphs that have one of these ops. Empty where it bears on all.
    ops: tuple[str, ...] = ()
    # The values that `tune` tries beside the default, unless the user chooses.
    tuned: tuple[str, ...] = ()
    # It bears only on cases in one of these precisions. Empty where it bears on all.
    precisions: tuple[str, ...] = ()


# In `Device.options`: the runtime's keys are not known beforehand, and `prepare` judges them.
ANY_KEY = "*"
# The form that a device takes if it declares none.
DEFAULT_FORM = "graph"
# The `decoder_format` that no model is converted to or from.
GGUF = "gguf"


class Device(Struct, frozen=True, kw_only=True):
    """A device as one backend sees it."""

    # `cpu`, a kind such as `npu`, or a kind and an index in PCI order such as `cuda:0`.
    slot: str
    name: str | None = None
    uuid: str | None = None
    # As Linux writes it: `0000:3b:00.0`.
    pci: str | None = None
    # The backend's own name for it, where that is not the slot.
    locator: str | None = None
    # The device's own memory; None where it shares the host's.
    memory_bytes: int | None = None
    # Its last-level cache, which cold runs must overflow. For the CPU, flopwatt reads it.
    cache_bytes: int | None = None
    # A case in any other precision is `unsupported` without being tried.
    precisions: tuple[str, ...] = ("fp32", "fp16", "bf16")
    # The kinds of work that it takes. `training` needs `Job.train` to be honoured, `onnx` needs
    # the backend's `prepare_model`, and `transfer` needs its `transfer`.
    forms: tuple[str, ...] = (DEFAULT_FORM,)
    # A case of any other form gets no result on it, rather than `unsupported`.
    declared_only: bool = False
    # For the form `llm`: what `DecoderJob.path` must be. `transformers` is a Hugging Face folder,
    # and `onnx` is a folder as the builder of onnxruntime-genai writes it.
    decoder_format: str | None = None
    # The precisions of a language model's weights that it has kernels for. Empty where any may do.
    decoder_precisions: tuple[str, ...] = ()
    # Whether it runs convolutional networks in int8, from `Job.ranges`.
    quantizes: bool = False
    # Whether it runs a `Graph.is_linear` in those of fp64, int8 and fp8 that it has for `gemm`.
    linear_like_gemm: bool = False
    # The special forms of a graph's weights that it has kernels for. `int4` needs `Job.packed` to
    # be honoured, and does not depend on `precisions`. `2:4` needs a kernel that skips the zeros of
    # each weight whose `element` has that sparsity.
    weight_formats: tuple[str, ...] = ()
    # How an fp32 ONNX file gets to each precision that the runtime has no switch for, best first.
    # flopwatt does a `cast`. Any other method needs the backend's `quantise`, and `static` needs
    # the user's samples too.
    conversions: dict[str, tuple[str, ...]] = {}
    options: dict[str, Option] = {}
    # The values that a graph of several ops runs with, one result each, unless the user chooses.
    model_options: dict[str, tuple[str, ...]] = {}
    # In place of those, for the cases of one form.
    form_options: dict[str, dict[str, tuple[str, ...]]] = {}
    # Set for this device's workers before anything is imported.
    environment: dict[str, str] = {}
    # The device admits one process at a time: a second cannot open it until the first has ended.
    exclusive: bool = False
    # The key of the option that says which device this is, such as a driver's library. It runs only
    # where that is given, and then in place of the backend's other devices.
    chosen_by: str | None = None
    # One process can drive all the machine's devices of this kind as ranks. Otherwise each rank is
    # a process.
    ranks_share_process: bool = False
    # Why it cannot be a rank, where the backend's other devices or builds can.
    rank_obstacle: str | None = None
    # Set by flopwatt where this stands for several devices that do a case together: each rank's.
    members: tuple[Device, ...] = ()
    # Set by flopwatt on a member under `srun` or `torchrun`: the rank of the task that has it.
    task: int | None = None

    @property
    def kind(self) -> str:
        return self.slot.partition(":")[0]


CPU = Device(slot="cpu")


@dataclass(frozen=True, kw_only=True)
class Job:
    """One case, to be made ready on one device."""

    graph: Graph
    # A value for each source, rounded to `precision`. The backend may keep and share them.
    data: Mapping[Tensor, Array]
    precision: str
    device: Device
    threads: int
    options: Mapping[str, str] = field(default_factory=dict)
    # For a network in int8, whose `data` is fp32: each activation's calibrated range, by its id.
    ranges: Mapping[int, tuple[float, float]] | None = None
    # In int4: the weights of `linear` ops, which `data` then lacks. The rest of `data` is float32,
    # with values that bf16 and fp16 hold exactly.
    packed: Mapping[Tensor, Int4Weight] = field(default_factory=dict)
    # Whether `Prepared.replicate` will be called.
    cold: bool = False
    # The workload's own callable, to run in place of the graph's nodes: see `Kernel`.
    kernel: Callable[..., Any] | None = None
    # A training step, as `graph.training` defines it; `data` then holds the cotangents too.
    # Set only for a device that declares the form `training`.
    train: bool = False
    # Whether `Prepared.serve` will be called.
    serve: bool = False
    # Several ranks take the training step together. Set only for a device that declares the form
    # `data_parallel`, and never with `cold`.
    parallel: DataParallel | None = None


@dataclass(frozen=True, kw_only=True)
class ModelJob:
    """A user's ONNX or `.tflite` file, to be made ready on one device."""

    file: Path
    # A value for each input, by name. For a `.tflite` file they are in the file's order, and an
    # input or output that has a scale is in floats: the backend applies the scale, untimed.
    inputs: Mapping[str, Array]
    # A buffer for each output, in the model's order. None where a shape may depend on the data.
    outputs: Mapping[str, Array] | None
    precision: str
    # What the model computes in when nothing converts it.
    own_precision: str
    # 0 for a file that is not ONNX.
    opset: int = 0
    # False where an output is text, a sequence or a map. `fetch` may return those as Python does.
    numeric: bool = True
    # flopwatt had it quantised, which leaves some products in floats on purpose. `file` is then
    # whatever the backend's `quantise` wrote.
    mixed: bool = False
    device: Device
    threads: int
    options: Mapping[str, str] = field(default_factory=dict)
    # Whether `Prepared.replicate` will be called.
    cold: bool = False
    # Whether `Prepared.serve` will be called.
    serve: bool = False


@dataclass(frozen=True, kw_only=True)
class QuantiseJob:
    """An fp32 ONNX model, to be quantised to int8 for one kind of device."""

    # Serialised, with its weights inside.
    model: bytes
    # One of those in `Device.conversions`.
    method: str
    # For `static`: gives the batches of inputs that set the activations' ranges.
    calibration: Callable[[], Iterable[Mapping[str, Array]]] | None
    device_kind: str
    # Empty, and to be filled with the result.
    folder: Path


class Quantised(Struct, frozen=True, kw_only=True):
    """What a quantiser wrote, by the files' names within the job's folder."""

    file: str
    # The files that it needs beside it.
    weights: tuple[str, ...] = ()
    # How much of the model's products is in 8 bits, from 0 to 1. flopwatt counts an ONNX file's.
    share: float | None = None


@dataclass(frozen=True, kw_only=True)
class ModuleJob:
    """A user's PyTorch model, to be made ready on one device."""

    # Builds the `torch.modules.model.Model`, which the backend may move and cast.
    model: Callable[[], Any]
    # A value for each input, by name.
    inputs: Mapping[str, Array]
    precision: str
    device: Device
    threads: int
    options: Mapping[str, str] = field(default_factory=dict)
    # Whether `Prepared.replicate` will be called.
    cold: bool = False
    # Whether `Prepared.serve` will be called.
    serve: bool = False


@dataclass(frozen=True, kw_only=True)
class TransferJob:
    """A copy between the host and one device."""

    # The bytes to send, which the backend must leave unchanged.
    data: Array
    device: Device
    to_device: bool
    # Whether the host's buffer is to be page-locked.
    pinned: bool


@dataclass(frozen=True, kw_only=True)
class Profile:
    """How long the device is busy for one call."""

    seconds: float
    # `profiler`, or `graph replay`.
    method: str
    kernels: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A call that is ready to time. Latency is that of `wait(run())`."""

    # Starts one call, and returns whatever `wait` and `fetch` need.
    run: Callable[[], Any]
    # Blocks until that call, and all before it, have finished. None where `run` returns only then.
    wait: Callable[[Any], object] | None = None
    # That call's outputs on the host, in the graph's order and shapes. Never timed.
    fetch: Callable[[Any], Sequence[Array]]
    # Reads back where and in what precision the work ran. Called after the first call.
    inspect: Callable[[], Ran]
    # Given a `run` (this one, or one that rotates through replicas), makes that many calls of it
    # under the profiler. Raises `NoProfile`. Never called on a CPU.
    profile: Callable[[Callable[[], Any], int], Profile] | None = None
    # Restores process-wide settings that other cases may have changed since this one was timed.
    resume: Callable[[], None] | None = None
    # Restores what a call changes, and returns once that is done. It runs before every call and
    # is never timed. Such a call has a latency only, since it cannot keep the device full.
    reset: Callable[[], object] | None = None
    # For a call that works in place and is still timed back to back: puts its inputs back. It runs
    # before each later call whose outputs are checked, and is never timed.
    refill: Callable[[], object] | None = None
    # Set by flopwatt where several processes make the call together: their `Group.largest`.
    largest: Callable[[float], float] | None = None
    # Where calls in a row cannot keep the device full: the same work as a call whose `run` joins
    # a queue, and whose `wait` empties it. Throughput is then taken from that one.
    pipeline: Callable[[], Prepared] | None = None
    # How many calls a pipeline works on at once.
    depth: int = 1
    # The same call on a copy of every input, weight and output, for cold caches. This call's
    # `wait` must serve for it too. Without it, `prepare` is called again on copied data.
    replicate: Callable[[], Prepared] | None = None
    # The most device memory that the call holds, with its operands.
    device_bytes: Callable[[], int | None] | None = None
    # Where `Job.serve` is set: one whole request. It takes the inputs from the host's memory, runs,
    # and returns once the outputs are there. The next request may overwrite them. A CPU needs none.
    serve: Callable[[], Sequence[Array]] | None = None
    # For a user's model: has the call take up the job's inputs again, after they were changed in
    # place. Never timed. Without it, fidelity prepares the model anew for each batch.
    feed: Callable[[], None] | None = None
    # Turns what `serve` returned into what `fetch` would give, where they differ. Never timed.
    decode: Callable[[Sequence[Array]], Sequence[Array]] | None = None
    # Why its figures may mislead, each as `name: cause; remedy`. They go into the result.
    warnings: tuple[str, ...] = ()
    # Lines of Python that set the runtime up as this call has it, for `tune` to print. They find a
    # model's file in the variable `path`.
    snippet: tuple[str, ...] = ()


@runtime_checkable
class Backend(Protocol):
    """An adapter for one runtime, found through the `flopwatt.backends` entry points.

    Only workers load it, so its module may import the runtime at the top. These three methods
    are required. A form that a device declares may need one more: see the protocols below.
    """

    def devices(self) -> Sequence[Device]:
        """The devices that the runtime can use here. A `UserWarning` says why one is left out."""

    def versions(self) -> Mapping[str, str]:
        """The version of the runtime and of each library that decides its speed."""

    def prepare(self, job: Job) -> Prepared:
        """Lower, compile and upload. Raises `Unsupported`, or `MemoryError`."""


@runtime_checkable
class ModelBackend(Backend, Protocol):
    """A backend with a device that declares the form `onnx` or `tflite`."""

    def prepare_model(self, job: ModelJob) -> Prepared:
        """Load and compile the file. Raises `Unsupported`, or `MemoryError`."""


@runtime_checkable
class QuantisingBackend(ModelBackend, Protocol):
    """A backend with a device that declares a conversion to int8."""

    def quantiser(self) -> str:
        """Its name and version, which are part of a conversion's key. Raises `Unsupported`."""

    def quantise(self, job: QuantiseJob) -> Quantised:
        """Write a file that `prepare_model` takes. Raises `Unsupported`, or `MemoryError`."""

    def load_plainly(self, file: Path, opset: int, threads: int) -> PlainRun:
        """The reference for such a file. Called only if that is not an ONNX file."""


@runtime_checkable
class ModuleBackend(Backend, Protocol):
    """A backend with a device that declares the form `torch_model`."""

    def prepare_module(self, job: ModuleJob) -> Prepared:
        """Move, cast and compile the module. Raises `Unsupported`, or `MemoryError`."""


@runtime_checkable
class TransferBackend(Backend, Protocol):
    """A backend with a device that declares the form `transfer`."""

    def transfer(self, job: TransferJob) -> Prepared:
        """One copy a call, whose output is what arrived. Raises `Unsupported` or `MemoryError`."""


@dataclass(frozen=True)
class PlainRun:
    """A model's file on the CPU with no optimisation, which a backend gives as the reference."""

    # How it is run, in words for the user.
    label: str
    # Raises `ValueError` with the runtime's reason if it rejects the inputs.
    run: Callable[[Mapping[str, Array]], list[Array]]
