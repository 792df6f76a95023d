"""What a report is made of. Text is plain here; the template and the script escape it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from flopwatt.analysis.grouping import grouped
from flopwatt.output.caveats import UNCHECKED, caveats
from flopwatt.output.escape import plain
from flopwatt.output.labels import named, target_label
from flopwatt.schema.folders import started_utc
from flopwatt.schema.run import Run
from flopwatt.series.entries import CaseFamily, ResultEntry, TargetKey, entries, latest


class ChartSeries(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One target's line, or its bar: one `y`, and no `x`."""

    # An index into the report's targets.
    target: int
    y: Sequence[float | None]
    x: Sequence[float | str] = ()
    low: Sequence[float | None] = ()
    high: Sequence[float | None] = ()
    # A bar's figure in words.
    text: str = ""
    # Shown beside the target's name.
    caveats: str = ""
    # For each point: what its hover adds, and whether it is marked.
    hints: Sequence[str] = ()
    marked: Sequence[bool] = ()
    # Override the target's name and colour, where a target has several lines.
    name: str = ""
    colour: str = ""
    # Drawn in grey behind the others, and left out of the legend.
    muted: bool = False
    # Under load: a second line below `y`, and the points that have a mark in place of a figure.
    median: Sequence[float | None] = ()
    overloaded: Sequence[bool] = ()


class Guide(Struct, frozen=True, kw_only=True):
    """A labelled straight line that belongs to no target."""

    x: tuple[float, float]
    y: tuple[float, float]
    text: str


class Chart(Struct, frozen=True, kw_only=True):
    # A key of `KINDS` in charts.js.
    kind: Literal["bars", "lines", "points", "roofline", "soak", "load"]
    title: str
    workload: str
    precision: str
    # Best first, since a crowded chart leaves out the last.
    series: Sequence[ChartSeries]
    # The unit of the figures: the length of a bar, or the height of a line.
    unit: str
    x_title: str = ""
    x_scale: Literal["linear", "log", "date"] = "linear"
    y_scale: Literal["linear", "log"] = "linear"
    guides: Sequence[Guide] = ()


class ReportRow(NamedTuple):
    cells: Sequence[str]
    # The entry that the page's filters test. With none, the row always shows.
    entry: ResultEntry | None = None


class ReportTable(NamedTuple):
    rows: Sequence[ReportRow]
    header: Sequence[str] = ()
    # A table with a title can be folded away.
    title: str = ""
    folded: bool = False


class HeatCell(NamedTuple):
    # A class of page.css.
    shade: str
    figure: str
    # A letter for the finding, so that colour is not its only sign.
    sign: str
    # The lines of its hover.
    hints: Sequence[str]


class HeatMap(NamedTuple):
    title: str
    note: str
    nodes: dict[str, list[HeatCell]]
    # Whether the cells are so small that they show only the sign, and no figure.
    dense: bool


class Content(NamedTuple):
    charts: Sequence[Chart] = ()
    tables: Sequence[ReportTable] = ()
    maps: Sequence[HeatMap] = ()


class ReportRuns:
    """The runs as every section sees them."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.runs = sorted(runs, key=started_utc)
        self.entries = entries(self.runs)
        self.latest = latest(self.entries)
        self.names = _names(list(dict.fromkeys(entry.target for entry in self.entries)))
        self.index = {target: number for number, target in enumerate(self.names)}

    def cases(
        self, found: Iterable[ResultEntry], kind: str = "bench"
    ) -> list[tuple[str, list[ResultEntry]]]:
        """The ok entries of one kind, in groups of like work, each with its title."""
        timed = (entry for entry in found if entry.result.ok and entry.result.kind == kind)
        groups = grouped(timed, lambda entry: entry.work)
        versions = grouped(groups, lambda work: work[:2])
        return [
            (
                with_conditions(named(case, plain(group[-1].result.label or "")), family)
                + (f", fingerprint {fingerprint}" if len(versions[family, case]) > 1 else ""),
                group,
            )
            for (family, case, fingerprint), group in groups.items()
        ]


class Section(NamedTuple):
    name: str
    title: str
    note: str
    build: Callable[[ReportRuns], Content]


def with_conditions(text: str, family: CaseFamily) -> str:
    kind = "" if family.kind == "bench" else f" ({family.kind})"
    return text + kind + (f", {family.cache} caches" if family.cache else "")


def marks(found: Iterable[ResultEntry]) -> str:
    """The caveats to show beside a figure that comes from these entries."""
    words = []
    for _, run, result in found:
        words += caveats(result)
        words += [UNCHECKED.label] if result.relative_error is None else []
        words += [] if run.complete else ["incomplete run"]
    return plain(", ".join(dict.fromkeys(words)))


def _names(targets: Sequence[TargetKey]) -> dict[TargetKey, str]:
    """A name for each target, with only as much detail as makes it unique."""
    several = len({target.hardware for target in targets}) > 1
    alike = grouped(targets, lambda target: target[:3])
    names = {}
    for target in targets:
        options = dict(target.options)
        twins = alike[target[:3]]
        if any(twin.device_name != target.device_name for twin in twins):
            options["device"] = target.device_name or "unknown"
        if any(twin.threads != target.threads for twin in twins):
            options["run threads"] = str(target.threads or "default")
        label = target_label(target.name, options)
        names[target] = plain(f"{label} on {target.hardware}" if several else label)
    return names
