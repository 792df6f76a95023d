"""Reads --setting, --apply and --undo. Nothing here runs a command."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from flopwatt.commands.parsing import parse_params
from flopwatt.schema.errors import UserError

_PLACE = "{}"
_EXAMPLE = (
    "--setting watts=300,700 --apply 'sudo nvidia-smi -i 0 -pl {}' "
    "--undo 'sudo nvidia-smi -i 0 -pl 700'"
)
_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
# What any result may be labelled with, whatever its backend.
_OWN_NAMES = "backend batch cache case conversion device instances kernel precision threads"
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>`$*\n]|(?<!\S)~")
_SHELLS = {"sh", "ash", "bash", "dash", "ksh", "zsh", "fish", "ssh"}


@dataclass(frozen=True, kw_only=True)
class Axis:
    """One --setting, with the words of its commands, which may hold secrets."""

    name: str
    values: tuple[str, ...]
    apply: tuple[str, ...] = field(repr=False)
    undo: tuple[str, ...] = field(repr=False)

    def command(self, value: str) -> tuple[str, ...]:
        return tuple(word.replace(_PLACE, value) for word in self.apply)

    @property
    def default(self) -> str:
        """The value that the gain is measured against: the one that --undo sets, or the last."""
        return next((v for v in self.values if self.command(v) == self.undo), self.values[-1])

    @property
    def notes(self) -> list[str]:
        restored = self.command(self.default) == self.undo
        why = "which --undo sets" if restored else "the last value given"
        notes = [f"The defaults are measured at {self.name}={self.default}, {why}."]
        if "sudo" in (Path(self.apply[0]).name, Path(self.undo[0]).name):
            notes.append(
                "sudo cannot ask for a password here. Run `sudo -v` first, or better, allow the "
                "commands with NOPASSWD, so that --undo still works once the password has expired."
            )
        return notes


@dataclass(frozen=True, kw_only=True)
class SettingOptions:
    """The options that let a search change the machine, through the user's own commands."""

    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--setting",
            metavar="NAME=V1,V2",
            help="One more thing to search, such as a power limit. Needs --apply and --undo.",
        ),
    ] = None
    apply: Annotated[
        list[str] | None,
        typer.Option(
            "--apply",
            metavar="COMMAND",
            help="Sets a --setting, with {} for the value. It runs with no shell.",
        ),
    ] = None
    undo: Annotated[
        list[str] | None,
        typer.Option(
            "--undo",
            metavar="COMMAND",
            help="Puts the machine back as it was, however the search ends.",
        ),
    ] = None

    def axes(self) -> tuple[Axis, ...]:
        """Each --setting, with the --apply and the --undo in the same position."""
        settings, applies, undos = self.setting or [], self.apply or [], self.undo or []
        if not settings and (applies or undos):
            flag = "--apply" if applies else "--undo"
            raise UserError(f"{flag} needs a --setting.", f"Write, for example: {_EXAMPLE}")
        for flag, commands in (("--apply", applies), ("--undo", undos)):
            if len(commands) != len(settings):
                raise UserError(
                    f"Each --setting needs one {flag}"
                    + (f": there are {len(commands)} for {len(settings)}." if commands else "."),
                    f"Write, for example: {_EXAMPLE}",
                )
        if settings and sys.platform == "win32":
            raise UserError(
                "--setting needs Linux or macOS, where --undo can outlive flopwatt.",
                "Set each value yourself, and tune once for each.",
            )
        axes = tuple(map(_axis, settings, applies, undos))
        if len({axis.name.lower() for axis in axes}) < len(axes):
            raise UserError("Two of --setting have one name.", "List the values as NAME=V1,V2.")
        refuse_clashes(axes, _OWN_NAMES.split())
        return axes


def refuse_clashes(axes: Iterable[Axis], names: Iterable[str]) -> None:
    """A value is kept among a result's options, where it must not pass for a real one."""
    taken = {name.lower() for name in names}
    for axis in axes:
        if axis.name.lower() in taken:
            raise UserError(
                f"--setting {axis.name} has the name of an option or a parameter of this search.",
                f"Choose another name, such as machine_{axis.name}.",
            )


def _axis(setting: str, apply: str, undo: str) -> Axis:
    form = "NAME=V1,V2, as in `--setting watts=300,500`"
    [(name, values)] = parse_params([setting], "--setting", form).items()
    if not _NAME.fullmatch(name):
        raise UserError(
            f"{name!r} cannot name a --setting.",
            "Begin with a letter, and use letters, digits, _ and -.",
        )
    if not all(map(str.isprintable, values)):
        raise UserError(f"A value of --setting {name} has a control character.", f"Write {form}.")
    axis = Axis(
        name=name, values=values, apply=_words("--apply", apply), undo=_words("--undo", undo)
    )
    filled = [word for word in axis.apply[1:] if _PLACE in word]
    if not filled:
        raise UserError(
            f"--apply has no {_PLACE} for the value of {name}.", f"Write, for example: {_EXAMPLE}"
        )
    if any(_PLACE in word for word in axis.undo):
        raise UserError(
            f"--undo has a {_PLACE}, but gets no value.",
            "Write the machine's usual value in its place.",
        )
    in_script = any(" " in word for word in filled) and _SHELLS & {Path(w).name for w in axis.apply}
    if in_script and any(shlex.quote(value) != value for value in values):
        raise UserError(
            f"--apply would have a shell read a value of {name} as code.",
            "Pass the value as an argument: sh -c 'echo \"$1\" > FILE' sh {}",
        )
    return axis


def _unescaped(quoted: re.Match[str]) -> str:
    """Within double quotes, a shell drops the backslash before $ and `, which shlex keeps."""
    if not quoted[0].startswith('"'):
        return quoted[0]
    return re.sub(r"\\(.)", lambda pair: pair[1] if pair[1] in "$`" else pair[0], quoted[0])


def _words(flag: str, command: str) -> tuple[str, ...]:
    try:
        words = tuple(shlex.split(_QUOTED.sub(_unescaped, command)))
    except ValueError:
        raise UserError(
            f"{flag} has an open quote, or ends in a backslash.", "Quote it as for a shell."
        ) from None
    if not words:
        raise UserError(f"{flag} is empty.", f"Write, for example: {_EXAMPLE}")
    if syntax := _SHELL_SYNTAX.search(_QUOTED.sub("_", command.strip())):
        raise UserError(
            f"{flag} has {syntax[0]!r}, but runs with no shell.",
            "Quote it if it is plain text. Otherwise name a script, or a shell: "
            "sh -c 'echo \"$1\" > FILE' sh {}",
        )
    if shutil.which(words[0]) is None:
        # A first word such as `PASSWORD=x` may be a secret, so it is not shown.
        program = words[0] if re.fullmatch(r"[\w./+{}-]+", words[0]) else "its first word"
        raise UserError(
            f"{flag} cannot run: {program} is not an executable program.",
            "Give a program that is on the PATH, or its path. To set a variable, begin with env.",
        )
    return words
