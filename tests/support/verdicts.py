"""The fidelity of a model's versions, with no workers."""

from types import SimpleNamespace

from msgspec.structs import replace

from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.models.judging import judge
from flopwatt.schema.run import Selection, Settings
from support.onnx_models import CPU
from support.plans import plan_of
from support.records import run_of


def verdicts(file, backend="onnxruntime", options=(), **more):
    """Of each case, with the workers' tasks performed in this process."""
    selection = Selection(what=str(file), **more)
    items = [
        Item(case=c, target=Target(backend="litert" if c.form == "tflite" else backend, device=CPU))
        for c in expand(selection).cases
    ]
    planned = [*items, replace(items[0], options=dict(options))]
    plan = plan_of(planned, run=replace(run_of(), settings=Settings(selection=selection)))
    worker = SimpleNamespace(
        alive=True,
        close=lambda: None,
        ask=lambda task: task.perform(),
        preparation=lambda _: SimpleNamespace(reference=b""),
    )
    runner = SimpleNamespace(open=lambda *_, **__: [worker], compute_references=lambda: None)
    return [verdict for _, verdict in judge(plan, runner, items)]
