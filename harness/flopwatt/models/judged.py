"""The inputs that fidelity is judged on: the user's samples, or else the timed batch."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flopwatt.core.plan.form import ModelForm
from flopwatt.core.plan.workloads import file_digest
from flopwatt.models.arrays import UNNAMED, open_arrays
from flopwatt.models.fidelity import Batch
from flopwatt.models.outputs import NotComparable
from flopwatt.models.samples import Samples, digest_of, read_samples

if TYPE_CHECKING:
    from flopwatt.models.fidelity_tasks import Evidence


class JudgedInputs:
    def __init__(self, evidence: Evidence, form: ModelForm) -> None:
        case = evidence.original
        self._timed = form.timed_inputs(case)
        self._samples: Samples | None = None
        given = set(evidence.values)
        if evidence.inputs is not None:
            with open_arrays(Path(evidence.inputs)) as saved:
                given.update(self._timed if list(saved) == [UNNAMED] else saved)
        if evidence.samples is None:
            self.count, self.digest = case.batch or 1, digest_of(self._timed)
        else:
            samples = read_samples(evidence.samples, list(self._timed))
            if file_digest(evidence.samples) != evidence.samples_file_digest:
                raise NotComparable(f"{samples.name} changed during the run")
            self._samples = samples.split()[1] if evidence.split else samples
            self.count, self.digest = self._samples.count, self._samples.digest
            given.update(samples.arrays)
        own = {name.lower() for name in given}
        self.made_up = any(name.lower() not in own for name in self._timed)

    def batches(self) -> Iterator[Batch]:
        samples = self._samples
        if samples is None:
            yield Batch(inputs=self._timed, kept=np.ones(1, bool))
            return
        size = samples.batch_size(self._timed)
        for number, inputs in enumerate(samples.feeds(self._timed)):
            start = number * size
            yield Batch(
                inputs=inputs,
                kept=np.arange(start, start + size) < samples.count,
                labels=None if samples.labels is None else samples.labels[start : start + size],
            )
