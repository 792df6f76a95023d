"""The worker's side of a load test. Outputs are verified before the load and after each stretch."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.queueing import Policy
from flopwatt.analysis.queueing.point import latencies_of, pooled
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.measure.rechecks import Checker
from flopwatt.core.measure.requests import offer
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.measure.timing import MIN_CALLS, Timer, sample, warm_up
from flopwatt.core.measure.trial import Lookout, round_of
from flopwatt.core.measure.verified import VerifiedCall
from flopwatt.core.measure.whole_request import has_transfers
from flopwatt.core.runner.held import held_call
from flopwatt.schema.cautions import Caution
from flopwatt.schema.load import LoadPoint, Service
from flopwatt.schema.result import Status

_CALIBRATION_S = 0.3


class Calibration(Struct, frozen=True):
    """The check of one batch size. If it is `ok`, `service` times its calls made in a row."""

    outcome: Outcome
    service: Service | None = None
    transfers: bool = True


class Offered(Struct, frozen=True, kw_only=True):
    """One stretch. Its times are on the clock that all processes share."""

    point: LoadPoint
    service: tuple[Service, ...]
    start_s: float
    end_s: float
    # By batch size, only where checking its last outputs changed the outcome.
    verdicts: dict[int, Outcome] = {}
    warnings: tuple[str, ...] = ()
    # Of each request, as 64-bit floats. Only where several workers shared the stretch.
    latencies: bytes = b""


def together(parts: Sequence[Offered], rate: float) -> Offered:
    """The stretch that those workers shared, with their latencies pooled.

    It has none of their warnings, since each takes the rest for other users of the machine.
    """
    if len(parts) == 1:
        return parts[0]
    latencies = np.concatenate([np.frombuffer(part.latencies) for part in parts])
    verdicts = [pair for part in parts for pair in part.verdicts.items()]
    return Offered(
        point=pooled([part.point for part in parts], latencies, rate),
        service=tuple(service for part in parts for service in part.service),
        start_s=min(part.start_s for part in parts),
        end_s=max(part.end_s for part in parts),
        # Of two for one size the later stays, so failures go last.
        verdicts=dict(sorted(verdicts, key=lambda pair: pair[1].status != Status.OK)),
    )


class Calibrate(Struct, frozen=True):
    """Warm up and time the call that is held with its batch size as its key."""

    batch: int

    def perform(self) -> Calibration:
        with held_call(self.batch) as held:
            return held.state(BatchServer).calibrate(self.batch)


class OfferLoad(Struct, frozen=True, kw_only=True):
    """Serve one stretch of requests with the calls of these batch sizes."""

    sizes: tuple[int, ...]
    rate: float
    requests: int
    policy: Policy
    # The stretch ends once this is certainly missed.
    target_p99_s: float | None = None
    # How many the work takes. None where a sensor counts the power of them all.
    cores: int | None = None
    # This worker's number from 0, and how many share the rate and the requests.
    share: tuple[int, int] = (0, 1)

    def perform(self) -> Offered:
        servers = {}
        for size in self.sizes:
            with held_call(size) as held:
                servers[size] = held.state(BatchServer)
        # All sizes come from one file, so any of them can add its line to an error.
        with held.ready.located():
            return self.serve(servers, Timer(), partial(watch_surroundings, self.cores))

    def serve(
        self, servers: Mapping[int, "BatchServer"], timer: Timer, lookout: Lookout = lambda: tuple
    ) -> Offered:
        look_back = lookout()
        stretch = offer(
            {size: server.call.run for size, server in servers.items()},
            self.rate,
            self.requests,
            self.policy,
            timer,
            target_p99_s=self.target_p99_s,
            capacity_per_s=max(size * server.calls_per_s for size, server in servers.items()),
            share=self.share,
        )
        warnings = tuple(look_back())
        verdicts = {}
        for size, handle in stretch.handles.items():
            if (changed := servers[size].checker.check(servers[size].call, handle)) is not None:
                verdicts[size] = changed
        return Offered(
            point=stretch.point,
            service=stretch.service,
            start_s=stretch.start_s,
            end_s=stretch.end_s,
            verdicts=verdicts,
            warnings=warnings,
            latencies=latencies_of(stretch.batches).tobytes() if self.share[1] > 1 else b"",
        )


class BatchServer:
    """The call that serves one batch size."""

    def __init__(self, verified: VerifiedCall) -> None:
        verified.refuse_reset("a load test")
        self._verified, self.call = verified, verified.calls[0]
        self.checker = Checker(verified.proof, verified.outcome)
        # With its calls made one after another.
        self.calls_per_s = 0.0

    def calibrate(self, batch: int) -> Calibration:
        """Warm the call up, time it, and verify it again."""
        call, clock = self.call, self._verified.timer.clock
        settled = warm_up(call, clock)
        timed = round_of(sample(call, _CALIBRATION_S, MIN_CALLS, clock))
        outcome = self.checker.learn(call)
        if outcome.status != Status.OK:
            return Calibration(outcome)
        assert timed.calls_per_s
        self.calls_per_s = timed.calls_per_s
        service = Service(
            batch=batch, count=timed.count, mean_s=1 / timed.calls_per_s, samples_s=timed.samples_s
        )
        warnings = (*outcome.warnings, *(() if settled else (Caution.UNSETTLED,)))
        transfers = has_transfers(call, self._verified.proof.on_cpu)
        return Calibration(replace(outcome, warnings=warnings), service, transfers)
