"""Joins the sections, the template, the style and the scripts into one page."""

import base64
import colorsys
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

from flopwatt import __version__
from flopwatt.features.report import fleet
from flopwatt.features.report.answer import answers
from flopwatt.features.report.history import when
from flopwatt.features.report.model import ReportRuns
from flopwatt.features.report.sections import SECTIONS
from flopwatt.output.escape import plain
from flopwatt.output.units import count
from flopwatt.schema.run import Run

# Every report starts with this, so that `report` can tell an earlier report from a file to keep.
SIGNATURE = "<!doctype html>\n<!-- flopwatt report -->"
# Mid tones, which show on a light page and on a dark one.
_COLOURS = (
    *("#3b82f6", "#f08a24", "#14a085", "#d9569b", "#8b6fe0"),
    *("#b8a11c", "#e0524d", "#38b2d8", "#7cab3c", "#9a7b68"),
)
# The step in hue between further colours. It keeps neighbours apart however many there are.
_GOLDEN_ANGLE = 0.381966


def to_html(runs: Sequence[Run], problems: Sequence[str] = ()) -> bytes:
    """The report of at least one run. `problems` name what could not be read."""
    view = ReportRuns(runs)
    sections = []
    for section in SECTIONS:
        content = section.build(view)
        content = content._replace(tables=[table for table in content.tables if table.rows])
        if any(content):
            sections.append((section, content))
    colours = {target: _colour(number) for target, number in view.index.items()}
    data = {
        "targets": [{"name": view.names[t], "colour": colour} for t, colour in colours.items()],
        "charts": {section.name: content.charts for section, content in sections},
    }
    plotly = files("plotly").joinpath("package_data/plotly.min.js").read_text("utf-8")
    scripts = [plotly, _asset("charts.js"), _asset("page.js")]
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    page = environment.from_string(_asset("page.html")).render(
        signature=Markup(SIGNATURE),
        version=__version__,
        view=view,
        summary=_summary(view),
        problems=problems,
        incomplete=[run.id for run in view.runs if not run.complete],
        workloads=list(dict.fromkeys(entry.result.workload for entry in view.latest)),
        precisions=list(dict.fromkeys(entry.result.precision for entry in view.latest)),
        answers=answers(view),
        sections=sections,
        colours=colours,
        steps=fleet.STEPS,
        signs=fleet.SIGNS,
        # With no `<`, nothing in the data can end its element.
        data=Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
        style=Markup(_asset("page.css")),
        scripts=[Markup(script) for script in scripts],
        hashes=Markup(" ".join(map(_hash, scripts))),
    )
    return page.encode()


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
    return f"{count(len(view.runs), 'run')} · {count(len(view.names), 'target')} · {where} · {days}"
