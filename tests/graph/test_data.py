import subprocess
import sys

import numpy as np
import pytest

from flopwatt import Builder
from flopwatt.graph.data import DTYPES, generate
from support.vocabulary import FLOATS


@pytest.mark.parametrize("precision", FLOATS)
def test_data_is_aligned_and_as_declared_whatever_the_threads(precision):
    g = Builder()
    a, b = (g.input(name, (2**20 + 500,), mean=2, std=0.5) for name in "ab")
    graph = g.finish(g.add(a, b))
    data = generate(graph, precision)
    assert data[a].dtype == DTYPES[precision]
    assert data[a].ctypes.data % 64 == 0
    values = data[a].astype(np.float64)
    assert (values.mean(), values.std()) == pytest.approx((2, 0.5), abs=0.01)
    assert not np.array_equal(values[:500], values[-500:])
    assert not np.array_equal(data[a], data[b])
    assert np.array_equal(data[a], generate(graph, precision, threads=3)[a])


def test_fp32_work_does_not_wait_for_ml_dtypes():
    code = "import sys, flopwatt.core.plan.cases, flopwatt.core.runner.setup\n"
    code += "import flopwatt.backends.numpy\n"
    code += "sys.exit('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
