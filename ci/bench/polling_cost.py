"""What the polling process takes of a core."""

import time
from collections.abc import Sequence

import psutil

from flopwatt import Source
from flopwatt.core.power.polling import Polling

MOST_SHARE = 0.02


def core_share(polling: Polling, sources: Sequence[Source], seconds: float) -> float:
    polling.watch(sources)
    process = psutil.Process(polling.pid)
    before, start = sum(process.cpu_times()[:2]), time.perf_counter()
    time.sleep(seconds)
    return (sum(process.cpu_times()[:2]) - before) / (time.perf_counter() - start)
