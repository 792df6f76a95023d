"""The table of commands. They import what they need when they run, to keep --help quick."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from flopwatt import __version__
from flopwatt.cli.memory_limit import memory_limit_explained
from flopwatt.cli.repeated_flags import NotesRepeatedFlags
from flopwatt.cli.standard_streams import guarded_streams
from flopwatt.features.ab import command as ab
from flopwatt.features.advise import command as advise
from flopwatt.features.cache import command as cache
from flopwatt.features.compare import command as compare
from flopwatt.features.diff import command as diff
from flopwatt.features.export import command as export
from flopwatt.features.fleet import command as fleet
from flopwatt.features.inventory import command as inventory
from flopwatt.features.load import command as load
from flopwatt.features.ls import command as ls
from flopwatt.features.outliers import command as outliers
from flopwatt.features.publish import command as publish
from flopwatt.features.report import command as report
from flopwatt.features.run import command as run
from flopwatt.features.show import command as show
from flopwatt.features.soak import command as soak
from flopwatt.features.tune import command as tune
from flopwatt.schema.errors import UserError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            # Pydantic puts this before Typer's own sentence about a bad choice.
            error.message = error.message.removeprefix("Value error, ")
            raise


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 fine, 1 a case or a gate failed or a store refused, "
    "2 bad input or usage, 130 interrupted.",
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "soak": soak.soak,
    "load": load.load,
    "tune": tune.tune,
    "fleet": fleet.fleet,
    "devices": inventory.devices,
    "list": inventory.listing,
    "cache": cache.cache,
    "show": show.show,
    "diff": diff.diff,
    "ab": ab.ab,
    "compare": compare.compare,
    "outliers": outliers.outliers,
    "advise": advise.advise,
    "export": export.export,
    "ls": ls.ls,
    "publish": publish.publish,
    "report": report.report,
}
for _name, _command in _COMMANDS.items():
    app.command(_name, cls=NotesRepeatedFlags)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"flopwatt {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Measure the same verified work on every installed runtime.

    Start with `flopwatt run`, which takes about two minutes.
    """
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def run_command(arguments: Sequence[str] | None) -> None:
    try:
        with guarded_streams(), memory_limit_explained():
            typer.main.get_command(app).main(arguments, prog_name="flopwatt")
    except UserError as error:
        from flopwatt.output.streams import say

        say(*f"Error: {error}".split("\n"))
        raise SystemExit(error.status) from None
