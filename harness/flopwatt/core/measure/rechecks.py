"""Re-checks outputs under load: against the first verified ones, and then the reference."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from flopwatt.backends.base import Prepared
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof, warned
from flopwatt.core.measure.timing import call_once
from flopwatt.graph.data import Array
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Status

# A later change counts as a fault only if this many calls first gave identical outputs.
_REPEATS = 3
# Summing in another order changes a value by less than this × tolerance × the largest value.
_ROUNDING = 4
# How many values are compared at a time, few enough to stay in the cache.
_CHUNK = 2**18


class Checker:
    """Compares with the first outputs too, since a large case's reference is only a sample."""

    def __init__(self, proof: Proof, first: Outcome) -> None:
        assert first.ran is not None
        self._proof, self._ran, self._verdict = proof, first.ran, first
        self._known: list[Array] = []
        # How many checks were made under load.
        self.checks = 0

    def learn(self, call: Prepared) -> Outcome:
        """Verify `call` after its warm-up, and keep its outputs if they repeat exactly."""
        if self._ran.unchecked:
            return self._verdict
        # A runtime may write every call's outputs to the same memory.
        known = [np.array(output, order="C") for output in call.fetch(call_once(call))]
        self._verdict = self._judge(call, known)
        for _ in range(_REPEATS if self._verdict.status == Status.OK else 0):
            if not _identical(known, outputs := call.fetch(call_once(call))):
                self._verdict = self._judge(call, outputs)
                break
        else:
            self._known = known
        if self._verdict.status != Status.OK:
            return replace(self._verdict, reason=f"after repeated calls, {self._verdict.reason}")
        return self._verdict

    def check(self, call: Prepared, handle: object) -> Outcome | None:
        """The new outcome if this finished call changes it, or else None."""
        if self._ran.unchecked:
            return None
        self.checks += 1
        outputs = call.fetch(handle)
        if self._known and _identical(self._known, outputs):
            return None
        before, seen = self._verdict, self._judge(call, outputs)
        if seen.status == Status.OK:
            errors = [e for e in (before.relative_error, seen.relative_error) if e is not None]
            seen = replace(seen, relative_error=max(errors, default=None))
            if self._known:
                seen = self._changed(seen, outputs)
        self._verdict = seen
        return None if seen == before else seen

    def _judge(self, call: Prepared, outputs: Sequence[Array]) -> Outcome:
        return warned(self._proof.judge(self._ran, outputs), call)

    def _changed(self, seen: Outcome, outputs: Sequence[Array]) -> Outcome:
        gap, largest = 0.0, 0.0
        for before, after in _pieces(self._known, outputs):
            if before.dtype.kind not in "OSU":
                wide = np.complex128 if before.dtype.kind == "c" else np.float64
                old, new = before.astype(wide), after.astype(wide)
                gap = max(gap, float(np.nan_to_num(np.abs(new - old), nan=np.inf).max()))
                largest = max(largest, float(np.abs(old).max()))
        if gap <= _ROUNDING * (seen.tolerance or 0.0) * largest:
            return replace(seen, warnings=(*seen.warnings, Caution.UNREPEATED))
        reason = (
            f"an output value differs by {gap:.3g} from that of the verified calls, which were "
            f"all identical; the largest value is {largest:.3g}"
        )
        return replace(seen, status=Status.WRONG, reason=reason)


def _identical(known: Sequence[Array], outputs: Sequence[Array]) -> bool:
    if [(a.shape, a.dtype) for a in known] != [(a.shape, a.dtype) for a in outputs]:
        return False
    return all(np.array_equal(_bits(a), _bits(b)) for a, b in _pieces(known, outputs))


def _bits(values: Array) -> Array:
    plain = values.dtype.kind != "O" and values.itemsize in (1, 2, 4, 8)
    return values.view(f"u{values.itemsize}") if plain else values


def _pieces(known: Sequence[Array], outputs: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    for first, second in zip(known, outputs, strict=True):
        before, after = first.reshape(-1), second.reshape(-1)
        for start in range(0, min(before.size, after.size), _CHUNK):
            yield before[start : start + _CHUNK], after[start : start + _CHUNK]
