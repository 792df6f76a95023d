import dataclasses

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from flopwatt import UserError
from flopwatt.core.plan.cases import expand
from flopwatt.core.runner import planning
from flopwatt.core.runner.request import Request
from flopwatt.features.run.plan_view import plan_time
from flopwatt.features.run.rivals import rivals
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.run import Selection

SWEEP = {"params": {"m": (8, 16)}, "precisions": ("fp32", "bf16"), "devices": ("cpu",)}


@pytest.fixture
def plan_versions(plan, monkeypatch):
    """Each size of a workload passes for a model, and its precisions for the versions."""

    def as_models(selection, *_):
        found = expand(selection)
        cases = [replace(c, original=c.id.replace(c.precision, "fp32")) for c in found.cases]
        return replace(found, cases=tuple(cases))

    monkeypatch.setattr(planning, "expand_selection", as_models)
    return plan


def test_the_versions_of_one_model_shape_and_cache_take_turns(plan_versions):
    groups = rivals(plan_versions("gemm", backends=("torch",), caches=("warm", "cold"), **SWEEP))
    assert [[item.case.precision for item in group] for group in groups] == [["fp32", "bf16"]] * 4
    assert all(len({(i.case.original, i.options.get("cache")) for i in g}) == 1 for g in groups)


def test_a_resumed_run_keeps_its_limits(plan_versions, tmp_path):
    limits = FidelityLimits(min_cosine=0.99)
    begun = plan_versions("gemm", {"fidelity_limits": limits}, **SWEEP)
    (path := tmp_path / "run.json").write_bytes(encode(begun.run))
    resumed = planning.make_plan(Request(selection=Selection(), resume=path))
    assert resumed.run.settings.fidelity_limits == limits
    other = FidelityLimits(min_cosine=0.9)
    with pytest.raises(UserError, match="Leave out the other options"):
        planning.make_plan(Request(selection=Selection(), resume=path, fidelity_limits=other))


def test_the_estimate_names_the_work_that_it_leaves_out(plan_versions):
    plain = plan_versions("gemm", backends=("torch",), **SWEEP)
    assert "plus" not in plan_time(plain)
    case = replace(plain.items[0].case, samples_file_digest="s")
    item = replace(plain.items[0], case=case, options={"conversion": "static"})
    assert " plus conversions and judging the samples" in plan_time(
        dataclasses.replace(plain, items=[item])
    )
