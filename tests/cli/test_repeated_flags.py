import pytest
import typer

from flopwatt.cli.app import app
from flopwatt.cli.repeated_flags import NotesRepeatedFlags
from support.records import timed
from support.saved import saved


def notes(capsys, command, *arguments):
    values = typer.main.get_command(app).commands[command].make_context(command, [*arguments])
    return values.params, " ".join(capsys.readouterr().err.split())


def test_the_last_value_is_used_and_the_note_stays_off_stdout(cli):
    run = saved("a.json", timed(), timed("jax"))
    flags = ("--baseline", "numpy", "--baseline=torch", "--baseline", "jax")
    assert cli.json("compare", run, *flags)[1]["baseline"] == 1
    assert "Using 'jax', and ignoring 'numpy', 'torch'." in cli("compare", run, *flags)[2]


def test_short_and_long_spellings_are_one_flag(capsys):
    values, err = notes(capsys, "run", "-oa", "--output", "b", "--threads", "1", "--threads", "2")
    assert (values["output"], values["threads"]) == ("b", (2,))
    assert "--output takes one value" in err and "--threads takes one value" in err


@pytest.mark.parametrize(
    "flags", ["--backend a --backend b", "--slow --slow", "-k a -k a", "-k -k", "--tag -k -k b"]
)
def test_no_note_where_nothing_is_ignored(capsys, flags):
    assert notes(capsys, "run", *flags.split())[1] == ""


def test_a_secret_in_a_url_is_not_repeated(capsys):
    err = notes(capsys, "run", "--store", "s3://key:secret@b", "--store", "s3://b?token=secret")[1]
    assert "--store" in err and "secret" not in err


def test_every_command_has_the_note():
    commands = typer.main.get_command(app).commands.values()
    assert all(isinstance(command, NotesRepeatedFlags) for command in commands)
