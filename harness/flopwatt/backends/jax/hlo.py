"""Reads from a program's HLO text what it multiplies and exchanges, and in which precisions."""

import re
from collections.abc import Iterator

_NAMES = {"f16": "fp16", "f32": "fp32", "f64": "fp64", "f8e4m3fn": "fp8", "f8e4m3fnuz": "fp8"}
_NAMES |= {"s8": "int8", "s16": "int16", "s32": "int32"}
_DEFINITION = re.compile(r"^[ \t]*(?:ROOT )?%?([\w.-]+) = (\w+)\[", re.MULTILINE)
_CALL = re.compile(r" (dot|convolution|custom-call)\(%?([\w.-]+), %?([\w.-]+)[,)](.*)")
# The first two operands of these are the factors. ROCm's libraries go by the same names.
_LIBRARY = re.compile(r'custom_call_target="__(?:cublas\$|cudnn\$(?:conv|fmha))')
_ALGORITHM = re.compile(r"\balgorithm=dot_(?:any_)?([a-z]+\d+)")
_OPERAND_PRECISION = re.compile(r"\boperand_precision=\{(\w+),(\w+)\}")
# The type of the result, and the instruction. An asynchronous one is a pair of `start` and `done`.
_COLLECTIVE = re.compile(
    r" = \(*[a-z]+(\d+)\w*\[.*? "
    r"(all-reduce|all-gather|reduce-scatter|all-to-all|collective-(?:permute|broadcast))"
    r"(?:-start)?\("
)


def _products(hlo: str) -> Iterator[tuple[set[str], str]]:
    """The types of each product's factors, and its attributes. Its accumulator does not count."""
    types = dict(_DEFINITION.findall(hlo))
    for opcode, left, right, attributes in _CALL.findall(hlo):
        if opcode != "custom-call" or _LIBRARY.search(attributes):
            fed = (types[name] for name in (left, right) if name in types)
            yield {_NAMES.get(name, name) for name in fed}, attributes


def product_precisions(hlo: str) -> set[str]:
    """The element types that the matrix products and convolutions are fed."""
    return {precision for fed, _ in _products(hlo) for precision in fed}


def fp32_roundings(hlo: str, *, default: str, high: str) -> set[str]:
    """What products may round fp32 factors to, on a device that reads XLA's levels as given."""
    meanings, found = {"default": default, "high": high, "highest": "fp32"}, set()
    for fed, attributes in _products(hlo):
        if "fp32" not in fed:
            continue
        if algorithm := _ALGORITHM.search(attributes):
            found.add(_NAMES.get(algorithm[1], algorithm[1]))
        else:
            levels = _OPERAND_PRECISION.search(attributes)
            found |= {meanings[level] for level in (levels.groups() if levels else ["default"])}
    return found


def launches(hlo: str) -> int:
    """How many fusions and library calls a compiled GPU program makes at its top level."""
    entry = hlo.partition("\nENTRY ")[2].partition("\n}")[0]
    return sum(" fusion(" in line or bool(_LIBRARY.search(line)) for line in entry.splitlines())


def collectives(hlo: str) -> list[tuple[str, int]]:
    """Each instruction that exchanges data between devices, with the bits of its elements."""
    return [(instruction, int(bits)) for bits, instruction in _COLLECTIVE.findall(hlo)]
