"""Forms and backends that plugins add, with no edit to the core."""

import json

import pytest

ON_NUMPY = "--backend numpy --threads 1 --no-energy --format json"


@pytest.fixture
def toy(shell):
    shell.register("forms", sums="support.toy_form:form", broken="flopwatt_absent:form")
    shell.register("workloads", odd="support.toy_form:odd")
    return shell


def results(done):
    return {result["case"]: result for result in json.loads(done.stdout)["results"]}


@pytest.mark.brief
def test_run_checks_a_plugins_form_against_its_reference(toy):
    # In fp32, the 1 is lost beside a billion.
    (toy.folder / "lossy.numbers").write_text("1000000000 1 -999999000")
    (toy.folder / "s.toml").write_text(
        '[[case]]\nworkload = "odd"\nprecision = ["fp32", "fp16"]\n'
        '[[case]]\nworkload = "lossy.numbers"\n'
    )
    found = results(toy(f"run s.toml --rounds 1 {ON_NUMPY}", status=1))
    assert {case: result["status"] for case, result in found.items()} == {
        "odd(n=5000)/fp32": "ok",
        "odd(n=5000)/fp16": "unsupported",
        "lossy.numbers()/fp32": "wrong",
    }
    assert found["odd(n=5000)/fp32"]["work"]["flops"] == 5000
    assert found["odd(n=5000)/fp16"]["reason"] == "sums are in fp32"


@pytest.mark.parametrize(
    ("kind", "flags"), [("soak", "--duration 2s"), ("load", "--rate 200 --duration 1s")]
)
def test_soak_and_load_take_a_plugins_form(toy, kind, flags):
    (result,) = results(toy(f"{kind} odd -p n=4000 {flags} {ON_NUMPY}")).values()
    assert (result["case"], result["kind"], result["status"]) == ("odd(n=4000)/fp32", kind, "ok")


def test_a_form_that_makes_no_copies_gets_no_cold_result(toy):
    done = toy(f"run odd -p n=500000 --cache cold --rounds 1 {ON_NUMPY}")
    (result,) = results(done).values()
    if "cache of cpu is unknown" in result["reason"]:
        pytest.skip(result["reason"])
    assert result["status"] == "unsupported"
    assert "the form sums made 1" in result["reason"]


def test_ab_compares_two_files_of_a_plugins_form(toy):
    # The same sum, from far fewer numbers.
    (toy.folder / "old.numbers").write_text("1 " * 200_000)
    (toy.folder / "new.numbers").write_text("200000")
    done = toy("ab old.numbers new.numbers --backend numpy --threads 1 --format json")
    (row,) = json.loads(done.stdout)["rows"]
    assert (row["case"], row["verdict"]) == ("new.numbers()/fp32", "faster")


def test_a_form_that_fails_to_load_is_named_where_nothing_recognises_a_file(toy):
    assert "form broken failed to load" in toy("run data.other", status=2).stderr


@pytest.mark.brief
def test_a_plugin_backend_runs_an_onnx_file_and_one_that_declares_nothing_does_not(shell):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    text = """<ir_version: 10, opset_import: ["": 17]>
        g (float[4,4] x) => (float[4,4] y) { y = MatMul(x, x) }"""
    onnx.save(onnx.parser.parse_model(text), shell.folder / "m.onnx")
    shell.register("backends", plain="support.onnx_plugin:backend", old="support.faulty:backend")
    flags = "--backend plain,old --rounds 1 --no-energy --format json"
    done = shell(f"run m.onnx {flags}")
    (result,) = json.loads(done.stdout)["results"]
    assert (result["backend"], result["status"]) == ("plain", "ok")
    assert result["relative_error"] < result["tolerance"]
    assert "`where`" not in done.stderr
    graphs = json.loads(shell(f"run gemm -p m=8 -p n=8 -p k=8 {flags}").stdout)["results"]
    assert {r["backend"]: r["status"] for r in graphs} == {"plain": "unsupported", "old": "ok"}
