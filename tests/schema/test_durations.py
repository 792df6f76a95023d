import pytest

from flopwatt.schema.errors import UserError
from flopwatt.schema.quantities import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("33ms", 0.033),
        ("0.033s", 0.033),
        ("33 ms", 0.033),
        ("3.3e-2s", 0.033),
        ("250µs", 0.00025),
        ("10m", 600),
        ("1h 30min", 5400),
        (" 24H ", 86400),
    ],
)
def test_a_time_is_read_in_any_unit(text, seconds):
    assert parse_duration(text, "--p99", "33ms") == seconds


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("33", "has no unit"),
        ("0.033", "has no unit"),
        ("0s", "above zero"),
        ("1e999s", "finite"),
        *((text, "cannot be") for text in ("", "ms", "-5ms", "nan s", "5 weeks", "1h30", "1,5s")),
    ],
)
def test_anything_else_is_refused_with_the_reason(text, reason):
    with pytest.raises(UserError, match=reason):
        parse_duration(text, "--p99", "33ms")


def test_zero_needs_no_unit_where_it_is_allowed():
    assert parse_duration("0", "--max-wait", "5ms", zero=True) == 0
    assert parse_duration("0ms", "--max-wait", "5ms", zero=True) == 0
