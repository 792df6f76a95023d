"""In which precision a compiled program computes on each kind of device."""

from typing import NamedTuple

from flopwatt.backends.jax import cpu
from flopwatt.backends.jax.devices import AMPERE, JaxDevice
from flopwatt.backends.jax.hlo import fp32_roundings, product_precisions
from flopwatt.schema.precision import is_coarser


class ComputedPrecision(NamedTuple):
    precision: str
    emulated: bool


def on_cpu(asked: str, stored: set[str], compiled: str) -> ComputedPrecision:
    used = product_precisions(compiled) or stored
    computed = {p if cpu.computes_in(p) else "fp32" for p in used}
    # Emulated also where only some of the products were widened.
    return _reading(asked, used | stored, computed, emulated=computed != {asked})


def on_gpu(
    asked: str, stored: set[str], lowered: str, compiled: str, place: JaxDevice
) -> ComputedPrecision:
    """Types come from the compiled program; permission to round fp32, from the lowered one.

    Libraries spell that permission differently, and a missed spelling would read as TF32.
    """
    used = product_precisions(compiled) or stored
    if "fp32" in product_precisions(compiled):
        fast = "tf32" if place.capability >= AMPERE else "fp32"
        used = used - {"fp32"} | (fp32_roundings(lowered, default=fast, high=fast) or {"fp32"})
    # XLA widens a product that is too small for the tensor cores; that is not emulation.
    return _reading(asked, used | stored, used, emulated=asked not in used)


def on_tpu(asked: str, stored: set[str], lowered: str) -> ComputedPrecision:
    """A TPU multiplies only bf16. It makes the others from three passes of that, or from six."""
    fed = product_precisions(lowered)
    used = fed - {"fp32"} | fp32_roundings(lowered, default="bf16", high="tf32") or stored
    computed = {"fp32" if p == "fp16" else p for p in used}
    native = computed == {asked} and (asked == "bf16" or not fed)
    return _reading(asked, used | stored, computed, emulated=not native)


def _reading(
    asked: str, seen: set[str], computed: set[str], *, emulated: bool
) -> ComputedPrecision:
    if lower := sorted(p for p in seen if p != asked and is_coarser(p, asked)):
        return ComputedPrecision(lower[0], emulated=False)
    return ComputedPrecision(asked if asked in computed else min(computed), emulated)
