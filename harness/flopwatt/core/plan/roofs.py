"""The `copy` and `gemm` that a run adds for a case that wants its device's roofs measured."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from flopwatt.analysis.grouping import grouped
from flopwatt.backends.base import DEFAULT_FORM
from flopwatt.core.plan import matrix
from flopwatt.core.plan.records import Case, CaseSet, Item, Target, Use
from flopwatt.core.plan.slow import is_widened
from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import is_quantised
from flopwatt.schema.result import Param
from flopwatt.schema.run import Machine, Selection

_FLOATS = ("fp32", "tf32", "fp16", "bf16")
# As in the suite `quick`. Each device takes the smallest that overflows its cache.
_COPIED = tuple(2**power for power in range(24, 30))
# A product of one row only reads, as a decode step does. On a CPU that is faster than a copy.
_READ: dict[str, tuple[Param, ...]] = {
    "m": (1,),
    "n": (8192,),
    "k": tuple(2**power for power in range(12, 18)),
}
# The sides of a product that fills a few cores, many cores, and an accelerator.
_SMALL, _MEDIUM, _LARGE = 1024, 2048, 4096
_FEW_THREADS = 8
# One backend measures a device: the first of these that is in the run, or else any.
_PREFERRED = ("torch", "onnxruntime", "openvino")


def roof_cases(expand: Callable[[Selection], CaseSet]) -> tuple[Case, ...]:
    """In a worker: every case that `roof_items` may choose."""
    copies = expand(Selection(what="copy", params={"n": _COPIED}, precisions=("fp32", "fp16")))
    reads = expand(Selection(what="gemm", params=_READ))
    products = (
        expand(Selection(what="gemm", params=dict.fromkeys("mnk", (side,)), precisions=_FLOATS))
        for side in (_SMALL, _MEDIUM, _LARGE)
    )
    return (
        *(
            replace(case, uses=(Use(out_of_cache=True, place=case.workload),))
            for case in (*copies.cases, *reads.cases)
        ),
        *(case for found in products for case in found.cases),
    )


def spare_backends(items: Sequence[Item]) -> list[str]:
    """Those to load only for the roofs of devices whose own backends take no graphs."""
    kinds = {own[0].target.device.kind for own in _wanting(items) if not _able(own, ())}
    # NumPy is always there, and starts at once.
    return [*(["numpy"] if "cpu" in kinds else []), *(_PREFERRED if kinds - {"cpu"} else ())]


def roof_items(
    cases: Sequence[Case],
    items: Sequence[Item],
    machine: Machine,
    threads: int,
    spares: Sequence[Target] = (),
) -> list[Item]:
    """Those of `cases` that measure the devices on which one of `items` wants roofs.

    In a sweep a CPU is measured at each count, and any other device at `threads`, the largest.
    """
    planned = set(map(_measures, items))
    found: list[Item] = []
    for own in _wanting(items):
        if able := _able(own, spares):
            target = min(able, key=_preference)
            precisions = {item.case.precision for item in own if item.case.wants_roofs}
            floats = set(_floats(precisions, target, machine))
            swept = {item.threads for item in own if item.swept and item.case.wants_roofs}
            for count in sorted(swept) if swept and target.device.kind == "cpu" else [threads]:
                chosen = [case for case in cases if _suits(case, target, floats, count)]
                # With no room for any of them, the results say that no roof is known.
                with suppress(UserError):
                    made = matrix.combine(chosen, [target], machine, {})
                    found += [replace(item, threads=count, swept=bool(swept)) for item in made]
    return [
        replace(item, for_roof=True)
        for item in found
        if item.skip is None and _measures(item) not in planned
    ]


def _measures(item: Item) -> tuple[str, str, int | None]:
    return item.case.id, item.target.name, item.threads if item.swept else None


def roof_notes(items: Sequence[Item], spares: Sequence[Target]) -> list[str]:
    return [
        f"The roofs of {own[0].target.device.slot} are not measured: that takes one of "
        f"{', '.join(_PREFERRED)}, and none of them has this device."
        for own in _wanting(items)
        if not _able(own, spares)
    ]


def _wanting(items: Sequence[Item]) -> list[list[Item]]:
    """The items of each device on which one wants roofs."""
    due = grouped((item for item in items if item.skip is None), lambda item: _place(item.target))
    return [own for own in due.values() if any(item.case.wants_roofs for item in own)]


def _able(own: Sequence[Item], spares: Sequence[Target]) -> list[Target]:
    able = [item.target for item in own if DEFAULT_FORM in item.target.device.forms]
    return able or [target for target in spares if _place(target) == _place(own[0].target)]


def _place(target: Target) -> str:
    return target.device.pci or target.device.slot


def _preference(target: Target) -> int:
    return (*_PREFERRED, target.backend).index(target.backend)


def _floats(precisions: set[str], target: Target, machine: Machine) -> Iterator[str]:
    """The float types that work in those precisions may be computed in."""
    widest = "fp32" if target.device.kind == "cpu" else "fp16"
    for precision in precisions:
        for each in (widest, "bf16") if is_quantised(precision) else (precision,):
            yield "fp32" if is_widened(each, target.device, machine) else each


def _suits(case: Case, target: Target, floats: set[str], threads: int) -> bool:
    device = target.device
    if case.workload == "copy":
        return case.precision == ("fp32" if "fp32" in device.precisions else "fp16")
    if case.params["m"] == 1:
        return device.kind == "cpu"
    on_cpu = _SMALL if threads <= _FEW_THREADS else _MEDIUM
    side = on_cpu if device.kind == "cpu" else _LARGE
    return case.precision in floats and case.params["m"] == side
