"""Joins the sections, the template, the style and the scripts into one page."""

import base64
import codecs
import colorsys
import hashlib
import io
import re
from collections.abc import Container, Iterator, Sequence
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup, escape
from msgspec.structs import replace

from flopwatt import __version__
from flopwatt.features.report import fleet
from flopwatt.features.report.answer import Choice, cards, common_notes
from flopwatt.features.report.content import STEPS, Chart, ChartSeries, Tally
from flopwatt.features.report.health import health_lines
from flopwatt.features.report.history import when
from flopwatt.features.report.runs import ReportRuns, SourceFacts, median_machine
from flopwatt.features.report.sections import SECTIONS
from flopwatt.output.escape import plain
from flopwatt.output.units import count
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.files import uncollected
from flopwatt.series.entries import ResultEntry
from flopwatt.series.revisions import revision_of
from flopwatt.series.selection import GivenRuns

# Every report starts with this, so that `report` can tell an earlier report from a file to keep.
SIGNATURE = "<!doctype html>\n<!-- flopwatt report -->"
# Mid tones, which show on a light page and on a dark one.
_COLOURS = (
    *("#3b82f6", "#f08a24", "#14a085", "#d9569b", "#8b6fe0"),
    *("#b8a11c", "#e0524d", "#38b2d8", "#7cab3c", "#9a7b68"),
)
# The step in hue between further colours. It keeps neighbours apart however many there are.
_GOLDEN_ANGLE = 0.381966
_SCRIPTS = ("labels", "fidelity", "settings", "charts", "figures", "filters", "cards", "page")
# A filter with more values than this is a search box, since a longer menu is slow to look through.
_MOST_IN_MENU = 30
# A card folds away the targets beyond this many.
_MOST_PLACES = 6
# A node's name of up to this many characters leaves room for its cells on a phone.
_SHORT_NAME = 12
_PIECE_BYTES = 2**16


@uncollected()
def to_html(
    runs: GivenRuns,
    problems: Sequence[str] = (),
    facts: SourceFacts | None = None,
    limits: FidelityLimits | None = None,
) -> bytes:
    """The report of at least one run. `problems` name what could not be read."""
    view = ReportRuns(runs, facts, limits)
    sections = []
    for section in SECTIONS:
        content = section.build(view)
        content = content._replace(tables=[table for table in content.tables if table.rows])
        if content.charts or content.tables or content.maps or content.tallies:
            sections.append((section, content))
    colours = {target: _colour(number) for target, number in view.index.items()}
    answers, health, own_colours = cards(view), health_lines(view), dict[str, str]()
    # Numbered, since many rows of a fleet are about the same long list of machines.
    rows = (row for _, content in sections for table in content.tables for row in table.rows)
    nodes = (node for _, content in sections for heat in content.maps for node in heat.nodes)
    about = [*(row.machines for row in rows), *(line.machines for line in health)]
    lists = dict.fromkeys([*map(tuple, about), *((node,) for node in nodes)])
    machine_lists = {names: number for number, names in enumerate(lists)}
    known = set(view.machine_names)
    data = {
        "targets": [{"name": view.names[t], "colour": colour} for t, colour in colours.items()],
        "charts": {
            section.name: [_coloured(chart, own_colours, len(colours)) for chart in content.charts]
            for section, content in sections
        },
        "cards": [
            {"choices": card.choices, "targets": [view.index[t] for t in card.targets]}
            for card in answers
        ],
        "medians": _medians(view),
        "tallies": [_tally(view, tally) for _, content in sections for tally in content.tallies],
        "machine_lists": [[_machine(name, known) for name in names] for names in machine_lists],
    }
    plotly = files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    scripts = [plotly, *(_asset(f"{name}.js") for name in _SCRIPTS)]
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.filters |= {"without_shared_ends": without_shared_ends, "breakable": _breakable}
    pieces = environment.from_string(_asset("page.html")).generate(
        signature=Markup(SIGNATURE),
        version=__version__,
        view=view,
        summary=_summary(view),
        problems=problems,
        incomplete=[run.id for run in view.runs if not run.complete],
        filters=_filters(view),
        most_in_menu=_MOST_IN_MENU,
        health=health,
        cards=answers,
        card_notes=common_notes(answers),
        most_places=_MOST_PLACES,
        no_choice=Choice(),
        notes=view.notes(),
        sections=sections,
        colours=colours,
        machine_list=lambda names: machine_lists[tuple(names)],
        steps=STEPS,
        signs=fleet.SIGNS,
        data=_json_pieces(data),
        style=Markup(_asset("page.css")),
        scripts=[Markup(script) for script in scripts],
        hashes=Markup(" ".join(map(_hash, scripts))),
    )
    # One wide character would make the whole page, as one string, up to four times as large.
    page = io.BytesIO()
    page.writelines(piece.encode() for piece in pieces)
    return page.getvalue()


def _json_pieces(value: object) -> Iterator[Markup]:
    """In small pieces, since each step from bytes to the page copies its text."""
    data = msgspec.json.encode(value)
    pieces = (data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES))
    # With no `<`, nothing in the data can end its element.
    return (Markup(text.replace("<", "\\u003c")) for text in codecs.iterdecode(pieces, "utf-8"))


def _breakable(text: str) -> Markup:
    """A case's name has no spaces, so let it break between its parameters."""
    return Markup(str(escape(plain(text))).replace(",", ",<wbr>"))


def without_shared_ends(names: Sequence[str]) -> list[str]:
    """Long names, with `…` for the words that all of them start or end with."""
    if len(names) < 2 or max(map(len, names)) <= _SHORT_NAME:
        return list(names)
    words = [re.split(r"(?<=[-._ ])|(?=[-._ ])", name) for name in names]
    spare = min(map(len, words)) - 1
    start = next((i for i in range(spare) if len({w[i] for w in words}) > 1), spare)
    spare -= start
    end = next((i for i in range(spare) if len({w[-1 - i] for w in words}) > 1), spare)
    return ["…" * bool(start) + "".join(w[start : len(w) - end]) + "…" * bool(end) for w in words]


def _filters(view: ReportRuns) -> dict[str, list[str]]:
    """The values of each filter, by the name that it has in the address."""
    tuned = (result.workload for run in view.runs if run.tuning for result in run.results)
    return {
        "workload": list(dict.fromkeys([*(e.result.workload for e in view.latest), *tuned])),
        "precision": list(dict.fromkeys(entry.result.precision for entry in view.latest)),
        "target": list(view.names.values()),
        "machine": view.machine_names,
        "branch": view.branch_names,
    }


def _medians(view: ReportRuns) -> dict[str, str]:
    """For each machine that is one of many alike, the choice that shows their median."""
    choices = set(view.machine_names)
    pairs = ((view.machine(run), median_machine(run.machine.hardware)) for run in view.runs)
    return {machine: median for machine, median in pairs if median in choices}


def _machine(node: str, known: Container[str]) -> str:
    """The filter's name for a node. `outliers` adds words to a name that several nodes share."""
    words = plain(node).split(" ")
    starts = (" ".join(words[:end]) for end in range(len(words), 0, -1))
    return next((start for start in starts if start in known), plain(node))


def _tally(view: ReportRuns, tally: Tally) -> tuple[str, list[tuple[dict[str, str | int], bool]]]:
    def facts(entry: ResultEntry) -> dict[str, str | int]:
        return {
            "workload": plain(entry.result.workload),
            "precision": plain(entry.result.precision),
            "target": view.index[entry.target],
            "machine": view.machine(entry.run),
            "branch": view.branch(entry.run),
        }

    return tally.text, [(facts(entry), counted) for entry, counted in tally.things]


def _coloured(chart: Chart, given: dict[str, str], first: int) -> Chart:
    """Gives a colour to each line of one machine or branch, since only colour tells lines apart.

    `given` collects the colours by name, so that a line has the same one in every chart.
    """

    def coloured(line: ChartSeries) -> ChartSeries:
        if chart.kind in ("bars", "fidelity") or line.colour or line.muted or not line.name:
            return line
        return replace(line, colour=given.setdefault(line.name, _colour(first + len(given))))

    return replace(chart, series=[coloured(line) for line in chart.series])


def _asset(name: str) -> str:
    return files("flopwatt.features.report").joinpath("assets", name).read_text("utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _colour(number: int) -> str:
    if number < len(_COLOURS):
        return _COLOURS[number]
    parts = colorsys.hls_to_rgb(number * _GOLDEN_ANGLE % 1, 0.42 + 0.1 * (number % 3), 0.55)
    return "#" + bytes(round(255 * part) for part in parts).hex()


def _summary(view: ReportRuns) -> str:
    hardware = list(dict.fromkeys(run.machine.hardware for run in view.runs))
    where = hardware[0] if len(hardware) == 1 else f"{len(hardware)} kinds of hardware"
    days = " to ".join(dict.fromkeys(when(view.runs[i])[:10] for i in (0, -1)))
    revision, *others = set(map(revision_of, view.runs))
    commit = [f"commit {revision}"] if revision and not others else []
    amounts = [count(len(view.runs), "run")]
    amounts += [count(len(view.names), "target")] if view.names else []
    return " · ".join([*amounts, where, days, *commit])
