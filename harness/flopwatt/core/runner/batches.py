"""A selection's cases at other batches than their own."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from flopwatt.core.plan.records import Case
from flopwatt.schema.run import Selection

_BATCH = "batch"
# As a model's id shows an input's whole shape.
_SHAPE = re.compile(r"[0-9]+(x[0-9]+)+")


def with_batches(selection: Selection, batches: Iterable[int]) -> Selection:
    """Its expansion raises `UserError` if a model's batch is fixed, or if no workload has one."""
    # -k may name a batch, which the other cases' ids do not share.
    return replace(selection, batches=tuple(batches), keyword=None)


def batch_of(case: Case) -> int:
    return case.batch or 1


class BatchIndex:
    """Finds among some cases those that differ from a given one only in their batch."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._alike: dict[tuple[object, ...], list[Case]] = {}
        for case in cases:
            self._alike.setdefault(_key(case, batch_of(case)), []).append(case)

    def at(self, case: Case, batch: int) -> Case | None:
        def axes_changed(other: Case) -> int:
            return sum(a != b for a, b in zip(_sizes(case), _sizes(other), strict=False))

        # A shape holds the batch on an axis that the id does not name, so take the nearest.
        return min(self._alike.get(_key(case, batch), ()), key=axes_changed, default=None)


def _shapes(case: Case) -> dict[str, str]:
    texts = {name: str(value) for name, value in sorted(case.params.items())}
    return {n: text for n, text in texts.items() if case.is_model and _SHAPE.fullmatch(text)}


def _sizes(case: Case) -> list[str]:
    return [size for shape in _shapes(case).values() for size in shape.split("x")]


def _key(case: Case, batch: int) -> tuple[object, ...]:
    params = case.params | dict.fromkeys(_shapes(case), "")
    others = sorted(pair for pair in params.items() if pair[0].lower() != _BATCH)
    return (case.workload, case.precision, batch, *others)
