import numpy as np
import pytest

from flopwatt.core.plan.cases import expand
from flopwatt.forms.graph.form import build
from flopwatt.graph.data import DTYPES, generate
from flopwatt.graph.sparsity import prune
from flopwatt.schema.run import Selection


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp8", "int8", "fp64"])
def test_the_two_largest_of_each_four_stay_and_of_equals_the_first(precision):
    values = np.array([[1, -4, 3, 2, 2, 2, -2, 2], [-128, 1, 96, 112, 0, 0, 0, 5]], np.float32)
    values = values.astype(DTYPES[precision])
    prune(values)
    assert values.tolist() == [[0, -4, 3, 0, 2, 2, 0, 0], [-128, 0, 0, 112, 0, 0, 0, 5]]


def test_a_sparse_case_has_the_dense_ones_data_with_its_weight_pruned_along_k():
    # Over one chunk of the generator, whose end falls inside a row.
    params = {"m": (2,), "n": (300,), "k": (3500,), "sparsity": ("none", "2:4")}
    cases = expand(Selection(what="linear", params=params)).cases
    (x, dense), (same_x, sparse) = (generate(build(c)[1], "fp32").values() for c in cases)
    sizes = np.abs(dense).reshape(300, -1, 4)
    kept = (sizes > np.sort(sizes)[..., 1:2]).reshape(dense.shape)
    assert np.array_equal(x, same_x)
    assert np.array_equal(sparse, np.where(kept, dense, 0))
