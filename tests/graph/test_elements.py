"""What tensors are made of, and what follows from that."""

from dataclasses import replace

import pytest

from flopwatt import Builder
from flopwatt.graph.elements import Element, stored, supplied
from flopwatt.graph.quantizable import is_quantized
from flopwatt.graph.work import count
from flopwatt_kernels.conv2d import conv2d
from flopwatt_kernels.linear import linear

LAYER = linear.build({"m": 2, "n": 8, "k": 64})
CONV = conv2d.build({p.name: p.default for p in conv2d.parameters})


def with_weight(element):
    x, weight = LAYER.sources
    return replace(LAYER, sources=(x, replace(weight, element=element)))


@pytest.mark.parametrize(
    ("element", "size"),
    [
        (Element.named("tf32"), 1024),
        (Element.named("fp8"), 256),
        (Element.named("int4", group=32), 128 + 8 * 2),
        (Element.named("bf16", sparsity="2:4"), 256 + 32),
    ],
)
def test_the_bytes_of_256_values(element, size):
    assert element.bytes(256) == size


@pytest.mark.parametrize(
    ("graph", "precision", "in_a_call", "in_a_job"),
    [
        (LAYER, "tf32", "tf32 tf32", "tf32 tf32"),
        (LAYER, "int8", "int8 int32", "int8 int32"),
        (LAYER, "fp8", "fp8 bf16", "fp8 bf16"),
        (LAYER, "int4", "bf16 bf16", "fp32 fp32"),
        (CONV, "int8", "int8 int8", "fp32 fp32"),
    ],
)
def test_the_elements_of_operands_and_outputs(graph, precision, in_a_call, in_a_job):
    assert [element.name for element in stored(graph, precision)] == in_a_call.split()
    assert [element.name for element in supplied(graph, precision)] == in_a_job.split()


def test_a_weights_own_element_sets_its_bytes_and_enters_the_fingerprint():
    graphs = [LAYER, *(with_weight(Element.named("int4", group=group)) for group in (32, 64))]
    assert len({graph.fingerprint("int4") for graph in graphs}) == 3
    assert count(graphs[1], "int4").bytes == (2 * 64 + 2 * 8) * 2 + 8 * 64 // 2 + 16 * 2


@pytest.mark.parametrize(
    "define",
    [
        lambda g: g.linear(g.input("x", (2, 4)), g.weight("w", (3, 4)), g.weight("b", (3,))),
        lambda g: g.linear(g.input("x", (2, 4)), g.input("w", (3, 4))),
        lambda g: g.linear(g.weight("x", (2, 4)), g.input("w", (3, 4))),
        lambda g: g.linear(g.input("x", (5, 2, 4)), g.weight("w", (3, 4))),
        lambda g: g.relu(g.linear(g.input("x", (2, 4)), g.weight("w", (3, 4)))),
    ],
)
def test_other_linear_layers_are_no_lone_product(define):
    g = Builder()
    assert not g.finish(define(g)).is_lone_product


def test_linear_is_neither_a_matmul_nor_calibrated():
    assert LAYER.is_linear and not LAYER.is_product and not is_quantized(LAYER, "int8")
