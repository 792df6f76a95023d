"""The worker's side of a load test: it holds one case at each batch size, and serves them."""

from functools import partial

from flopwatt.analysis.queueing import Policy
from flopwatt.measure.load_station import Station
from flopwatt.measure.surroundings import watch_surroundings
from flopwatt.measure.timing import Timer
from flopwatt.runner.messages import LoadQuestion, OfferLoad, PrepareLoad
from flopwatt.runner.setup import Ready, ready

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
