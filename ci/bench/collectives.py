"""Each collective's time beside a hand-written loop's, at 4 MiB: `collectives.py [SECONDS EACH]`.

Both sides run in the same two workers, which join and prepare as in a run.
"""

import statistics
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from hand_collectives import BothLoops
from msgspec.structs import replace
from pairs import Ratio, report_ratio

from flopwatt.analysis.stats import median_with_bounds
from flopwatt.backends.ranks import Peers
from flopwatt.core.plan.records import Item
from flopwatt.core.ranks.joined import JoinRanks
from flopwatt.core.runner.held import Prepare
from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.core.workers.worker import Launcher, Worker
from flopwatt.forms.collective.operations import OPERATIONS
from flopwatt.output.units import SECONDS, quantity
from flopwatt.schema.run import Selection

LIMIT = 1.05
RANKS = 2
EACH_S = 20.0
# After this many pairs both sides get new buffers, since where one lies changes its speed.
PAIRS = 10
TIMEOUT_S = 120


def items_for(operation: str, meeting: Path) -> list[Item]:
    """One for each rank."""
    params = {"bytes": ("4MiB",), "ranks": (RANKS,)}
    selection = Selection(what=operation, params=params, backends=("torch",), devices=("cpu",))
    (item,) = make_plan(Request(selection=selection, energy=False)).items
    return [
        replace(
            item,
            target=replace(item.target, device=device),
            threads=max(1, item.threads // RANKS),
            peers=Peers(rank=rank, count=RANKS, address=str(meeting), timeout_s=TIMEOUT_S),
        )
        for rank, device in enumerate(item.target.device.members)
    ]


def on_all(workers: Sequence[Worker], tasks: Sequence) -> list:
    for worker, task in zip(workers, tasks, strict=True):
        worker.send(task)
    return [worker.receive(task, TIMEOUT_S) for worker, task in zip(workers, tasks, strict=True)]


def compare(workers: Sequence[Worker], items: Sequence[Item], seconds: float) -> bool:
    pairs, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        for outcome in on_all(workers, [Prepare(item, b"") for item in items]):
            if outcome.status != "ok":
                sys.exit(f"{items[0].case.id} is {outcome.status}: {outcome.reason}")
        for ranks in zip(*on_all(workers, [BothLoops(PAIRS)] * RANKS), strict=True):
            # Each side's time is that of its slowest rank.
            pairs.append([max(side) for side in zip(*ranks, strict=True)])
    found = Ratio(*median_with_bounds([ours / theirs for ours, theirs in pairs]), len(pairs))
    note = f" of {quantity(statistics.median(theirs for _, theirs in pairs), SECONDS)}"
    return report_ratio(f"gloo {items[0].case.workload} / hand-written loop", found, LIMIT, note)


def main(seconds: float) -> bool:
    launcher = Launcher(variables={"PYTHONPATH": str(Path(__file__).parent)})
    with TemporaryDirectory() as folder, ExitStack() as stack:
        cases = [items_for(operation, Path(folder, "meeting")) for operation in OPERATIONS]
        workers = [stack.enter_context(closing(launcher.start(i.threads))) for i in cases[0]]
        on_all(workers, [*map(JoinRanks, cases[0])])
        met = [compare(workers, items, seconds) for items in cases]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else EACH_S))
