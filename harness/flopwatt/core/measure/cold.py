"""Cold caches: calls rotate through copies of the data, so that no call finds its data cached."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

from flopwatt.backends.base import Backend, Job, Prepared
from flopwatt.graph.data import aligned_copy


def prepare_copies(backend: Backend, job: Job, copies: int) -> Iterator[Prepared]:
    """The job's call, then its replicas. Each is made when it is asked for."""
    first = backend.prepare(job)
    yield first
    for _ in range(copies - 1):
        if first.replicate is not None:
            yield first.replicate()
        else:
            data = {tensor: aligned_copy(value) for tensor, value in job.data.items()}
            packed = {tensor: weight.copy() for tensor, weight in job.packed.items()}
            yield backend.prepare(replace(job, data=data, packed=packed))


def rotating(calls: Sequence[Prepared]) -> Prepared:
    """One call that runs each of `calls` in turn. Fetch outputs from the calls themselves."""
    if len(calls) == 1:
        return calls[0]
    run = _in_turn([call.run for call in calls])
    requests = [call.serve for call in calls if call.serve is not None]
    serve = _in_turn(requests) if len(requests) == len(calls) else None
    # A pipeline has data of its own, which would stay in the cache.
    return replace(calls[0], run=run, serve=serve, pipeline=None)


def _in_turn(calls: Sequence[Callable[[], Any]]) -> Callable[[], Any]:
    # No Python frame stands between the timer and the runtime.
    return partial(next, map(operator.call, cycle(calls)))
