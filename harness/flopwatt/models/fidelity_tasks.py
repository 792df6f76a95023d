"""The worker's tasks that run a model and its original on the judged inputs."""

import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct
from msgspec.structs import replace

from flopwatt.core.plan.form import JudgingForm, ModelForm
from flopwatt.core.plan.records import Case, Item
from flopwatt.core.plan.workloads import load_form
from flopwatt.schema.fidelity import Fidelity

if TYPE_CHECKING:
    from flopwatt.graph.data import Array

# A task answers after this long and is sent again, so that the time-out is that of one batch.
_STEP_S = 2.0


class Verdict(Struct, frozen=True):
    """A result's `fidelity` and `fidelity_reason`."""

    fidelity: Fidelity | None = None
    reason: str | None = None


class Evidence(Struct, frozen=True, kw_only=True):
    """The inputs that a model's versions are judged on, and the original's outputs for them."""

    # Any case of the original at these shapes.
    original: Case
    # The files of --samples and --inputs, and the names in --value.
    samples: str | None
    inputs: str | None
    values: tuple[str, ...]
    samples_file_digest: str | None
    # Whether a part of the samples calibrated some version.
    split: bool
    # Holds a file of outputs for each batch.
    folder: str

    def file(self, batch: int) -> Path:
        return Path(self.folder, f"{batch}.npz")


Steps = Generator[None, None, Verdict]
_BEGUN: list[Steps] = []


class _Stepped(Protocol):
    def steps(self) -> Steps: ...


def _advance(task: _Stepped) -> Verdict | None:
    from flopwatt.models.outputs import NotComparable

    steps = _BEGUN.pop() if _BEGUN else task.steps()
    deadline = time.monotonic() + _STEP_S
    try:
        while time.monotonic() < deadline:
            next(steps)
    except StopIteration as end:
        verdict: Verdict = end.value
        return verdict
    except NotComparable as error:
        return Verdict(reason=str(error))
    _BEGUN.append(steps)
    return None


class RunOriginal(Struct, frozen=True):
    evidence: Evidence
    threads: int

    def perform(self) -> Verdict | None:
        """None until it is done."""
        return _advance(self)

    def steps(self) -> Steps:
        import numpy as np

        from flopwatt.models.judged import JudgedInputs

        case = self.evidence.original
        exact = _form(case).exact(case, self.threads)
        for number, batch in enumerate(JudgedInputs(self.evidence, _form(case)).batches()):
            np.savez(self.evidence.file(number), *map(_portable, exact(batch.inputs)))
            yield
        return Verdict()


class RunVersion(Struct, frozen=True):
    evidence: Evidence
    item: Item
    reference: bytes

    def perform(self) -> Verdict | None:
        """None until it is done."""
        return _advance(self)

    def steps(self) -> Steps:
        import numpy as np

        from flopwatt.core.runner.setup import backend_of
        from flopwatt.models.fidelity import Tally
        from flopwatt.models.judged import JudgedInputs

        case, original = self.item.case, self.evidence.original
        backend, infer = backend_of(self.item), None
        judged = JudgedInputs(self.evidence, _form(original))
        reordered = case.variant is not None and (case.reordered or original.reordered)
        tally = Tally(case.output_names, original.output_names, reordered=reordered)
        timed = _form(case).timed_inputs(case) if case.variant else {}
        for number, batch in enumerate(judged.batches()):
            inputs = dict(_as_taken(case, timed, batch.inputs)) if case.variant else batch.inputs
            infer = infer or _form(case).inference(self.item, backend, self.reference, inputs)
            with np.load(self.evidence.file(number)) as saved:
                tally.add(batch, infer(inputs), list(saved.values()))
            yield
        fidelity = replace(
            tally.fidelity(),
            samples=judged.count,
            samples_digest=judged.digest,
            made_up=judged.made_up,
        )
        return Verdict(fidelity, tally.remark)


class RunByForm(Struct, frozen=True):
    item: Item
    reference: bytes

    def perform(self) -> Verdict | None:
        """None until it is done."""
        return _advance(self)

    def steps(self) -> Steps:
        from flopwatt.core.runner.setup import backend_of

        form = load_form(self.item.case.form)
        assert isinstance(form, JudgingForm)
        fidelity = yield from form.fidelity(self.item, backend_of(self.item), self.reference)
        return Verdict(fidelity)


def _form(case: Case) -> ModelForm:
    form = load_form(case.form)
    assert isinstance(form, ModelForm)
    return form


def _as_taken(
    case: Case, timed: "Mapping[str, Array]", inputs: "Mapping[str, Array]"
) -> "Iterator[tuple[str, Array]]":
    """The original's inputs under a variant's names, and in its types."""
    from flopwatt.models.arrays import converted

    assert case.variant is not None
    for name, like in timed.items():
        yield name, converted(name, inputs[case.variant.inputs[name]], like.dtype)


def _portable(array: "Array") -> "Array":
    """In a type of NumPy's own, which bfloat16 is not."""
    return array if array.dtype.kind in "biuf" else array.astype("float32")
