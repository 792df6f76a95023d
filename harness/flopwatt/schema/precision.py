"""The precisions, and the names that people give them."""

from flopwatt.schema.errors import unknown

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp64", "int8", "fp8")
# With one that only a model's weights can have.
WITH_INT4 = (*PRECISIONS, "int4")
LANGUAGE_PRECISIONS = ("fp32", "fp16", "bf16", "int8", "int4")
# In place of a precision, for work that has none or does not declare it.
UNSTATED = "unstated"
# The values of the parameter `sparsity`.
DENSE, TWO_OF_FOUR = "none", "2:4"

# The bits that one value is stored in. tf32 is stored as fp32, and rounded as it is multiplied.
BITS = {
    "fp64": 64,
    "fp32": 32,
    "tf32": 32,
    "fp16": 16,
    "bf16": 16,
    "fp8": 8,
    "int32": 32,
    "int8": 8,
    "int4": 4,
}
# The precisions that are defined for a lone matrix product, each with that of its result.
PRODUCT_RESULTS = {"fp64": "fp64", "int8": "int32", "fp8": "bf16"}

# Every precision that a runtime may report, coarsest first.
_BY_ACCURACY = (
    *("int1", "int2", "int3", "int4", "fp4", "int5", "int6", "int8", "int16", "int32"),
    *("fp8", "bf16", "fp16", "tf32", "fp32", "fp64"),
)

_SPELLINGS = {
    "fp32": ("f32", "float32", "float", "single"),
    "tf32": ("tfloat32", "tensorfloat32"),
    "fp16": ("f16", "float16", "half"),
    "bf16": ("bfloat16",),
    "fp64": ("f64", "float64", "double"),
    "int8": ("i8", "s8", "qint8"),
    "int4": ("i4", "s4"),
    "fp8": ("f8", "float8", "e4m3", "f8e4m3", "fp8_e4m3", "float8_e4m3", "float8_e4m3fn"),
}
_NAMES = {other: name for name, others in _SPELLINGS.items() for other in (name, *others)}


def parse_precision(text: str, among: tuple[str, ...] = PRECISIONS) -> str:
    """The canonical name for a spelling such as `half`, `Float16` or `torch.float16`."""
    name = _NAMES.get(text.strip().lower().rpartition(".")[2])
    if name is None or name not in among:
        raise unknown("precision", text, among)
    return name


def is_coarser(precision: str, than: str) -> bool:
    """Whether `precision` keeps fewer digits. One that is unknown counts as the coarsest."""
    if precision == than:
        return False
    if precision not in _BY_ACCURACY:
        return True
    return _BY_ACCURACY.index(precision) < _BY_ACCURACY.index(than)


def multiplies_integers(precision: str) -> bool:
    """Whether both operands of its products are integers. In int4 only the weights are."""
    return PRODUCT_RESULTS.get(precision) == "int32"


def is_quantised(precision: str) -> bool:
    return precision.startswith("int") or precision in ("fp8", "fp4")
