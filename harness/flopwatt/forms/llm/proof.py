"""Whether a decoder's cache, mask and positions are right, and whether it computes the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import json
from msgspec.structs import replace

from flopwatt.backends.decoder import Decoder
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Item
from flopwatt.forms.llm.records import DECODE, GGUF, step_of
from flopwatt.forms.llm.reference import Reference, first_row, sampled, stored
from flopwatt.forms.llm.text import seeded, timed_rows
from flopwatt.graph.data import Array
from flopwatt.schema.result import Ran, Status

# How far two ways to run the same tokens may be apart. docs/language-checks.md has the honest
# errors and the planted faults that lie on either side of each.
_TOLERANCES = {"fp32": 1e-3, "fp16": 0.02}
_NOISY_TOLERANCE = 0.1
# How far a version may be from the original before it is no version of it.
_NONSENSE = {"int4": 0.7}
_NONSENSE_OTHERWISE = 0.3
# One position's distance varies more than the mean of several.
_ALONE = 1.3
# A new decoder is given so many tokens first, and again after a reset.
_OPENING = 2
# The lengths at which a cached step is held against the same tokens run whole.
_PROBED = range(_OPENING + 1, _OPENING + 4)
# Those at which the text's logits are held against the original's.
_COMPARED = range(16, 20)

ITSELF = "its own logits for the same tokens run whole"


class _Fault(Exception):
    def __init__(self, what: str, error: float, tolerance: float) -> None:
        over = f"relative error {error:.1e} is over the tolerance of {tolerance:.1e}"
        super().__init__(f"{what}: {over}")
        self.error, self.tolerance = error, tolerance


def logits_after(decoder: Decoder, tokens: Array) -> Array:
    """A copy of the logits that one more step gives."""
    handle = decoder.step(np.ascontiguousarray(tokens))
    if decoder.wait is not None:
        decoder.wait(handle)
    return np.array(decoder.logits(handle), np.float32)


def distances(logits: Array, expected: Array) -> Array:
    """The relative L2 of each row. A row's mean is taken out, since it changes no probability."""
    if logits.shape != expected.shape:
        raise ValueError(f"the logits have the shape {logits.shape}, not {expected.shape}")
    with np.errstate(all="ignore"):
        ours, theirs = (
            x.astype(np.float64) - x.mean(axis=-1, keepdims=True, dtype=np.float64)
            for x in (logits, expected)
        )
        return np.asarray(np.linalg.norm(ours - theirs, axis=-1) / np.linalg.norm(theirs, axis=-1))


class DecoderCheck:
    """Gives a case its tokens, and judges the logits of its timed call.

    The probes follow the first call, so that its time is that of a first call. They leave the
    cache ready for the next.
    """

    def __init__(self, item: Item, reference: bytes) -> None:
        case, found = item.case, json.decode(reference, type=Reference)
        self._step = step = step_of(case)
        self._rows = timed_rows(step.text, step.batch, step.length)
        self._first_row = first_row(step)
        # Random tokens show a wrong position three times as much as prose does.
        self._random = seeded(step.model.vocabulary, step.batch, _PROBED[-1])
        self._random[:, 0] = self._first_row[0]
        # A variant's weights are its own. How far they are from the original is its fidelity.
        self._original = stored(found.logits) if found.logits and not case.variant else None
        self._exact = case.precision == "fp32" and not found.rounded
        self._tolerance = _TOLERANCES.get(case.precision, _NOISY_TOLERANCE)
        # A GGUF file's reference has the very same weights.
        lossy = {} if step.model.format == GGUF else _NONSENSE
        self._nonsense = lossy.get(case.precision, _NONSENSE_OTHERWISE)
        # With room for a cache that is never reset to give wrong logits, rather than an error.
        length = max(step.length, _COMPARED[-1])
        self.capacity = max(length, min(length + 2 * _OPENING, step.model.positions or 2**62))
        self._started: tuple[Decoder, Array] | None = None
        self._expected: Array | None = None
        self._probed = 0.0
        self.proof = DecoderProof(
            device=item.target.device.slot,
            precision=case.precision,
            error=self._error,
            tolerance=self._tolerance,
            reference=ITSELF if self._original is None else found.label,
        )

    def start(self, decoder: Decoder) -> Array:
        """Fill a new decoder's cache to the case's depth, and give the timed call's tokens."""
        step = self._step
        if self._started is None:
            self._started = decoder, logits_after(decoder, self._random[:, :_OPENING])
        if step.depth:
            _whole(decoder, self._rows[:, : step.depth])
        return np.ascontiguousarray(self._rows[:, step.depth :])

    def _error(self, outputs: Sequence[Array]) -> float:
        """Raises `_Fault`."""
        # Copied before the probes overwrite it.
        step, timed = self._step, np.array(outputs[0], np.float32)
        if timed.ndim != 2 or len(timed) != step.batch:
            raise ValueError(f"the logits have the shape {timed.shape}, for {step.batch} sequences")
        if self._expected is None:
            assert self._started is not None
            decoder, opening = self._started
            self._probed = max(self._probe_cache(decoder, opening), self._probe_model(decoder))
            self._expected = self._other_way(decoder)
        errors = distances(timed, self._expected)
        row = f" in row {errors.argmax()}" if step.batch > 1 else ""
        what = f"after {step.length - 1:,} tokens, a cached step and a whole run differ{row}"
        own = _within(what, errors.max(), self._tolerance)
        if self._rows[0].tolist() == self._first_row[: step.length]:
            own = max(own, self._against_original({step.length: timed[0]}))
        return max(self._probed, own)

    def _probe_cache(self, decoder: Decoder, opening: Array) -> float:
        """On short sequences, in which a wrong position or mask shows most."""
        rows, gaps = self._random, []
        again = distances(_whole(decoder, rows[:, :_OPENING]), opening).max()
        _within("the cache keeps tokens after a reset", again, self._tolerance)
        for length in _PROBED:
            last = rows[:, length - 1 : length]
            cached = logits_after(decoder, last)
            if length == _PROBED[0]:
                decoder.reset(length - 1)
                again = distances(logits_after(decoder, last), cached).max()
                _within("the cache keeps a token after a reset", again, self._tolerance)
            # Each sequence moves to the next row, which must not change its logits.
            rows = np.roll(rows, 1, axis=0)
            gaps.append(distances(np.roll(cached, 1, axis=0), _whole(decoder, rows[:, :length])))
        what = "a cached step differs from the same tokens run whole"
        return _within(what, _root_mean_square(gaps).max(), self._tolerance)

    def _probe_model(self, decoder: Decoder) -> float:
        if self._original is None:
            return 0.0
        rows = np.tile(np.array(self._first_row, np.int64), (self._step.batch, 1))
        first, *later = _COMPARED
        logits = {first: _whole(decoder, rows[:, :first])[0]}
        logits |= {n: logits_after(decoder, rows[:, n - 1 : n])[0] for n in later}
        return self._against_original(logits)

    def _other_way(self, decoder: Decoder) -> Array:
        """The timed call's logits: whole for a cached step, and by a cached step for a prompt."""
        step, rows = self._step, self._rows
        if step.phase == DECODE or step.length == 1:
            return _whole(decoder, rows)
        _whole(decoder, rows[:, :-1])
        return logits_after(decoder, rows[:, -1:])

    def _against_original(self, logits: dict[int, Array]) -> float:
        """Of the first row, by its length. Only in fp32 is the distance an error."""
        if self._original is None:
            return 0.0
        gaps = [distances(sampled(row), self._original[n - 1]) for n, row in logits.items()]
        nonsense = self._nonsense * (_ALONE if len(gaps) == 1 else 1)
        limit = self._tolerance if self._exact else nonsense
        error = _within("its logits are not the model's", _root_mean_square(gaps), limit)
        return error if self._exact else 0.0


@dataclass(frozen=True, kw_only=True)
class DecoderProof(Proof):
    reference: str

    def judge(self, ran: Ran, outputs: Sequence[Array]) -> Outcome:
        ran = replace(ran, reference=self.reference)
        try:
            return super().judge(ran, outputs)
        except _Fault as fault:
            return Outcome(
                status=Status.WRONG,
                reason=str(fault),
                ran=ran,
                relative_error=fault.error,
                tolerance=fault.tolerance,
            )


def _whole(decoder: Decoder, tokens: Array) -> Array:
    decoder.reset(0)
    return logits_after(decoder, tokens)


def _root_mean_square(errors: Sequence[Array]) -> Array:
    return np.asarray(np.sqrt(np.mean(np.square(errors), axis=0)))


def _within(what: str, error: float | Array, tolerance: float) -> float:
    if not np.isfinite(error):
        raise ValueError("the logits hold NaN or infinity, or are all equal")
    if error > tolerance:
        raise _Fault(what, float(error), tolerance)
    return float(error)
