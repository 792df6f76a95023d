"""`flopwatt advise`."""

import math
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flopwatt.commands.limits import LimitOptions
from flopwatt.commands.options import Format, FormatOption, with_option_groups
from flopwatt.commands.parsing import parse_names, parse_params
from flopwatt.commands.store_options import AnonymousOption, InstanceCredentialsOption
from flopwatt.features.load.command import ArrivalPattern
from flopwatt.schema.errors import UserError


class By(StrEnum):
    COST = "cost"
    ENERGY = "energy"
    CARBON = "carbon"


def _print_example(wanted: bool) -> None:
    if wanted:
        from flopwatt.output.streams import print_data
        from flopwatt.schema.costs_file import example_costs

        print_data(example_costs())
        raise typer.Exit


@with_option_groups
def advise(
    *,
    sources: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run files, folders or store URLs.")
    ],
    workload: Annotated[
        str,
        typer.Option(
            metavar="W",
            help="A workload's name, a case's id or fingerprint, or a model's file or hf: name.",
        ),
    ],
    rate: Annotated[str, typer.Option(metavar="R", help="Inferences a second, in all.")],
    p99: Annotated[
        str, typer.Option("--p99", metavar="T", help="The limit on p99 latency, such as 33ms.")
    ],
    max_watts: Annotated[
        str | None, typer.Option(metavar="P", help="The limit on all devices' power together.")
    ] = None,
    costs_file: Annotated[
        str | None, typer.Option("--costs", metavar="FILE", help="Your prices and carbon, in TOML.")
    ] = None,
    by: Annotated[
        By | None,
        typer.Option(
            case_sensitive=False,
            help="What to rank by. Default: cost with --costs, or else energy, or else devices.",
        ),
    ] = None,
    precision: Annotated[
        list[str] | None,
        typer.Option(metavar="P", help="The precisions that you can deploy. Default: any."),
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option("-p", "--param", metavar="NAME=VALUE", help="Only cases with this value."),
    ] = None,
    fidelity: LimitOptions,
    arrivals: Annotated[
        ArrivalPattern,
        typer.Option(case_sensitive=False, help="At random, or evenly spaced as from a camera."),
    ] = ArrivalPattern.POISSON,
    explain: Annotated[bool, typer.Option("--explain", help="Show the arithmetic.")] = False,
    form: FormatOption = Format.TEXT,
    example: Annotated[
        bool,
        typer.Option(
            "--example-costs",
            callback=_print_example,
            is_eager=True,
            help="Print a costs file to start from, and stop.",
        ),
    ] = False,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """Say which measured hardware serves a rate within a p99, and its cost, energy and carbon.

    Exits 1 if nothing meets the limits.
    """
    from flopwatt.commands.sources import load_each
    from flopwatt.features.advise.choice import advise as choose
    from flopwatt.features.advise.records import Need
    from flopwatt.features.advise.view import PricedAdvice, advice_document, advice_json
    from flopwatt.output.streams import print_document, print_json
    from flopwatt.schema.costs import Costs
    from flopwatt.schema.costs_file import read_costs
    from flopwatt.schema.precision import WITH_INT4, parse_precision
    from flopwatt.schema.quantities import parse_duration, parse_rate
    from flopwatt.store.bucket import Access

    precisions = (parse_precision(p, WITH_INT4) for p in parse_names("--precision", precision))
    need = Need(
        workload=_named("--workload", workload).strip(),
        rate_per_s=parse_rate(rate, "--rate"),
        p99_s=parse_duration(p99, "--p99", "33ms"),
        params=parse_params(param),
        max_watts=None if max_watts is None else _watts(max_watts),
        precisions=tuple(dict.fromkeys(precisions)),
        arrivals=arrivals.value,
        by=by.value if by else None,
        fidelity_limits=fidelity.limits(),
    )
    costs = Costs() if costs_file is None else read_costs(Path(_named("--costs", costs_file)))
    runs = load_each(sources, Access(anonymous, instance_credentials))
    answer = PricedAdvice(choose(runs, need, costs), costs)
    if form is Format.JSON:
        print_json(advice_json(answer))
    else:
        print_document(advice_document(answer, explain=explain), markdown=form is Format.MARKDOWN)
    raise typer.Exit(0 if answer.advice.options else 1)


def _named(flag: str, text: str) -> str:
    if not text.strip():
        raise UserError(f"{flag} has no value.", "Give it a name.")
    return text


def _watts(text: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+) *(k?w)?", text.strip().lower())
    watts = float(match[1]) * (1000 if match[2] == "kw" else 1) if match else 0
    if not 0 < watts < math.inf:
        raise UserError(
            f"--max-watts cannot be {text[:80]!r}.",
            "Write a power above zero, such as 300, 300W or 1.5kW.",
        )
    return watts
