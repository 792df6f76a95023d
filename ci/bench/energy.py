"""What polling costs: latency with sensors on over off, and the poller's share of a core.

It polls the machine's own sensors, or a made-up RAPL tree of two sockets where there are none.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pairs import by_hand, ratio, report, report_ratio
from polling_cost import MOST_SHARE, core_share

from flopwatt import Source
from flopwatt.core.power.polling import Polling
from flopwatt.sensors.poller import now

PAIRS = 70
# Several polls of each source.
SIDE_S = 0.12
SHARE_S = 10
ZONES = {"0": "package-0", "0:0": "dram", "1": "package-1", "1:0": "dram"}


def sources_of(polling: Polling) -> list[Source]:
    return [source for found in polling.reports() for source in found.sources]


def plant_rapl(sysfs: Path) -> None:
    """The counters stand still, so that no writer shares the cores. Reading costs the same."""
    for number, name in ZONES.items():
        zone = sysfs / f"class/powercap/intel-rapl:{number}"
        zone.mkdir(parents=True)
        files = {"name": name, "energy_uj": 123456789, "max_energy_range_uj": 262143328850}
        for file, text in files.items():
            (zone / file).write_text(f"{text}\n")


def latency(call: Callable[[], object], polling: Polling, watched: Sequence[Source]) -> float:
    polling.watch(watched)
    return by_hand(call, SIDE_S)


def goals(polling: Polling) -> bool:
    sources = sources_of(polling)
    names, began = ", ".join(source.name for source in sources), now()
    share = core_share(polling, sources, SHARE_S)
    series = polling.take(sources, began, now()).series.values()
    met = [
        report("sources that were polled", sum(bool(s.samples) for s in series), 1, least=True),
        report("poller, share of a core", share, MOST_SHARE, names),
    ]
    for size in (64, 512):
        a, b, out = np.random.default_rng(0).standard_normal((3, size, size), np.float32)

        timed = partial(latency, partial(np.matmul, a, b, out=out), polling)
        found = ratio(partial(timed, sources), partial(timed, ()), PAIRS)
        met.append(report_ratio(f"gemm {size}, latency with sensors on / off", found, 1.01))
    return all(met)


def main() -> bool:
    with Polling() as polling:
        if sources_of(polling):
            return goals(polling)
    with tempfile.TemporaryDirectory() as folder:
        plant_rapl(Path(folder))
        os.environ["FLOPWATT_SYSFS"] = folder
        with Polling() as polling:
            return goals(polling)


if __name__ == "__main__":
    sys.exit(not main())
