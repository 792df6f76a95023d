"""Which targets each card has, and what to do about a card that has none."""

import re
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import distributions

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.backends.built_in import traits_of
from flopwatt.core.plan.records import BackendReport
from flopwatt.hardware.obstacles import Host, Obstacle, hiding, obstacle
from flopwatt.schema.accelerator import Accelerator, UnusedCard, card_of
from flopwatt.schema.privacy import scrub
from flopwatt.schema.run import Machine

# The device kinds that a card of each vendor and kind may appear as, where there is no address.
_KINDS = {
    ("NVIDIA", "gpu"): ("cuda", "tensorrt", "nvtensorrtrtx", "directml", "vulkan"),
    ("AMD", "gpu"): ("rocm", "directml", "vulkan"),
    ("AMD", "npu"): ("vitisai",),
    ("Intel", "gpu"): ("xpu", "gpu", "openvino", "directml", "vulkan"),
    ("Intel", "npu"): ("npu", "openvino-npu"),
    ("Google", "tpu"): ("tpu",),
    ("Apple", "gpu"): ("mps",),
}
# pip compiles llama.cpp for the CPU alone, but on a Mac. For each make of GPU: the option of its
# build, and what that needs.
_LLAMA_CPP_BUILDS = {
    "NVIDIA": ("GGML_CUDA", "the CUDA toolkit"),
    "AMD": ("GGML_HIP", "ROCm"),
    "Intel": ("GGML_VULKAN", "the Vulkan SDK"),
}
_INSTALLS_LLAMA_CPP = re.compile(r"pip install .*llama.cpp.python")
# What to install so that each backend can use such a card.
_INSTALL = {
    ("NVIDIA", "gpu"): {
        "torch": "a CUDA build of torch that the driver supports",
        "jax": "jax[cuda13] (jax[cuda12] for drivers before 580)",
        "onnxruntime": "onnxruntime-gpu (first uninstall any other build of onnxruntime)",
    },
    ("AMD", "gpu"): {
        "torch": "a ROCm build of torch",
        "jax": "ROCm and JAX's plugin for it",
        "onnxruntime": "onnxruntime-migraphx (first uninstall any other build of onnxruntime)",
    },
    ("AMD", "npu"): {"onnxruntime": "AMD's Ryzen AI build of onnxruntime"},
    ("Intel", "gpu"): {
        "openvino": "openvino with Intel's compute runtime (intel-opencl-icd)",
        "torch": "an XPU build of torch",
    },
    ("Intel", "npu"): {"openvino": "openvino with Intel's NPU driver (intel-level-zero-npu)"},
    ("Google", "tpu"): {"jax": "jax[tpu]"},
    ("Apple", "gpu"): {"torch": "torch under an arm64 Python"},
}
_JAX_PLUGIN = re.compile(r"jax[-_](cuda|rocm)|libtpu", re.IGNORECASE)
# A variable may name a card by the start of its UUID, which `--anonymize` could not recognise.
_UUID_START = re.compile(r"\b(GPU|MIG)-[0-9a-fA-F-]+")


class CardStatus(Struct, frozen=True, kw_only=True):
    card: Accelerator
    targets: tuple[str, ...] = ()
    # Why it has no target; or, where it has, which installed runtimes are built without it.
    reason: str | None = None
    remedy: str | None = None


def with_build_flags(machine: Machine, reports: Sequence[BackendReport]) -> list[BackendReport]:
    """The reports, in which the advice to install llama.cpp builds it for the machine's GPU."""
    makes = {card.vendor for card in machine.accelerators if card.kind == "gpu"}
    make = next((make for make in _LLAMA_CPP_BUILDS if make in makes), None)
    return [
        replace(report, remedy=_built_for(make, report.remedy))
        if make and report.remedy and _INSTALLS_LLAMA_CPP.match(report.remedy)
        else report
        for report in reports
    ]


def _built_for(make: str, command: str) -> str:
    option, needs = _LLAMA_CPP_BUILDS[make]
    # pip would reuse a wheel that it built with other options.
    return f"`CMAKE_ARGS=-D{option}=on {command} --no-cache-dir`, which needs {needs}"


def card_statuses(
    machine: Machine, reports: Sequence[BackendReport], host: Host | None = None
) -> list[CardStatus]:
    cards, found = machine.accelerators, []
    for card in cards:
        targets = tuple(
            f"{report.name}:{device.slot}"
            for report in reports
            for device in report.devices
            if _is_on(device, card, cards)
        )
        why = _left_out(card, reports) if targets else _unused(card, reports, host or Host())
        reason, remedy = why or (None, None)
        found.append(CardStatus(card=card, targets=targets, reason=reason, remedy=remedy))
    return found


def unused_note(
    machine: Machine, reports: Sequence[BackendReport], host: Host | None = None
) -> str | None:
    """A line that names the cards which the backends in `reports` should use but cannot."""
    unused = Counter(
        (status.card.name, status.reason)
        for status in card_statuses(machine, reports, host)
        if not status.targets and _able(status.card, reports)
    )
    parts = [f"{f'{n} × ' if n > 1 else ''}{name} ({why})" for (name, why), n in unused.items()]
    return f"Not used: {', '.join(parts)}. `flopwatt devices` says what to do." if parts else None


def unused_cards(
    machine: Machine, reports: Sequence[BackendReport], host: Host | None = None
) -> tuple[UnusedCard, ...]:
    """The cards that no backend can use. `reports` must be of all backends.

    Where a job is given some of a maker's cards, the rest are kept from it on purpose.
    """
    host = host or Host()
    statuses = card_statuses(machine, reports, host)
    # Devices with no address cannot be matched to one of several cards, but do use them.
    unmatched = {d.kind for report in reports for d in report.devices if not (d.pci or d.uuid)}
    given = {(status.card.vendor, status.card.kind) for status in statuses if status.targets}
    found = []
    for status in statuses:
        card, family = status.card, (status.card.vendor, status.card.kind)
        kept_away = card.withheld or (hiding(card, host) and not obstacle(card, host))
        if status.targets or (kept_away and family in given):
            continue
        if family not in given and unmatched & set(_KINDS.get(family, ())):
            continue
        reason = _UUID_START.sub(r"\1-...", scrub(status.reason or ""))
        remedy = scrub(status.remedy or "")
        found.append(UnusedCard(name=card.name, pci=card.pci, reason=reason, remedy=remedy))
    return tuple(found)


def cards_fitting(device: Device, cards: Sequence[Accelerator]) -> list[Accelerator]:
    """The cards that a device with no PCI address could be."""
    return [each for each in cards if device.kind in _KINDS.get((each.vendor, each.kind), ())]


def _is_on(device: Device, card: Accelerator, cards: Sequence[Accelerator]) -> bool:
    if (match := card_of(cards, device.uuid, device.pci)) is not None:
        return match is card
    if device.pci is not None:
        return False
    fitting = cards_fitting(device, cards)
    # TPU chips have no addresses in JAX, which takes all of a host's together.
    return card in fitting and (len(fitting) == 1 or card.kind == "tpu")


def _able(card: Accelerator, reports: Sequence[BackendReport]) -> list[tuple[BackendReport, str]]:
    """The backends that could use the card, each with what to install."""
    install = dict(_INSTALL.get((card.vendor, card.kind), {}))
    if card.kind == "gpu" and card.vendor in _LLAMA_CPP_BUILDS and _has_llama_cpp(reports):
        again = _built_for(card.vendor, "pip install --force-reinstall --no-deps llama-cpp-python")
        install["llamacpp"] = f"llama.cpp for it with {again}"
    return [(report, install[report.name]) for report in reports if report.name in install]


def _has_llama_cpp(reports: Sequence[BackendReport]) -> bool:
    ours = traits_of("llamacpp").only_files is not None
    return ours and any(report.name == "llamacpp" and report.devices for report in reports)


def _unused(card: Accelerator, reports: Sequence[BackendReport], host: Host) -> Obstacle:
    if found := obstacle(card, host):
        return found
    hidden, sure = hiding(card, host) or (None, False)
    # A runtime that sees another card of this make is built for it, so the variable is the cause.
    kinds = _KINDS.get((card.vendor, card.kind), ())
    if hidden and (sure or any(d.kind in kinds for report in reports for d in report.devices)):
        return hidden
    able = _able(card, reports)
    causes = [_cause(report) for report, _ in able] or ["no backend is made for it"]
    remedies = [f"Install {', or '.join(advice for _, advice in able)}."] if able else []
    if hidden:
        causes.append(hidden.cause)
        remedies.append(hidden.remedy)
    return Obstacle("; ".join(causes), " ".join(remedies) or "Add a backend as a plugin.")


def _left_out(card: Accelerator, reports: Sequence[BackendReport]) -> Obstacle | None:
    lacking = [
        (report, advice)
        for report, advice in _able(card, reports)
        # llama.cpp's version does not tell what it was built for.
        if _cpu_build(report) or (report.name == "llamacpp" and _cpu_only(report))
    ]
    if not lacking:
        return None
    return Obstacle(
        "; ".join(_cause(report) for report, _ in lacking),
        f"Install {', and '.join(advice for _, advice in lacking)}.",
    )


def _cause(report: BackendReport) -> str:
    if report.problem:
        named = report.problem.startswith(report.name)
        return report.problem if named else f"{report.name}: {report.problem}"
    runtime = f"{report.name} {report.versions.get(report.name, '')}".strip()
    return f"{runtime} is a CPU build" if _cpu_build(report) else f"{runtime} does not see it"


def _cpu_only(report: BackendReport) -> bool:
    return not report.problem and all(device.kind == "cpu" for device in report.devices)


def _cpu_build(report: BackendReport) -> bool:
    if not _cpu_only(report):
        return False
    if report.name == "jax":
        return not any(_JAX_PLUGIN.match(package.name or "") for package in distributions())
    return "+cpu" in report.versions.get(report.name, "")
