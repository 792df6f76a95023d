"""The table of `--relative-to`, and the sentences that answer it."""

from collections.abc import Iterator, Sequence

from flopwatt.analysis.counterparts import NO_COUNTERPART, Relative, RelativeRow
from flopwatt.analysis.grouping import grouped
from flopwatt.analysis.ranking import Rank
from flopwatt.output import metrics, standings
from flopwatt.output.document import Document, Group, Heading, Notes, Row, Table, Tone
from flopwatt.output.units import abridged, count
from flopwatt.schema.metric import Metric

_TONES: dict[Rank | None, Tone] = {Rank.FASTER: "good"}
_MOST_NAMED = 6
_MOST_LONE = 3


def relative_document(relative: Relative, shown: int | None = None) -> Document:
    """`shown` limits the table to so many rows. The answer covers them all."""
    return [relative_heading(relative), *relative_table(relative, shown), answer(relative)]


def relative_heading(relative: Relative) -> Heading:
    name = metrics.NAMES[relative.metric].capitalize()
    return Heading(f"{name} against {relative.reference}: a ratio above 1 is worse")


def relative_table(relative: Relative, shown: int | None = None) -> Document:
    rows, metric = relative.rows[:shown], relative.metric
    compared = grouped((row for row in rows if row.verdict), lambda row: row.case)
    groups = [Group(case, [_row(row, metric) for row in own]) for case, own in compared.items()]
    columns = (metrics.NAMES[metric], "reference", "ratio", "95%", "verdict")
    notes = list(_absences(rows))
    if rest := len(relative.rows) - len(rows):
        notes.append(f"{count(rest, 'row')} left out to fit a comment.")
    return [Table("case", "target", columns if groups else (), groups), Notes(notes, "warning")]


def _absences(rows: Sequence[RelativeRow]) -> Iterator[str]:
    cases = grouped(rows, lambda row: row.case)
    # In a suite, most cases have nothing to do with the parameter.
    lone = [case for case, own in cases.items() if all(r.reason == NO_COUNTERPART for r in own)]
    if lone:
        yield f"No counterpart for {abridged(lone, _MOST_LONE)}."
    for case in lone:
        del cases[case]
    for case, own in cases.items():
        for reason, alike in grouped((r for r in own if not r.verdict), lambda r: r.reason).items():
            yield f"{case}: {reason} on {abridged([r.target for r in alike], _MOST_NAMED)}."


def answer(relative: Relative) -> Notes:
    """A sentence for each value on each target."""
    compared = (row for row in relative.rows if row.verdict)
    sentences = [
        f"{setting} {_said(own, relative, _bare(target, setting))}{_flags(own, relative)}."
        for (setting, target), own in grouped(compared, lambda r: (r.setting, r.target)).items()
    ]
    return Notes(sentences or [f"Nothing could be compared with {relative.reference}."])


def _bare(target: str, setting: str | None) -> str:
    """The sentence has named the option already."""
    return target.replace(f" ({setting})", "")


def _in_terms(words: str, metric: Metric) -> str:
    """Joules and bytes are not slow or fast."""
    if metric not in (Metric.ENERGY, Metric.MEMORY):
        return words
    return words.replace("slower", "higher").replace("faster", "lower")


def _row(row: RelativeRow, metric: Metric) -> Row:
    ratio = row.ratio or 1.0
    bounds = f"{metrics.ratio(row.low)}–{metrics.ratio(row.high)}" if row.low and row.high else ""
    figures = [
        *metrics.figures([row.value, row.reference_value], metric),
        metrics.ratio(ratio),
        bounds,
        _in_terms(standings.verdict(row.verdict or Rank.UNRANKED, ratio, row.margin), metric),
    ]
    notes = [f"{each} (both)" if each in row.reference_caveats else each for each in row.caveats]
    notes += [f"{each} (reference)" for each in row.reference_caveats if each not in row.caveats]
    return Row(row.target, figures, notes, _TONES.get(row.verdict, ""))


def _said(rows: Sequence[RelativeRow], relative: Relative, target: str) -> str:
    reference, metric = relative.reference, relative.metric
    if metric in (Metric.ENERGY, Metric.MEMORY):
        target += f" in {metrics.NAMES[metric]}"
    if len(rows) > 1:
        tally = _in_terms("; ".join(_tally(rows)), metric)
        return f"against {reference} on {target}, of {count(len(rows), 'case')}: {tally}"
    (row,) = rows
    if any(
        other.verdict and other.setting == row.setting and other.case != row.case
        for other in relative.rows
    ):
        target += f", in {row.case}"
    gap = f"{_in_terms(standings.gap(row.ratio or 1.0), metric)} than {reference} on {target}"
    if row.margin is None:
        return f"may be {gap}, but there is no interval to tell: measure more rounds"
    margin = standings.margin(row.margin)
    if row.verdict == Rank.TIED:
        ratio = metrics.ratio(row.ratio or 1.0)
        return f"is tied with {reference} on {target} (ratio {ratio} {margin})"
    return f"is {gap} ({margin})"


def _tally(rows: Sequence[RelativeRow]) -> Iterator[str]:
    by_verdict = grouped(rows, lambda row: row.verdict)
    for verdict in (Rank.SLOWER, Rank.FASTER):
        ratios = (row.ratio or 1.0 for row in by_verdict.get(verdict, ()))
        if gaps := sorted(max(ratio, 1 / ratio) for ratio in ratios):
            span = " to ".join(dict.fromkeys(map(standings.times, (gaps[0], gaps[-1]))))
            yield f"{span} {verdict} in {len(gaps):,}"
    for verdict, words in ((Rank.TIED, "tied"), (Rank.UNRANKED, "no interval")):
        if verdict in by_verdict:
            yield f"{words} in {len(by_verdict[verdict]):,}"


def _flags(rows: Sequence[RelativeRow], relative: Relative) -> str:
    """Both sides' caveats, without their details."""
    sides = {
        str(rows[0].setting): dict.fromkeys(c.partition(":")[0] for r in rows for c in r.caveats),
        relative.reference: dict.fromkeys(
            c.partition(":")[0] for r in rows for c in r.reference_caveats
        ),
    }
    if len({frozenset(names) for names in sides.values()}) == 1:
        sides = {"both": sides[relative.reference]}
    return "".join(f" [{side}: {', '.join(names)}]" for side, names in sides.items() if names)
