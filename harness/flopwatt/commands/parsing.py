"""Turns the text of a flag into its value, or says how to write it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import typer

from flopwatt.schema.errors import UserError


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


class ThreadCounts(tuple[int, ...]):
    """A class of its own, since Typer would read a tuple as several arguments."""

    __slots__ = ()


def thread_counts(text: str) -> ThreadCounts:
    return ThreadCounts(map(whole_number, str(text).split(",")))


def one_thread_count(text: str) -> int:
    if len(counts := set(thread_counts(text))) > 1:
        raise typer.BadParameter(
            "this command takes one count. Give one such as 4, or sweep them with `flopwatt run`."
        )
    return counts.pop()


def seconds(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    raise typer.BadParameter(f"{text[:80]!r} is not a number. Write seconds, such as 90 or 0.5.")


def parse_names(flag: str, values: Iterable[str] | None) -> tuple[str, ...]:
    """The names of a flag that may be repeated and comma-separated, each once."""
    return tuple(dict.fromkeys(name for value in values or () for name in _split(flag, value)))


def parse_params(
    values: Iterable[str] | None,
    flag: str = "-p",
    form: str = "NAME=VALUE, as in `-p m=512` or `-p m=64,128`",
) -> dict[str, tuple[str, ...]]:
    """Each parameter's values. Naming a parameter again adds to them."""
    sweeps: dict[str, list[str]] = {}
    for value in values or ():
        name, text = _assignment(flag, value, form)
        sweeps.setdefault(name, []).extend(_split(f"{flag} {name}", text))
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


def parse_relative_to(text: str) -> str:
    """`NAME=VALUE` as `Settings.relative_to` keeps it: split it at the first `=`."""
    form = "NAME=VALUE, as in `--relative-to impl=lib`"
    name, value = _assignment("--relative-to", text, form)
    if not value.strip():
        raise UserError(f"--relative-to {name} has no value.", f"Write {form}.")
    return f"{name}={value.strip()}"


def parse_max_drop(text: str | None) -> float | None:
    from flopwatt.schema.quantities import parse_fraction

    limit = None if text is None else parse_fraction(text, "--max-drop")
    if limit is not None and limit > 1:
        raise UserError("A rate cannot drop by over 100%.", "Try --max-drop 20%.")
    return limit


def parse_output(text: str | None) -> Path | None:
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
