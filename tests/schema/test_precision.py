import pytest

from flopwatt.schema.errors import UserError
from flopwatt.schema.precision import WITH_INT4, is_coarser, multiplies_integers, parse_precision


@pytest.mark.parametrize(
    ("text", "name"),
    [("FP32", "fp32"), (" half ", "fp16"), ("torch.float16", "fp16"), ("BFloat16", "bf16")],
)
def test_spellings(text, name):
    assert parse_precision(text) == name


@pytest.mark.parametrize("text", ["fp61", "", "quad"])
def test_an_unknown_precision_lists_the_choices(text):
    with pytest.raises(UserError, match="fp32, tf32, fp16, bf16"):
        parse_precision(text)


def test_only_int8_multiplies_integers():
    assert list(filter(multiplies_integers, (*WITH_INT4, "unstated"))) == ["int8"]


def test_order_of_accuracy():
    assert is_coarser("bf16", "fp16")
    assert is_coarser("tf32", "fp32")
    assert is_coarser("int4", "bf16")
    assert not is_coarser("fp32", "fp32")
    assert not is_coarser("fp32", "fp16")
