import pytest
from msgspec.structs import replace

from flopwatt.backends.base import Device, Option
from flopwatt.backends.built_in import declared
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.runner import planning
from flopwatt.core.runner.request import Request
from flopwatt.features.tune import widening
from flopwatt.features.tune.planning import plan_tune
from flopwatt.features.tune.question import Question
from flopwatt.schema.run import Machine, Selection
from flopwatt.schema.tune import Objective

GIB = 2**30
MACHINE = Machine(host="h", hardware="h", memory_bytes=64 * GIB, usable_cores=4, physical_cores=4)
CPU = Device(slot="cpu")
ATTENTION = Option(choices=("flash", "math"), ops=("attention",), tuned=("math",))
TORCH = replace(
    CPU,
    decoder_format="transformers",
    options={
        "mode": Option(choices=("eager", "compile"), tuned=("compile",)),
        "attention": ATTENTION,
    },
)
CUDA = Device(slot="cuda:0", uuid="GPU-1", memory_bytes=80 * GIB)
ORT = replace(CPU, precisions=("fp32", "fp16", "int8"), conversions={"int8": ("dynamic",)})
REPORTS = [
    BackendReport(name="numpy", devices=(CPU,)),
    BackendReport(name="torch", devices=tuple(declared("torch", [TORCH, CUDA]))),
    BackendReport(name="onnxruntime", devices=tuple(declared("onnxruntime", [ORT]))),
]


@pytest.fixture
def planned(monkeypatch):
    """Plans a search on a made-up machine, with no worker. `given` has fields of any record."""

    def make(what, by="throughput", machine=MACHINE, sensors=None, **given):
        def taken(names):
            return {name: given.pop(name) for name in names if name in given}

        def discover(names, *_):
            return [report for report in REPORTS if report.name in names], sensors or []

        for module in (planning, widening):
            monkeypatch.setattr(module, "expand_selection", lambda s, *_, **__: expand(s))
        monkeypatch.setattr(planning, "describe_machine", lambda: machine)
        monkeypatch.setattr(planning, "usable_cores", lambda: machine.usable_cores)
        monkeypatch.setattr(planning, "_discover", discover)
        asked = {"budget_s": 120.0, **taken(Question.__dataclass_fields__)}
        selection = Selection(what=str(what), **taken(Selection.__struct_fields__))
        request = Request(selection=selection, **{"energy": sensors is not None, **given})
        return plan_tune(request, Question(objective=Objective(by), **asked))

    make.machine = MACHINE
    return make


@pytest.fixture
def net(tmp_path):
    """An ONNX model with a dynamic batch."""
    import onnx

    text = """<ir_version: 9, opset_import: ["": 18]>
    net (float[batch, 2] x) => (float[batch, 2] y) <float[2, 2] w = {1, 2, 3, 4}>
    { y = MatMul(x, w) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "net.onnx")
    return path
