"""The NumPy backend, misbehaving in a way that a gemm's `m` selects."""

import ctypes
import os
import signal
import subprocess
import sys
from pathlib import Path

from flopwatt import Unsupported
from flopwatt.backends.numpy import backend as honest

KILLED, HANGS, EXHAUSTS, PRINTS, SEGFAULTS, REFUSES, RAISES, EXITS = range(11, 19)
# These two act only where a file of that name is in the working folder.
STALLS, FAILS_SECOND_ROUND = 19, 20


def hang():
    # PyDLL keeps the interpreter's lock, as a stuck runtime would.
    ctypes.PyDLL(None).sleep(600)


class Faulty:
    devices = staticmethod(honest.devices)

    def versions(self):
        return {"faulty": os.environ.get("FAULTY_VERSION", "1")}

    def prepare(self, job):
        fault = job.graph.outputs[0].shape[0]
        if fault == KILLED:
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == HANGS:
            hang()
        elif fault == EXHAUSTS:
            bytearray(2**60)
        elif fault == PRINTS:
            for descriptor in (1, 2):
                os.write(descriptor, b'\xff\x00{"value": null}\n' * 50_000)
        elif fault == SEGFAULTS:
            ctypes.string_at(0)
        elif fault == REFUSES:
            raise Unsupported("NOT_IMPLEMENTED: no such kernel")
        elif fault == RAISES:
            raise OSError(f"cannot open {Path.home()}/lib.so")
        elif fault == EXITS:
            sys.exit(3)
        elif fault == STALLS and Path("stall").exists():
            subprocess.Popen(["sleep", "600"], start_new_session=sys.platform == "linux")
            Path("stalled").touch()
            hang()
        elif fault == FAILS_SECOND_ROUND:
            Path("first_round").touch(exist_ok=False)
        return honest.prepare(job)


backend = Faulty()
