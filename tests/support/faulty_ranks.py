"""A backend whose ranks need no runtime. The last misbehaves in a way that `bytes` selects."""

import ctypes
import os
import signal
import threading
import time
from multiprocessing.connection import Client, Listener
from pathlib import Path

import numpy as np

from flopwatt import Device, Prepared, Ran, Unsupported
from flopwatt.backends.ranks import COLLECTIVE, Group
from support.faulty import hang

HONEST, SEGFAULTS, RAISES, ONE_REFUSES, ALL_REFUSE, WRONG = range(8, 56, 8)
SLEEPS, KEEPS_THE_LOCK, STALLS = range(56, 80, 8)
# With this many ranks, the last dies before it joins.
DIES_JOINING = 3


def stall():
    """Only where a file of that name is in the working folder."""
    if Path("stall").exists():
        Path("stalled").touch()
        os.kill(os.getpid(), signal.SIGSTOP)


def fail():
    raise OSError("the link is down")


# Each comes in the third call, which is a timed one.
IN_A_CALL = {
    SEGFAULTS: lambda: ctypes.string_at(0),
    RAISES: fail,
    SLEEPS: threading.Event().wait,
    KEEPS_THE_LOCK: hang,
    STALLS: stall,
}


class FaultyRanks:
    """Every exchange goes through rank 0, over a socket in the ranks' folder."""

    def devices(self):
        return [Device(slot="cpu", forms=(COLLECTIVE,))]

    def versions(self):
        return {}

    def prepare(self, job):
        raise Unsupported("it has only all_reduce")

    def join(self, device, peers):
        assert not {"RANK", "MASTER_ADDR"} & os.environ.keys()
        self.peers, self.begun = peers, 0
        if peers.rank + 1 == peers.count == DIES_JOINING:
            os._exit(3)
        if peers.rank == 0:
            with Listener(peers.address, backlog=peers.count) as listener:
                self.links = [listener.accept() for _ in range(peers.count - 1)]
        else:
            self.links = [self.connect()]
        return Group(largest=lambda value: self.exchange(value, max), begun=lambda: self.begun)

    def connect(self):
        while True:
            try:
                return Client(self.peers.address)
            except (FileNotFoundError, ConnectionRefusedError):
                time.sleep(0.01)

    def exchange(self, value, combine):
        self.begun += 1
        if self.peers.rank:
            self.links[0].send(value)
            return self.links[0].recv()
        combined = combine([value, *(link.recv() for link in self.links)])
        for link in self.links:
            link.send(combined)
        return combined

    def collective(self, job):
        (data,), calls = job.inputs, []
        fault = data.nbytes if job.peers.rank + 1 == job.peers.count else HONEST
        if fault == ONE_REFUSES or data.nbytes == ALL_REFUSE:
            raise Unsupported("no such kernel")

        def run():
            calls.append(None)
            if len(calls) == 3 and fault in IN_A_CALL:
                IN_A_CALL[fault]()
            return self.exchange(data, sum) + np.float32(fault == WRONG)

        ran = Ran(device="cpu", precision="fp32", threads=int(os.environ["OMP_NUM_THREADS"]))
        return Prepared(run=run, fetch=lambda output: [output], inspect=lambda: ran)


backend = FaultyRanks()
