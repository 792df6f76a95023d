"""Parameter values as people write them, and as a case id shows them."""

import json
import math
import re
from decimal import Decimal, InvalidOperation

from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError, unknown
from flopwatt.schema.result import Param

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# No runtime indexes beyond 64 bits, and converting `1e999999999` would take hours.
_INT_LIMIT = 2**63


def convert(parameter: Parameter, value: Param) -> Param:
    """`value` in the parameter's own type."""
    text = str(value).strip().lower()
    if parameter.choices:
        if text not in parameter.choices:
            raise unknown(parameter.name, text, parameter.choices)
        return text
    if parameter.type is str:
        return as_text(value)
    if parameter.type is bool:
        if text not in _TRUTH:
            raise _bad(parameter, value, "true or false")
        return _TRUTH[text]
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("nan")
    if parameter.type is float:
        if not number.is_finite() or math.isinf(float(number)):
            raise _bad(parameter, value, "a finite number, such as 0.5")
        return float(number)
    if not number.is_finite() or number != number.to_integral_value():
        raise _bad(parameter, value, "a whole number, such as 64")
    least = min(parameter.default, 1) if isinstance(parameter.default, int) else 1
    least = least if parameter.least is None else parameter.least
    if number < least:
        raise _bad(parameter, value, f"at least {least}")
    if number >= _INT_LIMIT:
        raise _bad(parameter, value, "below 2^63")
    return int(number)


def as_text(value: object) -> str:
    """A boolean is spelled as TOML spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def show(value: Param) -> str:
    """A value in a case id. Text that could be mistaken for the id's punctuation is quoted."""
    if isinstance(value, str):
        return value if re.fullmatch(r"[\w.+-]+", value) else json.dumps(value)
    return str(value).lower()


def _bad(parameter: Parameter, value: Param, wanted: str) -> UserError:
    given = repr(value) if isinstance(value, str) else show(value)
    return UserError(
        f"Parameter {parameter.name} cannot be {given[:80]}.",
        f"Each value of {parameter.name} must be {wanted}.",
    )
