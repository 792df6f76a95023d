"""Latency in turns beside an unbroken loop's, in the same workers: `turns.py [SECONDS A CASE]`."""

import statistics
import sys
import time
from collections import defaultdict
from itertools import chain
from pathlib import Path

from pairs import report
from unbroken import TurnThenLoop

from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.runner.runner import Runner
from flopwatt.core.runner.turns import TurnTaker, WarmUp, prepare_all
from flopwatt.core.workers.worker import Launcher
from flopwatt.features.run.rivals import rivals
from flopwatt.output.units import SECONDS, quantity
from flopwatt.schema.run import Selection

HERE = Path(__file__).parent
LIMIT = 0.03
CASE_S = 30.0


def compare(takers: list[TurnTaker], seconds: float) -> list[bool]:
    prepare_all(takers)
    for taker in takers:
        taker.ask(WarmUp())
    pairs = defaultdict(list)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for taker in (*takers, *reversed(takers)):
            pair = None if taker.outcome else taker.ask(TurnThenLoop())
            if pair is None:
                sys.exit(f"{taker.item.target.name} failed: {taker.outcome}")
            pairs[taker.item.target.backend].append(pair)
    case = takers[0].item.case.id.partition("/")[0]
    ratios = {name: sorted(turn / loop for turn, loop in each) for name, each in pairs.items()}
    met = []
    for name, each in ratios.items():
        # One backend's pairs are too few for more: it fails if its whole interval is off.
        median, low, high = median_with_interval(each)
        latency = quantity(statistics.median(loop for _, loop in pairs[name]), SECONDS)
        note = f"{median:.3f}, {low:.3f} to {high:.3f}, {len(each)} pairs of {latency}"
        met.append(report(f"{case} {name}, least bias", max(low - 1, 1 - high, 0), LIMIT, note))
    median, low, high = median_with_interval(sorted(chain(*ratios.values())))
    note = f"{median:.3f}, {low:.3f} to {high:.3f}"
    return [*met, report(f"{case}, bias of all", abs(median - 1), LIMIT, note)]


def median_with_interval(ordered: list[float]) -> tuple[float, float, float]:
    """From order statistics, since a stall on either side gives a pair any ratio."""
    outside = max(0, int(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5) - 1)
    return statistics.median(ordered), ordered[outside], ordered[-1 - outside]


def main(seconds: float) -> bool:
    selection = Selection(what=str(HERE / "turns.toml"), devices=("cpu",))
    launcher = Launcher(variables={"PYTHONPATH": str(HERE)})
    plan = make_plan(Request(selection=selection, energy=False), launcher=launcher)
    groups, met = rivals(plan), []
    with Runner(plan, tuple) as runner:
        runner.compute_references(plan.items)
        workers = runner.open(groups[0])
        for group in groups:
            met += compare([*map(TurnTaker, workers, group)], seconds)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else CASE_S))
