import numpy as np
import onnx
import pytest
import scipy.special
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from flopwatt import Builder
from flopwatt.graph import onnx_export
from flopwatt.graph.data import generate
from flopwatt.graph.onnx_decomposed import FUSED
from flopwatt.graph.onnx_export import ELEMENT_TYPES, export, name_of
from flopwatt.graph.reference import reference
from flopwatt.graph.tolerance import default_tolerance
from support.vocabulary import GRAPHS


def load(graph, precision="fp32", **options):
    return onnx.load_from_string(
        export(graph, generate(graph, precision), precision, **options).model
    )


def names(sources):
    return [name_of(source.tensor) for source in sources]


def test_every_op_is_exported_and_tested():
    ops = {name for name in vars(Builder) if name[0] != "_"} - {"input", "weight", "finish"}
    assert set(onnx_export.OPS) == ops == {n.op for g in GRAPHS.values() for n in g.nodes}


@pytest.mark.parametrize("precision", ELEMENT_TYPES)
def test_models_pass_type_and_shape_inference(precision):
    for graph in GRAPHS.values():
        model = load(graph, precision)
        onnx.checker.check_model(model, full_check=True)
        assert [port.name for port in model.graph.input] == names(graph.inputs)
        assert {tensor.name for tensor in model.graph.initializer} >= set(names(graph.weights))
        ports = [*model.graph.input, *model.graph.output]
        assert {port.type.tensor_type.elem_type for port in ports} == {ELEMENT_TYPES[precision]}


@pytest.mark.parametrize(
    ("name", "precision", "decompose", "versions"),
    [
        ("several_outputs", "fp32", (), (8, 18)),
        ("several_outputs", "fp16", (), (8, 18)),
        ("several_outputs", "bf16", (), (10, 22)),
        ("matmul", "bf16", (), (8, 18)),
        ("transformer_block", "fp16", (), (11, 23)),
        ("transformer_block", "fp16", ("attention", "rmsnorm"), (9, 20)),
        ("transformer_block", "bf16", FUSED, (8, 18)),
    ],
)
def test_the_lowest_versions_that_hold_the_ops_and_type(name, precision, decompose, versions):
    model = load(GRAPHS[name], precision, decompose=decompose)
    assert (model.ir_version, *(opset.version for opset in model.opset_import)) == versions


def with_fused_ops():
    """With sizes and values at which 16 bits overflow, cancel or add up their roundings."""
    found = {n: g for n, g in GRAPHS.items() if any(node.op in FUSED for node in g.nodes)}
    defined = {
        "rmsnorm_large": lambda g: g.rmsnorm(g.input("x", (4, 64), std=300), g.weight("w", (64,))),
        "layernorm_large": lambda g: g.layernorm(
            g.input("x", (4, 64), mean=900, std=300), g.weight("w", (64,)), g.weight("b", (64,))
        ),
        "gelu_negative": lambda g: g.gelu(g.input("x", (4, 64), mean=-3, std=0.3)),
        "attention_long": lambda g: g.attention(*(g.input(n, (1, 1, 128, 96)) for n in "qkv")),
    }
    for name, define in defined.items():
        g = Builder()
        found[name] = g.finish(define(g))
    return found


class Softmax(OpRun):
    """Sums in fp32, as every runtime's does and the reference evaluator's does not."""

    def _run(self, x, axis):
        return (scipy.special.softmax(x.astype("f"), axis).astype(x.dtype),)


class MatMul(OpRun):
    def _run(self, a, b):
        return ((a.astype("f") @ b.astype("f")).astype(a.dtype),)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(("name", "graph"), with_fused_ops().items(), ids=with_fused_ops())
def test_decomposed_ops_are_within_tolerance_with_each_step_rounded(name, graph, precision):
    data, model = generate(graph, precision), load(graph, precision, decompose=FUSED)
    onnx.checker.check_model(model, full_check=True)
    assert {node.op_type for node in model.graph.node}.isdisjoint(f.op_type for f in FUSED.values())
    evaluator = ReferenceEvaluator(model, new_ops=[Softmax, MatMul])
    # A masked score may overflow to minus infinity, which masks it no less.
    with np.errstate(over="ignore"):
        outputs = evaluator.run(None, {name_of(t): v for t, v in data.items()})
    assert reference(graph, data).error(outputs) < default_tolerance(graph, precision)


@pytest.mark.parametrize("fold_groups", [False, True])
@pytest.mark.parametrize("name", [name for name in GRAPHS if name.startswith("attention")])
def test_attention_is_one_node_that_is_right_by_the_standard(name, fold_groups):
    graph = GRAPHS[name]
    data, model = generate(graph, "fp32"), load(graph, fold_groups=fold_groups)
    assert [node.op_type for node in model.graph.node].count("Attention") == 1
    outputs = ReferenceEvaluator(model).run(None, {name_of(t): v for t, v in data.items()})
    assert reference(graph, data).error(outputs) < 1e-6


def test_the_largest_weights_are_detached_when_they_do_not_fit(monkeypatch):
    monkeypatch.setattr(onnx_export, "EMBED_LIMIT", 100)
    graph = GRAPHS["linear_bias"]
    data = generate(graph, "fp32")
    x, weight, bias = names(graph.sources)
    detached = export(graph, data, "fp32").detached
    assert list(detached) == [weight]
    assert np.shares_memory(detached[weight], data[graph.weights[0].tensor])
    stored = {tensor.name: tensor for tensor in load(graph).graph.initializer}
    assert stored[weight].data_location == onnx.TensorProto.EXTERNAL
    assert stored[bias].raw_data and not stored[weight].raw_data
    assert [port.name for port in load(graph, detach_as="input").graph.input] == [x, weight]
