"""Quantities as people write them."""

import math
import re
from decimal import Decimal

from flopwatt.schema.errors import UserError

_SECONDS = {"us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0}
_SECONDS |= {"m": 60.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_PART = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,3})? *([a-zµμ]+) *")
_RATE = re.compile(
    r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,3})?) *(k)? *(?:/ *s(?:ec)?|[frq]ps|hz)?"
)
_SIZE = re.compile(r"([0-9][0-9_]*\.?[0-9]*(?:e\+?[0-9]{1,2})?) *(?:b|([kmgt])(ib|b)?)?")


def parse_fraction(value: object, what: str = "The threshold") -> float:
    """`5%` or `0.05`. A bare number of 1 or more could mean either, and is refused."""
    text = str(value).strip()
    percent = text.endswith("%")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 < number < (math.inf if percent else 1):
        raise UserError(
            f"{what} cannot be {text[:80]!r}.",
            "Write a percentage above zero, such as 5%, or a fraction below 1, such as 0.05.",
        )
    return number / 100 if percent else number


def parse_duration(value: str, what: str, example: str, *, zero: bool = False) -> float:
    """Seconds, from `33ms`, `0.033 s` or `1h30m`. A bare number could mean any unit."""
    text = value.strip().lower()[:80]
    remedy = f"Write a time such as {example}. The units are us, ms, s, m, h and d."
    if zero and text == "0":
        return 0.0
    if re.fullmatch(r"[0-9.]*[0-9][0-9.]*", text):
        raise UserError(f"{what} {text} has no unit.", remedy)
    parts = _PART.findall(text)
    if (
        len(text) == 80
        or not parts
        or _PART.sub("", text)
        or any(p[2] not in _SECONDS for p in parts)
    ):
        raise UserError(f"{what} cannot be {value[:80]!r}.", remedy)
    # Rounded to 12 digits, so that 33ms and 0.033s are the same float.
    seconds = float(f"{sum(float(n + e) * _SECONDS[unit] for n, e, unit in parts):.12g}")
    if seconds == math.inf or not (seconds or zero):
        raise UserError(f"{what} must be a finite time above zero, not {text}.", remedy)
    return seconds


def parse_rate(text: str, what: str) -> float:
    """Requests a second, from `300`, `300/s`, `30fps` or `30k`."""
    shown = text.strip()[:80]
    remedy = "Write requests a second, such as 300, 300/s, 30fps or 30k."
    found = _RATE.fullmatch(shown.lower())
    if found is None or len(shown) == 80:
        raise UserError(
            f"{what} cannot be {shown!r}: that is not a number of requests per second.", remedy
        )
    # Rounded to 12 digits, so that 1.1k and 1100 are the same float.
    rate = float(f"{float(found[1]) * (1000 if found[2] else 1):.12g}")
    if not 0 < rate < math.inf:
        raise UserError(f"{what} must be a finite rate above zero, not {shown}.", remedy)
    return rate


def parse_size(text: str, what: str) -> int:
    """Bytes, from `1024`, `4MiB` or `4MB`. `4M` is `4MiB`, as it is in nccl-tests."""
    shown = text.strip()[:80]
    if found := _SIZE.fullmatch(shown.lower()):
        power = " kmgt".index(found[2] or " ")
        size = Decimal(found[1].replace("_", "")) * (1000 if found[3] == "b" else 1024) ** power
        if 1 <= size < 2**63 and size == int(size):
            return int(size)
    raise UserError(
        f"{what} cannot be {shown!r}.",
        "Write a whole number of bytes above zero, such as 1024, 64KiB, 4MiB or 1GB.",
    )
