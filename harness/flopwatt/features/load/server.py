"""One case at each batch size, verified before a load and after each stretch of it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.queueing import Policy
from flopwatt.backends.base import Prepared
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.proof import Proof
from flopwatt.core.measure.rechecks import Checker
from flopwatt.core.measure.requests import offer
from flopwatt.core.measure.timing import MIN_CALLS, Timer, call_once, sample, warm_up
from flopwatt.core.measure.trial import Lookout, round_of
from flopwatt.features.load.whole_request import served
from flopwatt.schema.cautions import Caution
from flopwatt.schema.load import LoadPoint, Service
from flopwatt.schema.result import Status

_CALIBRATION_S = 0.3


class Admitted(Struct, frozen=True):
    """The verdict on one batch size. Only one that is `ok` has times, of calls in a row."""

    outcome: Outcome
    service: Service | None = None
    transfers: bool = True


class Offered(Struct, frozen=True, kw_only=True):
    """One stretch. Its times are on the clock that all processes share."""

    point: LoadPoint
    service: tuple[Service, ...]
    start_s: float
    end_s: float
    # By batch size, where the check of its last outputs has something to add.
    verdicts: dict[int, Outcome] = {}
    warnings: tuple[str, ...] = ()


class Station:
    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._sizes: dict[int, tuple[Prepared, Checker]] = {}
        # The most that any size served, with its calls in a row.
        self._capacity_per_s = 0.0

    def admit(self, batch: int, prepared: Prepared, proof: Proof) -> Admitted:
        """Verify the whole request, warm it up and time it, and verify it again."""
        call, transfers = served(prepared, proof.on_cpu)
        outcome = proof.check(call, call_once(call))
        if outcome.status != Status.OK:
            return Admitted(outcome)
        settled = warm_up(call, self._timer.clock)
        timed = round_of(sample(call, _CALIBRATION_S, MIN_CALLS, self._timer.clock))
        checker = Checker(proof, outcome)
        outcome = checker.learn(call)
        if outcome.status != Status.OK:
            return Admitted(outcome)
        self._sizes[batch] = call, checker
        assert timed.calls_per_s
        self._capacity_per_s = max(self._capacity_per_s, batch * timed.calls_per_s)
        service = Service(
            batch=batch, count=timed.count, mean_s=1 / timed.calls_per_s, samples_s=timed.samples_s
        )
        warnings = () if settled else (Caution.UNSETTLED,)
        return Admitted(replace(outcome, warnings=warnings), service, transfers)

    def offer(
        self,
        rate: float,
        requests: int,
        policy: Policy,
        target_p99_s: float | None = None,
        lookout: Lookout = lambda: tuple,
    ) -> Offered:
        calls: dict[int, Callable[[], object]] = {n: c.run for n, (c, _) in self._sizes.items()}
        look_back = lookout()
        stretch = offer(
            calls,
            rate,
            requests,
            policy,
            self._timer,
            target_p99_s=target_p99_s,
            capacity_per_s=self._capacity_per_s,
        )
        warnings = tuple(look_back())
        verdicts = {}
        for batch, handle in stretch.handles.items():
            call, checker = self._sizes[batch]
            if (news := checker.check(call, handle)) is not None:
                verdicts[batch] = news
        return Offered(
            point=stretch.point,
            service=stretch.service,
            start_s=stretch.start_s,
            end_s=stretch.end_s,
            verdicts=verdicts,
            warnings=warnings,
        )
