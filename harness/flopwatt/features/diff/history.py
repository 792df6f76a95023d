"""What `diff --history` finds in a store's runs. These records are its JSON."""

import statistics
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.analysis.gate import Gate
from flopwatt.analysis.steps import Level
from flopwatt.analysis.verdicts import Difference, Metric
from flopwatt.features.diff.round_values import round_values
from flopwatt.output.caveats import caveats
from flopwatt.schema.folders import started_utc
from flopwatt.schema.result import Result
from flopwatt.series.entries import ResultEntry
from flopwatt.series.history import Line, Outage, Reader, Step, changed_between, exceeds
from flopwatt.series.revisions import commit_of, revision_of


class RunMark(Struct, frozen=True, kw_only=True):
    run: str
    started: datetime
    commit: str | None
    # The commit as people read it.
    revision: str | None


class FoundStep(Struct, frozen=True, kw_only=True):
    last_before: RunMark
    first_after: RunMark
    # A wider pair of runs, where the noise leaves the exact place in doubt. Else the same two.
    surely_before: RunMark
    surely_after: RunMark
    # The two levels, in SI units, and how many runs each has.
    before: float
    after: float
    runs_before: int
    runs_after: int
    # Above 1 is worse, whatever the metric.
    ratio: float
    # Whether a steady drift fits the two levels about as well, so no one commit need be to blame.
    gradual: bool
    # What else changed from `surely_before` to `surely_after`.
    differences: list[Difference]
    # The warnings and caveats that most runs of either level carry.
    notes: list[str]


class Failure(Struct, frozen=True, kw_only=True):
    """Failed runs in a row, with the status and reason of the last."""

    last_ok: RunMark | None
    first: RunMark
    last: RunMark
    runs: int
    status: str
    reason: str | None
    ongoing: bool


class SeriesHistory(Struct, frozen=True, kw_only=True):
    case: str
    fingerprint: str | None
    backend: str
    device: str
    device_name: str | None
    options: dict[str, str]
    threads: int | None
    hardware: str
    machine: str
    branch: str | None
    on_main_branch: bool
    # How many runs have a figure, and the latest run with any result.
    runs: int
    latest: RunMark
    too_short: bool
    # Whether the case went on with another fingerprint or device, as another series.
    replaced: bool
    # As fractions: the least step that is listed, and the scatter of runs about their level.
    threshold: float
    noise: float | None
    steps: list[FoundStep]
    failures: list[Failure]
    # Ratios like a step's, and null within the threshold: of the last level to the first; of the
    # unlisted steps together; and of the latest runs to the last level, if they have left it.
    overall_ratio: float | None
    drift_ratio: float | None
    unsettled_ratio: float | None
    unsettled_runs: int


class History(Struct, frozen=True, kw_only=True):
    source: str
    metric: Metric
    runs: int
    series: list[SeriesHistory]
    notes: list[str]


def reader(metric: Metric) -> Reader:
    def read(result: Result) -> tuple[float | None, str | None]:
        # Without rounds, the value is the summary. A large store's rounds wait on disk.
        found = round_values(replace(result, rounds=()), metric)
        return found.values[0] if found.values else None, found.basis

    return read


def series_history(line: Line, gate: Gate, on_main_branch: bool) -> SeriesHistory:
    result, target = line.entries[-1].result, line.series.target
    threshold = gate.threshold_for(line.points[-1].entry.result if line.points else result, None)

    def notable(factor: float) -> float | None:
        return _ratio(factor, gate.metric) if exceeds(factor, threshold) else None

    levels, recent = [level.value for level in line.levels], [p.value for p in line.unsettled]
    unsettled = notable(statistics.median(recent) / levels[-1]) if recent else None
    return SeriesHistory(
        case=result.case,
        fingerprint=line.series.fingerprint,
        backend=result.backend,
        device=result.device,
        device_name=target.device_name,
        options=result.unswept_options,
        threads=target.threads,
        hardware=target.hardware,
        machine=line.machine,
        branch=line.branch,
        on_main_branch=on_main_branch,
        runs=len(line.points),
        latest=_mark(line.entries[-1]),
        too_short=not levels,
        replaced=line.replaced,
        threshold=threshold,
        noise=line.noise,
        steps=[_step(line, step, gate.metric) for step in line.steps(threshold)],
        failures=[_failure(outage) for outage in line.outages()],
        overall_ratio=notable(levels[-1] / levels[0]) if levels else None,
        drift_ratio=notable(line.drift(threshold)),
        unsettled_ratio=unsettled,
        unsettled_runs=len(recent) if unsettled else 0,
    )


def _ratio(factor: float, metric: Metric) -> float:
    return 1 / factor if metric is Metric.THROUGHPUT else factor


def _mark(entry: ResultEntry) -> RunMark:
    run = entry.run
    started = started_utc(run).astimezone(UTC)
    return RunMark(run=run.id, started=started, commit=commit_of(run), revision=revision_of(run))


def _step(line: Line, step: Step, metric: Metric) -> FoundStep:
    (last, first), (early, late) = line.around(step), line.widest(step)
    before, after = _usual_notes(line, step.before), _usual_notes(line, step.after)
    sides = dict.fromkeys(before, "before") | dict.fromkeys(after, "after")
    return FoundStep(
        last_before=_mark(last),
        first_after=_mark(first),
        surely_before=_mark(early),
        surely_after=_mark(late),
        before=step.before.value,
        after=step.after.value,
        runs_before=step.before.stop - step.before.start,
        runs_after=step.after.stop - step.after.start,
        ratio=_ratio(step.factor, metric),
        gradual=step.after.gradual,
        differences=changed_between(early, late),
        notes=[
            n if n in before and n in after else f"{n} only {side}" for n, side in sides.items()
        ],
    )


def _usual_notes(line: Line, level: Level) -> list[str]:
    results = [point.entry.result for point in line.points[level.start : level.stop]]
    counts = Counter(note for result in results for note in _notes(result))
    return [note for note, runs in counts.items() if 2 * runs > len(results)]


def _notes(result: Result) -> Sequence[str]:
    return [*caveats(result), *dict.fromkeys(w.partition(":")[0] for w in result.warnings)]


def _failure(outage: Outage) -> Failure:
    last = outage.failed[-1]
    return Failure(
        last_ok=_mark(outage.last_ok) if outage.last_ok else None,
        first=_mark(outage.failed[0]),
        last=_mark(last),
        runs=len(outage.failed),
        status=last.result.status,
        reason=last.result.reason,
        ongoing=outage.ongoing,
    )
