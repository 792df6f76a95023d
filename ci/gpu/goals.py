"""The lines that a check prints, which are all that main.py judges it by.

An absent figure is NaN, which meets no goal. Its line gives the reason.
"""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pairs import report

from flopwatt import Unsupported

MET, MISSED = "met", "MISSED"
# The check itself went wrong. Unlike a missed goal, this fails a trial too.
BROKE = "BROKE"
END = "end of the check"


def one_line(text: object) -> str:
    return " ".join(str(text).split())


def at_most(name: str, value: float | None, limit: float, note: object = "") -> None:
    report(name, figure(value), limit, one_line(note))


def at_least(name: str, value: float | None, limit: float, note: object = "") -> None:
    report(name, figure(value), limit, one_line(note), least=True)


def holds(name: str, fact: bool, note: object = "") -> None:
    at_least(name, fact, 1, note)


def broke(name: str, reason: object) -> None:
    print(f"{BROKE}  {name}: {one_line(reason)}", flush=True)


def figure(value: float | None) -> float:
    return math.nan if value is None else value


def quotient(above: float | None, below: float | None) -> float:
    return figure(above) / below if below else math.nan


def gap(ours: float | None, theirs: float | None) -> float:
    return abs(quotient(ours, theirs) - 1)


@contextmanager
def attempt(name: str) -> Iterator[None]:
    """Whatever is raised inside costs only these figures."""
    try:
        yield
    except Unsupported as refusal:
        holds(f"{name}: is supported", False, refusal)
    except Exception as error:
        traceback.print_exc()
        broke(name, f"{type(error).__name__}: {str(error)[:400]}")


def conclude(main: Callable[[], None]) -> None:
    main()
    print(END, flush=True)
