"""Two stand-in cards that compute with NumPy. A file in the working folder makes one misbehave."""

import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import msgspec

from flopwatt import Device, Unsupported
from flopwatt.backends.numpy import backend as honest

REFUSED_ROWS = 32
CALL_S = 0.002


class Cards:
    def devices(self):
        return [
            Device(slot=f"card:{n}", uuid=f"GPU-{n}", pci=f"0000:0{n + 1}:00.0") for n in (0, 1)
        ]

    def versions(self):
        return {"cards": "1"}

    def prepare(self, job):
        if job.graph.outputs[0].shape[0] == REFUSED_ROWS:
            raise Unsupported("no kernel for 32 rows")
        call = honest.prepare(replace(job, device=Device(slot="cpu")))
        number = job.device.slot[-1]

        def run():
            time.sleep(CALL_S * (10 if Path(f"slow{number}").exists() else 1))
            if Path(f"crash{number}").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            while Path(f"hang{number}").exists():
                time.sleep(1)
            output = call.fetch(call.run())[0].copy()
            if Path(f"corrupt{number}").exists():
                output[3, 5] += 100
            with Path(f"calls{number}").open("a") as log:
                log.write(".")
            return [output]

        def inspect():
            return msgspec.structs.replace(call.inspect(), device=job.device.slot)

        return replace(call, run=run, fetch=lambda outputs: outputs, inspect=inspect)


backend = Cards()
