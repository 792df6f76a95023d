"""Plans whose workers are stand-ins, so that the runner can be tested with no process."""

from types import SimpleNamespace

from flopwatt.core.runner.planning import Plan
from support.records import run_of


def plan_of(items=(), start=None, **fields):
    """`start` makes a worker from its thread count and environment."""
    defaults = {"run": run_of(), "path": None, "replace": False, "rounds": 1, "threads": 1}
    return Plan(
        items=tuple(items),
        targets=tuple({item.target.name: item.target for item in items}.values()),
        startup_s={},
        launcher=SimpleNamespace(start=start),
        **{"timeout_s": 1, **defaults, **fields},
    )
