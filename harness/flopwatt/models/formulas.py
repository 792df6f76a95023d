"""Dimensions that exporters name as arithmetic on others, such as `past + sequence`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

# Far above any exporter's, and too short to nest past Python's limits.
_MAX_LENGTH = 300
_MAX_POWER, _MAX_SIZE = 8, 2**63


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1 or abs(exponent) > _MAX_POWER:
        raise ValueError("the power is too large, or is a root")
    return base ** int(exponent)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
}
# As SymPy and PyTorch print them, in lower case.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("floor", "floortoint"), math.floor),
    **dict.fromkeys(("ceil", "ceiling", "ceiltoint"), math.ceil),
    **dict.fromkeys(("mod", "pythonmod"), operator.mod),
    "floordiv": operator.floordiv,
    "inttruediv": operator.truediv,
    "min": min,
    "max": max,
}


def names_in(text: str) -> set[str] | None:
    """The names that a formula uses. None if the text is a plain name, or cannot be parsed."""
    if len(text) > _MAX_LENGTH or text.isidentifier():
        return None
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except (SyntaxError, ValueError):
        return None
    if not isinstance(nodes[1], ast.BinOp | ast.Call):
        return None
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def size_of(text: str, sizes: Mapping[str, int]) -> int:
    """Raises `ValueError` with the reason. The text is only parsed, and never run."""
    try:
        size = _value(ast.parse(text, mode="eval").body, sizes)
    except ZeroDivisionError:
        raise ValueError("it divides by zero") from None
    except TypeError:
        raise ValueError("a function has the wrong number of arguments") from None
    if size.denominator != 1 or size < 0:
        raise ValueError(f"it comes to {float(size):g}")
    return int(size)


def _value(node: ast.expr, sizes: Mapping[str, int]) -> Fraction:
    match node:
        case ast.Constant(value=int() | float() as number) if abs(number) < _MAX_SIZE:
            return Fraction(number if isinstance(number, int) else str(number))
        case ast.Name(id=name):
            return Fraction(sizes[name])
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            apply, operands = _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            apply, operands = _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
            apply, operands = _FUNCTIONS[name], arguments
        case _:
            raise ValueError(f"`{ast.unparse(node)}` is not arithmetic that flopwatt knows")
    value = Fraction(apply(*(_value(each, sizes) for each in operands)))
    if max(abs(value.numerator), value.denominator) >= _MAX_SIZE:
        raise ValueError("it is too large")
    return value
