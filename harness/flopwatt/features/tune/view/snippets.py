"""The lines that apply the best settings, ready to paste, from what the run recorded."""

import re
import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from flopwatt.features.tune.view.ranking import Measured
from flopwatt.output.document import Block, Document, Heading, Notes, Verbatim
from flopwatt.output.labels import pairs
from flopwatt.schema.result import Result
from flopwatt.schema.run import Run, Selection
from flopwatt.schema.tune import Snippet

KEEP_FOLDER = "kept"
_PROGRAM = "python your_program.py"
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def snippet_document(run: Run, best: Measured) -> Document:
    blocks: list[Block] = []
    for title, lines in snippets(run, best):
        blocks += [Heading(title), Verbatim(lines)] if lines else [Notes([title])]
    return blocks


def snippets(run: Run, best: Measured) -> Iterator[tuple[str, list[str]]]:
    """Each step in words, with its lines."""
    snippet, setting = best.trial.snippet, best.setting
    if snippet is None:
        return
    if snippet.machine:
        yield f"Set {pairs(snippet.machine)} with the command that you gave to --apply.", []
    if snippet.converted and run.settings.selection:
        asked, usual = run.settings.selection, run.tuning and run.tuning.defaults
        # `run` takes the inputs of a file only at the batch that they have.
        if usual and usual.batch != setting.batch:
            asked = replace(asked, inputs=None)
        yield "Save the converted model", [_keep_command(asked, best.result)]
    if snippet.code:
        yield "Apply the settings in Python", [*_preamble(run, best, snippet), *snippet.code]
    if snippet.environment or setting.instances > 1:
        several = f"Start {setting.instances} instances, and share the requests among them"
        yield (
            several if setting.instances > 1 else "Start your program",
            _start(snippet, setting.instances),
        )


def _preamble(run: Run, best: Measured, snippet: Snippet) -> Iterator[str]:
    batch = best.setting.batch
    if batch > 1 and run.tuning and run.tuning.target_p99_s:
        yield f"batch = {batch}  # at most: run the requests that are waiting, and wait for no more"
    elif batch > 1:
        yield f"batch = {batch}  # in each call"
    if snippet.file is None:
        if snippet.opens_file:
            yield "path = ...  # your model's file"
        return
    path = f"{KEEP_FOLDER}/{snippet.file}" if snippet.converted else snippet.file
    if path.startswith("~/"):
        yield from ("import os", f"path = os.path.expanduser({path!r})")
    else:
        yield f"path = {path!r}"


def _start(snippet: Snippet, instances: int) -> list[str]:
    variables = [
        f"{n}={_word(v)}" for n, v in snippet.environment.items() if _VARIABLE.fullmatch(n)
    ]
    lines = [f"export {' '.join(variables)}"] if variables else []
    pins = [f"taskset -c {','.join(map(str, own))} " for own in snippet.cores] or [""] * instances
    return lines + [f"{pin}{_PROGRAM}{' &' if instances > 1 else ''}" for pin in pins]


def _keep_command(asked: Selection, result: Result) -> str:
    """It plans the best setting's case alone, on its target."""
    words = [f"./{asked.what}" if asked.what.startswith("-") else asked.what]
    for name, value in result.params.items():
        words += ["--shape" if name in asked.shapes else "-p", f"{name}={value}"]
    for name, value in asked.values.items():
        words += ["--value", f"{name}={value}"]
    for flag, file in (("--inputs", asked.inputs), ("--samples", asked.samples)):
        words += [flag, file] if file else []
    for variant in asked.variants:
        words += ["--variant", variant]
    words += ["--backend", result.backend, "--device", result.device]
    words += ["--precision", result.precision, "--rounds", "1", "--keep", KEEP_FOLDER]
    return " ".join(["flopwatt run", *map(_word, words)])


def _word(text: str) -> str:
    """One word of a shell command. Only the home folder and the user's name are filled in."""
    home, rest = ("~/", text[2:]) if text.startswith("~/") else ("", text)
    parts = rest.split("$USER") if "/" in text else [rest]
    return home + '"$USER"'.join(shlex.quote(part) if part else "" for part in parts) or "''"
