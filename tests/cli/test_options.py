import pytest

from flopwatt.commands.parsing import parse_names, parse_options, parse_params, parse_tags
from flopwatt.schema.errors import UserError


def test_names_repeat_and_split():
    assert parse_names("--backend", ["torch, jax,", "numpy", "jax"]) == ("torch", "jax", "numpy")
    assert parse_names("--backend", None) == ()


def test_naming_a_parameter_again_extends_its_sweep():
    assert parse_params(["m=64,128", " n = 8", "m=256,64"]) == {
        "m": ("64", "128", "256"),
        "n": ("8",),
    }


def test_only_repeating_an_option_sweeps_it():
    assert parse_options(["b.k=x=1,y", "b.k=z", "b.k=z"]) == {"b.k": ("x=1,y", "z")}


def test_a_tag_keeps_its_text():
    assert parse_tags(["note=a=b, c", "empty="]) == {"note": "a=b, c", "empty": ""}


@pytest.mark.parametrize(
    ("parse", "values", "cause"),
    [
        (parse_params, ["m"], "NAME=VALUE"),
        (parse_params, ["=1"], "NAME=VALUE"),
        (parse_params, ["m=,"], "-p m has no value"),
        (parse_options, ["torch.mode"], "BACKEND.KEY=VALUE"),
        (parse_tags, ["rack"], "KEY=VALUE"),
        (parse_tags, ["a=1", "a=2"], "two values"),
        (parse_tags, ["a=\udcff"], "not valid text"),
        (lambda values: parse_names("--device", values), [""], "--device has no value"),
    ],
)
def test_bad_values(parse, values, cause):
    with pytest.raises(UserError, match=cause):
        parse(values)
