"""The parameters of a language model, and the workload `causal_lm`."""

import os
from pathlib import Path

from flopwatt.backends.onnx_decoder import is_decoder_folder
from flopwatt.core.plan.form import WorkloadSpec
from flopwatt.core.plan.hub_names import HubName, is_model_folder
from flopwatt.core.plan.workloads import Declined
from flopwatt.forms.llm import source
from flopwatt.forms.llm.records import DECODE, PREFILL
from flopwatt.graph.workload import Parameter
from flopwatt.schema.errors import UserError

BOTH = "both"
# A folder for each, which holds only its config.json. Smallest first.
SHAPES = Path(__file__).with_name("shapes")
MODELS = (
    *("smollm2-135m", "qwen2.5-0.5b", "llama-3.2-1b", "llama-3.2-3b"),
    *("mistral-7b-v0.3", "llama-3-8b", "llama-3.1-8b"),
)
PARAMETERS = (
    Parameter("phase", str, BOTH, choices=(BOTH, PREFILL, DECODE)),
    Parameter("prompt", int, 128),
    Parameter("depth", int, 128, least=0),
    Parameter("batch", int, 1),
)
# Every round loads the weights again. Three are the fewest that give a useful interval, and a
# further one takes too long to add unasked.
_ROUNDS = (3, 0.0)

causal_lm = WorkloadSpec(
    name="causal_lm",
    workload=None,
    summary=f"A whole language model with random weights: {', '.join(MODELS)}.",
    parameters=(Parameter("model", str, MODELS[0], choices=MODELS), *PARAMETERS),
    rounds=_ROUNDS,
)


def recognise(what: HubName | Path) -> WorkloadSpec | None:
    """Its `workload` is the `HubModel`, the `Path` of an ONNX folder, or a `LanguageModel`."""
    if isinstance(what, Path):
        # Not resolved: a link's own name goes into the ids.
        path = Path(os.path.abspath(what.expanduser()))  # noqa: PTH100
        if not is_model_folder(what):
            file = source.from_file(path) if path.name.lower().endswith(".gguf") else None
            return _spec(file.name, file) if file else None
        if is_decoder_folder(path):
            return _spec(path.name, path)
    try:
        model = source.find(what)
    except UserError as error:
        raise Declined(error.cause, error.remedy) from None
    return _spec(model.name, model) if model else None


def _spec(name: str, workload: object) -> WorkloadSpec:
    return WorkloadSpec(name=name, workload=workload, parameters=PARAMETERS, rounds=_ROUNDS)
