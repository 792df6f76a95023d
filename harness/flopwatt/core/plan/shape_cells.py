"""What the headings and the numbers of a shape list mean."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from flopwatt.schema.errors import UserError

DIMENSIONS = ("m", "n", "k")

# Headings without case, spaces or punctuation. If a file has several, the first here is used.
_HEADINGS = {
    **{d: (d, f"dim{d}", f"{d}dim", f"size{d}", f"{d}size", f"gemm{d}") for d in DIMENSIONS},
    "batch": ("batch", "batchsize", "batchcount", "batches", "bs", "b"),
    "name": ("name", "label", "layername", "layer"),
}
_ROLES = {heading: role for role, headings in _HEADINGS.items() for heading in headings}
_REMARK = re.compile(r"(?<=\w)\s*(\([^()]*\)|\[[^\[\]]*\])\s*$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Invisible, but part of the spelling inside Persian words and emoji.
_JOINERS = "\u200c\u200d"

_PLAIN = re.compile(r"([1-9]\d*)(?:\.0*|,0{1,2}|,0{4,})?")
_GROUPED = re.compile(r"([1-9]\d{0,2}(?P<mark>[,. '\u2019_])\d{3}(?:(?P=mark)\d{3})*)([.,]00?)?")
_SCIENTIFIC = re.compile(r"[1-9]\d*(?:[.,](?P<decimals>\d+))?e\+?(?P<exponent>\d{1,2})")
# Longer than any number that a program prints, and short enough to convert at once.
_MAX_DIGITS = 40


def tidy(cell: str) -> str:
    """On one line, without the invisible characters that come with pasted text."""
    if cell.isascii() and cell.isprintable():
        return " ".join(cell.split())
    kept = (c for c in _COLOUR.sub("", cell) if c.isprintable() or c.isspace() or c in _JOINERS)
    return unicodedata.normalize("NFC", " ".join("".join(kept).split()).strip(_JOINERS))


def without_counter(heading: str) -> str:
    """hipblaslt-bench starts each header with a count, as in `[0]:transA`."""
    return re.sub(r"^\[\d+\]:", "", heading)


def heading_key(heading: str) -> str:
    heading = without_counter(heading)
    text = _REMARK.sub("", unicodedata.normalize("NFKC", tidy(heading[:200])))
    return re.sub(r"[\s_.:#*'\"-]", "", text.lower())


def roles(header: Sequence[str]) -> set[str]:
    return {_ROLES[key] for key in map(heading_key, set(header)) if key in _ROLES}


def find_columns(header: Sequence[str]) -> dict[str, int]:
    """The position of each of m, n, k, batch and name that `header` has."""
    keys = [heading_key(heading) for heading in header]
    if "a" in keys:
        # If there is a column A, then B is a matrix and not the batch.
        keys = ["" if key == "b" else key for key in keys]
    columns = {}
    for role, headings in _HEADINGS.items():
        found = [at for heading in headings for at, key in enumerate(keys) if key == heading]
        if found:
            columns[role] = found[0] if role == "name" else only_column(header, found, role)[0]
    return columns


def only_column(header: Sequence[str], found: list[int], role: str) -> list[int]:
    """`found`, unless it has more than one column."""
    if len(found) > 1:
        both = " and ".join(f"{at + 1} ({tidy(header[at])!r})" for at in sorted(found)[:2])
        raise UserError(f"Columns {both} could both be {role}.", "Rename or remove one.")
    return found


def parse_size(cell: str, column: str, *, decimal_comma: bool) -> int:
    """A whole number of at least 1. With `decimal_comma`, the file may write 8.0 as `8,0`."""
    text = unicodedata.normalize("NFKC", cell).lower()
    # A spreadsheet's ways to keep a number as text, and a sign.
    text = re.sub(r"""^="(.*)"$|^['+]""", r"\1", text)
    if not text:
        raise UserError(f"{column} is empty.", "Fill it in, or remove the row.")
    shown = f"{column} is {cell[:_MAX_DIGITS]!r}"
    if len(text) <= _MAX_DIGITS:
        if grouped := _GROUPED.fullmatch(text):
            digits = text[: grouped.end(1)].replace(grouped["mark"], "")
            could_be_decimal = grouped["mark"] == "." or (decimal_comma and text.endswith(",000"))
            if could_be_decimal and text.count(grouped["mark"]) == 1 and not grouped[3]:
                raise UserError(
                    f"{shown}, which is {digits} or {text.replace(',', '.')} by locale.",
                    "Save the sizes as plain digits, with no thousands mark and no decimals.",
                )
            return int(digits)
        if plain := _PLAIN.fullmatch(text):
            return int(plain[1])
        if scientific := _SCIENTIFIC.fullmatch(text):
            # A spreadsheet saves 152710 as 1.53E+05 if it shows it so.
            if 0 < len(scientific["decimals"] or "") < int(scientific["exponent"]):
                raise UserError(
                    f"{shown}, which may have been rounded.", "Save it with all of its digits."
                )
            number = Decimal(text.replace(",", "."))
            if number == number.to_integral_value():
                return int(number)
    if re.fullmatch(r"0\d\d", text):
        raise UserError(
            f"{shown}, which looks like the end of a number that a comma has split.",
            "Write sizes as plain digits, with no leading zero: 1024.",
        )
    raise UserError(f"{shown}, not a whole number of at least 1.", "Write it in digits: 1024.")
