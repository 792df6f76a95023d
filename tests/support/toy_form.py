"""A form that a plugin adds with exported names only: the sum of a `.numbers` file or a range."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from flopwatt import Form, Parameter, Prepared, Proof, Ran, Ready, Work, WorkloadSpec


@dataclass(frozen=True)
class Series:
    step: int


odd = Series(step=2)


class Sums(Form):
    def recognise(self, what):
        if isinstance(what, Series):
            return WorkloadSpec(name="odd", workload=what, parameters=[Parameter("n", int, 5000)])
        if isinstance(what, Path) and what.suffix == ".numbers":
            return WorkloadSpec(name=what.name, workload=what)
        return None

    def expand(self, sweep):
        found = sweep.spec.workload
        for case, values in sweep.cases():
            if isinstance(found, Path):
                numbers = [int(word) for word in found.read_text().split()]
            else:
                numbers = [1 + found.step * index for index in range(values["n"])]
            details = json.dumps(numbers).encode()
            yield replace(
                case,
                fingerprint=hashlib.sha256(details).hexdigest()[:16],
                work=Work(flops=len(numbers), items=1),
                source_bytes=4 * len(numbers),
                details=details,
            )

    def refusal(self, item):
        return None if item.case.precision == "fp32" else "sums are in fp32"

    def reference(self, case, threads):
        return str(sum(json.loads(case.details))).encode()

    def ready(self, item, backend, threads, reference, serve):
        def prepare():
            numbers = np.array(json.loads(item.case.details), np.float32)
            ran = Ran(device="cpu", precision="fp32", threads=1)
            yield Prepared(run=numbers.sum, fetch=lambda y: [np.array([y])], inspect=lambda: ran)

        def error(outputs):
            return abs(float(outputs[0][0]) / int(reference) - 1)

        slot = item.target.device.slot
        return Ready(prepare, Proof(device=slot, precision="fp32", error=error, tolerance=1e-5))


form = Sums()
