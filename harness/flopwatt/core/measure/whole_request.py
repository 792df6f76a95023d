"""One whole request: inputs from the host's memory, the work, and outputs back on the host."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flopwatt.backends.base import Prepared
from flopwatt.graph.data import Array


def served(call: Prepared, on_cpu: bool) -> Prepared:
    """A call whose `run` is one request.

    It blocks, and its `fetch` gives what that request returned, so a proof judges what is timed.
    """
    alone = replace(call, wait=None, profile=None, pipeline=None, depth=1, replicate=None)
    if call.serve is not None:
        decode = call.decode or _as_given
        # Copied, since the next request may write to the same memory.
        return replace(alone, run=call.serve, fetch=lambda out: decode([*map(np.array, out)]))
    finish = _blocking(call)
    if on_cpu:
        # The operands are in the host's memory already.
        return replace(alone, run=finish)
    # The inputs stay on the device: only the backend could send them again.
    fetch = call.fetch
    return replace(alone, run=lambda: fetch(finish()), fetch=_as_given)


def has_transfers(call: Prepared, on_cpu: bool) -> bool:
    """Whether a request made by `served` includes both the upload and the download."""
    return on_cpu or call.serve is not None


def _as_given(outputs: Sequence[Array]) -> Sequence[Array]:
    return outputs


def _blocking(call: Prepared) -> Callable[[], Any]:
    run, wait = call.run, call.wait
    if wait is None:
        return run

    def finish() -> Any:
        handle = run()
        wait(handle)
        return handle

    return finish
