"""In which precision a compiled program computes on each kind of device."""

from typing import NamedTuple

from flopwatt.backends.jax import cpu
from flopwatt.backends.jax.devices import AMPERE, JaxDevice
from flopwatt.backends.jax.hlo import fp32_roundings, product_precisions
from flopwatt.backends.jax.program import Program
from flopwatt.graph.program import as_outputs
from flopwatt.schema.precision import BITS, is_coarser

_PRECISIONS = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}


class ComputedPrecision(NamedTuple):
    precision: str
    emulated: bool


def read(asked: str, program: Program, place: JaxDevice) -> ComputedPrecision:
    types = (shape.dtype.name for shape in as_outputs(program.compiled.out_info))
    stored = {_PRECISIONS.get(name, name) for name in types}
    if place.kind == "cpu":
        return on_cpu(asked, stored, program.text())
    lowered = program.lowered.as_text("hlo")
    # Only some TPUs multiply 8 bits, and the compiled program shows where others widen them.
    if place.kind == "tpu" and BITS[asked] > 8:
        return on_tpu(asked, stored, lowered)
    return on_gpu(asked, stored, lowered, program.text(), place)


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
