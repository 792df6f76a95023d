"""No text from a run file acts on a terminal or on a Markdown page, whichever command prints it."""

import json
import re
from pathlib import Path

import msgspec
import pytest
from markdown_it import MarkdownIt
from msgspec import inspect
from msgspec.structs import replace

from flopwatt.output.document import Group, Notes, Row, Table, Verbatim
from flopwatt.output.markdown import to_markdown
from flopwatt.output.text import to_text
from flopwatt.schema.run import Run
from support import advice, fleets, loads, roofs, soaks
from support.saved import measured

HOSTILE = "\x1b[2J\x07\x9b\u202e\r\n@team #123 <script>x</script> [a](b) |"
ACTIVE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")
# These decide which view shows a result, so they are made hostile in one copy only.
SELECTING = {"status", "kind", "precision", "scope", "arrivals", "gate", "device"}


def filled(value, kind, spared):
    """`value` with hostile text added to every text in it, and put where there was none."""
    match kind:
        case inspect.UnionType():
            for each in kind.types:
                if isinstance(each, inspect.StrType) == isinstance(value, str | None):
                    return filled(value, each, spared)
        case inspect.StrType():
            return f"{value or ''}{HOSTILE}"
        case inspect.StructType() if value is not None:
            fields = (field for field in kind.fields if field.name not in spared)
            new = {f.name: filled(getattr(value, f.name), f.type, spared) for f in fields}
            return replace(value, **new)
        case inspect.VarTupleType() if value is not None:
            parts = value or ([""] if isinstance(kind.item_type, inspect.StrType) else [])
            return tuple(filled(part, kind.item_type, spared) for part in parts)
        case inspect.DictType() if value is not None:
            return {**value, HOSTILE: HOSTILE} if holds_text(kind) else value
    return value


def holds_text(kind):
    values = getattr(kind.value_type, "types", [kind.value_type])
    return any(isinstance(each, inspect.StrType) for each in values)


def write_runs(spared):
    extra = [
        measured(),
        measured(backend="jax"),
        *roofs.measured_run().results,
        *advice.gpu_run().results,
        soaks.soaked(),
        loads.loaded(),
    ]
    Path("runs").mkdir()
    for index, run in enumerate(fleets.fleet(nodes=4, cards=2, cases=2, slow={(0, 0): 0.5})):
        results = {result.identity: result for result in (*run.results, *extra)}
        run = filled(replace(run, results=tuple(results.values())), inspect.type_info(Run), spared)
        Path(f"runs/{index}.json").write_bytes(msgspec.json.encode(run))


ONE, TWO = "runs/0.json", "runs/1.json"
VIEWS = [
    ("show", ONE),
    ("diff", ONE, TWO),
    ("compare", ONE, TWO),
    ("outliers", "runs"),
    ("advise", ONE, "--workload", f"yolo{HOSTILE}", "--rate", "100", "--p99", "1s"),
]


@pytest.mark.parametrize("spared", [SELECTING, set()], ids=["timed", "all"])
def test_every_reading_command_escapes_every_field(cli, spared):
    write_runs(spared)
    for view in VIEWS:
        for form in ("text", "markdown", "json"):
            status, out, err = cli(*view, "--format", form)
            assert not ACTIVE.search(out + err), (view, form)
            if spared:
                assert status in (0, 1), err
                assert ("\\u001b" if form == "json" else "x1b") in out, (view, form)
            if form == "markdown":
                page = MarkdownIt("commonmark").enable("table").render(out)
                prose = re.sub(r"<pre>.*?</pre>", "", page, flags=re.DOTALL)
                assert not re.search(r"@team|#123|<script|<a ", prose), view
                # Nothing is escaped twice.
                assert not re.search(r"&amp;|\\\\x1b|\\[\[#|]|\u2060{2}", prose), view
            elif form == "json" and out:
                json.loads(out)
    files = {
        "a.csv": ("export", ONE, "-o"),
        "a.json": ("export", ONE, "--format", "pytest-benchmark", "-o"),
        "a.xml": ("diff", ONE, TWO, "--junit"),
        "a.html": ("report", "runs", "-o"),
    }
    for name, command in files.items():
        _, out, err = cli(*command, name)
        assert not ACTIVE.search(out + err), name
        if spared or Path(name).exists():
            text = Path(name).read_text()
            assert "\x1b[2J" not in text, name
            assert name in ("a.csv", "a.json") or "<script>x" not in text, name


def test_figures_are_escaped_before_they_are_aligned():
    rows = [Row("a", ["1 \x1b/s"]), Row("b", ["2"])]
    lines = to_text([Table("", "", ["rate"], [Group("case", rows)])]).splitlines()
    assert lines[2:] == ["  a  1 \\x1b/s", "  b         2"]


def test_a_mention_is_broken_in_prose_and_left_whole_in_code():
    text = to_markdown([Notes(["@team #1"]), Verbatim(["mail a@b"])])
    assert text == "@&#8288;team \\#&#8288;1\n\n    mail a@b\n"
