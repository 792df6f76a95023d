import numpy as np

from flopwatt.backends.base import Prepared
from flopwatt.core.measure.cold import rotating
from flopwatt.core.measure.whole_request import has_transfers, served
from flopwatt.schema.result import Ran


def queued(log, **more):
    def fetch(handle):
        log.append(f"fetch {handle}")
        return [np.ones(1)]

    return Prepared(
        run=lambda: log.append("run") or 7,
        wait=lambda handle: log.append(f"wait {handle}"),
        fetch=fetch,
        inspect=Ran,
        **more,
    )


def test_on_a_cpu_a_request_waits_and_fetches_nothing():
    log = []
    request = served(queued(log), on_cpu=True)
    whole = has_transfers(request, on_cpu=True)
    handle = request.run()
    assert (whole, request.wait, log) == (True, None, ["run", "wait 7"])
    request.fetch(handle)
    assert log[-1] == "fetch 7"


def test_without_the_hook_an_accelerator_downloads_and_says_that_it_is_not_whole():
    log = []
    request = served(queued(log), on_cpu=False)
    whole = has_transfers(request, on_cpu=False)
    assert request.fetch(request.run()) == [1]
    assert (whole, log) == (False, ["run", "wait 7", "fetch 7"])


def test_the_hooks_own_outputs_are_judged_and_decoded_only_when_fetched():
    log, buffer = [], np.array([3.0])
    call = queued(log, serve=lambda: [buffer], decode=lambda out: log.append("decode") or out)
    request = served(call, on_cpu=False)
    whole = has_transfers(request, on_cpu=False)
    handle = request.run()
    assert (whole, log) == (True, [])
    kept = request.fetch(handle)
    buffer[0] = 4
    assert (kept, log) == ([3], ["decode"])


def test_cold_requests_go_through_every_copy():
    request = served(rotating([queued([], serve=lambda n=n: [n]) for n in range(2)]), False)
    assert [request.run() for _ in range(3)] == [[0], [1], [0]]
