import numpy as np

from flopwatt.graph.onnx_reading import read_model
from flopwatt.schema.files import read_run
from support.onnx_models import save

RUN = ("run", "m.onnx", "--backend", "onnxruntime", "--rounds", 1, "--threads", 1, "--no-energy")


def test_a_converted_model_is_announced_kept_listed_and_cleared(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("FLOPWATT_CACHE", str(tmp_path))
    text = "(float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }"
    assert cli(*RUN, "--keep", save(tmp_path / "m.onnx", text, w=np.eye(8, dtype="f")))[0] == 2
    status, _, err = cli(*RUN, "--precision", "int8", "--keep", "out", "-o", "run.json")
    (result,) = read_run(tmp_path / "run.json").results
    assert (status, result.kept) == (0, "m-onnxruntime-int8-dynamic/model.onnx")
    assert err.count("Converting m.onnx to int8 (dynamic) for onnxruntime:cpu.") == 1
    assert f"out/{result.kept}\n    m.onnx()/int8  onnxruntime:cpu (conversion=dynamic)" in err
    kept = read_model(tmp_path / "out" / result.kept)
    assert "MatMulInteger" in [node.op_type for node in kept.proto.graph.node]

    assert "m.onnx to int8 (dynamic)" in cli("cache")[1]
    assert len(cli.json("cache", "--clear")[1]["removed"]) == 1
    assert "No converted models" in cli("cache")[1]
    assert (tmp_path / "m.onnx").exists()
