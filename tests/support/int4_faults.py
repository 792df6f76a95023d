"""Faults in int4 weights, planted between the harness and a real backend."""

from dataclasses import replace

import numpy as np

from flopwatt.graph.int4 import Int4Weight


def swapped_nibbles(weight):
    return Int4Weight(weight.codes >> 4 | weight.codes << 4, weight.scales)


def zero_point_of_nine(weight):
    codes = np.maximum(weight.unpacked(), 1) - 1
    return Int4Weight(codes[:, ::2] | codes[:, 1::2] << 4, weight.scales)


def doubled_scale(row, group):
    def fault(weight):
        changed = weight.copy()
        changed.scales[row, group] *= 2
        return changed

    return fault


class Faulty:
    """Prepares a job on `backend` with the fault in its weights, or only in the one at `place`."""

    def __init__(self, backend, fault, place=None):
        self.backend, self.fault, self.place = backend, fault, place

    def prepare(self, job):
        packed = {
            tensor: self.fault(weight) if self.place in (None, place) else weight
            for place, (tensor, weight) in enumerate(job.packed.items())
        }
        return self.backend.prepare(replace(job, packed=packed))
