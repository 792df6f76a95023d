import pytest

from flopwatt import plugins
from flopwatt.backends.base import ANY_KEY, Device, Option
from flopwatt.backends.built_in import declared
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import BackendReport
from flopwatt.core.runner import planning
from flopwatt.core.runner.request import Request
from flopwatt.schema.run import Machine, Selection

MIB, GIB = 2**20, 2**30
MACHINE = Machine(host="h", hardware="h", memory_bytes=64 * GIB, cache_bytes=32 * MIB)
TORCH_CPU = Device(
    slot="cpu",
    options={"mode": Option(choices=("eager", "compile"))},
    decoder_format="transformers",
)
CUDA = Device(
    slot="cuda:0",
    memory_bytes=80 * GIB,
    cache_bytes=50 * MIB,
    precisions=("fp32", "tf32", "fp16", "bf16"),
    options={
        "mode": Option(choices=("eager", "graph", "compile")),
        "attention": Option(choices=("flash", "cudnn", "efficient", "math"), ops=("attention",)),
    },
    model_options={"mode": ("eager", "graph")},
)
NPU = Device(slot="npu", precisions=("fp16",), options={ANY_KEY: Option()})
REPORTS = [
    BackendReport(name="numpy", devices=(Device(slot="cpu"),)),
    BackendReport(name="torch", devices=tuple(declared("torch", [TORCH_CPU, CUDA]))),
    BackendReport(
        name="openvino",
        devices=tuple(declared("openvino", [NPU])),
        notes=("its GPU has no driver",),
    ),
    BackendReport(name="jax", problem="jax is not installed", remedy="pip install jax"),
]


@pytest.fixture
def plan(monkeypatch, tmp_path):
    """Plans on a made-up machine, with no worker. Text of several lines is taken as a suite."""
    monkeypatch.setattr(planning, "expand_selection", lambda selection, *_: expand(selection))
    monkeypatch.setattr(planning, "describe_machine", lambda *_, **__: MACHINE)
    monkeypatch.setattr(
        planning, "discover", lambda names, _: [r for r in REPORTS if r.name in names]
    )

    def make(what="quick", request=None, **selection):
        if "\n" in str(what):
            (tmp_path / "suite.toml").write_text(what)
            what = tmp_path / "suite.toml"
        fields = {"energy": False, **(request or {})}
        asked = Request(selection=Selection(what=str(what), **selection), **fields)
        return planning.make_plan(asked, budgeted=True)

    return make


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    def install(text):
        info = tmp_path / "theirs-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        plugins.registered.cache_clear()

    yield install
    plugins.registered.cache_clear()
