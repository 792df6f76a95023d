"""The worker's side of a load test: it holds one case at each batch size, and serves them."""

from functools import partial

from flopwatt.analysis.queueing import Policy
from flopwatt.core.measure.surroundings import watch_surroundings
from flopwatt.core.measure.timing import Timer
from flopwatt.core.runner.setup import Ready, ready
from flopwatt.core.workers.messages import LoadQuestion, OfferLoad, PrepareLoad
from flopwatt.features.load.server import Station

# A worker serves one case in its life.
_STATION = Station(Timer())
_HELD: list[Ready] = []


def load(question: LoadQuestion) -> object:
    match question:
        case PrepareLoad(item, threads, reference, batch):
            _HELD.append(case := ready(item, threads, reference, serve=True))
            with case.located():
                return _STATION.admit(batch, next(case.prepare()), case.proof)
        case OfferLoad():
            policy = Policy(question.arrivals, question.max_batch, question.max_wait_s)
            lookout = partial(watch_surroundings, question.cores)
            with _HELD[0].located():
                return _STATION.offer(
                    question.rate, question.requests, policy, question.target_p99_s, lookout
                )
