"""Takes data-parallel steps on three real gloo ranks, honestly and with planted faults.

Run it with a workload's file and an empty folder. The ranks are forked, so torch loads only once.
"""

import gc
import json
import multiprocessing
import sys
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import ml_dtypes  # noqa: F401
import torch
import torch._dynamo
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from flopwatt.backends.base import CPU
from flopwatt.backends.ranks import Peers
from flopwatt.backends.torch import data_parallel
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.verified import verify
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.setup import backend_of
from flopwatt.forms.training import call
from flopwatt.schema.run import Selection

RANKS = 3


def _with_ddp(make):
    return patch.object(data_parallel, "DistributedDataParallel", make)


def _reducing(reduce):
    """DDP, with each bucket given to `reduce` in place of its own mean."""

    def hook(_, bucket):
        reduce(bucket.buffer())
        (future := torch.futures.Future()).set_result(bucket.buffer())
        return future

    def make(module):
        (model := DistributedDataParallel(module)).register_comm_hook(None, hook)
        return model

    return _with_ddp(make)


def _without_last_rank(values):
    dist.all_reduce(values.mul_((dist.get_rank() < RANKS - 1) / (RANKS - 1)))


def _ignoring_a_weight(module):
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, ["weights.1"])
    return DistributedDataParallel(module)


@contextmanager
def _never_zeroed():
    def write(self, value):
        if value is not None:
            torch.Tensor.grad.__set__(self, value)

    kept = property(torch.Tensor.grad.__get__, write)
    with patch.object(torch.nn.Parameter, "grad", kept, create=True):
        yield


@contextmanager
def _accumulating():
    """The first call is right, and later ones add to it."""

    def bind(*arguments):
        step, plain = honest(*arguments)
        for operand in step.args:
            torch.Tensor.grad.__set__(operand, None)
        return step, plain

    honest = data_parallel.bind
    with _never_zeroed(), patch.object(data_parallel, "bind", bind):
        yield


FAULTS = {
    "own mean": lambda: _reducing(lambda values: dist.all_reduce(values.div_(RANKS))),
    "no reduction": lambda: _with_ddp(lambda module: module),
    "sum": lambda: _reducing(dist.all_reduce),
    "rank left out": lambda: _reducing(_without_last_rank),
    "gradient left out": lambda: _with_ddp(_ignoring_a_weight),
    "accumulating": _accumulating,
}


def _outcomes(item):
    """Every rank makes the same calls, whatever its own outcome."""
    made = call.ready(item, backend_of(item), 1, call.evaluate(item.case, 1))
    verified = verify(made.prepare(), made.proof, Timer())
    first, later = verified.outcome, verified.check_again()
    return {
        "first": first.status,
        "later": later.status,
        "reason": later.reason,
        "error": later.relative_error,
        "library": first.ran.library,
        "link": first.ran.link,
    }


def _rank(rank, cases, folder):
    peers = Peers(rank=rank, count=RANKS, address=str(folder / "meeting"), timeout_s=30)
    target = Target(backend="torch", device=CPU)
    items = {f"{c.workload} {c.precision}": Item(case=c, target=target, peers=peers) for c in cases}
    backend_of(items["net fp32"]).join(CPU, peers)
    trials = [(name, item, nullcontext) for name, item in items.items()]
    for precision in ("fp32", "bf16"):
        trials += [(f"{n} {precision}", items[f"net {precision}"], f) for n, f in FAULTS.items()]
    found = {}
    for name, item, fault in trials:
        with fault():
            found[name] = _outcomes(item)
    (folder / f"{rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    file, folder = sys.argv[1], Path(sys.argv[2])
    params = {"step": ("train",), "ranks": (RANKS,)}
    cases = expand(Selection(what=file, params=params, precisions=("fp32", "bf16"))).cases
    # Each trial collects garbage, which would walk through all of torch's objects.
    gc.freeze()
    start = multiprocessing.get_context("fork").Process
    ranks = [start(target=_rank, args=(rank, cases, folder), daemon=True) for rank in range(RANKS)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
    sys.exit(any(process.exitcode != 0 for process in ranks))
