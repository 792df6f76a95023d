"""What a report is made of. Text is plain here; the template and the script escape it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict

from msgspec import Struct

from flopwatt.schema.run import Run
from flopwatt.series.entries import ResultEntry

# For a `ChartSeries` that has its own name, and that the filter for targets leaves alone.
NO_TARGET = -1
# The gaps, in percent, at which a cell takes its next shade. Most healthy cards are under 4.
STEPS = (2, 4, 7, 10)


class Origin(TypedDict):
    """The fields of a `ChartSeries` that say where it was measured."""

    target: int
    machine: str
    branch: str
    off_main: bool
    name: str


class ChartSeries(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One target's line, or its bar: one `y`, and no `x`."""

    # An index into the report's targets.
    target: int
    # One of `ReportRuns.machine_names`, and one of `ReportRuns.branch_names`.
    machine: str = ""
    branch: str = ""
    # Of a pull request, or any other branch that does not stand for the project.
    off_main: bool = False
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
    # In a history: the runs that failed, and so have a mark in place of a figure.
    failed: Sequence[bool] = ()
    # A version of a model that a limit on fidelity rules out.
    excluded: bool = False
    # For each trial of `tune`: its part in the answer, such as `best, defaults`, or `excluded`.
    roles: Sequence[str] = ()
    # The index of another target whose colour it takes.
    like: int | None = None


class Guide(Struct, frozen=True, kw_only=True):
    """A labelled straight line that belongs to no target."""

    x: tuple[float, float]
    y: tuple[float, float]
    text: str


class Chart(Struct, frozen=True, kw_only=True):
    # A key of `KINDS` in charts.js.
    kind: Literal[
        "bars",
        "lines",
        "points",
        "roofline",
        "soak",
        "load",
        "history",
        "fidelity",
        "depths",
        "batches",
        "settings",
        "sizes",
    ]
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
    # Of fidelity: the original's own figure.
    perfect: float = 1


class ReportRow(NamedTuple):
    cells: Sequence[str]
    # The entry that the page's filters test. With neither this nor a run, the row always shows.
    entry: ResultEntry | None = None
    # For a row about a whole run, which only the filters for machine and branch test.
    run: Run | None = None
    # The machines or a fleet's nodes that the row is about, in place of the run's own.
    machines: Sequence[str] = ()
    # Lines to copy, which follow the last cell's text.
    code: Sequence[str] = ()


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


class HeatMatrix(NamedTuple):
    title: str
    note: str
    # The columns have the names of the rows. None where there is no pair.
    rows: dict[str, list[HeatCell | None]]
    # For the page's filters, but for that of targets: it has many.
    entry: ResultEntry


class Tally(NamedTuple):
    """A line such as `Series with a step: 4 of 18.`, which counts what passes the filters."""

    text: str
    # Each thing, and whether it is one of the 4.
    things: Sequence[tuple[ResultEntry, bool]]


class Content(NamedTuple):
    charts: Sequence[Chart] = ()
    tables: Sequence[ReportTable] = ()
    maps: Sequence[HeatMap] = ()
    matrices: Sequence[HeatMatrix] = ()
    tallies: Sequence[Tally] = ()
    # The tables hold the answer, and so stand above the charts.
    tables_first: bool = False


def shade_of(gap: float | None) -> str:
    """The class of a `HeatCell` that is faster than its peers by this fraction."""
    if gap is None:
        return "blank"
    step = sum(100 * abs(gap) >= limit for limit in STEPS)
    return f"{'slow' if gap < 0 else 'fast'}{step}" if step else "level"
