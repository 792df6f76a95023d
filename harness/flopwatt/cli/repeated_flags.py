"""A flag that takes one value keeps the last one given. This says which values were ignored."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption


class NotesRepeatedFlags(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = list(args)  # parsing empties the list
        rest = super().parse_args(ctx, args)
        single = [
            option
            for option in self.params
            if isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
        ]
        # The same parser again, but collecting, so that `--flag=x`, `-kx` and `--` read alike.
        collector = copy(self)
        collector.params = [_collecting(p) if p in single else p for p in self.params]
        given, _, _ = collector.make_parser(ctx).parse_args(typed)
        for option in single:
            *earlier, last = given.get(option.name or "", [""])
            if ignored := [value for value in dict.fromkeys(earlier) if value != last]:
                from flopwatt.output.streams import say

                say(
                    f"Note: {max(option.opts, key=len)} takes one value. Using {_shown(last)}, "
                    f"and ignoring {', '.join(map(_shown, ignored))}."
                )
        return rest


def _collecting(option: Any) -> Any:
    option = copy(option)
    option.multiple = True
    return option


def _shown(value: str) -> str:
    """A URL with a user or a query may hold a secret, which must not reach a CI log."""
    scheme, marker, rest = value.partition("://")
    return repr(f"{scheme}{marker}..." if "@" in rest or "?" in rest else value)
