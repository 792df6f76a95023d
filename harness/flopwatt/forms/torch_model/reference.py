"""What a PyTorch model's outputs should be, and the proof that a runtime gave them."""

from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from msgspec import json
from msgspec.structs import replace

from flopwatt.backends.base import Inference
from flopwatt.core.plan.records import Item
from flopwatt.forms.torch_model.records import ModuleCase, recipe_of
from flopwatt.graph.data import Array
from flopwatt.models.cache import cached
from flopwatt.models.calls import ModelProof
from flopwatt.models.reference import ModelReference, limits
from flopwatt.schema.errors import UserError

_FILE = "reference.npz"


def reference_of(case: ModuleCase, threads: int) -> bytes:
    """A `ModelReference`, computed once for all of the model's precisions and targets."""
    if case.source.digest is None:
        return _computed(_key(case), threads)
    # The name of the inputs' entry stands for the parameters too.
    recipe = ["reference", recipe_of(case.source), Path(case.inputs).parent.name]
    entry = cached(
        recipe,
        f"{case.source.name}: its outputs in float64",
        lambda folder: (folder / _FILE).write_bytes(_computed(_key(case), threads)),
        quiet=True,
    )
    return (entry / _FILE).read_bytes()


def exact(case: ModuleCase, threads: int) -> tuple[Inference, str, list[Array]]:
    """The model at its most exact, that precision, and its outputs for the timed inputs."""
    from flopwatt.backends.torch.modules.reference import most_exact
    from flopwatt.forms.torch_model.building import model_for

    return most_exact(partial(model_for, case), case.timed_inputs(), threads)


def proof_of(item: Item, reference: bytes) -> ModelProof:
    expected = ModelReference.from_bytes(reference)
    tolerance, floor = limits(item.case.precision)
    # Rounding to fewer digits changes which of two near scores is the larger, and so an index.
    rounds = item.case.id != item.case.original
    judged = [not (rounds and output.dtype.kind in "biu") for output in expected.outputs]

    def error(outputs: Sequence[Array]) -> float:
        if len(outputs) == len(judged):
            triples = zip(judged, outputs, expected.outputs, strict=True)
            outputs = [a if counts or a.shape != b.shape else b for counts, a, b in triples]
        return expected.error(outputs, floor)

    return ModelProof(
        device=item.target.device.slot,
        precision=item.case.precision,
        made_up={},
        error=error if expected.outputs else lambda _: 0.0,
        tolerance=tolerance,
        reference=expected.label if any(judged) else None,
    )


def _key(case: ModuleCase) -> bytes:
    return json.encode(replace(case, calibration=None))


@lru_cache(maxsize=1)
def _computed(key: bytes, threads: int) -> bytes:
    case = json.decode(key, type=ModuleCase)
    function, precision, outputs = exact(case, threads)
    if not any(np.isfinite(output).any() for output in outputs):
        raise UserError(
            f"{case.source.name} gives only NaN or infinity for its example inputs.",
            "Give real ones with --inputs.",
        )
    found = ModelReference(f"the module in {precision}", tuple(outputs))
    if case.facts.may_vary:
        tolerance, floor = limits("fp32")
        if found.error(function(case.timed_inputs()), floor) > tolerance:
            found = ModelReference("", ())
    return found.to_bytes()
