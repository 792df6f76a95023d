"""The check of int4 graphs, on the real runtimes and through the form."""

from dataclasses import replace
from functools import cache
from itertools import chain

import msgspec
import numpy as np
import pytest

from flopwatt import plugins
from flopwatt.backends.base import Unsupported
from flopwatt.core.measure.timing import call_once
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.results import blank
from flopwatt.forms.graph.form import form
from flopwatt.schema.run import Selection
from support.int4_faults import Faulty, doubled_scale, swapped_nibbles, zero_point_of_nine

# As long as Llama's longest rows, where one group weighs least.
N, K = 64, 14336
RUNTIMES = [
    ("torch", {}),
    *(
        (name, {"activations": a})
        for name in ("onnxruntime", "openvino")
        for a in ("float", "int8")
    ),
]
on_each = pytest.mark.parametrize(("name", "options"), RUNTIMES)


@cache
def planned(what="linear", **params):
    given = {name: (value,) for name, value in params.items()}
    (case,) = expand(Selection(what=what, precisions=("int4",), params=given)).cases
    return case, form.reference(case, 1)


@cache
def loaded(name):
    pytest.importorskip(name)
    backend = plugins.registered(plugins.BACKENDS)[name].load()
    return backend, Target(backend=name, device=backend.devices()[0])


def made(name, options, plan, fault=None, copies=1):
    (backend, target), (case, reference) = loaded(name), plan
    item = Item(case=case, target=target, options=options, copies=copies)
    assert form.refusal(item) is None
    ready = form.ready(item, Faulty(backend, fault) if fault else backend, 1, reference, False)
    calls = ready.prepare()
    try:
        return item, ready.proof, chain([next(calls)], calls)
    except Unsupported as refusal:
        if "VNNI" not in str(refusal):
            raise
        pytest.skip(str(refusal))


def checked(*how):
    _, proof, calls = made(*how)
    call = next(calls)
    return proof.check(call, call_once(call))


@on_each
def test_int4_is_ok_with_its_own_bytes_and_a_separate_fidelity(name, options):
    cold = {**options, "cache": "cold"}
    item, proof, calls = made(name, cold, planned(m=1, n=N, k=K), copies=2)
    call = next(calls)
    result = blank(item, proof.check(call, call_once(call)))
    assert (result.status, result.emulated, result.original) == ("ok", False, None), result.reason
    assert result.relative_error < 0.01 < 0.06 < result.fidelity.relative_l2 < 0.12
    assert 0.99 < result.fidelity.cosine < 0.999
    weights = N * K * result.ran.bits_per_weight / 8
    assert result.work.bytes - weights in (2 * (N + K), 4 * (N + K))
    # The probe leaves the call, and the copies made after it, with the job's own input.
    for each in (call, next(calls)):
        assert proof.check(each, call_once(each)).status == "ok"


@on_each
@pytest.mark.parametrize("fault", [swapped_nibbles, zero_point_of_nine])
def test_a_wrong_layout_is_wrong(name, options, fault):
    outcome = checked(name, options, planned(m=1, n=N, k=K), fault)
    assert outcome.status == "wrong" and outcome.relative_error > 0.1
    assert outcome.fidelity is None


@on_each
@pytest.mark.parametrize("m", [1, 5, 40])
def test_one_doubled_scale_is_wrong(name, options, m):
    outcome = checked(name, options, planned(m=m, n=N, k=K), doubled_scale(37, 301))
    assert outcome.status == "wrong"
    # In 16 or 8 bits the whole output is within its tolerance, and only the probe sees it.
    if outcome.ran.activations != "fp32":
        assert outcome.relative_error < outcome.tolerance
        assert "from row 37 of the weight" in outcome.reason


@on_each
def test_a_transformer_is_ok_and_wrong_with_a_wrong_zero_point(name, options):
    plan = planned("transformer", tokens=3, width=128, heads=4, kv_heads=2, mlp=256)
    honest = checked(name, options, plan)
    assert honest.status == "ok", honest.reason
    assert checked(name, options, plan, zero_point_of_nine).status == "wrong"


def test_int8_activations_that_are_reported_as_floats_are_wrong():
    _, proof, calls = made("onnxruntime", {"activations": "int8"}, planned(m=1, n=N, k=K))
    call = next(calls)
    hidden = msgspec.structs.replace(call.inspect(), activations="fp32")
    assert proof.check(call, call_once(call), hidden).status == "wrong"


def test_a_call_that_takes_up_no_inputs_is_judged_on_its_own_and_may_not_know_its_bytes():
    _, proof, calls = made("onnxruntime", {}, planned(m=1, n=N, k=K))
    call = next(calls)
    outputs = [np.array(output) for output in call.fetch(call_once(call))]
    ran = msgspec.structs.replace(call.inspect(), bits_per_weight=None)
    outcome = proof.check(replace(call, fetch=lambda _: outputs, feed=None), None, ran)
    assert (outcome.status, outcome.work.bytes) == ("ok", None)
