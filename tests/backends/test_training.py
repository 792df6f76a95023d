"""Training steps on the real runtimes, and the float64 gradients that they are judged by."""

from dataclasses import replace

import numpy as np
import pytest

from flopwatt import Builder
from flopwatt.backends.autograd import float64_step
from flopwatt.backends.base import CPU
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.setup import evaluate, ready
from flopwatt.forms.training.gradients import StepReference, sample
from flopwatt.graph import training
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection
from support.vocabulary import GRAPHS

torch = pytest.importorskip("torch")
pytest.importorskip("jax")

NETWORK = """
from flopwatt import workload

@workload
def net(g):
    x = g.input("x", (2, 3, 8, 8))
    x = g.conv2d(x, g.weight("first", (4, 3, 3, 3), std=0.3), g.weight("bias", (4,)), padding=1)
    x = g.max_pool(g.relu(x), kernel=2, stride=2)
    x = g.conv2d(x, g.weight("second", (64, 4, 3, 3), std=0.2), padding=1)
    side = g.sigmoid(g.input("untrained", (3,)))
    return [side, x, g.linear(g.global_avg_pool(x), g.weight("last", (512, 64), std=0.1))]
"""


def data_of(graph):
    return generate(training.with_cotangents(graph), "fp32")


@pytest.fixture
def prepare(tmp_path):
    """A user's network as a worker makes it ready: its proof, and its calls."""

    def make(backend, precision="fp32", source=NETWORK, **item):
        (file := tmp_path / "net.py").write_text(source)
        selection = Selection(what=str(file), params={"step": ("train",)}, precisions=(precision,))
        [case] = expand(selection).cases
        target = Target(backend=backend, device=CPU)
        made = ready(Item(case=case, target=target, **item), 1, evaluate(case, 1))
        return made.proof, *made.prepare()

    return make


@pytest.mark.parametrize("name", GRAPHS)
def test_float64_autograd_agrees_with_numpy_forward_and_by_differences(name):
    graph = GRAPHS[name]
    data = {tensor: value.astype(np.float64) for tensor, value in data_of(graph).items()}
    results = float64_step(graph, data, 1)
    count = len(graph.outputs)
    assert reference(graph, data).error(results[:count]) < 1e-12
    random = np.random.default_rng(0)
    turn = {s.tensor: random.standard_normal(s.tensor.shape) for s in training.trained(graph)}

    def loss(step):
        moved = data | {tensor: data[tensor] + step * way for tensor, way in turn.items()}
        outputs = dict(zip(graph.outputs, reference(graph, moved).outputs, strict=True))
        pairs = zip(training.seeded(graph), training.cotangents(graph), strict=True)
        return sum((outputs[t].values * data[source.tensor]).sum() for t, source in pairs)

    slope = sum((g * way).sum() for g, way in zip(results[count:], turn.values(), strict=True))
    assert slope == pytest.approx((loss(1e-7) - loss(-1e-7)) / 2e-7, rel=1e-5)


@pytest.mark.parametrize(
    "name", ["several_outputs", "transformer_block", "layernorm", "attention_grouped_causal"]
)
def test_jax_gives_the_same_reference_where_torch_is_absent(name):
    graph, data = GRAPHS[name], data_of(GRAPHS[name])
    by_jax = float64_step(graph, data, 1, runtimes=("absent", "jax"))
    assert reference(graph, data).error(by_jax[: len(graph.outputs)]) < 1e-12
    for ours, theirs in zip(by_jax, float64_step(graph, data, 1), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_step_passes_and_repeats_itself_on_every_copy(prepare, backend, precision):
    proof, *calls = prepare(backend, precision, options={"cache": "cold"}, copies=2)
    outcomes = [proof.check(call, call.run()) for call in calls * 2]
    assert [outcome.status for outcome in outcomes] == [Status.OK] * 4
    [error] = {outcome.relative_error for outcome in outcomes}
    assert 0 < error < outcomes[0].tolerance


def test_a_fault_in_torchs_backward_pass_is_caught(prepare, monkeypatch):
    from flopwatt.backends.torch import lowering

    def leaks_backward(x):
        return torch.relu(x).detach() + x - x.detach()

    faulty = lowering.OPS | {"relu": lambda *_: leaks_backward}
    monkeypatch.setattr(lowering, "OPS", faulty)
    proof, call = prepare("torch")
    outcome = proof.check(call, call.run())
    assert outcome.status == Status.WRONG
    assert outcome.reason.startswith(("the gradient of first", "the gradient of bias"))


def test_a_fault_in_jaxs_backward_pass_is_caught(prepare, monkeypatch):
    import jax

    from flopwatt.backends.jax.ops import OPS

    monkeypatch.setitem(OPS, "relu", lambda x: jax.lax.stop_gradient(jax.nn.relu(x)))
    proof, call = prepare("jax")
    outcome = proof.check(call, call.run())
    assert (outcome.status, outcome.relative_error) == (Status.WRONG, 1.0)


@pytest.mark.parametrize(
    ("precision", "index", "fault", "reason"),
    [
        ("fp32", 4, lambda g: g * 1.1, "the gradient of bias (2 of 4, shape (4,)) has a relative"),
        ("bf16", 4, lambda g: g * 2, "the gradient of bias"),
        ("bf16", 3, lambda g: g * 0, "the gradient of first"),
        ("fp32", 6, lambda g: g * np.nan, "holds NaN or infinity"),
        ("fp32", 6, lambda g: g.T, "has the shape (64, 512)"),
        ("fp32", 1, lambda output: output * 1.001, "relative error 1.0e-03 is over"),
    ],
)
def test_one_faulty_tensor_is_not_drowned_by_the_rest(prepare, precision, index, fault, reason):
    proof, call = prepare("torch", precision)
    results = list(call.fetch(call.run()))
    results[index] = fault(results[index])
    outcome = proof.check(replace(call, fetch=lambda _: results), None)
    assert outcome.status == Status.WRONG
    assert reason in outcome.reason


def test_a_forward_pass_alone_is_wrong(prepare):
    proof, call = prepare("torch")
    outcome = proof.judge(call.inspect(), call.fetch(call.run())[:3])
    assert (outcome.status, outcome.reason) == (Status.WRONG, "expected 4 gradient(s), but got 0")


def test_the_gradients_of_a_sum_are_written_and_not_viewed(prepare):
    source = "from flopwatt import workload\n@workload\ndef total(g):\n"
    source += "    return g.add(g.input('a', (8,)), g.input('b', (8,)))"
    _, call = prepare("torch", source=source)
    tensors = [*call.run(), *call.run.args]
    assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors) == 6


def test_a_gradient_that_is_truly_zero_may_hold_noise_but_no_more():
    g = Builder()
    graph = g.finish(g.attention(*(g.input(name, (1, 1, 1, 8)) for name in "qkv")))
    output, q, k, v = float64_step(graph, data_of(graph), 1)
    expected = StepReference(graph, reference(graph, data_of(graph)), sample([q, k, v]))
    assert expected.worst_gradient([output, q + 1e-7, k, v])[0] < 1e-6
    assert expected.worst_gradient([output, v, k, v])[0] == pytest.approx(1)


def test_large_gradients_are_sampled_all_over_and_small_ones_kept():
    large, small = np.arange(40_000.0).reshape(200, 200), np.ones(5)
    kept, whole = sample([large, small], max_values=4096).outputs
    assert (kept.values.size, whole.values.size) == (2048, 5)
    assert kept.error(large.ravel()) == 0
    assert len({value // 200 for value in kept.values}) == 200
