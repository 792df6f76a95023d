import pytest
from msgspec.structs import replace

import flopwatt
from flopwatt.backends.base import Device
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.plan.roofs import roof_cases, roof_items
from flopwatt.core.runner.results import RoundResults
from flopwatt.features.run.schedule import schedule
from flopwatt.schema.files import encode_run, read_run
from flopwatt.schema.result import Round, Status
from flopwatt.schema.run import Machine, Selection
from support.commands import Commands
from support.plans import plan_of
from support.records import run_of

MACHINE = Machine(host="h", hardware="h", cache_bytes=2**25, memory_bytes=2**36)
CPU, CARD = Device(slot="cpu"), Device(slot="cuda:0", memory_bytes=2**36)
COPY = "copy(n=16777216)/fp32"
READ = "gemm(m=1,n=8192,k=4096)/fp32"
GEMM = "gemm(m=1024,n=1024,k=1024)/"


@pytest.fixture(scope="module")
def cases():
    return roof_cases(expand)


def wanting(precision, backend="torch", device=CPU, **fields):
    (case,) = expand(Selection(what="softmax")).cases
    case = replace(case, precision=precision, wants_roofs=True)
    return Item(case=case, target=Target(backend=backend, device=device), **fields)


def added(cases, *items, machine=MACHINE):
    return [(i.case.id, i.target.name) for i in roof_items(cases, items, machine, threads=2)]


def test_each_device_gets_a_copy_and_a_gemm_on_one_backend(cases):
    items = [wanting("fp32", "openvino"), wanting("fp32"), wanting("bf16", device=CARD)]
    assert added(cases, *items) == [
        (COPY, "torch:cpu"),
        (READ, "torch:cpu"),
        (f"{GEMM}fp32", "torch:cpu"),
        ("copy(n=134217728)/fp32", "torch:cuda:0"),
        ("gemm(m=4096,n=4096,k=4096)/bf16", "torch:cuda:0"),
    ]


def test_quantised_weights_get_each_float_that_the_cpu_computes_in(cases):
    native = replace(MACHINE, instruction_sets=("avx512_bf16",))
    for machine, floats in ((MACHINE, ["fp32"]), (native, ["fp32", "bf16"])):
        found = [case for case, _ in added(cases, wanting("int4"), machine=machine)]
        assert found == [COPY, READ, *(GEMM + each for each in floats)]


def test_nothing_is_added_that_is_not_wanted_is_planned_or_cannot_fit(cases):
    assert not expand(Selection(what="softmax")).roof_cases
    assert not added(cases, wanting("fp32", skip="too large"))
    assert not added(cases, wanting("fp32"), machine=replace(MACHINE, memory_bytes=2**27))
    own = replace(wanting("fp32"), case=next(case for case in cases if case.id == COPY))
    assert added(cases, wanting("fp32"), own) == added(cases, wanting("fp32"))[1:]


def test_their_results_are_kept_apart_and_resumed(cases, tmp_path):
    asked = wanting("fp32")
    items = [asked, *roof_items(cases, [asked], MACHINE, threads=2)]
    results = RoundResults(run_of(machine=MACHINE), items)
    for item in items[:2]:
        one = Round(count=1, median_s=0.01, calls_per_s=100, samples_s=(0.01,))
        results.add(item, Outcome(status=Status.OK, round=one))
    assert [result.case for result in results.all()] == [asked.case.id]
    run = run_of(*results.all(), roof_results=results.for_roofs(), machine=MACHINE)
    (tmp_path / "run.json").write_bytes(encode_run(run))
    run = read_run(tmp_path / "run.json")
    assert [result.case for result in RoundResults(run, items).for_roofs()] == [COPY]
    (stage,) = schedule(plan_of(items, run=run))
    assert stage.items == items[2:]


def test_a_language_model_wants_roofs_whatever_is_selected(cases):
    asked = Selection(
        what="causal_lm", params={"batch": (2,)}, precisions=("int4",), keyword="decode"
    )
    found = expand(asked)
    assert [case.wants_roofs for case in found.cases] == [True]
    assert found.roof_cases == cases


@pytest.mark.usefixtures("plan")
def test_run_adds_them_from_the_command_and_from_python(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    line = ("causal_lm", "--backend", "torch", "--device", "cpu", "--threads", "2", "--no-energy")
    _, data = Commands(capsys).json("run", *line, "--dry-run")
    roofs = [COPY, READ, f"{GEMM}fp32"]
    assert [item["case"] for item in data["items"] if item["for_roof"]] == roofs
    monkeypatch.setattr("flopwatt.api.execute", lambda plan, **_: plan.items)
    with pytest.warns(UserWarning, match="random weights"):
        items = flopwatt.run("causal_lm", backend="torch", device="cpu", threads=2, energy=False)
    assert [item.case.id for item in items if item.for_roof] == roofs
