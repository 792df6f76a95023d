"""Providers that come in packages of their own, and that the runtime must be told to load."""

import json
import pkgutil
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.metadata import packages_distributions, version
from typing import Any, NamedTuple

import onnxruntime as ort

from flopwatt.backends.base import Device, Unsupported
from flopwatt.backends.onnxruntime.providers import Provider, named

# They declare no entry point, but each has `get_library_path` and `get_ep_name`.
_PACKAGE = re.compile(r"onnxruntime_(ep_\w+|qnn)")
# The providers that this process has registered.
registered: set[str] = set()


class PluginDevice(NamedTuple):
    """A device that a plugin can use, and the provider set up for it."""

    device: Device
    provider: Provider


def installed() -> list[str]:
    """The names of the plugins' Python packages."""
    return sorted({m.name for m in pkgutil.iter_modules() if _PACKAGE.fullmatch(m.name)})


def versions() -> dict[str, str]:
    packages = installed()
    owners = packages_distributions() if packages else {}
    return {name: version(name) for package in packages for name in owners.get(package, ())}


def offers(package: str) -> list[PluginDevice]:
    """Slots are named for the provider and the type of device, such as `openvino-gpu`."""
    name = _register(package)
    handles = [handle for handle in ort.get_ep_devices() if handle.ep_name == name]
    if not handles:
        raise Unsupported(f"{name} found no device that it supports")
    types = sorted({handle.device.type.name for handle in handles})
    return [
        offer
        for of_type in types
        for offer in _offers(package, [h for h in handles if h.device.type.name == of_type])
    ]


def provider_of(device: Device) -> Provider | None:
    """None for a device that is not a plugin's."""
    package = device.locator or ""
    if not _PACKAGE.fullmatch(package):
        return None
    for offer in offers(package):
        if (offer.device.slot, offer.device.pci) == (device.slot, device.pci):
            return offer.provider
    raise RuntimeError(f"{package} no longer offers {device.slot}")


@cache
def _register(package: str) -> str:
    module = import_module(package)
    name: str = module.get_ep_name()
    if name in ort.get_available_providers():
        raise Unsupported(f"the runtime has {name} already")
    # Some providers take the name that they are registered under.
    ort.register_execution_provider_library(name, module.get_library_path())
    registered.add(name)
    return name


def _offers(package: str, handles: list[Any]) -> Iterator[PluginDevice]:
    """For devices of one type. Several are numbered in PCI order."""
    provider = _provider(handles[0].ep_name, handles[0].device.type.name)
    title = provider.title or f"{provider.short}, on the {handles[0].device.type.name}"
    # WebGPU picks a card by itself, whichever it is given.
    picks = provider.short == "WebGpu"
    handles = handles[:1] if picks else sorted(handles, key=lambda handle: _pci(handle) or "")
    for index, handle in enumerate(handles):
        slot = f"{provider.kind}:{index}" if len(handles) > 1 else provider.kind
        device = Device(slot=slot, name=title, pci=None if picks else _pci(handle), locator=package)
        own = replace(provider, plugin_device=handle, package=package, hides_placement=picks)
        yield PluginDevice(device, own)


def _pci(handle: Any) -> str | None:
    return handle.device.metadata.get("pci_bus_id", "").lower() or None


def _provider(name: str, of_type: str) -> Provider:
    """With what is known of the built-in provider of that name, apart from its choice of device."""
    ways = named(name)
    kind = f"{ways[0].short}-{of_type}".lower()
    known = next((way for way in ways if way.kind == kind), ways[0])
    provider = replace(
        known,
        kind=re.sub(r"[^a-z0-9-]", "", kind),
        title=None,
        # Nothing reads back whether a plugin used TF32.
        precisions=tuple(p for p in known.precisions if p != "tf32"),
        cards=None,
        memory=None,
        on_host=of_type == "CPU",
    )
    if provider.short == "OpenVINO":
        return _openvino(provider, of_type)
    if provider.short == "QNN" and of_type != "NPU":
        return _qnn(provider, of_type)
    return provider


def _openvino(provider: Provider, of_type: str) -> Provider:
    """The plugin ignores `precision`, and would compute an fp32 model in 16 bits."""

    def hint(element: str) -> dict[str, str]:
        return {"load_config": json.dumps({of_type: {"INFERENCE_PRECISION_HINT": element}})}

    if of_type == "CPU":
        # It may widen fp16 without showing it.
        provider = replace(provider, precisions=("fp32",))
    options = {} if of_type == "NPU" else hint("f16")
    return replace(provider, options=options, by_precision={"fp32": hint("f32")})


def _qnn(provider: Provider, of_type: str) -> Provider:
    """The built-in options choose the NPU. On x86, which has none, its library simulates one."""
    if of_type == "CPU" and platform.machine() == "x86_64":
        return replace(provider, title="QNN's simulator of the Hexagon NPU, on the CPU")
    return replace(provider, options={}, precisions=("fp32", "fp16"))
