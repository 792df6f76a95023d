"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

from flopwatt.commands.parsing import (
    ThreadCounts,
    one_thread_count,
    parse_names,
    parse_options,
    parse_output,
    parse_params,
    parse_relative_to,
    parse_shapes,
    parse_tags,
    parse_values,
    seconds,
    thread_counts,
    whole_number,
)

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


FormatOption = Annotated[
    Format, typer.Option("--format", case_sensitive=False, help="How to print the table.")
]
ExplainOption = Annotated[
    bool, typer.Option("--explain", help="Say what each column and term of the table means.")
]
ThreadsOption = Annotated[
    int | None,
    typer.Option(
        parser=one_thread_count, metavar="N", help="For every backend. Default: the usable cores."
    ),
]
ThreadSweepOption = Annotated[
    ThreadCounts | None,
    typer.Option(
        parser=thread_counts,
        metavar="N",
        help="For every backend; 1,2,4 sweeps. Default: the usable cores.",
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
RelativeToOption = Annotated[
    str | None,
    typer.Option(
        "--relative-to",
        parser=parse_relative_to,
        metavar="NAME=VALUE",
        help="Take ratios across a parameter, against this value of it, such as impl=lib.",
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
    samples: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="An .npz file of many inputs, to calibrate and to judge fidelity. "
            "For a language model, a text file.",
        ),
    ] = None
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Your own version of the model, to compare with it, such as an .onnx, .tflite "
            "or .gguf file. Repeatable.",
        ),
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
            help="fp32, tf32, fp16, bf16, fp64, int8, int4 or fp8. Default: the suite's.",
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
            samples=self.samples,
            variants=tuple(self.variant or ()),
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
        threads: int | ThreadCounts | None,
        timeout_s: float | None,
        rounds: int | None = None,
        resume: Path | None = None,
    ) -> "Request":
        from flopwatt.core.runner.request import Request

        return Request(
            selection=selection,
            rounds=rounds,
            timeout_s=timeout_s,
            tags=parse_tags(self.tag),
            output=parse_output(self.output),
            overwrite=self.overwrite,
            resume=resume,
            energy=not self.no_energy,
            meter=self.meter,
        ).with_threads(threads)
