"""What a model's outputs should be: those of an unoptimised run on the CPU."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from flopwatt import plugins
from flopwatt.backends.base import PlainRun, Unsupported
from flopwatt.forms.onnx.records import ModelCase, no_runtime
from flopwatt.models.inputs import inputs_of
from flopwatt.models.reference import ModelReference

Loader = Callable[[Path, int, int], PlainRun]

# The backends that can give the reference, in the order in which they are tried.
BACKENDS = ("onnxruntime", "openvino")


def load_plainly(file: Path, opset: int, threads: int) -> PlainRun:
    """Load it on the first runtime that can. If none can, raise the first one's refusal."""
    refusals = []
    for name in BACKENDS:
        try:
            backend = plugins.registered(plugins.BACKENDS)[name].load()
            plain: PlainRun = backend.load_plainly(file, opset, threads)
            return plain
        except ImportError:
            continue
        except Unsupported as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else no_runtime()


def reference_of(
    case: ModelCase, threads: int, tolerance: float, loader: Loader = load_plainly
) -> ModelReference:
    if case.random:
        return ModelReference("", ())

    def load(file: Path) -> PlainRun:
        return loader(file, case.opset, threads)

    inputs = inputs_of(case)
    found = ModelReference.of(load(Path(case.files[0])), inputs)
    if not (case.selects and found.outputs):
        return found
    # Imported late, since a worker that measures has no need of the onnx package.
    from flopwatt.forms.onnx.candidates import find_ties

    return replace(found, ties=find_ties(case.files, load, inputs, found.outputs, tolerance))
