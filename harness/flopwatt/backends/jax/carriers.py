"""What carries the data between JAX's ranks: the library, and the link."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jaxlib.version

from flopwatt.backends import interfaces, nccl
from flopwatt.schema.result import NO_LINK

_JAXLIB = f"jaxlib {jaxlib.version.__version__}"
_CARD_LIBRARIES = {"cuda": "NCCL", "rocm": "RCCL"}


@dataclass(frozen=True)
class Carrier:
    library: str
    link: str | None


@cache
def _log() -> nccl.Log:
    return nccl.Log(os.environ)


def watch(kind: str) -> None:
    """Call it before the process's first exchange, and the functions below after that."""
    if kind in _CARD_LIBRARIES:
        _log()


def within_process(kind: str, handles: Sequence[Any]) -> Carrier:
    if kind == "cpu" or len(handles) == 1:
        return Carrier(f"XLA ({_JAXLIB})", NO_LINK)
    if kind in _CARD_LIBRARIES:
        return _by_nccl(kind, [_log().links(kind)])
    return Carrier(f"XLA ({_JAXLIB})", _between_tpus(handles) if kind == "tpu" else None)


def between_processes(kind: str, gather: Callable[[str], Sequence[str]]) -> Carrier:
    """`gather` takes this process's text, and returns every process's."""
    if kind == "cpu":
        return Carrier(f"gloo ({_JAXLIB})", interfaces.gloo_link(os.environ))
    everyone = gather("\n".join(_log().links(kind)))
    return _by_nccl(kind, [set(links.splitlines()) for links in everyone])


def _by_nccl(kind: str, links: Sequence[set[str]]) -> Carrier:
    library = " ".join(filter(None, (_CARD_LIBRARIES[kind], _log().version())))
    return Carrier(f"{library} ({_JAXLIB})", nccl.link_of(links))


def _between_tpus(handles: Sequence[Any]) -> str | None:
    """The coordinates are a chip's place in its slice's ICI mesh. Cores of one chip share them."""
    chips = {tuple(getattr(handle, "coords", ())) for handle in handles}
    slices = {getattr(handle, "slice_index", 0) for handle in handles}
    return "ICI" if len(chips) > 1 and len(slices) == 1 else None
