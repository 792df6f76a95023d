"""Options that several commands share, and the parsing of their values."""

import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.schema.run import Selection

# Where runs are saved unless -o says otherwise.
RESULTS = Path("results")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the table.")
]
ParamOption = Annotated[
    list[str] | None,
    typer.Option("-p", "--param", metavar="NAME=VALUE", help="Set a parameter; m=64,128 sweeps."),
]
PrecisionOption = Annotated[
    list[str] | None,
    typer.Option(
        "--precision",
        metavar="P",
        help="fp32, tf32, fp16, bf16, fp64, int8 or fp8. Default: the suite's.",
    ),
]
BackendOption = Annotated[
    list[str] | None,
    typer.Option("--backend", metavar="B", help="Such as torch or numpy. Default: all installed."),
]
DeviceOption = Annotated[
    list[str] | None,
    typer.Option(
        "--device",
        metavar="D",
        help="Such as cpu, cuda, cuda:1, npu or tensorrt. Default: all of `flopwatt devices`.",
    ),
]
SettingOption = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        metavar="B.KEY=VALUE",
        help="A backend's setting, such as torch.mode=compile. Repeat a key to sweep.",
    ),
]
CacheOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="warm|cold",
        help="cold rotates through copies of the data. Default: the suite's, or warm.",
    ),
]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="INPUT=1x3x640x640", help="A model's whole input. Repeat it to sweep."),
]
InputsOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="An .npz file of values for a model's inputs.")
]
SlowOption = Annotated[
    bool, typer.Option("--slow", help="Also run the cases that would be skipped as too slow.")
]
KeywordOption = Annotated[
    str | None, typer.Option("-k", metavar="TEXT", help="Only cases whose id contains this text.")
]
ThreadsOption = Annotated[
    int | None, typer.Option(metavar="N", help="For every backend. Default: the usable cores.")
]
TimeoutOption = Annotated[
    float | None, typer.Option(metavar="SECONDS", help="The limit for one round of one case.")
]
MeterOption = Annotated[
    str | None,
    typer.Option(metavar="COMMAND", help="A program that prints the system's watts, one a line."),
]
NoEnergyOption = Annotated[
    bool, typer.Option("--no-energy", help="Read no power sensor, which shortens the run.")
]
TagOption = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY=VALUE", help="A label to keep with the run."),
]
OutputOption = Annotated[
    str | None,
    typer.Option(
        "-o", "--output", metavar="FILE", help="The run file. Default: a new one in results/."
    ),
]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace the run file if it exists.")
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Print the plan and about how long it takes, and stop.")
]
PublishOption = Annotated[
    bool, typer.Option("--publish", help="Add the finished run to the store.")
]
PublishStoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="STORE", help="Where to publish. Default: FLOPWATT_STORE."),
]


def parse_selection(
    what: str,
    param: list[str] | None,
    precision: list[str] | None,
    backend: list[str] | None,
    device: list[str] | None,
    option: list[str] | None,
    cache: list[str] | None,
    keyword: str | None,
    shape: list[str] | None = None,
    inputs: str | None = None,
    slow: bool = False,
) -> "Selection":
    from flopwatt.schema.run import Selection

    return Selection(
        what=what,
        params=dict(parse_params(param)),
        precisions=parse_names("--precision", precision),
        backends=parse_names("--backend", backend),
        devices=parse_names("--device", device),
        keyword=keyword,
        caches=parse_names("--cache", cache),
        options=parse_options(option),
        shapes=parse_shapes(shape),
        inputs=inputs,
        slow=slow,
    )


def parse_names(flag: str, values: Iterable[str] | None) -> tuple[str, ...]:
    """The names of a flag that may be repeated and comma-separated, each once."""
    return tuple(dict.fromkeys(name for value in values or () for name in _split(flag, value)))


def parse_params(values: Iterable[str] | None) -> dict[str, tuple[str, ...]]:
    """Each parameter's sweep. Naming a parameter again extends its sweep."""
    sweeps: dict[str, list[str]] = {}
    for value in values or ():
        name, text = _assignment("-p", value, "NAME=VALUE, as in `-p m=512` or `-p m=64,128`")
        sweeps.setdefault(name, []).extend(_split(f"-p {name}", text))
    return {name: tuple(dict.fromkeys(sweep)) for name, sweep in sweeps.items()}


def parse_options(values: Iterable[str] | None) -> dict[str, tuple[str, ...]]:
    """Each option's sweep. Only repeating it extends that, since a value may hold commas."""
    sweeps: dict[str, list[str]] = {}
    for value in values or ():
        form = "BACKEND.KEY=VALUE, as in `--option torch.mode=compile`"
        name, text = _assignment("--option", value, form)
        sweeps.setdefault(name, []).append(text)
    return {name: tuple(dict.fromkeys(sweep)) for name, sweep in sweeps.items()}


def parse_shapes(values: Iterable[str] | None) -> dict[str, tuple[str, ...]]:
    sweeps: dict[str, tuple[str, ...]] = {}
    for value in values or ():
        name, text = _assignment("--shape", value, "INPUT=SIZES, as in `--shape x=1x3x640x640`")
        sweeps[name] = (*sweeps.get(name, ()), text)
    return sweeps


def parse_tags(values: Iterable[str] | None, flag: str = "--tag") -> dict[str, str]:
    tags: dict[str, str] = {}
    for value in values or ():
        key, text = _assignment(flag, value, f"KEY=VALUE, as in `{flag} rack=7`")
        if tags.setdefault(key, text) != text:
            raise UserError(f"The tag {key!r} has two values.", "Give each tag once.")
    return tags


def parse_max_drop(text: str | None) -> float | None:
    from flopwatt.schema.quantities import parse_fraction

    limit = None if text is None else parse_fraction(text, "--max-drop")
    if limit is not None and limit > 1:
        raise UserError("A rate cannot drop by over 100%.", "Try --max-drop 20%.")
    return limit


def parse_output(text: str | None) -> Path | None:
    """A trailing slash means a folder, which `Path` would forget."""
    if text is None:
        return None
    if text.endswith(("/", os.sep)) and not Path(text).is_dir():
        raise UserError(f"The folder {text} does not exist.", "Create it, or give a file's name.")
    return Path(text)


def _split(flag: str, text: str) -> list[str]:
    parts = [part.strip() for part in _valid(flag, text).split(",") if part.strip()]
    if not parts:
        # An unset shell variable must not come to mean "everything".
        raise UserError(f"{flag} has no value.", "Give it one, or leave it out.")
    return parts


def _assignment(flag: str, text: str, form: str) -> tuple[str, str]:
    name, equals, value = _valid(flag, text).partition("=")
    if not equals or not name.strip():
        raise UserError(f"Cannot read {flag} {text!r}.", f"Write {form}.")
    return name.strip(), value


def _valid(flag: str, text: str) -> str:
    """`text`, if a run file can hold it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{flag} {text!r} is not valid text.", "Write it in UTF-8.") from None
    return text
