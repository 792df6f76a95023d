"""Joins a planned item, the machine and the catalogue into what the roofline needs."""

from flopwatt.analysis.roofline import DeviceLimits
from flopwatt.core.plan.records import Item
from flopwatt.hardware.ratings import Ratings
from flopwatt.schema.accelerator import card_of
from flopwatt.schema.roofline import RATED, Roof
from flopwatt.schema.run import Machine


def site_of(item: Item, machine: Machine, ratings: Ratings) -> DeviceLimits:
    device = item.target.device
    cpu = device.kind == "cpu"
    card = card_of(machine.accelerators, device.uuid, device.pci)
    sliced = (device.uuid or "").startswith("MIG-") or bool(card and card.mig)
    name = machine.cpu if cpu else device.name
    # A slice that a runtime calls by its card's name does not have the card's peaks.
    if sliced and "MIG" not in (name or ""):
        name = None
    site = DeviceLimits(
        # Backends number and name one card differently, and slices share an address.
        device=(device.uuid if sliced else device.pci) or device.slot,
        cache_bytes=device.cache_bytes or (machine.cache_bytes if cpu else None),
        counted=item.case.exact_work,
    )
    rating = ratings.find(name, cpu=cpu, memory_bytes=device.memory_bytes)
    if rating is None:
        return site

    def rated(per_s: float) -> Roof:
        return Roof(per_s=per_s, basis=RATED, source=rating.name)

    return site._replace(
        rated_compute={precision: rated(peak * 1e12) for precision, peak in rating.tflops.items()},
        rated_memory=rated(rating.gb_per_s * 1e9) if rating.gb_per_s else None,
    )
