"""A history as a document. The report's History section uses the same words."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, groupby

from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.steps import FEWEST_RUNS
from flopwatt.analysis.verdicts import Difference, Metric
from flopwatt.features.diff.history import Failure, FoundStep, History, RunMark, SeriesHistory
from flopwatt.output import metrics
from flopwatt.output.document import Block, Document, Facts, Group, Heading, Notes, Row, Table, Tone
from flopwatt.output.labels import target_label
from flopwatt.output.markdown import fit_comment
from flopwatt.output.units import abridged, count, significant

_STEP_COLUMNS = ("first run (UTC)", "before", "after", "change", "commits")
_FAILURE_COLUMNS = ("first run (UTC)", "runs", "status", "commits")
# How many of the runs where something stepped are named in the answer.
_MOST_EVENTS = 3
# What may tell apart the series of one case and target. Machine and branch come first.
_DETAILS: tuple[Callable[[SeriesHistory], str], ...] = (
    lambda series: f"machine {series.machine}",
    lambda series: f"branch {series.branch}" if series.branch else "no branch",
    lambda series: series.hardware,
    lambda series: series.device_name or "unknown device",
    lambda series: count(series.threads, "thread") if series.threads else "default threads",
    lambda series: f"fingerprint {series.fingerprint}",
)


def history_document(history: History, shown: int | None = None) -> Document:
    """`shown` limits the tables to that many series, of those with something to show."""
    names = _names(history.series)
    eventful = [
        s for s in history.series if s.steps or s.failures or series_remarks(s, history.metric)
    ]
    eventful.sort(key=lambda series: not series.on_main_branch)
    listed = eventful[:shown]
    steps = [(s, row) for s in listed for row in _step_rows(s, names[id(s)], history.metric)]
    failures = [(s, _failure_row(f, names[id(s)])) for s in listed for f in s.failures]
    cut = len(eventful) - len(listed)
    searched = f"{count(history.runs, 'run')} in {history.source}"
    return [
        Heading(f"History of {metrics.NAMES[history.metric]}"),
        Facts([("runs", searched), ("series", _tally(history.series))]),
        *_table("Steps", _STEP_COLUMNS, steps),
        *_table("Failures", _FAILURE_COLUMNS, failures),
        Notes([f"{cut:,} series left out to fit a comment. Text and JSON have all."] * bool(cut)),
        Notes([*history.notes, *_off_main(history.series)], "warning"),
        Notes(_answer(history, names), "heading"),
    ]


def history_markdown(history: History) -> str:
    return fit_comment(lambda shown: history_document(history, shown), len(history.series))


def change(ratio: float, metric: Metric) -> str:
    """Such as `12.0% slower`. The size is that of the figure, so it agrees with the two levels."""
    factor = 1 / ratio if metric is Metric.THROUGHPUT else ratio
    words = {Metric.ENERGY: ("less", "more"), Metric.MEMORY: ("less", "more")}
    word = words.get(metric, ("faster", "slower"))[ratio > 1]
    times = max(factor, 1 / factor)
    return f"{significant(times)}× {word}" if times >= 2 else f"{abs(factor - 1):.1%} {word}"


def commits(before: RunMark | None, after: RunMark) -> str:
    """A range as git takes it, or empty if the runs have no commits."""
    old, new = before and before.revision, after.revision
    if old and old == new:
        return f"both {new}"
    return f"{old}..{new}" if old and new else new or ""


def in_words(changes: Iterable[Difference]) -> list[str]:
    return [f"{c.name} {c.base or 'none'} → {c.new or 'none'}" for c in changes]


def step_notes(step: FoundStep) -> list[str]:
    early, late = step.surely_before, step.surely_after
    doubt = ["may be a steady drift"] * step.gradual
    if (early, late) != (step.last_before, step.first_after):
        span = commits(early, late) if early.commit != late.commit else ""
        doubt += [f"could be anywhere in {span or f'{_when(early)} to {_when(late)}'}"]
    return [*in_words(step.differences), *step.notes, *doubt]


def failure_notes(failure: Failure) -> list[str]:
    """With the date, since a case that was dropped while failing never recovers."""
    still = f"still failing on {failure.last.started:%Y-%m-%d}" if failure.ongoing else None
    return list(filter(None, [still, failure.reason]))


def series_remarks(series: SeriesHistory, metric: Metric) -> list[str]:
    """Changes that are no single step."""
    remarks = []
    if series.drift_ratio:
        remarks.append(f"drifted {change(series.drift_ratio, metric)}, by smaller steps")
    if series.unsettled_ratio and not series.replaced:
        runs = "run is" if series.unsettled_runs == 1 else f"{series.unsettled_runs} runs are"
        size = change(series.unsettled_ratio, metric)
        remarks.append(f"the latest {runs} {size}: too early to call a step")
    return remarks


def _when(mark: RunMark) -> str:
    return f"{mark.started:%Y-%m-%d %H:%M}"


def _names(found: Sequence[SeriesHistory]) -> dict[int, str]:
    """Each series' target, with what tells it from the others. Keyed by `id`."""
    names = {}
    several = len({(series.machine, series.hardware) for series in found}) > 1
    alike = grouped(found, lambda s: (s.case, target_label(f"{s.backend}:{s.device}", s.options)))
    for (_, target), twins in alike.items():
        details = [tuple(detail(series) for detail in _DETAILS) for series in twins]
        # How many share each series' first few details. A detail that lowers that tells some apart.
        sharing = Counter(own[:size] for own in details for size in range(len(own) + 1))
        for series, own in zip(twins, details, strict=True):
            telling = [sharing[own[: i + 1]] < sharing[own[:i]] for i in range(len(own))]
            telling[:2] = several, not series.on_main_branch
            names[id(series)] = ", ".join([target, *compress(own, telling)])
    return names


def _tally(found: Sequence[SeriesHistory]) -> str:
    short = sum(series.too_short for series in found)
    thresholds = sorted(
        {f"{100 * series.threshold:g}%" for series in found}, key=lambda t: float(t[:-1])
    )
    least = (
        thresholds[0] if len(thresholds) == 1 else f"{thresholds[0]} to {thresholds[-1]} by case"
    )
    too_short = f"; {short:,} too short, with under {FEWEST_RUNS} measured runs" if short else ""
    return f"{len(found) - short:,} searched for steps over {least}{too_short}"


def _table(
    title: str, columns: Sequence[str], rows: list[tuple[SeriesHistory, Row]]
) -> list[Block]:
    groups = [
        Group(case, [row for _, row in alike])
        for case, alike in groupby(rows, lambda pair: pair[0].case)
    ]
    return [Heading(title), Table("case", "target", columns, groups)] if rows else []


def _step_rows(series: SeriesHistory, name: str, metric: Metric) -> list[Row]:
    rows = []
    for step in series.steps:
        figures = [
            _when(step.first_after),
            *metrics.figures([step.before, step.after], metric),
            change(step.ratio, metric),
            commits(step.last_before, step.first_after),
        ]
        rows.append(Row(name, figures, step_notes(step), "bad" if step.ratio > 1 else "good"))
    return rows + [Row(name, (), [remark], "warning") for remark in series_remarks(series, metric)]


def _failure_row(failure: Failure, name: str) -> Row:
    span = commits(failure.last_ok, failure.first)
    figures = [_when(failure.first), f"{failure.runs:,}", failure.status, span]
    tone: Tone = "bad" if failure.ongoing else "warning"
    return Row(name, figures, failure_notes(failure), tone)


def _off_main(found: Sequence[SeriesHistory]) -> list[str]:
    others = [series for series in found if not series.on_main_branch]
    if not others:
        return []
    branches = list(dict.fromkeys(series.branch or "no branch" for series in reversed(others)))
    return [
        f"The answer is about the main branch, and leaves out {len(others):,} series of "
        f"{abridged(branches, 3)}. To ask about a branch, add `--base-tag branch=NAME`."
    ]


def _answer(history: History, names: dict[int, str]) -> list[str]:
    """About the main branch, since a pull request's failure says nothing of the project."""
    metric, main = history.metric, [s for s in history.series if s.on_main_branch]
    searched = [series for series in main if not series.too_short]
    current = [series for series in main if not series.replaced]
    steps = [(series, step) for series in main for step in series.steps]

    def named(series: SeriesHistory) -> str:
        return f"{series.case} on {names[id(series)]}"

    def worst(kind: str, ratio_of: Callable[[SeriesHistory], float | None]) -> list[str]:
        worse = [(ratio, s) for s in current if (ratio := ratio_of(s) or 0) > 1]
        if not worse:
            return []
        ratio, series = max(worse, key=lambda pair: pair[0])
        most = "Worst: " if len(worse) > 1 else ""
        return [f"{kind}: {len(worse):,} series. {most}{named(series)}, {change(ratio, metric)}."]

    if not searched:
        longest = max(series.runs for series in main)
        lines = [
            f"Too short to tell: a series needs {FEWEST_RUNS} runs, and the longest has {longest}."
        ]
    elif not steps:
        lines = [f"No step in {len(searched):,} series."]
    else:
        stepped = sum(bool(series.steps) for series in main)
        worse = sum(step.ratio > 1 for _, step in steps)
        lines = [
            f"{count(len(steps), 'step')} in {stepped:,} of {len(searched):,} series: "
            f"{worse:,} worse, {len(steps) - worse:,} better."
        ]
    if searched and (short := sum(series.too_short for series in current)):
        lines[0] += f" Too short to tell: {short:,} more."
    events = list(
        grouped(steps, lambda pair: (pair[1].first_after.run, pair[1].ratio > 1)).values()
    )
    events.sort(key=lambda event: -max(step.ratio for _, step in event))
    for event in events[:_MOST_EVENTS]:
        series, step = max(event, key=lambda pair: max(pair[1].ratio, 1 / pair[1].ratio))
        where = [commits(step.surely_before, step.surely_after), *in_words(step.differences)[:3]]
        place = ", ".join(filter(None, [_when(step.first_after), *where]))
        more = f", the most of {len(event):,} series" if len(event) > 1 else ""
        size = change(step.ratio, metric) + " (perhaps gradually)" * step.gradual
        lines.append(f"{place}: {named(series)}, {size}{more}.")
    worsened = any(step.ratio > 1 and not series.replaced for series, step in steps)
    lines += (
        worst("Worse now than at first", lambda series: series.overall_ratio)
        or ["No series is on a worse level now than at first."] * worsened
    )
    lines += worst("Worse in the latest runs, but no step yet", lambda s: s.unsettled_ratio)
    failing = [(s, s.failures[-1]) for s in main if s.failures and s.failures[-1].ongoing]
    if failing:
        series, failure = max(failing, key=lambda pair: (pair[1].last.started, pair[1].runs))
        lines.append(
            f"Still failing: {len(failing):,} series. {named(series)} has failed since "
            f"{_when(failure.first)} ({failure.status})."
        )
    elif failed := sum(bool(series.failures) for series in main):
        lines.append(f"{failed:,} series failed in the past, and none is failing now.")
    return lines
