"""Stand-in chips behind one lock file, which a process takes for life, as it does libtpu's."""

import fcntl
import os
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

from flopwatt import Device, Profile
from flopwatt.backends.numpy import backend as honest


@cache
def take_lock():
    descriptor = os.open("chips.lock", os.O_CREAT | os.O_RDWR)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        Path("refused").touch()
        raise RuntimeError("the chips are in use by another process") from None


class Chips:
    def devices(self):
        take_lock()
        time.sleep(float(os.environ.get("WAKING_S", 0)))
        return [Device(slot=f"tpu:{n}", exclusive=True) for n in (0, 1)]

    def versions(self):
        return {"chips": "1"}

    def prepare(self, job):
        take_lock()
        call_s = float(os.environ.get("CALL_S", 0.001))
        with Path("prepared").open("a") as log:
            print(call_s, file=log)
        call = honest.prepare(replace(job, device=Device(slot="cpu")))

        def run():
            time.sleep(call_s)
            return call.run()

        return replace(
            call,
            run=run,
            serve=lambda: call.fetch(run()),
            profile=lambda run, calls: Profile(seconds=call_s, method="profiler"),
            inspect=lambda: msgspec.structs.replace(call.inspect(), device=job.device.slot),
        )


backend = Chips()
