"""A backend whose calls sleep, so their rate needs no idle core. A gemm's `m` picks a fault."""

import ctypes
import json
import os
import threading
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from flopwatt.backends.numpy import backend as honest

CALL_S = 0.01
PLAIN, OTHER, STRAYS, COMPILES_FOR_EVER, NEEDS_ALL_MEMORY = range(2, 7)
CRASHES_WHEN_TIMED, HANGS_WHEN_TIMED, GOES_WRONG, CANNOT_PREPARE = range(7, 11)
_CORES_AT_IMPORT = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def preparations():
    """Each one's `m`, process id, and the cores that the process had when it loaded the backend."""
    return [json.loads(line) for line in Path("prepared").read_text().splitlines()]


class Sleepy:
    devices = staticmethod(honest.devices)
    # A process-wide switch, as PyTorch has.
    switch = None
    prepared = 0

    def versions(self):
        return {"sleepy": "1"}

    def prepare(self, job):
        fault, call = job.graph.outputs[0].shape[-2], honest.prepare(job)
        with Path("prepared").open("a") as file:
            print(json.dumps([fault, os.getpid(), _CORES_AT_IMPORT]), file=file)
        if fault == COMPILES_FOR_EVER:
            ctypes.PyDLL(None).sleep(600)
        if fault == NEEDS_ALL_MEMORY and self.prepared:
            raise MemoryError
        if fault == CANNOT_PREPARE:
            raise RuntimeError("no kernel")
        if fault == STRAYS:
            threading.Thread(target=_stray, daemon=True).start()
        self.switch, self.prepared, turns = call, self.prepared + 1, count()
        timed = False

        def resume():
            nonlocal timed
            self.switch, timed = call, next(turns) > 0

        def run():
            assert self.switch is call
            if timed and fault == CRASHES_WHEN_TIMED:
                ctypes.string_at(0)
            time.sleep(600 if timed and fault == HANGS_WHEN_TIMED else CALL_S)
            return call.run()

        def fetch(handle):
            return [each + (timed and fault == GOES_WRONG) for each in call.fetch(handle)]

        return replace(call, run=run, fetch=fetch, resume=resume)


def _stray():
    while True:
        os.sched_setaffinity(0, range(os.cpu_count()))
        time.sleep(0.02)


backend = Sleepy()
