import ml_dtypes
import numpy as np
import pytest

from flopwatt.graph.builder import Builder
from flopwatt.graph.int4 import Int4Weight, generate_int4, quantise, unquantised_blocks
from flopwatt.graph.linear_weights import with_int4
from flopwatt.graph.reference import reference
from flopwatt_kernels.linear import linear


def test_the_layout_is_low_nibble_first_around_eight():
    weight = Int4Weight(np.array([[0x80, 0xF9]], np.uint8), np.array([[0.5, -2]], np.float32))
    assert (weight.shape, weight.group) == ((1, 4), 2)
    assert weight.unpacked().tolist() == [[0, 8, 9, 15]]
    assert weight.dequantised().tolist() == [[-4, 0, -2, -14]]


def test_a_group_of_zeros_stays_zero():
    assert not quantise(np.zeros((2, 32), np.float32), 16).dequantised().any()


def test_it_quantises_as_language_models_are_on_torch():
    torch = pytest.importorskip("torch")
    from flopwatt.backends.torch import int4

    values = np.random.default_rng(0).standard_normal((16, 128), np.float32)
    codes, scales = int4.quantise(torch.from_numpy(values))
    ours = quantise(values, 32)
    assert np.array_equal(ours.unpacked(), codes.numpy())
    assert np.array_equal(ours.scales, scales.float().numpy())


def test_generated_values_are_exact_in_16_bits_whatever_the_threads():
    graph = with_int4(linear.build({"m": 40, "n": 300, "k": 1024}), 64)
    (data, packed), (_, again) = generate_int4(graph), generate_int4(graph, threads=2)
    (x,), (weight,), (other,) = data.values(), packed.values(), again.values()
    assert np.array_equal(weight.codes, other.codes) and weight.scales.shape == (300, 16)
    for values in (x, weight.scales):
        assert values.dtype == np.float32
        assert np.array_equal(values.astype(np.float16), values)
        assert np.array_equal(values.astype(ml_dtypes.bfloat16).astype(np.float32), values)
    original = np.concatenate(list(unquantised_blocks(graph.weights[0])))
    assert np.array_equal(quantise(original, 64).codes, weight.codes)


@pytest.mark.parametrize("max_values", [2**19, 200])
def test_a_reference_in_blocks_is_that_of_the_whole_weights(max_values):
    g = Builder()
    x, w = g.input("x", (2, 3, 1024)), g.weight("w", (300, 1024))
    graph = with_int4(g.finish(g.linear(x, w, g.weight("b", (300,)))))
    data, packed = generate_int4(graph)
    found = reference(graph, data, max_values=max_values, in_blocks={w: packed[w].blocks})
    whole = reference(graph, {**data, w: packed[w].dequantised()}, max_values=max_values)
    assert (found.outputs[0].values.size < 1800) == (max_values == 200)
    np.testing.assert_allclose(found.outputs[0].values, whole.outputs[0].values, atol=1e-11)
