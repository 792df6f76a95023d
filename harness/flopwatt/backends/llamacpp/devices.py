"""ggml's devices, under flopwatt's names."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from flopwatt import Card, Device, gpu_devices
from flopwatt.backends.llamacpp.ggml import GgmlDevice
from flopwatt.backends.llamacpp.settings import OPTIONS

# By ggml's library, where flopwatt has another name. The rest are as `cuda`, `rocm` and `vulkan`.
_KINDS = {"metal": "mps", "mtl": "mps", "sycl": "xpu"}
# A file runs as it is stored, and these are what ggml's types come to.
_PRECISIONS = ("fp32", "fp16", "bf16", *(f"int{bits}" for bits in (8, 6, 5, 4, 3, 2, 1)), "fp4")
_PCI = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f]")


def discover(found: Sequence[GgmlDevice]) -> list[Device]:
    devices = [Device(slot="cpu")]
    for kind in dict.fromkeys(_kind(gpu) for gpu in found if not gpu.on_host):
        gpus = _of_kind(found, kind)
        slots = gpu_devices(kind, [_card(ordinal, gpu) for ordinal, gpu in enumerate(gpus)])
        devices += [replace(each, locator=gpus[ordinal].name) for ordinal, each in slots.items()]
    return [
        replace(
            device,
            precisions=_PRECISIONS,
            forms=("llm",),
            decoder_format="gguf",
            declared_only=True,
            options=OPTIONS,
        )
        for device in devices
    ]


def find(found: Sequence[GgmlDevice], device: Device) -> GgmlDevice:
    gpus = _of_kind(found, device.kind)
    # A worker that is shown only its own card has another name for it.
    if not device.environment:
        gpus = [gpu for gpu in gpus if gpu.name == device.locator]
    if len(gpus) != 1 or _pci(gpus[0]) not in (None, device.pci):
        raise RuntimeError(f"{device.slot} ({device.name}) is not visible to llama.cpp")
    return gpus[0]


def _of_kind(found: Sequence[GgmlDevice], kind: str) -> list[GgmlDevice]:
    return [gpu for gpu in found if not gpu.on_host and _kind(gpu) == kind]


def _kind(gpu: GgmlDevice) -> str:
    return _KINDS.get(gpu.library.lower(), gpu.library.lower())


def _pci(gpu: GgmlDevice) -> str | None:
    return gpu.identifier if _PCI.fullmatch(gpu.identifier or "") else None


def _card(ordinal: int, gpu: GgmlDevice) -> Card:
    # ggml calls Apple's GPU discrete, though it shares the host's memory.
    own = gpu.memory_bytes if gpu.discrete and _kind(gpu) != "mps" else None
    return Card(ordinal=ordinal, name=gpu.description, pci=_pci(gpu), memory_bytes=own or None)
