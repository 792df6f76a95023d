"""What the planner knows of the built-in backends without importing their runtimes.

torch and JAX take seconds to import, so a run loads only the backends that it could use.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from flopwatt import plugins
from flopwatt.backends.base import CPU, DEFAULT_FORM, Device


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The defaults describe a plugin, of which nothing is known until it is loaded."""

    # The kinds of device that it has without a vendor's package. None where any is possible.
    kinds: tuple[str, ...] | None = None
    # The forms that its devices take. None where any is possible.
    forms: tuple[str, ...] | None = None
    # The suffix of its files, if it runs nothing else. No other run loads or mentions it.
    only_files: str | None = None
    # Whether it runs convolutional networks in int8.
    quantizes: bool = False
    # Whether it runs graphs with int4 weights, on some of its devices.
    int4: bool = False
    # Why it lacks a precision, where that needs explaining.
    lacks: Mapping[str, str] = field(default_factory=dict)
    # The modules that it imports only when it first prepares a case, by the case's form.
    late_imports: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    # The rest only feeds rough estimates of a run's length.
    # How much slower than fp32 it is on a CPU with no instructions for a precision. The default is
    # for scalar loops, as in PyTorch. A runtime that converts to fp32 loses far less.
    emulation_slowdown: float = 40.0
    # Seconds to lower and compile: a fixed part, and a part for each million weights.
    compile_s: tuple[float, float] = (0.1, 0.15)
    # It measures throughput in a separate window on a CPU too, with asynchronous requests.
    pipelined: bool = False


_WITH_ONNX = (*CPU.forms, "onnx")
_EXPORTER = {DEFAULT_FORM: ("flopwatt.backends.exports",)}
_WITH_TRAINING = (*CPU.forms, "training", "transfer")

# In the order in which tables show them.
TRAITS = {
    "numpy": Traits(
        kinds=("cpu",),
        forms=CPU.forms,
        lacks={"int8": "NumPy multiplies integers in a scalar loop, which says nothing of the CPU"},
        emulation_slowdown=2.0,
        compile_s=(0.0, 0.0),
    ),
    "torch": Traits(
        kinds=("cpu", "cuda", "rocm", "mps", "xpu"),
        forms=(*_WITH_TRAINING, "torch_model", "llm", "collective", "data_parallel"),
        int4=True,
        late_imports={"llm": ("flopwatt.backends.torch.decoder.preload",)},
        compile_s=(0.05, 0.05),
    ),
    "onnxruntime": Traits(
        forms=(*_WITH_ONNX, "llm"),
        quantizes=True,
        int4=True,
        late_imports=_EXPORTER,
        emulation_slowdown=2.0,
    ),
    "openvino": Traits(
        kinds=("cpu", "gpu", "npu"),
        forms=(*_WITH_ONNX, "llm"),
        quantizes=True,
        int4=True,
        late_imports=_EXPORTER,
        emulation_slowdown=2.0,
        pipelined=True,
    ),
    "jax": Traits(
        kinds=("cpu", "cuda", "rocm", "tpu"),
        forms=(*_WITH_TRAINING, "collective", "data_parallel"),
        emulation_slowdown=3.0,
        compile_s=(0.2, 0.5),
    ),
    "litert": Traits(forms=("tflite",), only_files=".tflite", emulation_slowdown=2.0),
    "llamacpp": Traits(forms=("llm",), only_files=".gguf", emulation_slowdown=2.0),
}
_UNKNOWN = Traits()


def traits_of(backend: str) -> Traits:
    point = plugins.registered(plugins.BACKENDS).get(backend)
    # Asked for every case, so by the module's name: the package's takes a file to read.
    replaced = point is not None and not point.value.startswith("flopwatt.")
    return _UNKNOWN if replaced else TRAITS.get(backend, _UNKNOWN)


def backends_taking(form: str) -> list[str]:
    """The built-in backends whose devices take that form."""
    return [name for name in TRAITS if form in (traits_of(name).forms or ())]


def declared(backend: str, devices: Iterable[Device]) -> list[Device]:
    """A built-in backend's devices, each declaring what that backend takes."""
    traits = TRAITS[backend]
    return [
        replace(device, forms=traits.forms, quantizes=traits.quantizes, linear_like_gemm=True)
        for device in devices
    ]
