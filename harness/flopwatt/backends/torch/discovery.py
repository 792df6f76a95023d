"""The devices that this build of PyTorch can use. Nothing here opens a context on a card."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from msgspec.structs import replace

from flopwatt.backends import cards
from flopwatt.backends.base import CPU, Device, Option
from flopwatt.backends.cards import Card
from flopwatt.backends.torch import cpu, out_of_tree
from flopwatt.schema.precision import TWO_OF_FOUR

_MODES = ("eager", "graph", "compile")
_NO_GRAPH = Option(choices=("eager", "compile"), tuned=("compile",))
_CONV_SEARCH = Option(choices=("off", "on"), ops=("conv2d",), tuned=("on",))
# Eager mode mostly measures Python: a detector takes five times as long as in graph mode.
_MODEL_OPTIONS: dict[str, tuple[str, ...]] = {"mode": ("eager", "graph")}
# A language model's step is shorter still, so on an accelerator it is eager only if asked.
_LLM_GRAPH: dict[str, dict[str, tuple[str, ...]]] = {"llm": {"mode": ("graph",)}}
_LLM_COMPILE: dict[str, dict[str, tuple[str, ...]]] = {"llm": {"mode": ("compile",)}}

# The NVIDIA generations that added int8, then TF32 and bf16, then fp8.
_TURING, _AMPERE, _ADA = (7, 5), (8, 0), (8, 9)
# The Infinity Cache lies behind the L2 that HIP reports. These are each family's largest, in MiB.
_INFINITY_CACHE = {"gfx94": 256, "gfx95": 256, "gfx103": 128, "gfx11": 96, "gfx12": 64}
_AMD_BF16 = ("gfx908", "gfx90a", "gfx94", "gfx95", "gfx11", "gfx12")
# CDNA 2 and later. The kernel has no form for a Radeon.
_AMD_INT4 = ("gfx90a", "gfx94", "gfx95")
_AMD_TF32 = ("gfx94",)
_AMD_FP8 = ("gfx94", "gfx95", "gfx12")
_AMD_SPARSE = ("gfx942", "gfx950")

MPS_FALLBACK = "PYTORCH_ENABLE_MPS_FALLBACK"
_CUDA_ENVIRONMENT = {
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
    # A profiler that detaches and attaches again can crash on graphs.
    "TEARDOWN_CUPTI": "0",
}
_ROCM_ENVIRONMENT = {"PYTORCH_MIOPEN_SUGGEST_NHWC": "1", "HIPBLASLT_ALLOW_TF32": "1"}


def devices() -> list[Device]:
    has = _precisions(tf32=False, bf16=True, int8=cpu.computes_in("int8"), fp8=True)
    options = {"mode": _NO_GRAPH, "attention": _attention("flash", "math", tuned=("math",))}
    found = [replace(CPU, precisions=has, weight_formats=("int4",), options=options)]
    families = {"cuda": _cuda, "rocm": _rocm, "xpu": _xpu, "mps": _mps}
    for name, family in {**families, "a plugin's": out_of_tree.devices}.items():
        try:
            found += family()
        except RuntimeError as error:
            _leave_out(f"{name} devices", str(error))
    return found


def _leave_out(what: str, why: str) -> None:
    warnings.warn(f"torch cannot use {what}: {why}", UserWarning, stacklevel=2)


def _attention(*kernels: str, tuned: tuple[str, ...]) -> Option:
    return Option(choices=kernels, ops=("attention",), tuned=tuned)


def _precisions(
    *, tf32: bool, fp16: bool = True, bf16: bool, fp64: bool = True, int8: bool, fp8: bool = False
) -> tuple[str, ...]:
    has = {"fp32": True, "tf32": tf32, "fp16": fp16, "bf16": bf16}
    has |= {"fp64": fp64, "int8": int8, "fp8": fp8}
    return tuple(name for name in has if has[name])


def _weight_formats(*, int4: bool, sparse: bool) -> tuple[str, ...]:
    return tuple(name for name, has in (("int4", int4), (TWO_OF_FOUR, sparse)) if has)


def _with_graphs(device: Device, environment: Mapping[str, str], *kernels: str) -> Device:
    mode = Option(choices=_MODES, tuned=("graph", "compile"))
    # On a card, `math` is the fallback that writes every score to memory.
    fused = tuple(kernel for kernel in kernels if kernel != "math")
    return replace(
        device,
        options={"mode": mode, "attention": _attention(*kernels, tuned=fused)},
        model_options=_MODEL_OPTIONS,
        form_options=_LLM_GRAPH,
        environment={**device.environment, **environment},
    )


def _cuda_cards() -> list[Card]:
    return cards.cuda_cards() if torch.version.cuda and not torch.version.hip else []


def _cuda() -> Iterator[Device]:
    for card, device in cards.in_slots("cuda", _cuda_cards()):
        assert card.capability is not None
        what = f"{device.slot} ({card.name})"
        if not torch.cuda.is_available():
            _leave_out(what, f"the driver does not run this build's CUDA {torch.version.cuda}")
        elif not _has_kernels(card.capability):
            capability = "{}.{}".format(*card.capability)
            _leave_out(what, f"this build has no kernels for compute capability {capability}")
        else:
            modern = card.capability >= _AMPERE
            int8, fp8 = card.capability >= _TURING, card.capability >= _ADA
            has = _precisions(tf32=modern, bf16=modern, int8=int8, fp8=fp8)
            sparse = modern and torch.backends.cusparselt.is_available()
            formats = _weight_formats(int4=modern, sparse=sparse)
            device = replace(device, precisions=has, weight_formats=formats)
            yield _with_graphs(device, _CUDA_ENVIRONMENT, "flash", "cudnn", "efficient", "math")


def _has_kernels(capability: tuple[int, int]) -> bool:
    """Machine code runs on later cards of its own generation, and PTX on all later cards."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(major), int(minor)) <= capability
        and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _architecture(ordinal: int) -> str:
    return str(torch.cuda.get_device_properties(ordinal).gcnArchName).partition(":")[0]


def _rocm_cards() -> list[Card]:
    # From PyTorch, whose wheel holds a HIP runtime of its own.
    found = []
    for ordinal in range(torch.cuda.device_count() if torch.version.hip else 0):
        facts: Any = torch.cuda.get_device_properties(ordinal)
        family = _architecture(ordinal)
        behind = [size << 20 for name, size in _INFINITY_CACHE.items() if family.startswith(name)]
        found.append(
            Card(
                ordinal=ordinal,
                name=facts.name,
                uuid=str(facts.uuid),
                pci=cards.pci_address(facts.pci_domain_id, facts.pci_bus_id, facts.pci_device_id),
                memory_bytes=None if facts.is_integrated else facts.total_memory,
                cache_bytes=max([facts.L2_cache_size, *behind]),
            )
        )
    return found


def _rocm() -> Iterator[Device]:
    for card, device in cards.in_slots("rocm", _rocm_cards()):
        family = _architecture(card.ordinal)
        built = [name.partition(":")[0] for name in torch.cuda.get_arch_list()]
        if built and family not in built and not any("generic" in name for name in built):
            _leave_out(f"{device.slot} ({card.name})", f"this build has no kernels for {family}")
            continue
        tf32, matrices, fp8 = map(family.startswith, (_AMD_TF32, _AMD_BF16, _AMD_FP8))
        has = _precisions(tf32=tf32, bf16=matrices, int8=matrices, fp8=fp8)
        int4, sparse = map(family.startswith, (_AMD_INT4, _AMD_SPARSE))
        formats = _weight_formats(int4=int4, sparse=sparse)
        device = replace(device, precisions=has, weight_formats=formats)
        device = _with_graphs(device, _ROCM_ENVIRONMENT, "flash", "efficient", "math")
        yield replace(device, options={**device.options, "conv_search": _CONV_SEARCH})


def _xpu_cards() -> list[Card]:
    found = []
    for ordinal in range(torch.xpu.device_count()):
        facts = torch.xpu.get_device_properties(ordinal)
        shared = getattr(facts, "is_integrated_gpu", False)
        found.append(
            Card(
                ordinal=ordinal,
                name=facts.name,
                uuid=str(facts.uuid) if hasattr(facts, "uuid") else None,
                memory_bytes=None if shared else facts.total_memory,
                cache_bytes=getattr(facts, "last_level_cache_size", None),
            )
        )
    return found


def _xpu() -> Iterator[Device]:
    for card, device in cards.in_slots("xpu", _xpu_cards()):
        if card.uuid is None:
            _leave_out(f"{device.slot} ({card.name})", "this build gives no UUID to know it by")
            continue
        facts = torch.xpu.get_device_properties(card.ordinal)
        yield replace(
            device,
            precisions=_precisions(
                tf32=facts.has_subgroup_matrix_multiply_accumulate_tensor_float32,
                fp16=facts.has_fp16,
                bf16=facts.has_subgroup_matrix_multiply_accumulate,
                fp64=facts.has_fp64,
                int8=facts.has_subgroup_matrix_multiply_accumulate,
            ),
            options={"mode": _NO_GRAPH},
            form_options=_LLM_COMPILE,
            environment={"PYTORCH_ENABLE_XPU_FALLBACK": "0"},
        )


def _mps() -> Iterator[Device]:
    mps = torch.backends.mps
    if not mps.is_available():
        if mps.is_built():
            _leave_out("mps", "this macOS is too old, or offers no Metal device")
        return
    name = mps.get_name() if hasattr(mps, "get_name") else None
    # An M1 emulates bf16.
    bf16 = mps.is_macos_or_newer(14, 0) and not re.search(r"\bM1\b", name or "")
    yield Device(
        slot="mps",
        name=name,
        precisions=_precisions(tf32=False, bf16=bf16, fp64=False, int8=False),
        options={"mode": _NO_GRAPH},
        form_options=_LLM_COMPILE,
        environment={MPS_FALLBACK: "0", "PYTORCH_MPS_FAST_MATH": "0"},
    )


# For each kind of device: PyTorch's name for it, and its cards in this process's numbering.
CARDS: dict[str, tuple[str, Callable[[], list[Card]]]] = {
    "cuda": ("cuda", _cuda_cards),
    "rocm": ("cuda", _rocm_cards),
    "xpu": ("xpu", _xpu_cards),
}
