import dataclasses

import pytest
from msgspec.structs import replace

from flopwatt.core.plan.cases import expand
from flopwatt.features.run.rivals import rivals
from flopwatt.features.run.weight_forms import baseline_notes, weight_forms
from flopwatt.schema.run import Selection

CPU = {"devices": ("cpu",), "backends": ("numpy", "torch"), "precisions": ("fp32", "int8")}


def precisions_in_turns(made):
    """As if the made-up CPU had int8."""
    items = tuple(replace(item, skip=None) for item in made.items)
    asked = rivals(dataclasses.replace(made, items=items))
    return [sorted({item.case.precision for item in group}) for group in asked]


def test_the_forms_of_one_shape_take_turns(plan):
    params = {"m": (8, 16), "n": (64,), "k": (64,)}
    assert precisions_in_turns(plan("linear", params=params, **CPU)) == [["fp32", "int8"]] * 2
    assert precisions_in_turns(plan("gemm", params=params, **CPU)) == [["fp32"], ["int8"]] * 2


def test_a_form_too_large_for_turns_leaves_the_others_theirs(plan):
    made = plan("linear", params={"k": (14336,)}, **CPU)
    assert precisions_in_turns(made) == [["fp32"], ["int8"]]


def test_more_forms_take_turns_than_versions_of_a_model_would(plan, monkeypatch):
    monkeypatch.setattr("flopwatt.features.run.rivals._MOST_JOINED", 1)
    assert precisions_in_turns(plan("linear", **CPU)) == [["fp32", "int8"]]


@pytest.mark.parametrize(
    ("m", "side", "precision", "measured"),
    [(1, 4096, "fp32", True), (512, 4096, "int4", True), (512, 4096, "fp32", False)]
    + [(1, 2048, precision, False) for precision in ("fp32", "int4")],
)
def test_roofs_are_measured_only_for_large_weights_that_set_none(m, side, precision, measured):
    params = {"m": (m,), "n": (side,), "k": (side,)}
    found = expand(Selection(what="linear", params=params, precisions=(precision,)))
    assert bool(found.roof_cases) == measured


@pytest.mark.parametrize(("floats", "warned"), [(("bf16",), True), (("bf16", "fp32"), False)])
def test_a_baseline_that_would_be_emulated_is_named_beforehand(plan, floats, warned):
    made = plan("linear", **CPU | {"precisions": (*floats, "int8")})
    notes = baseline_notes(replace(item, skip=None) for item in made.items)
    assert [note.partition(",")[0] for note in notes] == ["This CPU emulates bf16"] * warned


def test_each_narrow_form_of_the_llm_suite_has_dense_floats_beside_it(plan):
    items = [replace(item, skip=None) for item in plan("llm").items]
    found = set()
    for target in ("torch:cpu", "torch:cuda:0"):
        for own in weight_forms(item for item in items if item.target.name == target):
            forms = {(item.case.precision, item.case.work.sparsity) for item in own}
            assert ("bf16", None) in forms
            assert {item.options.get("cache") for item in own} == {"cold"}
            found |= forms
    assert {("int4", None), ("int8", None), ("fp8", None), ("bf16", "2:4")} < found


def test_the_llm_suite_asks_for_both_kinds_of_activations_on_a_cpu():
    cases = [case for case in expand(Selection(what="llm")).cases if case.precision == "int4"]
    uses = [use for case in cases for use in case.uses if use.where.device == "cpu"]
    assert {use.options["onnxruntime.activations"] for use in uses} == {("float", "int8")}
