"""What `diff` and `ab` share: the gate's options, and printing its verdict."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flopwatt.commands.options import Format
from flopwatt.commands.output_file import is_stream, save, unwritable
from flopwatt.schema.errors import UserError
from flopwatt.schema.metric import Metric

if TYPE_CHECKING:
    from flopwatt.analysis.verdicts import Comparison

ThresholdOption = Annotated[
    str | None,
    typer.Option(
        "--threshold",
        metavar="PERCENT",
        help="The least change that matters: 5% or 0.05. Default: the suite's, or else 5%.",
    ),
]
MetricOption = Annotated[
    Metric, typer.Option("--metric", case_sensitive=False, help="The figure to compare.")
]
StrictOption = Annotated[bool, typer.Option("--strict", help="Fail every inconclusive row.")]
AllowMissingOption = Annotated[
    bool, typer.Option("--allow-missing", help="Pass a case that only the base has.")
]
JunitOption = Annotated[
    Path | None,
    typer.Option("--junit", metavar="FILE", readable=False, help="Also write JUnit XML here."),
]
_INPUT_SUFFIXES = (".json", ".py", ".toml", ".csv", ".onnx", ".pt2", ".tflite", ".gguf")
_JUNIT_REMEDY = "Give --junit an .xml file in a folder you can write to."


def parse_threshold(text: str) -> float:
    """The threshold as a fraction. A bare number of 1 or more is ambiguous, and is refused."""
    number = text.strip().removesuffix("%")
    try:
        value = float(number)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or value < 0:
        raise UserError(
            f"Cannot read --threshold {text!r}.", "Write 5% or 0.05; it cannot be negative."
        )
    if number != text.strip():
        return value / 100
    if value >= 1:
        raise UserError(
            f"--threshold {number} could mean {value:g}% or {100 * value:g}%.",
            f"Write it with a percent sign, as in `--threshold {value:g}%`.",
        )
    return value


def check_junit(path: Path | None) -> None:
    """Fail early if the JUnit report cannot be written. Creates nothing."""
    from flopwatt.schema.files import probe_folder

    if path is None:
        return
    try:
        if path.is_dir():
            raise unwritable(path, "it is a folder", _JUNIT_REMEDY)
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if nearest != path and not nearest.is_dir():
            raise unwritable(path, f"{nearest} is not a folder", _JUNIT_REMEDY)
        if not is_stream(path):
            probe_folder(path.resolve().parent)
        if path.is_file() and path.suffix.lower() in _INPUT_SUFFIXES:
            # Catches `--junit base.json new.json`, where the report's name was forgotten.
            raise unwritable(path, "it would replace a file that is not XML", _JUNIT_REMEDY)
    except OSError as error:
        raise unwritable(path, error.strerror, _JUNIT_REMEDY) from None


def conclude(comparison: "Comparison", form: Format, junit: Path | None) -> None:
    """Print the comparison, write its JUnit report, and exit 1 if the gate failed."""
    from flopwatt.output.changes import changes_document, changes_json, changes_markdown
    from flopwatt.output.junit import to_junit
    from flopwatt.output.streams import print_data, print_document, print_json

    if form is Format.JSON:
        print_json(changes_json(comparison))
    elif form is Format.MARKDOWN:
        print_data(changes_markdown(comparison).encode())
    else:
        print_document(changes_document(comparison))
    if junit is not None:
        save(junit, to_junit(comparison), _JUNIT_REMEDY)
    if comparison.verdict == "fail":
        raise typer.Exit(1)
