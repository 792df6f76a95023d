"""The one error type for problems that the user can fix."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Bad input or usage. Commands print the cause and the remedy, and exit 2."""

    status = 2

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


def unknown(what: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that is not one of `known`, with the nearest one as a hint."""
    choices = list(dict.fromkeys(known))
    near = difflib.get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {near[0]!r}? " if near else ""
    listing = f"Choose from: {', '.join(choices)}." if choices else "Leave it out: there are none."
    return UserError(f"Unknown {what} {name!r}.", hint + listing)


def abridged(names: Sequence[str], most: int) -> str:
    """The first `most` names, and a count of the rest."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"
