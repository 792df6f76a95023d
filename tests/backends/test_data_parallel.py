"""The data-parallel step on real gloo ranks, and the data that lets one reference check them."""

import json
import math
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

from flopwatt.backends.autograd import float64_step
from flopwatt.backends.base import CPU
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.forms.training import call
from flopwatt.forms.training.data_parallel import multiples
from flopwatt.graph.data import DTYPES
from flopwatt.schema.result import Ran
from flopwatt.schema.run import Selection

WORKLOADS = """
from flopwatt import workload

@workload
def net(g):
    x = g.input("x", (2, 3, 8, 8))
    x = g.conv2d(x, g.weight("first", (4, 3, 3, 3), std=0.3), g.weight("bias", (4,)), padding=1)
    side = g.sigmoid(g.input("untrained", (3,)))
    return [side, x, g.linear(g.global_avg_pool(g.sigmoid(x)), g.weight("last", (16, 4)))]

@workload
def viewed(g):
    # The weight's gradient is only a view of the cotangent.
    return g.add(g.input("x", (4, 6)), g.reshape(g.weight("w", (24,)), (4, 6)))
"""
PRECISIONS = ("fp32", "bf16")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Each rank's outcomes, by the trial's name."""
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("ranks")
    (file := folder / "net.py").write_text(WORKLOADS)
    command = [sys.executable, "-m", "support.ddp_ranks", file, folder]
    subprocess.run(command, check=True, timeout=400, cwd=Path(__file__).parents[1])
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("trial", ["net", "viewed", "own mean"])
def test_every_rank_ends_with_the_mean_gradient(ranks, trial, precision):
    for rank in ranks:
        found = rank[f"{trial} {precision}"]
        assert (found["first"], found["later"]) == ("ok", "ok"), found["reason"]
        assert found["library"].startswith("gloo") and found["link"] == "loopback TCP"


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("fault", "errors"),
    [
        # The multiples are 1, 1 and -1, in some order, and their mean is a third.
        ("no reduction", (2, 4)),
        ("sum", (2,)),
        ("rank left out", (1, 2)),
        ("gradient left out", (2, 4)),
    ],
)
def test_a_wrong_reduction_is_wrong_on_every_rank(ranks, fault, errors, precision):
    for rank in ranks:
        found = rank[f"{fault} {precision}"]
        assert found["first"] == "wrong"
        assert any(found["error"] == pytest.approx(error, rel=0.03) for error in errors)
        assert fault != "gradient left out" or "the gradient of bias" in found["reason"]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_gradients_that_accumulate_are_wrong_after_the_first_call(ranks, precision):
    for rank in ranks:
        found = rank[f"accumulating {precision}"]
        assert (found["first"], found["later"]) == ("ok", "wrong")
        assert found["error"] == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("count", [*range(2, 18), 64, 255, 256, 1024])
def test_the_multiples_show_a_fault_and_do_not_magnify_rounding(count):
    factors = multiples(count)
    total, mean = sum(factors), fmean(factors)
    assert len(factors) == count and all(math.frexp(abs(each))[0] == 0.5 for each in factors)
    # The widest tolerance is 0.45.
    assert min(abs(each / mean - 1) for each in factors) > 0.6
    assert min(abs(each / total) for each in factors) > 0.45 / math.sqrt(count)
    assert math.hypot(*factors) / total < 1.75


@pytest.mark.parametrize("count", [3, 6, 24, 100, 256])
def test_an_honest_ring_in_bf16_stays_within_the_narrowest_tolerance(count):
    bf16, factors = DTYPES["bf16"], multiples(count)
    gradient = np.random.default_rng(0).standard_normal(2000).astype(bf16)
    exact = gradient.astype(float) * fmean(factors)
    for start in range(0, count, max(1, count // 8)):
        total = np.zeros_like(gradient)
        for factor in np.roll(factors, start):
            total += (gradient.astype(float) * factor / count).astype(bf16)
        assert np.linalg.norm(total.astype(float) - exact) < 0.024 * np.linalg.norm(exact)


def test_a_process_that_drives_all_the_ranks_has_each_one_judged(tmp_path):
    pytest.importorskip("torch")

    class Exact:
        def prepare(self, job):
            steps = [float64_step(job.graph, data, 1) for data in job.parallel.data]
            return steps, [np.mean(each, axis=0) for each in zip(*steps, strict=True)]

    (file := tmp_path / "net.py").write_text(WORKLOADS)
    params = {"step": ("train",), "ranks": (2,)}
    [case] = expand(Selection(what=str(file), params=params, keyword="net")).cases
    item = Item(case=case, target=Target(backend="exact", device=CPU))
    made = call.ready(item, Exact(), 1, call.evaluate(case, 1))
    [((_, own), mean)] = made.prepare()
    ran = Ran(device="cpu", precision="fp32")
    assert made.proof.judge(ran, [*mean, *mean]).relative_error < 1e-12
    assert made.proof.judge(ran, [*mean, *own]).reason.startswith("rank 1: the gradient of")
    assert made.proof.judge(ran, mean).status == "wrong"
