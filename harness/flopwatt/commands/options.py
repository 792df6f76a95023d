"""Options that several commands share, and the parsing of their values."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.core.runner.request import Request
    from flopwatt.output.document import Document
    from flopwatt.schema.run import Selection

# Where runs are saved unless -o says otherwise.
RESULTS = Path("results")


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"

    def print(self, data: Callable[[], object], document: Callable[[], "Document"]) -> None:
        """Print the data as JSON, or else the document. Only the one that is needed is made."""
        from flopwatt.output.streams import print_document, print_json

        if self is Format.JSON:
            print_json(data())
        else:
            print_document(document(), markdown=self is Format.MARKDOWN)


def whole_number(text: str) -> int:
    """A `parser` for an option, since Typer's own message is written for programmers."""
    whole, point, zeros = str(text).strip().partition(".")
    with suppress(ValueError):
        if not point or set(zeros) == {"0"}:
            return int(whole)
    raise typer.BadParameter(f"{text[:80]!r} is not a whole number. Write one such as 4.")


def positive_count(text: str) -> int:
    if (count := whole_number(text)) < 1:
        raise typer.BadParameter(f"{count} is too few. Write 1 or more.")
    return count


def seconds(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    raise typer.BadParameter(f"{text[:80]!r} is not a number. Write seconds, such as 90 or 0.5.")


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the table.")
]
ThreadsOption = Annotated[
    int | None,
    typer.Option(
        parser=whole_number, metavar="N", help="For every backend. Default: the usable cores."
    ),
]
RoundsOption = Annotated[
    int | None,
    typer.Option(
        parser=whole_number,
        metavar="N",
        help="Fresh processes for each result. Default: the suite's, or 5.",
    ),
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(parser=seconds, metavar="SECONDS", help="The limit for one round of one case."),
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
PublishOption = Annotated[
    bool, typer.Option("--publish", help="Add the finished run to the store.")
]
PublishStoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="STORE", help="Where to publish. Default: FLOPWATT_STORE."),
]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of options as one parameter.

    Typer sees the dataclass's fields in place of that parameter, and the command gets an instance.
    """
    groups: dict[str, tuple[Any, list[str]]] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        group: Any = parameter.annotation
        if isinstance(group, type) and is_dataclass(group):
            hints = get_type_hints(group, include_extras=True)
            groups[name] = group, list(hints)
            flat += [
                parameter.replace(name=key, annotation=hint, default=getattr(group, key))
                for key, hint in hints.items()
            ]
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def call(**values: object) -> None:
        made = {
            name: group(**{key: values.pop(key) for key in keys})
            for name, (group, keys) in groups.items()
        }
        command(**values, **made)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    """The options that choose the cases and the targets."""

    param: Annotated[
        list[str] | None,
        typer.Option(
            "-p", "--param", metavar="NAME=VALUE", help="Set a parameter; m=64,128 sweeps."
        ),
    ] = None
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=1x3x640x640", help="A model's whole input. Repeat it to sweep."
        ),
    ] = None
    inputs: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="An .npz file of values for a model's inputs."),
    ] = None
    value: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=NUMBER", help="Fill a model's input with a number, or with a list."
        ),
    ] = None
    precision: Annotated[
        list[str] | None,
        typer.Option(
            "--precision",
            metavar="P",
            help="fp32, tf32, fp16, bf16, fp64, int8 or fp8. Default: the suite's.",
        ),
    ] = None
    backend: Annotated[
        list[str] | None,
        typer.Option(
            "--backend", metavar="B", help="Such as torch or numpy. Default: all installed."
        ),
    ] = None
    device: Annotated[
        list[str] | None,
        typer.Option(
            "--device",
            metavar="D",
            help="Such as cpu, cuda, cuda:1, npu or tensorrt. Default: all of `flopwatt devices`.",
        ),
    ] = None
    option: Annotated[
        list[str] | None,
        typer.Option(
            "--option",
            metavar="B.KEY=VALUE",
            help="A backend's setting, such as torch.mode=compile. Repeat a key to sweep.",
        ),
    ] = None
    cache: Annotated[
        list[str] | None,
        typer.Option(
            metavar="warm|cold",
            help="cold rotates through copies of the data. Default: the suite's, or warm.",
        ),
    ] = None
    keyword: Annotated[
        str | None,
        typer.Option("-k", metavar="TEXT", help="Only cases whose id contains this text."),
    ] = None
    slow: Annotated[
        bool, typer.Option("--slow", help="Also run the cases that would be skipped as too slow.")
    ] = False

    def selection(self, what: str) -> "Selection":
        from flopwatt.schema.run import Selection

        return Selection(
            what=what,
            params=dict(parse_params(self.param)),
            precisions=parse_names("--precision", self.precision),
            backends=parse_names("--backend", self.backend),
            devices=parse_names("--device", self.device),
            keyword=self.keyword,
            caches=parse_names("--cache", self.cache),
            options=parse_options(self.option),
            shapes=parse_shapes(self.shape),
            inputs=self.inputs,
            values=parse_values(self.value),
            slow=self.slow,
        )


@dataclass(frozen=True, kw_only=True)
class RecordingOptions:
    """The options that say what is recorded beside the timings, and in which file."""

    meter: MeterOption = None
    no_energy: NoEnergyOption = False
    tag: TagOption = None
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="The run file. Default: a new one in results/."
        ),
    ] = None
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the run file if it exists.")
    ] = False

    def request(
        self,
        selection: "Selection",
        threads: int | None,
        timeout_s: float | None,
        rounds: int | None = None,
        resume: Path | None = None,
    ) -> "Request":
        from flopwatt.core.runner.request import Request

        return Request(
            selection=selection,
            rounds=rounds,
            threads=threads,
            timeout_s=timeout_s,
            tags=parse_tags(self.tag),
            output=_parse_output(self.output),
            overwrite=self.overwrite,
            resume=resume,
            energy=not self.no_energy,
            meter=self.meter,
        )


def parse_names(flag: str, values: Iterable[str] | None) -> tuple[str, ...]:
    """The names of a flag that may be repeated and comma-separated, each once."""
    return tuple(dict.fromkeys(name for value in values or () for name in _split(flag, value)))


def parse_params(values: Iterable[str] | None) -> dict[str, tuple[str, ...]]:
    """Each parameter's values. Naming a parameter again adds to them."""
    sweeps: dict[str, list[str]] = {}
    for value in values or ():
        name, text = _assignment("-p", value, "NAME=VALUE, as in `-p m=512` or `-p m=64,128`")
        sweeps.setdefault(name, []).extend(_split(f"-p {name}", text))
    return {name: tuple(dict.fromkeys(sweep)) for name, sweep in sweeps.items()}


def parse_options(values: Iterable[str] | None) -> dict[str, tuple[str, ...]]:
    """Each option's values. To give several, repeat the option: a value may contain commas."""
    sweeps: dict[str, list[str]] = {}
    for value in values or ():
        form = "BACKEND.KEY=VALUE, as in `--option torch.mode=compile`"
        name, text = _assignment("--option", value, form)
        sweeps.setdefault(name, []).append(text)
    return {name: tuple(dict.fromkeys(sweep)) for name, sweep in sweeps.items()}


def parse_values(values: Iterable[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for value in values or ():
        name, text = _assignment("--value", value, "INPUT=NUMBER, as in `--value lengths=100`")
        if name.lower() in map(str.lower, found):
            raise UserError(f"--value sets {name} twice.", "Make one run for each value.")
        found[name] = text
    return found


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


def _parse_output(text: str | None) -> Path | None:
    """A trailing slash means a folder. It is checked here, because `Path` drops the slash."""
    if text is None:
        return None
    if text.endswith(("/", os.sep)) and not Path(text).is_dir():
        raise UserError(f"The folder {text} does not exist.", "Create it, or give a file's name.")
    return Path(text)


def _split(flag: str, text: str) -> list[str]:
    parts = [part.strip() for part in _valid(flag, text).split(",") if part.strip()]
    if not parts:
        # An unset shell variable must not be taken to mean "everything".
        raise UserError(f"{flag} has no value.", "Give it one, or leave it out.")
    return parts


def _assignment(flag: str, text: str, form: str) -> tuple[str, str]:
    name, equals, value = _valid(flag, text).partition("=")
    if not equals or not name.strip():
        raise UserError(f"Cannot read {flag} {text!r}.", f"Write {form}.")
    return name.strip(), value


def _valid(flag: str, text: str) -> str:
    """Returns `text`, and refuses it if a run file cannot store it as UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{flag} {text!r} is not valid text.", "Write it in UTF-8.") from None
    return text
