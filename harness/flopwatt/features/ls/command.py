"""`flopwatt ls`."""

import sys
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING, Annotated

import typer

from flopwatt.commands.options import Format, FormatOption
from flopwatt.commands.parsing import parse_tags, positive_count
from flopwatt.commands.store_options import (
    AnonymousOption,
    InstanceCredentialsOption,
    store_or_default,
)
from flopwatt.schema.errors import UserError

if TYPE_CHECKING:
    from flopwatt.schema.run import Run
    from flopwatt.store.listing import RunStore
    from flopwatt.store.query import Found

# A run's commit takes a download, and a store may hold tens of thousands.
_MOST_DOWNLOADED = 20
_MOST_NAMED = 5


def ls(
    store: Annotated[
        str | None,
        typer.Argument(metavar="[STORE]", help="A store or a prefix. Default: FLOPWATT_STORE."),
    ] = None,
    suite: Annotated[str | None, typer.Option(metavar="NAME", help="Only this suite.")] = None,
    hardware: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only hardware whose name contains this.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="From this day or time on, in UTC.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="DATE", help="Up to and including this day or time.")
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=VALUE", help="Only runs with this tag, branch or commit. Downloads runs."
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "-n", "--limit", parser=positive_count, metavar="N", help="Only the latest N."
        ),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Read every object, and exit 1 if one is bad.")
    ] = False,
    commits: Annotated[
        bool,
        typer.Option("--commits", help="Show every run's commit and branch. Downloads runs."),
    ] = False,
    form: FormatOption = Format.TEXT,
    anonymous: AnonymousOption = False,
    instance_credentials: InstanceCredentialsOption = False,
) -> None:
    """List a store's runs, newest first.

    A terminal and JSON also get the commit and branch of the newest 20. --commits gives them
    for every run, and in a pipe.
    """
    from flopwatt.output.streams import is_terminal, say
    from flopwatt.store.bucket import Access
    from flopwatt.store.listing import is_object, open_run_store
    from flopwatt.store.query import Query, find

    for flag, value in (("--suite", suite), ("--hardware", hardware)):
        if value == "":
            raise UserError(f"{flag} has no value.", "Give it one, or leave it out.")
    query = Query(
        suite=suite,
        hardware=hardware,
        since=_moment("--since", since, time.min),
        until=_moment("--until", until, time.max),
        tags=parse_tags(tag),
        limit=limit,
        verify=verify,
    )
    if query.since and query.until and query.since > query.until:
        raise UserError("--since is later than --until.", "Swap them, or leave one out.")
    store = store_or_default(store)
    if is_object(store):
        raise UserError("That URL names one object.", "Name its store, or use `flopwatt show`.")
    run_store = open_run_store(store, Access(anonymous, instance_credentials))
    found = find(run_store, query)
    # Scripts take the run from the fifth field or from the last, so a pipe has no room for more.
    if commits or form is Format.JSON or is_terminal(sys.stdout):
        most = len(found.runs) if commits else _MOST_DOWNLOADED
        headers, lacking = _headers(run_store, found, most)
        _print(found, headers, form, commits=True)
        say(*lacking)
    else:
        _print(found, {}, form, commits=False)
        if found.runs:
            say("--commits adds each run's commit and branch.")
    _conclude(found, run_store.name, verify, filtered=query != Query(limit=limit, verify=verify))


def _moment(flag: str, text: str | None, of_day: time) -> datetime | None:
    if text is None:
        return None
    try:
        try:
            moment = datetime.combine(date.fromisoformat(text), of_day)
        except ValueError:
            moment = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(
            f"Cannot read {flag} {text!r}.", "Write 2026-12-25, or 2026-12-25T10:30."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _headers(store: "RunStore", found: "Found", most: int) -> tuple[dict[str, "Run"], list[str]]:
    """The newest runs without their results, by path, and why any are lacking.

    Finding bad objects is left to --verify.
    """
    from msgspec.structs import replace

    from flopwatt.schema.run import Run
    from flopwatt.schema.slim import SlimRun
    from flopwatt.store.bucket import StoreError

    headers = dict(found.headers)
    wanted = [entry for entry in found.runs[:most] if entry.path not in headers]
    try:
        for entry, run in store.read_all(wanted, SlimRun):
            if isinstance(run, Run):
                headers[entry.path] = replace(run, results=())
    except StoreError as error:
        # A key may allow listing and not reading.
        return headers, [f"Commits and branches are not shown: {error.cause}"]
    if all(entry.path in headers for entry in found.runs[most:]):
        return headers, []
    return headers, [f"Only the newest {most} show a commit and branch. --commits shows all."]


def _print(found: "Found", headers: dict[str, "Run"], form: Format, *, commits: bool) -> None:
    from flopwatt.features.ls.view import Listed, listed_markdown, listed_text
    from flopwatt.output.streams import print_data, print_json, say
    from flopwatt.output.units import abridged
    from flopwatt.series.revisions import branch_of, commit_of, revision_of

    runs = [
        Listed(
            started=key.started,
            suite=key.suite,
            hardware=key.hardware,
            id=key.id,
            bytes=entry.size,
            run=entry.name,
            downloaded=run is not None,
            commit=commit_of(run) if run else None,
            revision=revision_of(run) if run else None,
            branch=branch_of(run) if run else None,
            tune=run.is_tune if run else None,
        )
        for entry, run in ((entry, headers.get(entry.path)) for entry in found.runs)
        if (key := entry.key)
    ]
    if form is Format.JSON:
        print_json({"runs": runs, "problems": [problem._asdict() for problem in found.problems]})
    elif runs:
        print_data((listed_markdown if form is Format.MARKDOWN else listed_text)(runs, commits))
        if searches := [run.id for run in runs if run.tune]:
            say(
                f"Made by `flopwatt tune`, and never a baseline: {abridged(searches, _MOST_NAMED)}."
            )


def _conclude(found: "Found", name: str, verify: bool, *, filtered: bool) -> None:
    from flopwatt.output.streams import say
    from flopwatt.output.units import count

    say(*(f"{problem.kind}: {problem.cause}" for problem in found.problems))
    if not found.runs and filtered:
        say(f"No run in {name} passes the filters.")
    elif not found.runs:
        say(f"There are no runs in {name}. `flopwatt publish` adds them.")
    elif found.more:
        say(f"Stopped at --limit {len(found.runs)}.")
    if verify:
        say(f"Checked {count(found.checked, 'object')}: {len(found.problems):,} bad.")
        if found.problems:
            raise typer.Exit(1)
