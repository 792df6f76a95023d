"""Chooses a case and backend for each physical device, the same on identical machines."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.cards import cards_fitting
from flopwatt.schema.accelerator import Accelerator, card_of, is_host, unique_uuids

_BACKENDS = ("torch", "jax", "onnxruntime", "openvino", "numpy")
# Matrix units draw the most power, and a CPU's best kernels are those for fp32.
_ON_ACCELERATORS = ("bf16", "fp16", "tf32", "fp32")
_ON_CPUS = ("fp32",)
_CPU, _TPU = "cpu", "tpu"


@dataclass(frozen=True, kw_only=True)
class SoakDevice:
    """One physical device."""

    # In the order of preference. If one is unsupported, the next is tried.
    candidates: tuple[Item, ...]

    @property
    def threads(self) -> int:
        return self.candidates[0].threads

    @property
    def on_host(self) -> bool:
        return is_host(self.candidates[0].target.device.slot)


def group_by_device(items: Sequence[Item], cards: Sequence[Accelerator]) -> list[list[Item]]:
    """The items of each physical device, best first. Those that cannot run come last."""
    seen = {item.target.name: item.target.device for item in items}
    unique = unique_uuids((device.uuid, device.pci) for device in seen.values())
    devices = [d if d.uuid in unique else replace(d, uuid=None) for d in seen.values()]
    places = {name: _place(d, devices, cards) for name, d in zip(seen, devices, strict=True)}
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(places[item.target.name], []).append(item)
    cases = {case: n for n, case in enumerate(dict.fromkeys(item.case.id for item in items))}
    return [sorted(group, key=lambda i: _rank(i, cases[i.case.id])) for group in groups.values()]


def assign_threads(
    groups: Sequence[Sequence[Item]], cores: int, threads: int | None
) -> tuple[list[SoakDevice], list[str]]:
    """The devices that have something to run, and notes. `threads` is the user's, if given."""
    runnable = [kept for group in groups if (kept := tuple(i for i in group if i.skip is None))]
    cards = sum(not is_host(group[0].target.device.slot) for group in runnable)
    # A launch thread spins while it waits for its card. The last core is for the sensors.
    left = max(1, cores - cards - 1) if cards else cores
    devices, notes = [], []
    for group in runnable:
        on_host = is_host(group[0].target.device.slot)
        share = left if on_host else max(1, cores // len(runnable))
        devices.append(
            SoakDevice(candidates=tuple(replace(i, threads=threads or share) for i in group))
        )
        if on_host and cards and threads is None:
            notes.append(
                f"The CPU is loaded with {left} of its {cores} cores, so that the threads which "
                "feed the other devices are not starved. --threads changes that."
            )
        if len({i.target.device.slot for i in group if i.target.device.kind == _TPU}) > 1:
            notes.append("Only one TPU chip is loaded, since one process holds all of a host's.")
    for first, *_ in groups:
        if first.skip is not None:
            notes.append(f"{first.target.name} is not loaded: {first.skip}.")
    return devices, notes


def _rank(item: Item, case_number: int) -> tuple[int, ...]:
    case, target = item.case, item.target
    precisions = _ON_CPUS if is_host(target.device.slot) else _ON_ACCELERATORS
    return (
        item.skip is not None,
        # Suites treat a runtime's other CPU devices as accelerators, and give them larger cases.
        is_host(target.device.slot) and target.device.kind != _CPU,
        item.widened,
        -(case.work.flops or 0),
        _position(case.precision, precisions),
        "cache" in item.options,
        # At equal FLOPs, prefer the case that moves fewer bytes. Among copies, prefer the largest.
        (case.work.bytes or 0) * (1 if case.work.flops else -1),
        case_number,
        _position(target.backend, _BACKENDS),
    )


def _position(name: str, order: Sequence[str]) -> int:
    return order.index(name) if name in order else len(order)


def _place(device: Device, devices: Sequence[Device], cards: Sequence[Accelerator]) -> str:
    """A key that is equal for every backend's name for one piece of hardware."""
    if is_host(device.slot):
        return _CPU
    if device.kind == _TPU:
        return _TPU
    if not (device.uuid or device.pci):
        twin = next((d for d in devices if d.slot == device.slot and (d.uuid or d.pci)), None)
        if twin is not None:
            return _place(twin, devices, cards)
        # A runtime that names no card uses the first, unless it lists several numbered devices.
        fitting = cards_fitting(device, cards)
        numbered = len({d.slot for d in devices if d.kind == device.kind}) > 1
        return (fitting[0].pci or fitting[0].name) if fitting and not numbered else device.slot
    # MIG slices have their card's address, but each is a device of its own.
    if device.uuid and device.uuid.startswith("MIG-"):
        return device.uuid
    card = card_of(cards, device.uuid, device.pci)
    addresses = (d.pci for d in devices if d.pci and device.uuid and d.uuid == device.uuid)
    return ((card and card.pci) or device.pci or next(addresses, device.uuid) or "").lower()
