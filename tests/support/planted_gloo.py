"""The PyTorch backend, on whose rank 1 two collectives go wrong at one size."""

from unittest.mock import patch

import torch
import torch.distributed as dist

from flopwatt.backends.torch import collectives
from flopwatt.backends.torch.adapter import TorchBackend

ELEMENTS = 30


def adds_its_own_twice(tensor, honest=dist.all_reduce):
    own = tensor.clone()
    honest(tensor)
    tensor += own


def delivers_once(honest=dist.all_to_all_single):
    calls = []

    def exchange(output, tensor):
        honest(torch.empty_like(output) if calls else output, tensor)
        calls.append(None)

    return exchange


class Planted(TorchBackend):
    def collective(self, job):
        if job.peers.rank != 1 or job.inputs[0].size != ELEMENTS:
            return super().collective(job)
        faults = {"all_reduce": adds_its_own_twice, "all_to_all_single": delivers_once()}
        with patch.multiple(collectives.dist, **faults):
            return super().collective(job)


backend = Planted()
