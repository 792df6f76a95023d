"""Latency in turns beside an unbroken loop's, in the same workers: `turns.py [SECONDS A CASE]`."""

import statistics
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from pairs import report
from unbroken import TurnThenLoop

from flopwatt.analysis.stats import median_with_bounds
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
CASE_S = 25.0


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
    everyone = [pair for each in pairs.values() for pair in each]
    return [judge(f"{case} {name}", each) for name, each in [*pairs.items(), ("all", everyone)]]


def judge(name: str, pairs: list[tuple[float, float]]) -> bool:
    """Missed where the whole interval of the ratio lies further from 1 than the limit."""
    median, low, high = median_with_bounds([turn / loop for turn, loop in pairs])
    latency = quantity(statistics.median(loop for _, loop in pairs), SECONDS)
    note = f"turns / loop {median:.3f}, {low:.3f} to {high:.3f}, {len(pairs)} pairs of {latency}"
    return report(f"{name}, least bias", max(low - 1, 1 - high, 0), LIMIT, note)


def main(seconds: float) -> bool:
    request = Request(selection=Selection(what=str(HERE / "turns.toml"), devices=("cpu",)))
    launcher = Launcher(variables={"PYTHONPATH": str(HERE)})
    plan = make_plan(replace(request, energy=False), launcher=launcher)
    groups, met = rivals(plan), []
    with Runner(plan, tuple) as runner:
        runner.compute_references(plan.items)
        workers = runner.open(groups[0])
        for group in groups:
            met += compare([*map(TurnTaker, workers, group)], seconds)
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else CASE_S))
