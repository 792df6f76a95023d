"""One row of a diff, from the rounds of results that are `ok` on both sides."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.gate import GROSS_RATIO, Gate, new_row
from flopwatt.analysis.verdicts import Change, Metric, Verdict
from flopwatt.features.diff.disturbances import disturbance_counts, disturbance_notes
from flopwatt.features.diff.ratios import RatioEstimate, Samples, typical
from flopwatt.features.diff.round_values import RoundValues, round_values, why_incomparable
from flopwatt.output.caveats import data_notes
from flopwatt.schema.cautions import disturbances
from flopwatt.schema.result import Result
from flopwatt.series.differences import link_differences
from flopwatt.series.entries import ResultEntry

# Less memory than one page counts as one page, since a ratio to zero is undefined.
_PAGE_BYTES = 4096
# The fewest rounds whose interval is narrow enough to be of use.
_USEFUL_ROUNDS = 5
# Even nights that differ by 10% are this far apart in under 1% of pairs.
_FAR_WORSE = 1.5


class PendingRow(Struct, frozen=True):
    """A row that has no interval yet, because intervals depend on the rest of the suite."""

    row: Change
    samples: Samples
    # The baselines that `samples` has, and their values as recorded.
    base: list[ResultEntry]
    values: list[tuple[float, ...]]
    new: Result


def by_rounds(
    history: Sequence[ResultEntry], new: Result, gate: Gate
) -> Change | PendingRow | None:
    """Compare `ok` results. `history` is BASE's, latest first. None if both lack the metric."""
    base, metric = history[0].result, gate.metric
    before, after = round_values(base, metric), round_values(new, metric)
    if not before.values and not after.values:
        return None
    why = why_incomparable(base, new, before, after)
    if why := why or _why_unusable("BASE", before, metric) or _why_unusable("NEW", after, metric):
        return new_row(base, new, gate, Verdict.INCOMPARABLE, why)
    used, runs = [history[0]], [before.values]
    for entry in history[1:]:
        series = round_values(entry.result, metric)
        why = why_incomparable(entry.result, base, series, before)
        if not why and not _why_unusable("BASE", series, metric):
            used.append(entry)
            runs.append(series.values)
    notes = _remarks(base, new, gate)
    if len(runs) < len(history):
        notes.append(f"only {len(runs)} of {len(history)} baselines are comparable for this case")
    costs = [_costs(run, metric) for run in runs]
    if (worse := _bad_one_of_two(used, costs)) is not None:
        notes.append(f"left out {used[worse].run.id}, which is far worse than the other baseline")
        del used[worse], runs[worse], costs[worse]
    row = new_row(base, new, gate, Verdict.INCONCLUSIVE, *notes)
    sources = tuple(id(entry.run) for entry in used)
    samples = Samples(costs, _costs(after.values, metric), row.threshold, new.target, sources)
    return PendingRow(replace(row, new=typical([after.values])), samples, used, runs, new)


def _bad_one_of_two(base: Sequence[ResultEntry], costs: Sequence[Sequence[float]]) -> int | None:
    """Two baselines cannot outvote each other. The worse yields if it is older or disturbed."""
    if len(base) != 2:
        return None
    latest, older = (typical([run]) for run in costs)
    if older > _FAR_WORSE * latest:
        return 1
    return 0 if latest > _FAR_WORSE * older and disturbances(base[0].result.warnings) else None


def decided(pending: PendingRow, estimate: RatioEstimate, gate: Gate) -> Change:
    row, base = pending.row, [pending.base[place].result for place in estimate.kept]
    ratio, low, high = estimate.ratio, estimate.low, estimate.high
    most = 1 + row.threshold
    verdict, needed, notes = Verdict.INCONCLUSIVE, None, []
    if low is None or high is None:
        needed = _USEFUL_ROUNDS
        notes.append("one round on each side cannot show the noise")
    elif low > most:
        verdict = Verdict.SLOWER
    elif high < 1 / most:
        verdict = Verdict.FASTER
    elif 1 / most <= low and high <= most:
        verdict = Verdict.SAME
    elif estimate.drift_bound:
        notes.append("the baselines are too few or too far apart for more rounds to decide it")
    elif (needed := estimate.rounds_needed) is None:
        notes.append("too close to the threshold for more rounds to decide it")
    if verdict == Verdict.INCONCLUSIVE and ratio > GROSS_RATIO:
        notes.append("fails because it looks more than twice as bad")
    return replace(
        row,
        verdict=verdict,
        base=typical([pending.values[place] for place in estimate.kept]),
        ratio=ratio,
        low=low,
        high=high,
        fails=gate.fails(verdict, ratio),
        rounds_needed=needed,
        base_warnings=tuple(disturbance_counts(base)),
        new_warnings=disturbances(pending.new.warnings),
        notes=(*notes, *disturbance_notes(base, pending.new), *row.notes),
    )


def _why_unusable(side: str, series: RoundValues, metric: Metric) -> str | None:
    name = metric.replace("-", " ")
    if not series.values:
        return f"{side} has no {name}" + (f": {series.reason}" if series.reason else "")
    for value in series.values:
        # These limits are far outside any real reading, and keep sums and reciprocals finite.
        if not (1e-100 < value < 1e100 or (value == 0 and metric == Metric.MEMORY)):
            return f"{side} recorded {value:g} as its {name}, which is not a valid measurement"
    return None


def _costs(values: Sequence[float], metric: Metric) -> Sequence[float]:
    """The values as positive numbers in which higher is worse."""
    if metric == Metric.THROUGHPUT:
        return [1 / value for value in values]
    if metric == Metric.MEMORY:
        return [max(value, _PAGE_BYTES) for value in values]
    return values


def _remarks(base: Result, new: Result, gate: Gate) -> list[str]:
    notes = data_notes(base, new)
    if base.relative_error is None or new.relative_error is None:
        notes.append("unchecked: the output was not compared with a reference")
    if new.emulated:
        notes.append("emulated on both sides")
    if base.target == new.target and base.device_name != new.device_name and base.device_name:
        notes.append(f"BASE ran on {base.device_name}")
    notes += [f"{d.name} {d.base} → {d.new}" for d in link_differences(base, new)]
    if base.options != new.options:
        options = ", ".join(f"{key}={value}" for key, value in base.options.items())
        notes.append(f"BASE ran with {options or 'no options'}")
    if base.ran and new.ran and base.ran.copies != new.ran.copies:
        notes.append(f"only {'BASE' if base.ran.copies else 'NEW'} includes copies in its time")
    used, asked = gate.threshold_for(base, new), gate.threshold_for(None, new)
    if not math.isclose(used, asked):
        notes.append(f"BASE's threshold of {100 * used:g}% applies, not NEW's {100 * asked:g}%")
    return notes
