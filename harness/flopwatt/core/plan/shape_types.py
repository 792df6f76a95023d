"""Which columns of a shape list give the operands' types, and how other tools spell a type."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from flopwatt.core.plan.shape_cells import heading_key, only_column
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.precision import PRECISIONS, parse_precision

_OR_OVERRIDE = "Or set all rows with --precision."

# These match headings without case, spaces or punctuation.
_TYPE = "(?:q?d|data|input|elem(?:ent)?)?(?:type|precision)"
_OPERANDS = {
    operand: re.compile(f"(?:{names}){_TYPE}|(?:{_TYPE}|element)(?:{names})")
    for operand, names in (("A", "a|x|lhs"), ("B", "b|w|rhs|weights?"))
}
_BOTH = re.compile(r"(?:in|input|ab)?(?:dtype|datatype|precision)|(?:in|input|ab)type")
_COMPUTE = re.compile(r"compute(?:type|precision)|opclass")
_ANY_TYPE = re.compile(r".*(?:type|precision).*|prec")
_NOT_OF_NUMBERS = re.compile(r"(?:layer|op|operation|lib|kernel|activation|gemm|model|gpu)type")
_TRANSPOSE = re.compile(r"(?:trans|transposed?|op|layout)[ab]|[ab](?:trans.*|t|layout)|t[ab]")
_TRANSPOSES = ("trans", "transpose", "layout")

# The wrapping of `CUDA_R_16F`, `rocblas_datatype_f16_r`, `c_xf32_r` and CUTLASS's `f16:column`.
_WRAPPED = re.compile(r"(?:(?:cuda|hip|(?:cu|hip|roc)blas(?:lt)?)_)?(?:datatype_|c_)?(.*?)(?:_r)?")
_VENDORS = {
    "fp32": ("r_32f", "compute_32f", "compute_32f_pedantic", "simt"),
    "tf32": ("xf32", "compute_32f_fast_tf32"),
    "fp16": ("r_16f",),
    "bf16": ("r_16bf", "r_16b"),
    "fp64": ("r_64f",),
    "int8": ("r_8i",),
    # FNUZ is the e4m3 of AMD's MI300.
    "fp8": ("r_8f_e4m3", "r_8f_e4m3_fnuz", "f8_fnuz", "fe4m3", "float8_e4m3fnuz"),
}
_NAMES = {spelling: name for name, spellings in _VENDORS.items() for spelling in spellings}
# Types that flopwatt cannot run, such as `int4`, `bf8_r`, `cf32:row` and `R_4F_E2M1`.
# A BLAS routine such as `rocblas_hgemm` names a type too, though not as a column of types does.
_OTHER_TYPE = re.compile(
    r"(?:\w+\.)?(?:(?:mx|nv|[bc])?(?:fp?|float)|nf|u?int|[isu])(?:4|6|8|16|32|64)(?:_[ce]\w*)?"
    r"|f?e\dm\d\w*|[rc]_\d+[a-z]\w*|(?:cublas|hipblas|cblas_)?[hdcz]gemm\w*"
)


@dataclass(frozen=True)
class TypeColumns:
    header: Sequence[str]
    operands: tuple[int, ...]
    # These can turn fp32 into tf32.
    compute: tuple[int, ...]

    def precision(self, cells: Sequence[str]) -> str | None:
        """A row's precision. None if its cells for the operands are empty."""
        found = {_parse(cell): at for at, cell in _filled(cells, self.operands)}
        if len(found) > 1:
            raise UserError(
                f"Its operands differ: {self._quoted(cells, *found.values())}.",
                f"gemm takes two operands of one type, so remove the row. {_OR_OVERRIDE}",
            )
        precision = next(iter(found), None)
        for at, cell in _filled(cells, self.compute if precision == "fp32" else ()):
            if (precision := _known(cell)) not in ("fp32", "tf32"):
                raise UserError(
                    f"Its operands are fp32, but {self._quoted(cells, at)}.",
                    f"Write the type that they are multiplied in, such as tf32. {_OR_OVERRIDE}",
                )
        return precision

    def _quoted(self, cells: Sequence[str], *columns: int) -> str:
        return " and ".join(f"{self.header[at]} is {cells[at][:40]!r}" for at in columns)


def find_types(header: Sequence[str], sample: Sequence[Sequence[str]]) -> TypeColumns:
    """`sample` is some rows: CUTLASS heads its types `A` and `B`, which could be anything."""
    keys = [heading_key(heading) for heading in header]
    operands = []
    for operand, pattern in _OPERANDS.items():
        found = [at for at, key in enumerate(keys) if pattern.fullmatch(key)] or [
            at for at, key in enumerate(keys) if key == operand.lower() and _has_types(sample, at)
        ]
        operands += only_column(header, found, f"the type of {operand}")
    if len(operands) < len(_OPERANDS):
        found = [at for at, key in enumerate(keys) if _BOTH.fullmatch(key)]
        # To the BLAS libraries, D is the output.
        if any(k == "ctype" or _COMPUTE.fullmatch(k) or _TRANSPOSE.fullmatch(k) for k in keys):
            found = [at for at in found if not _is_d(header[at])]
        found = [at for at in found if not _is_d(header[at])] or ([] if operands else found)
        operands += only_column(header, found, "dtype")
    compute = [at for at, key in enumerate(keys) if operands and _COMPUTE.fullmatch(key)]
    return TypeColumns(header, tuple(operands), tuple(compute))


def refuse_unread_types(
    header: Sequence[str], sample: Sequence[Sequence[str]], unread: Sequence[int]
) -> None:
    """For a list that gives no type of its operands: it may be fp32 only if it gives no other."""
    for at in unread:
        key = heading_key(header[at])
        named = _ANY_TYPE.fullmatch(key) and not _NOT_OF_NUMBERS.fullmatch(key)
        if (named and any(_column(sample, at))) or _has_types(sample, at):
            raise UserError(
                f"Column {at + 1} ({header[at][:40]!r}) gives a type, but no column is known to "
                "give the type of the operands.",
                f"Head the operands' type `dtype`, or `a_type` and `b_type`. {_OR_OVERRIDE}",
            )


def layout_columns(header: Sequence[str], sample: Sequence[Sequence[str]]) -> list[int]:
    """The columns that say how the operands are stored."""
    return [
        at
        for at, key in enumerate(map(heading_key, header))
        if _TRANSPOSE.fullmatch(key)
        or key in _TRANSPOSES
        or (key in ("a", "b") and any(":" in cell for cell in _column(sample, at)))
    ]


def _is_d(heading: str) -> bool:
    return bool(re.fullmatch(r"d[\W_]+type", heading.lower()))


def _filled(cells: Sequence[str], columns: Sequence[int]) -> Iterator[tuple[int, str]]:
    return ((at, cells[at]) for at in columns if at < len(cells) and cells[at])


def _column(sample: Sequence[Sequence[str]], at: int) -> Iterator[str]:
    return (cells[at] for cells in sample if at < len(cells))


def _has_types(sample: Sequence[Sequence[str]], at: int) -> bool:
    cells = set(_column(sample, at))
    return any(_known(cell) or _OTHER_TYPE.fullmatch(_bare(cell)) for cell in cells)


def _bare(cell: str) -> str:
    found = _WRAPPED.fullmatch(re.sub(r":(row|col|column|[nt])$", "", cell[:80].lower()))
    return found[1] if found else cell


@lru_cache(maxsize=256)
def _known(cell: str) -> str | None:
    bare = _bare(cell)
    with suppress(UserError):
        return _NAMES.get(bare.rpartition(".")[2]) or parse_precision(bare)
    return None


def _parse(cell: str) -> str:
    if precision := _known(cell):
        return precision
    error = unknown("precision", cell[:80], PRECISIONS)
    raise UserError(error.cause, f"{error.remedy} {_OR_OVERRIDE}")
