"""Calls that change the data that they hold, and the reset that restores it."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from heapq import heapify

import ml_dtypes
import numpy as np
import pytest

from flopwatt import Timed
from flopwatt.backends.base import CPU, Prepared, Unsupported
from flopwatt.backends.calls import CallDevice
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.slices import SliceTimer
from flopwatt.core.measure.sustain import Lengths
from flopwatt.core.measure.timing import Timer, sample
from flopwatt.core.measure.trial import measure
from flopwatt.core.measure.verified import verify
from flopwatt.core.plan.records import Target
from flopwatt.core.power.metering import Metering
from flopwatt.features.load.server import BatchServer
from flopwatt.features.soak.loop import SoakLoop
from flopwatt.forms.callable import call as own_calls
from flopwatt.schema.cautions import Caution
from flopwatt.schema.errors import UserError
from flopwatt.schema.power import Energy

SITE = CallDevice(backend="numpy", slot="cpu", native="cpu")
SHARED = np.zeros(50)


@pytest.fixture(autouse=True)
def no_collections(monkeypatch):
    """A collection is slow in a process that has loaded the runtimes."""
    monkeypatch.setattr(own_calls, "release", lambda: None)


def verified(timed, timer=None):
    own = own_calls.OwnCall(lambda: timed, SITE, "mine")
    proof = own_calls.OwnProof(
        device="cpu", precision="fp32", error=own.error, tolerance=1e-6, own=own
    )
    return verify(own.prepare(), proof, timer or Timer())


def warns(timed):
    outcome = verified(timed).outcome
    assert outcome.status == "ok"
    return Caution.CHANGED_ARGUMENT in outcome.warnings


def data(*shape):
    return np.random.default_rng(0).standard_normal(shape)


@dataclass(slots=True)
class Sorter:
    values: np.ndarray

    def __call__(self):
        self.values.sort()


def sort_shared():
    SHARED.sort()


def in_a_global(x):
    SHARED[:] = x[: len(SHARED)]
    return lambda: sort_shared()


def rebound(x):
    def call():
        nonlocal x
        x = np.sort(x)

    return call


CHANGING = {
    "argument": lambda x: (np.ndarray.sort, x),
    "keyword": lambda x: partial(lambda a: a.sort(), a=x),
    "closure": lambda x: lambda: x.sort(),
    "default": lambda x: lambda a=x: a.sort(),
    "built-in method": lambda x: x.sort,
    "method": lambda x: Sorter(x).__call__,
    "callable object": Sorter,
    "global": in_a_global,
    "rebound": rebound,
    "nested": lambda x: (lambda d: d["a"][0].sort(), {"a": (x,)}),
    "view": lambda x: x.reshape(100, -1).T.sort,
    "relu": lambda x: lambda: np.maximum(x, 0, out=x),
    "clip": lambda x: lambda: np.minimum(x, 1, out=x),
    "sum into zeros": lambda x: (lambda c: np.add(c, x, out=c), np.zeros_like(x)),
    "bf16": lambda x: (lambda a: np.abs(a, out=a), x.astype(ml_dtypes.bfloat16)),
    "list": lambda x: x.tolist().sort,
    "heap": lambda x: (heapify, x.tolist()),
    "deque": lambda x: deque(x.tolist()).pop,
    "dict": lambda x: dict(enumerate(x)).popitem,
    "set": lambda x: set(range(9)).pop,
    "bytearray": lambda x: bytearray(b"abc").reverse,
}
HARMLESS = {
    "copy": lambda x: lambda: np.sort(x),
    "out": lambda x: partial(np.exp, x, out=np.empty_like(x)),
    "out that held data": lambda x: (np.add, x, x, x + 1),
    "part of out": lambda x: (lambda c: np.exp(x[:99], out=c[:99]), x + 1),
    "scratch": lambda x: (lambda c: np.exp(np.negative(x, out=c), out=c), np.zeros_like(x)),
    "kept output": lambda x: (lambda kept: kept.update(y=x + 1), {}),
    "NaN": lambda x: (np.isnan, x * np.nan),
    "generator": lambda x: np.random.default_rng(0).random,
    "odd arrays": lambda x: (len, [np.array(1), np.zeros((0, 3)), np.array([None]), np.array("a")]),
}


@pytest.mark.parametrize("name", [*CHANGING, *HARMLESS])
def test_a_call_is_warned_of_only_if_it_changes_what_it_reads(name):
    assert warns((CHANGING | HARMLESS)[name](data(50_000))) == (name in CHANGING)


def test_the_trials_leave_the_data_as_the_call_left_it():
    x = data(50_000)
    assert warns(Timed(lambda: x.sort() or x, expected=np.sort(x)))
    assert np.array_equal(x, np.sort(data(50_000)))


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    x, norm = torch.randn(64, 64), torch.nn.BatchNorm1d(64)
    with torch.inference_mode():
        out = torch.empty(64, 64)
    assert warns(x.bfloat16().relu_)
    assert warns((torch.nn.ReLU(inplace=True), x.clone()))
    assert warns((norm.train(), x))
    assert not warns((norm.eval(), x))
    assert not warns(torch.inference_mode()(lambda: torch.mm(x, x, out=out)))
    assert not warns(partial(torch.neg, x.bfloat16(), out=torch.zeros_like(x).bfloat16()))
    assert not warns((torch.sparse.mm, x.to_sparse(), x))


def test_jax_arrays():
    jax = pytest.importorskip("jax")
    x, sort = data(64).astype(np.float32), jax.jit(jax.numpy.sort, donate_argnums=0)
    state = {"x": jax.numpy.array(x)}

    def step():
        state["x"] = sort(state["x"])
        return state["x"]

    assert warns(step)
    assert not warns(Timed(step, reset=lambda: state.update(x=jax.numpy.array(x))))
    assert not warns((jax.jit(jax.numpy.sort), jax.numpy.array(x)))
    with pytest.raises(UserError, match=r"donates its argument.*reset="):
        verified((sort, jax.numpy.array(x)))


def test_a_reset_clears_the_warning_only_if_it_restores_the_data():
    x, y = data(100), data(100)
    assert not warns(Timed(x.sort, reset=lambda: np.copyto(x, data(100))))
    assert warns(Timed(y.sort, reset=lambda: None))
    with pytest.raises(TypeError, match="reset must be a function"):
        Timed(x.sort, reset=x)


class Sorting:
    """On a fake clock: 4 ms to sort, 1 ms if the data is sorted already, and 50 ms to reset."""

    def __init__(self):
        self.now, self.values = 0, [2, 3, 1]
        self.timer = Timer(clock=lambda: self.now, sleep=lambda _: None)

    def sort(self):
        self.now += 1_000_000 if self.values == [1, 2, 3] else 4_000_000
        self.values.sort()

    def reset(self):
        self.now += 50_000_000
        self.values[:] = [2, 3, 1]

    def verified(self, reset):
        return verified(Timed(self.sort, reset=self.reset if reset else None), self.timer)


def in_slices(call):
    timer = SliceTimer(call)
    timer.warm_up()
    timer.time_slice()
    return timer.finish()


@pytest.mark.parametrize("how", [lambda call: measure(call, HostPeak(), Lengths(0, 0)), in_slices])
def test_the_reset_enters_no_figure(how):
    without, outcome = how(Sorting().verified(False)), how(Sorting().verified(True))
    assert (without.round.median_s, without.warnings) == (0.001, (Caution.CHANGED_ARGUMENT,))
    assert (set(outcome.round.samples_s), outcome.warnings) == ({0.004}, ())
    assert (outcome.ran.reset, outcome.round.calls_per_s, outcome.window) == (True, None, None)


def test_a_round_with_a_reset_says_why_it_has_no_energy():
    outcome = measure(Sorting().verified(True), HostPeak())
    metered = Metering({}, (), None).finish(Target(backend="numpy", device=CPU), outcome)
    assert metered.round.energy == Energy(reason="the figure would include the benchmark's reset")


def test_the_first_call_and_the_wait_are_timed_without_the_reset():
    work = Sorting()
    assert work.verified(True).first_call_s == pytest.approx(0.004)
    queued = Prepared(
        run=list, wait=lambda _: work.sort(), reset=work.reset, fetch=list, inspect=list
    )
    assert sample(queued, 0, 3, work.timer.clock).nanoseconds == [4_000_000] * 3


@pytest.mark.parametrize(
    "warm_up",
    [lambda call: SoakLoop(call).warmed_up, lambda call: BatchServer(call).calibrate(1)],
)
def test_soak_and_load_keep_the_warning_and_refuse_a_reset(warm_up):
    assert warm_up(Sorting().verified(False)).outcome.warnings == (Caution.CHANGED_ARGUMENT,)
    with pytest.raises(Unsupported, match="no time between calls for the benchmark's reset"):
        warm_up(Sorting().verified(True))


@pytest.mark.parametrize("size", [6, 50_000])
def test_a_permutation_is_never_tried_with_a_repeated_index(size):
    order, valid = np.random.default_rng(0).permutation(size), {True}

    def call():
        # Code that follows the cycles of a permutation would never return on anything else.
        valid.add(len(set(order.tolist())) == size)
        order.sort()

    assert warns(call)
    assert valid == {True}
