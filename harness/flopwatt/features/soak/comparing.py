"""What changes when `diff` or `compare` is given soaks."""

from collections.abc import Sequence

from flopwatt.schema.metric import Metric
from flopwatt.schema.result import over_limit
from flopwatt.schema.run import Run

# A device that is soaked for longer is hotter, and may settle lower.
_LIKE_LENGTH = 1.5


def metric_for(runs: Sequence[Run], metric: Metric) -> tuple[Metric, list[str]]:
    """The metric to use in place of `metric`, and a note if the two differ."""
    if metric is Metric.LATENCY and runs and all(run.is_soak for run in runs):
        return Metric.THROUGHPUT, ["Soaks have no latency: this is their settled throughput."]
    return metric, []


def length_notes(runs: Sequence[Run]) -> list[str]:
    lengths = [r.soak.duration_s for run in runs for r in run.results if r.ok and r.soak]
    if not lengths or max(lengths) <= _LIKE_LENGTH * min(lengths):
        return []
    span = f"{min(lengths):,.0f} s to {max(lengths):,.0f} s"
    return [f"The soaks lasted from {span}, and a longer one may settle lower."]


def gate_notes(new: Run) -> list[str]:
    return [
        f"NEW failed its own --max-drop on {result.target}: {why}."
        for result in new.results
        if (why := over_limit(result))
    ]
