"""How every measurement begins: prepare a call, run it once, and check what it did."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from dataclasses import replace as altered
from datetime import UTC, datetime

from msgspec.structs import replace

from flopwatt.backends.base import Prepared, Unsupported
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.timing import NANO, Timer, agreed, call_once
from flopwatt.graph.data import Array
from flopwatt.schema.result import Status


@dataclass(frozen=True, kw_only=True)
class VerifiedCall:
    # The check of the first call. Nothing may be timed unless this is `ok`.
    outcome: Outcome
    # The call, then any copies of it for cold caches. Each has run once.
    calls: list[Prepared]
    proof: Proof
    timer: Timer
    started: datetime
    prepare_s: float
    first_call_s: float
    # What the first call returned, if that was asked for. A later call may overwrite it.
    first_outputs: list[Array] = field(default_factory=list)

    def refuse_reset(self, test: str) -> None:
        """For a test that makes calls back to back."""
        if self.calls[0].reset is not None:
            raise Unsupported(
                f"{test} leaves no time between calls for the benchmark's reset; "
                "use `flopwatt run`, or copy the data inside the call"
            )

    def check_again(self) -> Outcome:
        """Catches a call that overwrites its operands or adds to its output."""
        checks = [(self.calls[0], "after repeated calls")]
        if len(self.calls) > 1:
            checks.insert(0, (self.calls[-1], "on a copy of the data"))
        for call, when in checks:
            if call.refill is not None:
                call.refill()
            outcome = self.proof.check(call, call_once(call), self.outcome.ran)
            if outcome.status != Status.OK:
                return replace(outcome, reason=f"{when}, {outcome.reason}")
        return outcome


def verify(
    source: Iterator[Prepared], proof: Proof, timer: Timer, keep_outputs: bool = False
) -> VerifiedCall:
    """`source` prepares the call, then its copies. Copies are made only if the call passes."""
    started, began = datetime.now(UTC), timer.clock()
    first = next(source)
    prepared = timer.clock()
    if first.reset is not None:
        first.reset()
    # A rank's first call must not include the time that another still needs to prepare.
    agreed(first, 0.0)
    first_began = timer.clock() if first.reset or first.largest else prepared
    handle = call_once(altered(first, reset=None) if first.reset else first)
    first_done = timer.clock()
    outcome = proof.check(first, handle)
    passed = outcome.status == Status.OK
    outputs = [*first.fetch(handle)] if passed and keep_outputs else []
    del handle
    calls = [first, *source] if passed else [first]
    for copy in calls[1:]:
        call_once(copy)
    return VerifiedCall(
        outcome=outcome,
        calls=calls,
        proof=proof,
        timer=timer,
        started=started,
        prepare_s=(prepared - began) * NANO - proof.preparing_s,
        first_call_s=(first_done - first_began) * NANO,
        first_outputs=outputs,
    )
