"""Finds the devices that JAX can use, and tells JAX's own devices apart by identity."""

import logging
import os
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from importlib.util import find_spec
from logging.handlers import BufferingHandler
from typing import Any

import jax
from msgspec.structs import replace

from flopwatt.backends import cards, self_registered
from flopwatt.backends.base import CPU, Device, Option
from flopwatt.backends.cards import Card
from flopwatt.backends.jax import pjrt

# NVIDIA's compute capabilities: TF32 came with Ampere, and fp8 with Ada.
AMPERE, ADA, HOPPER = (8, 0), (8, 9), (9, 0)
CARDS: dict[str, Callable[[], list[Card]]] = {"cuda": cards.cuda_cards, "rocm": cards.rocm_cards}
_LIBRARIES = re.compile(r"libtpu|jax-(cuda|rocm)\d+-plugin|nvidia-(cublas|cudnn)(-cu\d+)?")


@dataclass(frozen=True, kw_only=True)
class JaxDevice:
    """A device, as this process's JAX knows it."""

    kind: str
    handle: Any
    # NVIDIA's compute capability; zero on other devices.
    capability: tuple[int, int] = (0, 0)
    # For `Ran.device`: what each of the platform's devices really is.
    names: Mapping[Any, str]

    @property
    def is_plugin(self) -> bool:
        return self.kind not in self_registered.JAX_OWN

    def name(self, handle: Any) -> str:
        return self.names.get(handle, str(handle.platform))


def discover() -> list[Device]:
    """The CPU, and the devices of each installed platform that starts."""
    found = [replace(CPU, precisions=(*CPU.precisions, "fp64", "int8", "fp8"))]
    with _logged_failures() as logged:
        for platform in installed_platforms():
            with _left_out_on_failure(platform):
                found += _devices_of(platform)
        try:
            others = pjrt.platforms()
        except (RuntimeError, OSError, ValueError) as error:
            others = []
            _leave_out("a plugin", str(error))
        _report_unloaded(logged)
    for platform in others:
        with _left_out_on_failure(platform):
            found += _devices_of(platform)
    return [replace(device, options=_options(device), ranks_share_process=True) for device in found]


def _leave_out(what: str, why: str) -> None:
    warnings.warn(f"JAX cannot use {what}: {why}", UserWarning, stacklevel=2)


@contextmanager
def _left_out_on_failure(platform: str) -> Iterator[None]:
    with _logged_failures() as logged:
        try:
            yield
        # JAX fails an assertion where the driver has made no device file.
        except (RuntimeError, AssertionError, OSError, ImportError) as error:
            causes = [str(r.exc_info[1]) for r in logged if r.exc_info] + [str(error)]
            _leave_out(platform, "; ".join(filter(None, causes)) or "it sees no device")


def _report_unloaded(logged: Sequence[logging.LogRecord]) -> None:
    """A plugin that fails to load registers no platform, so it is known only by its module."""
    others = [p for p in self_registered.jax_plugins() if not self_registered.jax_gpu_platform(p)]
    for plugin in dict.fromkeys(others):
        for record in logged:
            # JAX leaves the module's name out of the line that it logs for an ImportError.
            frames = traceback.walk_tb(record.exc_info[2] if record.exc_info else None)
            modules = [frame.f_globals.get("__name__") for frame, _ in frames]
            if record.levelno >= logging.WARNING and (
                record.args == (plugin,) or plugin in modules
            ):
                why = str(record.exc_info[1]) if record.exc_info else "a module is missing"
                _leave_out(plugin, why)


def _options(device: Device) -> dict[str, Option]:
    kernels = ("xla", "cudnn") if device.kind == "cuda" else ("xla",)
    # The default is cuDNN's where there is one.
    tuned = kernels[:-1]
    return {"attention": Option(choices=kernels, ops=("attention",), tuned=tuned)}


def installed_platforms() -> list[str]:
    """The installed platforms that flopwatt has code for. No package is loaded to find them."""
    plugins = set(map(self_registered.jax_gpu_platform, self_registered.jax_plugins()))
    platforms = [kind for kind in CARDS if kind in plugins]
    if find_spec("libtpu") or os.environ.get("TPU_LIBRARY_PATH"):
        platforms.append("tpu")
    return platforms


def library_versions() -> dict[str, str]:
    """The versions of the plugins and libraries that decide an accelerator's speed."""
    plugins = self_registered.versions(self_registered.JAX_GROUP)
    if not installed_platforms():
        return plugins
    named = (((d.name or "").lower().replace("_", "-"), d) for d in distributions())
    return plugins | {name: d.version for name, d in named if _LIBRARIES.fullmatch(name)}


def locate(device: Device) -> JaxDevice:
    """Raises where JAX does not have that very device: no other may stand in for it."""
    kind = device.kind
    platform, _, number = (device.locator or "").rpartition(":")
    handles = jax.local_devices(backend=platform or kind)
    if kind in CARDS:
        seen = CARDS[kind]()
        wanted = cards.find(seen, device)
        by_ordinal = {handle.local_hardware_id: handle for handle in handles}
        handle, capability = by_ordinal.get(wanted.ordinal), wanted.capability
        names = {
            by_ordinal[card.ordinal]: cards.where(card, device)
            for card in seen
            if card.ordinal in by_ordinal
        }
    else:
        by_id = {str(handle.id): handle for handle in handles}
        handle, capability = by_id.get(number or str(handles[0].id)), None
        names = {h: device.slot if h == handle else f"{kind} number {h.id}" for h in handles}
    if handle is None:
        raise RuntimeError(f"{device.slot} is not among JAX's devices")
    return JaxDevice(kind=kind, handle=handle, capability=capability or (0, 0), names=names)


def _devices_of(platform: str) -> list[Device]:
    # With no chip, libtpu would ask the cloud's metadata service where its chips are.
    if platform == "tpu" and not tpu_chips():
        raise RuntimeError("libtpu is installed, but this machine has no TPU chip")
    if platform == "cuda" and not CARDS[platform]():
        raise RuntimeError("its plugin is installed, but no NVIDIA driver shows a card")
    with _only(platform):
        handles = jax.local_devices(backend=platform)
        if platform in CARDS:
            found = _gpus(platform, handles)
        else:
            found = _tpus(handles) if platform == "tpu" else pjrt.devices(platform, handles)
    # Once a platform is named, JAX raises where it would have fallen back to the CPU.
    return [replace(d, environment={**d.environment, "JAX_PLATFORMS": platform}) for d in found]


def _gpus(platform: str, handles: Sequence[Any]) -> list[Device]:
    ordinals = {handle.local_hardware_id for handle in handles}
    found, seen = [], CARDS[platform]()
    if not seen:
        raise RuntimeError("the driver does not say which cards these are")
    # Slots are given to all the cards, so that they are the same in every backend.
    for card, device in cards.in_slots(platform, seen):
        if card.ordinal not in ordinals:
            message = f"JAX does not offer {device.slot} ({card.name})"
            warnings.warn(message, UserWarning, stacklevel=2)
        else:
            found.append(replace(device, precisions=_gpu_precisions(card)))
    return found


def _gpu_precisions(card: Card) -> tuple[str, ...]:
    """AMD's cards tell no capability, so the compiled program must show what became of fp8."""
    tf32 = ("tf32",) if (card.capability or (0, 0)) >= AMPERE else ()
    fp8 = ("fp8",) if (card.capability or ADA) >= ADA else ()
    return ("fp32", *tf32, "fp16", "bf16", "fp64", "int8", *fp8)


def _tpus(handles: Sequence[Any]) -> list[Device]:
    return [
        Device(
            slot=f"tpu:{index}",
            name=handle.device_kind,
            locator=str(handle.id),
            precisions=(*CPU.precisions, "int8", "fp8"),
            memory_bytes=(handle.memory_stats() or {}).get("bytes_limit"),
            # libtpu admits one process.
            exclusive=True,
        )
        for index, handle in enumerate(sorted(handles, key=lambda handle: handle.id))
    ]


def tpu_chips() -> int:
    """By JAX's own list of PCI identities, which grows with each generation."""
    from jax._src import hardware_utils

    chips, _ = hardware_utils.num_available_tpu_chips_and_device_id()  # type: ignore[no-untyped-call]
    return int(chips)


@contextmanager
def _only(platform: str) -> Iterator[None]:
    """One platform at a time, since one that fails makes all those named with it fail."""
    from jax.extend.backend import clear_backends

    def choose(platforms: str | None) -> None:
        jax.config.update("jax_platforms", platforms)  # type: ignore[no-untyped-call]
        clear_backends()  # type: ignore[no-untyped-call]

    before = jax.config.values["jax_platforms"]
    choose(platform)
    try:
        yield
    finally:
        choose(before)


@contextmanager
def _logged_failures() -> Iterator[list[logging.LogRecord]]:
    """JAX only logs why a plugin did not load, and then says that its platform is unknown."""
    handler, logger = BufferingHandler(capacity=1000), logging.getLogger("jax._src.xla_bridge")
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
