"""A gate's comparison as a document, as JSON and as a comment on a pull request."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import msgspec

from flopwatt.analysis.gate import GROSS_RATIO
from flopwatt.analysis.verdicts import Change, Comparison, Metric, Verdict
from flopwatt.output import metrics
from flopwatt.output.document import Document, Facts, Group, Heading, Notes, Row, Table, Tone
from flopwatt.output.labels import target_label
from flopwatt.output.markdown import fit_comment
from flopwatt.output.units import count

_COLUMNS = ("verdict", "base", "new", "ratio", "interval")
_STRICT, _GROSS = "because of --strict", "for looking more than twice as bad"
_HELD = " Each end of an interval is a bound of 95% or more, widened for the number of rows."
_HELD_IN_PAIRS = " The intervals hold for all rows at once."
_TONES: dict[Verdict, Tone] = {Verdict.INCONCLUSIVE: "warning", Verdict.FASTER: "good"}


def changes_document(comparison: Comparison, shown: int | None = None) -> Document:
    """The verdict, then the rows. `shown` limits them to that many of the worst."""
    rows = comparison.rows[:shown]
    groups = [
        Group(case, [_row(change, comparison) for change in changes])
        for case, changes in groupby(rows, case_name)
    ]
    differences = [
        (difference.name, f"{difference.base or 'none'} -> {difference.new or 'none'}")
        for difference in comparison.differences
    ]
    differing: Document = [Heading("What differs"), Facts(differences)]
    sides = [("base", comparison.base), ("new", comparison.new), ("gate", _gate(comparison))]
    return [
        Heading(headline(comparison)),
        Facts(sides),
        *(differing if differences else []),
        Table("case", "target", _COLUMNS if rows else (), groups),
        Notes(_left_out(comparison.rows[len(rows) :])),
        Notes(comparison.notes, "warning"),
        Notes(_legend(comparison), "quiet"),
    ]


def changes_markdown(comparison: Comparison) -> str:
    return fit_comment(lambda shown: changes_document(comparison, shown), len(comparison.rows))


def changes_json(comparison: Comparison) -> object:
    """The comparison, with null in place of infinity, which JSON cannot hold."""
    content = msgspec.to_builtins(comparison)
    for row in content["rows"]:
        row |= {k: None for k, v in row.items() if isinstance(v, float) and not math.isfinite(v)}
    return {"headline": headline(comparison), **content}


def headline(comparison: Comparison) -> str:
    """The verdict and its rows. It says why rows fail whose own verdict usually passes."""
    rows = comparison.rows
    causes = Counter(filter(None, map(_failing_cause, rows)))
    why = "".join(
        f"; {number:,} {'fails' if number == 1 else 'fail'} {cause}"
        for cause, number in causes.items()
    )
    if differing := sum(row.outputs_differ for row in rows):
        why = f"; the outputs differ in {count(differing, 'row')}{why}"
    if disturbed := [row.new_warnings for row in rows if row.fails and row.new_warnings]:
        names = " or ".join(dict.fromkeys(name for names in disturbed for name in names))
        why += f"; NEW has the warning {names} in {count(len(disturbed), 'failing row')}"
    nothing = "NEW measured nothing; " if comparison.nothing_measured else ""
    return f"{comparison.verdict.upper()}: {nothing}{_tally(rows) or 'no rows'}{why}"


def _failing_cause(change: Change) -> str | None:
    passes = change.outputs_differ and change.verdict in (Verdict.SAME, Verdict.FASTER)
    if not change.fails or not (passes or change.verdict == Verdict.INCONCLUSIVE):
        return None
    return _GROSS if (change.ratio or 0) > GROSS_RATIO else _STRICT


def case_name(change: Change) -> str:
    return change.case if change.kind == "bench" else f"{change.case} ({change.kind})"


def target_name(change: Change) -> str:
    return target_label(f"{change.backend}:{change.device}", change.options)


def sentence(change: Change, comparison: Comparison) -> str:
    """A row in words."""
    metric = comparison.metric
    verdict, base, new, ratio, interval = _figures(change, metric)
    parts = [
        f"{metrics.NAMES[metric]} {base or 'none'} -> {new or 'none'}" if base or new else "",
        f"ratio {ratio}" if ratio else "",
        f"interval {interval}" if interval else "",
        f"threshold {_percent(change.threshold)}" if ratio else "",
        *_remarks(change, comparison),
    ]
    said = ", ".join(filter(None, parts))
    return f"{verdict}: {said}" if said else verdict


def _figures(change: Change, metric: Metric) -> list[str]:
    low, high = change.low, change.high
    return [
        change.verdict,
        *metrics.figures([change.base, change.new], metric),
        "" if change.ratio is None else metrics.ratio(change.ratio),
        "" if low is None or high is None else f"{metrics.ratio(low)}–{metrics.ratio(high)}",
    ]


def _remarks(change: Change, comparison: Comparison) -> list[str]:
    # A very large ratio already has a note of its own, in JSON too.
    remarks = [f"fails {_STRICT}"] if _failing_cause(change) == _STRICT else []
    if change.kind != "soak" and change.rounds_needed:
        unit = "pair" if comparison.paired else "round"
        remarks.append(f"about {count(change.rounds_needed, unit)} would decide")
    return [*remarks, *change.notes]


def _row(change: Change, comparison: Comparison) -> Row:
    tone = "bad" if change.fails else _TONES.get(change.verdict, "")
    if change.outputs_differ and not change.fails:
        tone = "warning"
    figures = _figures(change, comparison.metric)
    return Row(target_name(change), figures, _remarks(change, comparison), tone)


def _tally(rows: Sequence[Change]) -> str:
    counts = Counter(row.verdict for row in rows)
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])


def _gate(comparison: Comparison) -> str:
    rows = comparison.rows
    thresholds = sorted({row.threshold for row in rows})
    parts = [metrics.NAMES[comparison.metric]]
    if len(thresholds) == 1:
        parts.append(f"threshold {_percent(thresholds[0])}")
    elif thresholds:
        parts.append(f"thresholds {_percent(thresholds[0])} to {_percent(thresholds[-1])} by case")
    failing = sum(row.fails for row in rows)
    return f"{', '.join(parts)}; failed by {failing:,} of {count(len(rows), 'row')}"


def _percent(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def _left_out(rows: Sequence[Change]) -> list[str]:
    if not rows:
        return []
    return [
        f"{count(len(rows), 'row')} left out to fit a comment: {_tally(rows)}. "
        "The text, JSON and JUnit reports have them all."
    ]


def _legend(comparison: Comparison) -> list[str]:
    if all(row.ratio is None for row in comparison.rows):
        return []
    how = "base / new" if comparison.metric is Metric.THROUGHPUT else "new / base"
    if comparison.paired:
        how += " within each pair"
    held = ""
    if any(row.low is not None for row in comparison.rows):
        held = _HELD_IN_PAIRS if comparison.paired else _HELD
    return [f"ratio: {how}, so above 1 is worse.{held}"]
