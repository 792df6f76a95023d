"""The JAX backend, on whose rank 1 an all-reduce goes wrong at one size.

Only a worker that measures imports JAX.
"""

from importlib import import_module
from unittest.mock import patch

import psutil

from flopwatt.backends.base import Device
from flopwatt.backends.built_in import TRAITS

ELEMENTS = 30


def adds_its_own_twice(own):
    lax = import_module("jax.lax")
    return lax.psum(own, "ranks") + own * (lax.axis_index("ranks") == 1)


def listening():
    sockets = psutil.Process().net_connections()
    return {each.laddr.ip for each in sockets if each.status == "LISTEN"}


class Planted:
    def __init__(self, *, share_process):
        forms = TRAITS["jax"].forms
        self._device = Device(slot="cpu", forms=forms, ranks_share_process=share_process)

    @property
    def _honest(self):
        return import_module("flopwatt.backends.jax").backend

    def devices(self):
        return [self._device]

    def versions(self):
        return {}

    def prepare(self, job):
        raise NotImplementedError

    def join(self, device, peers):
        group = self._honest.join(device, peers)
        assert group.largest(2**53 - 1 - peers.rank) == 2**53 - 1
        assert listening() == {"127.0.0.1"}, listening()
        return group

    def collective(self, job):
        faults = {"all_reduce": (adds_its_own_twice, "all-reduce")}
        planted = faults if job.inputs[0].size == ELEMENTS else {}
        with patch.dict("flopwatt.backends.jax.collectives.OPERATIONS", planted):
            return self._honest.collective(job)


host_devices, processes = Planted(share_process=True), Planted(share_process=False)
