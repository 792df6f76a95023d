"""A device for each provider and card that can really open a session."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnxruntime as ort
from msgspec.structs import replace
from onnxruntime.datasets import get_example

from flopwatt.backends import activations
from flopwatt.backends.base import ANY_KEY, CPU, Device, Option, Unsupported
from flopwatt.backends.cards import Card, in_slots
from flopwatt.backends.onnxruntime import plugins
from flopwatt.backends.onnxruntime.errors import reason_of
from flopwatt.backends.onnxruntime.providers import CPU_PROVIDER, Provider, configured, named
from flopwatt.backends.onnxruntime.readback import CPU_WIDENS_FP16
from flopwatt.backends.onnxruntime.session import SerialisedModel, Session, Setup

# By `Provider.cards`.
Drivers = Mapping[str, Callable[[], Sequence[Card]]]

# Azure calls a remote service.
_SKIPPED = (CPU_PROVIDER, "AzureExecutionProvider")
# The first NVIDIA cards with TF32 and bfloat16.
_AMPERE = (8, 0)


def discover(drivers: Drivers) -> list[Device]:
    host = named(CPU_PROVIDER)[0]
    cpu = replace(CPU, precisions=host.precisions, conversions=host.conversions)
    devices = [_with_int4(cpu, host)]
    for name in ort.get_available_providers():
        for provider in () if name in (*_SKIPPED, *plugins.registered) else named(name):
            with _noted(f"onnxruntime:{provider.kind}"):
                devices += list(_devices(provider, drivers))
    for package in plugins.installed():
        with _noted(f"the plugin {package.replace('_', '-')}"):
            for device, provider in plugins.offers(package):
                with _noted(f"onnxruntime:{device.slot}"):
                    _try(provider, 0)
                    devices.append(_described(device, provider, provider.precisions))
    return devices


def with_decoders(device: Device) -> Device:
    """Only the CPU and CUDA providers have the builder's attention and low-bit kernels."""
    if device.kind not in ("cpu", "cuda"):
        return replace(device, forms=tuple(form for form in device.forms if form != "llm"))
    floats = tuple(each for each in device.precisions if each != "tf32")
    if device.kind == "cpu":
        floats = ("fp32",) if CPU_WIDENS_FP16 else ("fp32", "fp16")
    return replace(device, decoder_format="onnx", decoder_precisions=(*floats, "int8", "int4"))


@contextmanager
def _noted(what: str) -> Iterator[None]:
    """A provider's library may fail in any way, and must not stop the others."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"{what} is left out: {reason_of(error)}", stacklevel=2)


def _devices(provider: Provider, drivers: Drivers) -> Iterator[Device]:
    if provider.cards is None:
        _try(provider, 0)
        device = Device(slot=provider.kind, name=provider.title or provider.name)
        yield _described(device, provider, provider.precisions)
        return
    cards = drivers[provider.cards]()
    if not cards:
        raise Unsupported("its driver is missing, or shows no card")
    _try(provider, cards[0].ordinal)
    for card, device in in_slots(provider.kind, cards):
        lacks = ("tf32", "bf16") if (card.capability or _AMPERE) < _AMPERE else ()
        yield _described(device, provider, [p for p in provider.precisions if p not in lacks])


def _described(device: Device, provider: Provider, precisions: Sequence[str]) -> Device:
    device = replace(
        device,
        locator=device.locator if provider.plugin_device else provider.name,
        precisions=tuple(precisions),
        conversions=provider.conversions,
        options={ANY_KEY: Option()},
        environment={**device.environment, **provider.environment},
    )
    return _with_int4(device, provider)


def _with_int4(device: Device, provider: Provider) -> Device:
    if not provider.takes_int4:
        return device
    options = {activations.ACTIVATIONS: activations.OPTION, **device.options}
    return replace(device, weight_formats=("int4",), options=options)


def _try(provider: Provider, ordinal: int) -> None:
    """The runtime lists what it was built with, whether or not the libraries are installed."""
    ready = configured(provider, provider.precisions[0], ordinal, 1, {})
    # Only whether it loads: where this model's node runs says nothing of others.
    ready = dataclasses.replace(ready, session_config={})
    model = SerialisedModel(Path(get_example("sigmoid.onnx")))
    if not Session(model, Setup(provider=ready, ordinal=ordinal)).has_provider:
        raise Unsupported(f"{provider.name} did not load; its device or a library is missing")
