"""LiteRT and llama.cpp run only their own files, and stay out of every other run."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from flopwatt import WorkloadSpec, plugins
from flopwatt.backends.base import CPU
from flopwatt.backends.built_in import TRAITS
from flopwatt.core.plan import sources, workloads
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.matrix import backends_for
from flopwatt.core.plan.options import check_flags
from flopwatt.core.plan.records import BackendReport, Target, Variant
from flopwatt.core.plan.suites import Suite, SuiteEntry
from flopwatt.core.plan.targets import backends_to_probe, check_runtimes, covers_every_card
from flopwatt.forms.tflite.records import reference_backend
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

GENERAL = ["numpy", "torch", "onnxruntime", "openvino", "jax"]
NUMPY = BackendReport(name="numpy", devices=(CPU,))
NO_LITERT = BackendReport(name="litert", problem="not installed", remedy="pip install it")


@pytest.fixture(scope="module")
def gemm():
    return expand(Selection(what="gemm")).cases[0]


def test_graphs_and_onnx_files_load_neither(gemm):
    every = backends_to_probe(Selection())
    assert every == [*GENERAL, "litert", "llamacpp"]
    assert backends_for([gemm], every) == GENERAL
    onnx = replace(gemm, form="onnx", declared_only=True)
    assert backends_for([onnx], every) == ["onnxruntime", "openvino"]


def test_a_run_without_them_can_still_say_that_a_card_is_unused():
    assert covers_every_card(GENERAL) and not covers_every_card(GENERAL[:-1])


@pytest.mark.parametrize("name", ["litert", pytest.param("llamacpp", marks=pytest.mark.llama_cpp)])
def test_their_devices_have_no_row_for_a_graph_in_a_mixed_suite(gemm, name):
    devices = plugins.registered(plugins.BACKENDS)[name].load().devices()
    assert {device.forms for device in devices} == {TRAITS[name].forms}
    assert not any(gemm.runs_on(Target(backend=name, device=device)) for device in devices)


def test_asking_one_for_a_graph_says_what_it_runs(plan):
    with pytest.raises(UserError, match=r"litert runs only \.tflite files") as caught:
        plan("gemm", backends=("litert",))
    assert "leave out --backend" in caught.value.remedy


def test_an_absent_runtime_stops_a_run_of_its_file_or_variant_but_no_mixed_suite(gemm):
    file = replace(gemm, form="tflite", declared_only=True)
    variant = replace(file, variant=Variant(original=gemm, inputs={}))
    check_runtimes([gemm, file], [NUMPY, NO_LITERT])
    for cases in ([file], [gemm, variant]):
        with pytest.raises(UserError, match="litert is not available") as caught:
            check_runtimes(cases, [NUMPY, NO_LITERT])
        assert caught.value.remedy == "pip install it"


@pytest.mark.parametrize("name", ["litert", "LlamaCpp"])
def test_a_plugin_that_has_one_of_their_names_keeps_it(gemm, install_plugin, name):
    install_plugin(f"[flopwatt.backends]\n{name} = theirs:backend\nnumpy = theirs:backend\n")
    points = plugins.registered(plugins.BACKENDS)
    assert points[name.lower()].value == "theirs:backend"
    assert plugins.is_built_in(points["numpy"])
    assert backends_for([gemm], backends_to_probe(Selection(backends=(name,)))) == [name.lower()]


def test_a_plugins_workload_named_linear_wins_with_a_note(install_plugin):
    install_plugin("[flopwatt.workloads]\nlinear = flopwatt_kernels.norms:softmax\n")
    _, (loaded,), (note,) = sources.load_suite("linear", ())
    assert [parameter.name for parameter in loaded.spec.parameters] == ["rows", "width"]
    assert "the plugin's is used" in note


def test_a_shipped_suite_leaves_out_a_workload_that_a_plugin_replaced(install_plugin):
    entries = (SuiteEntry(workload="gemm"), SuiteEntry(workload="linear", params={"m": (1,)}))
    suite = Suite(name="llm", shipped=True, entries=entries)
    assert len(sources._load_entries(suite)[0]) == 2
    install_plugin("[flopwatt.workloads]\nlinear = flopwatt_kernels.norms:softmax\n")
    (loaded,), (note,) = sources._load_entries(suite)
    assert loaded.spec.name == "gemm" and "left out" in note


def test_a_plugin_named_litert_need_not_give_the_reference(install_plugin):
    install_plugin("[flopwatt.backends]\nlitert = theirs:backend\n")
    assert type(reference_backend.__wrapped__()).__name__ == "LiteRtBackend"


def test_a_plugins_form_named_tflite_keeps_its_name_and_never_meets_our_litert(install_plugin):
    install_plugin("[flopwatt.forms]\nTFLite = theirs:form\nonnx = theirs:form\n")
    forms = plugins.registered(plugins.FORMS)
    assert forms["tflite"].value == "theirs:form"
    assert plugins.is_built_in(forms["onnx"])
    assert backends_to_probe(Selection()) == [*GENERAL, "llamacpp"]


@pytest.mark.parametrize("file", ["model.tflite", "model.GGUF"])
def test_a_plugins_form_keeps_these_files(install_plugin, monkeypatch, tmp_path, file):
    install_plugin("[flopwatt.forms]\nzebra = theirs:form\n")
    greedy = SimpleNamespace(recognise=lambda what: WorkloadSpec(name="x", workload=what))
    monkeypatch.setattr(workloads, "load_form", lambda name: greedy)
    assert workloads.recognise(tmp_path / file).form == "zebra"
    assert workloads.recognise(tmp_path / "model.onnx").form != "zebra"


@pytest.mark.parametrize(
    ("key", "hint"), [("delegat", "Did you mean 'delegate'"), ("device", "need --option litert.d")]
)
def test_an_option_that_lacks_its_delegate_names_it(gemm, key, hint):
    devices = plugins.registered(plugins.BACKENDS)["litert"].load().devices()
    cpu, delegate = (Target(backend="litert", device=device) for device in devices)
    with pytest.raises(UserError) as caught:
        check_flags({f"litert.{key}": ("usb",)}, [(gemm, cpu)], [delegate])
    assert hint in caught.value.remedy
