"""Nodes' names and Slurm's host lists. `sinfo` cannot expand those: it drops unknown names."""

import itertools
import math
import re

from flopwatt.schema.errors import UserError

# Slurm's own limit on the nodes of a cluster.
MAX_NODES = 65536
# Leaves room for the endings within the 255 bytes of a file's name.
MAX_NAME = 200
# What is safe as a file's name and as an item of a host list.
_NAME = re.compile(rf"[A-Za-z0-9_][A-Za-z0-9_.+-]{{0,{MAX_NAME - 1}}}")
_ITEM = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def check_name(name: str) -> str:
    # `n1.soak` would share a file with the soak of `n1`.
    if not _NAME.fullmatch(name) or name.endswith(".soak"):
        raise UserError(
            f"{name[:80]!r} cannot be a node's name.",
            "Give --nodes names of letters, digits and _.+- as in n1,n2 or 'n[01-16]'.",
        )
    return name


def expand(hosts: str) -> list[str]:
    """The names in `a,n[01-03,7]`, each once."""
    items = _ITEM.findall(hosts)
    if not items or _ITEM.sub("", hosts).strip(","):
        raise _unreadable(hosts)
    names: list[str] = []
    for item in items:
        # Text and the contents of brackets alternate.
        pieces = re.split(r"[\[\]]", item.strip(" "))
        choices = [_numbers(p, hosts) if i % 2 else [p] for i, p in enumerate(pieces)]
        if len(names) + math.prod(map(len, choices)) > MAX_NODES:
            raise _too_many()
        names += (check_name("".join(parts)) for parts in itertools.product(*choices))
    return list(dict.fromkeys(names))


def natural_order(name: str) -> list[str | int]:
    """Puts n2 before n10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"([0-9]+)", name))]


def _numbers(ranges: str, hosts: str) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        match = _RANGE.fullmatch(text)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise _unreadable(hosts)
        if len(numbers) + len(span) > MAX_NODES:
            raise _too_many()
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def _unreadable(hosts: str) -> UserError:
    return UserError(
        f"Cannot read --nodes {hosts[:80]!r}.", "Write a host list, such as n1,n2 or 'n[01-16,20]'."
    )


def _too_many() -> UserError:
    return UserError(f"--nodes names over {MAX_NODES:,} nodes.", "Check its ranges.")
