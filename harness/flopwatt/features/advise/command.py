"""`flopwatt advise`."""

import math
import re
from collections.abc import Mapping
from enum import StrEnum
from functools import partial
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
    context: typer.Context,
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
    rate: Annotated[
        str | None,
        typer.Option(
            metavar="R", help="Inferences a second, in all. Default: the most of one device."
        ),
    ] = None,
    p99: Annotated[
        str | None,
        typer.Option(
            "--p99", metavar="T", help="The limit on p99 latency, such as 33ms. --rate needs it."
        ),
    ] = None,
    token_time: Annotated[
        str | None,
        typer.Option(
            metavar="T", help="A language model's limit for each output token, such as 50ms."
        ),
    ] = None,
    first_token_time: Annotated[
        str | None,
        typer.Option(
            metavar="T", help="A language model's limit for its first token, such as 500ms."
        ),
    ] = None,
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
            help="What to rank by. Default: cost with --costs, or else energy, or else devices. "
            "With neither --costs nor --rate, the highest rate.",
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

    Without --rate, give the highest rate of each target.
    For a language model, give those for a million tokens, at the best batch within a limit on time.
    Exits 1 if nothing meets the limits.
    """
    from msgspec.structs import asdict

    from flopwatt.commands.sources import load_each
    from flopwatt.features.advise import choice, view
    from flopwatt.features.advise.names import is_language_model
    from flopwatt.features.advise.records import Need, Question
    from flopwatt.features.advise.tokens import choice as token_choice
    from flopwatt.features.advise.tokens import view as token_view
    from flopwatt.features.advise.tokens.records import TokenNeed
    from flopwatt.output.streams import print_document, print_json
    from flopwatt.schema.costs import Costs
    from flopwatt.schema.costs_file import read_costs
    from flopwatt.schema.precision import WITH_INT4, parse_precision
    from flopwatt.schema.quantities import parse_duration, parse_rate
    from flopwatt.store.bucket import Access

    def seconds(text: str | None, flag: str, example: str) -> float | None:
        return None if text is None else parse_duration(text, flag, example)

    precisions = (parse_precision(p, WITH_INT4) for p in parse_names("--precision", precision))
    workload = _named("--workload", workload).strip()
    rate_per_s = None if rate is None else parse_rate(rate, "--rate")
    p99_s = seconds(p99, "--p99", "33ms")
    token_s = seconds(token_time, "--token-time", "50ms")
    first_token_s = seconds(first_token_time, "--first-token-time", "500ms")
    question = Question(
        workload=workload,
        params=parse_params(param),
        max_watts=None if max_watts is None else _watts(max_watts),
        precisions=tuple(dict.fromkeys(precisions)),
        by=by.value if by else None,
        fidelity_limits=fidelity.limits(),
    )
    costs = Costs() if costs_file is None else read_costs(Path(_named("--costs", costs_file)))
    runs = load_each(sources, Access(anonymous, instance_credentials))
    if is_language_model([run for own in runs.values() for run in own], workload):
        evenly = arrivals is not ArrivalPattern.POISSON
        _refuse(
            {"--rate": rate, "--p99": p99, "--arrivals": evenly},
            f"{workload} is a language model, which is priced by the token on a busy device",
            "Limit its speed with --token-time 50ms or --first-token-time 500ms, or with neither.",
        )
        limits = TokenNeed(**asdict(question), token_s=token_s, first_token_s=first_token_s)
        tokens = token_choice.advise(runs, limits, costs)
        met, as_json = bool(tokens.options), partial(token_view.advice_json, tokens, costs)
        as_document = partial(token_view.advice_document, tokens, costs)
    else:
        _refuse(
            {"--token-time": token_time, "--first-token-time": first_token_time},
            f"These runs have no language model named {workload}",
            "Give --rate and --p99 instead.",
        )
        if rate_per_s is not None and p99_s is None:
            context.fail("Missing option '--p99'.")
        need = Need(**asdict(question), rate_per_s=rate_per_s, p99_s=p99_s, arrivals=arrivals.value)
        answer = view.PricedAdvice(choice.advise(runs, need, costs), costs)
        met, as_json = bool(answer.advice.options), partial(view.advice_json, answer)
        as_document = partial(view.advice_document, answer)
    if form is Format.JSON:
        print_json(as_json())
    else:
        print_document(as_document(explain=explain), markdown=form is Format.MARKDOWN)
    raise typer.Exit(0 if met else 1)


def _refuse(flags: Mapping[str, object], cause: str, remedy: str) -> None:
    if given := [flag for flag, value in flags.items() if value]:
        raise UserError(f"{cause}, so {' and '.join(given)} cannot be used.", remedy)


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
