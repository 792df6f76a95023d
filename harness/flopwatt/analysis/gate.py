"""The rules that decide which rows fail a comparison."""

import math
from collections.abc import Iterable

from msgspec import Struct

from flopwatt.analysis.verdicts import Change, Metric, Verdict
from flopwatt.schema.result import Result

DEFAULT_THRESHOLD = 0.05
# A row that looks this much slower fails even where the rounds are too few to prove it.
GROSS_RATIO = 2.0
_ORDER = {verdict: place for place, verdict in enumerate(Verdict)}


class Gate(Struct, frozen=True):
    metric: Metric = Metric.LATENCY
    # As a fraction. With None, each case's own threshold applies.
    threshold: float | None = None
    strict: bool = False
    allow_missing: bool = False
    # Such as `torch:cuda`. With either, one target of each side is compared.
    base_target: str | None = None
    new_target: str | None = None

    def threshold_for(self, base: Result | None, new: Result | None) -> float:
        """BASE's threshold wins over NEW's, so that a change cannot loosen its own gate."""
        if self.threshold is not None:
            return self.threshold
        before, after = _recorded(base), _recorded(new)
        if before is not None:
            return before
        if after is None:
            return DEFAULT_THRESHOLD
        return min(after, DEFAULT_THRESHOLD) if base else after

    def fails(self, verdict: Verdict, ratio: float | None = None) -> bool:
        if verdict == Verdict.INCONCLUSIVE:
            return self.strict or (ratio is not None and ratio > GROSS_RATIO)
        if verdict == Verdict.MISSING:
            return not self.allow_missing
        return verdict in (Verdict.SLOWER, Verdict.BROKEN, Verdict.INCOMPARABLE)


def worst_first(rows: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(rows, key=lambda r: (not r.fails, _ORDER[r.verdict], -(r.ratio or 0.0))))


def overall(rows: Iterable[Change]) -> str:
    """The verdict of a whole comparison: `fail`, `inconclusive` or `pass`."""
    seen = {
        "fail" if row.fails else "inconclusive" if row.outputs_differ else str(row.verdict)
        for row in rows
    }
    return next((word for word in ("fail", "inconclusive") if word in seen), "pass")


def _recorded(result: Result | None) -> float | None:
    threshold = result.threshold if result else None
    return threshold if threshold is not None and 0 <= threshold < math.inf else None


def by_status(base: Result | None, new: Result | None, gate: Gate) -> Change | None:
    """The row of a case that is not `ok` on both sides. None if neither side could run it."""
    if not any(result and (result.ok or result.failed) for result in (base, new)):
        return None
    if new is None:
        return new_row(base, new, gate, Verdict.MISSING)
    if new.ok:
        return new_row(
            base, new, gate, Verdict.NEW, *([f"BASE was {status_of(base)}"] if base else [])
        )
    now = f"NEW is {status_of(new)}"
    if base and base.ok:
        return new_row(base, new, gate, Verdict.BROKEN, now)
    was = f"BASE was {base.status}" if base else "BASE lacks it"
    # Only a case that already failed is not this change's fault.
    verdict = Verdict.INCONCLUSIVE if base and base.failed else Verdict.BROKEN
    return new_row(base, new, gate, verdict, now, was)


def new_row(
    base: Result | None, new: Result | None, gate: Gate, verdict: Verdict, *notes: str
) -> Change:
    result = new or base
    assert result is not None
    return Change(
        case=result.case,
        kind=result.kind,
        backend=result.backend,
        device=result.device,
        options=result.options,
        verdict=verdict,
        threshold=gate.threshold_for(base, new),
        fails=gate.fails(verdict),
        notes=notes,
    )


def status_of(result: Result) -> str:
    return f"{result.status}: {result.reason}" if result.reason else result.status
