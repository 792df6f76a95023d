"""Each backend's lines to paste are run on the real runtime, and the settings read back."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from flopwatt import DecoderJob, ModelJob
from flopwatt.backends.base import CPU
from flopwatt.core.plan.records import Item, Target
from flopwatt.core.runner.held import Prepare, free_call
from flopwatt.core.runner.setup import evaluate
from flopwatt.features.tune.machine.snippets_task import Describe
from flopwatt.graph.builder import Builder
from support import onnx_models, tflite_files
from support.cpu_calls import job_for
from support.gguf_files import tiny_gguf

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def pasted(lines, **names):
    exec("\n".join(lines), names)
    return names


def product(precision="fp32", threads=1, **changes):
    builder = Builder()
    graph = builder.finish(builder.matmul(*(builder.input(name, (4, 4)) for name in "ab")))
    return replace(job_for(graph, precision, threads), **changes)


def described(tmp_path, monkeypatch, backend, **options):
    """The snippet of a file with an awkward name, at a batch of 3 on 2 threads."""
    monkeypatch.chdir(tmp_path)
    text = "(float[batch,4] x) => (float[batch,4] y) {y = MatMul(x, w)}"
    file = onnx_models.save(tmp_path / "it's a.onnx", text, w=np.eye(4, dtype=np.float32))
    (case,) = onnx_models.cases(file, params={"batch": (3,)}, precisions=("fp32",))
    target = Target(backend=backend, device=onnx_models.CPU)
    item = Item(case=case, target=target, threads=2, options=options)
    assert Prepare(item, evaluate(case, 1)).perform().status == "ok"
    snippet = Describe().perform()
    free_call()
    assert (snippet.file, snippet.converted) == ("it's a.onnx", False)
    return snippet


def test_onnxruntime(tmp_path, monkeypatch):
    snippet = described(tmp_path, monkeypatch, "onnxruntime")
    session = pasted(snippet.code, path=snippet.file)["session"]
    options = session.get_session_options()
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (2, 1)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert np.array_equal(session.run(None, {"x": X})[0], X)


def test_openvino(tmp_path, monkeypatch):
    snippet = described(tmp_path, monkeypatch, "openvino", enable_cpu_pinning="true")
    model = pasted(snippet.code, path=snippet.file)["compiled"]
    read = model.get_property
    assert (read("INFERENCE_NUM_THREADS"), read("NUM_STREAMS")) == (2, 1)
    assert read("INFERENCE_PRECISION_HINT").get_type_name() == "f32"
    assert read("DYNAMIC_QUANTIZATION_GROUP_SIZE") == 0
    assert "    'ENABLE_CPU_PINNING': 'YES'," in snippet.code
    assert list(model.input().shape) == [3, 4] and np.array_equal(model(X)[0], X)


def test_torch():
    import torch

    from flopwatt.backends.torch import backend

    lines = backend.prepare(product("bf16", 2, options={"attention": "math"})).snippet
    backend.prepare(product())
    torch.set_grad_enabled(True)
    inputs = [torch.ones(1, 4), torch.ones(1, dtype=torch.int64)]
    made = pasted(lines, model=torch.nn.Linear(4, 4), inputs=inputs)
    switches = torch.backends.cuda
    assert (torch.get_num_threads(), torch.is_grad_enabled()) == (2, False)
    assert (switches.math_sdp_enabled(), switches.flash_sdp_enabled()) == (True, False)
    assert made["model"](made["inputs"][0]).dtype == torch.bfloat16
    assert made["inputs"][1].dtype == torch.int64
    backend.prepare(product())


def test_torch_on_a_card_names_its_switches_and_mode():
    import torch

    from flopwatt.backends.torch import snippet
    from flopwatt.backends.torch.settings import TorchSwitches

    switches = TorchSwitches(kind="cuda", threads=4, tf32=True, attention=None)
    lines = snippet.lines(switches, torch.device("cuda", 1), "tf32", "compile", train=False)
    code = "\n".join([*lines, *snippet.capture()])
    compile(code, "pasted", "exec")
    for part in ("matmul.allow_tf32 = True", "'cuda:1', torch.float32", "torch.compile(model"):
        assert part in code


def test_numpy():
    from threadpoolctl import threadpool_info, threadpool_limits

    from flopwatt.backends.numpy import backend

    lines = backend.prepare(product(threads=1)).snippet
    with threadpool_limits(2):
        pasted(lines)
        assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} == {1}


def test_jax():
    from flopwatt.backends.jax import backend

    reading = [
        "from flopwatt.backends.jax.cpu import threads",
        "y = jax.jit(lambda x: x @ x)(jax.numpy.ones((4, 4), dtype))",
        "print(threads(), y.dtype, y.device.platform)",
    ]
    # Its pool is sized once in a process.
    code = "\n".join([*backend.prepare(product("fp64", 3)).snippet, *reading])
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["3", "float64", "cpu"]


def litert_lines(file, x, **options):
    from flopwatt.backends.litert import backend

    job = ModelJob(
        file=file,
        inputs={"x": x},
        outputs=None,
        precision="fp32",
        own_precision="fp32",
        device=backend.devices()[0],
        threads=2,
        options=options,
    )
    lines = backend.prepare_model(job).snippet
    interpreter = pasted(lines, path=str(file))["interpreter"]
    return lines, interpreter, [op["op_name"] for op in interpreter._get_ops_details()]


@pytest.mark.parametrize("xnnpack", ["on", "off"])
def test_litert(tmp_path, xnnpack):
    file = tflite_files.perceptron(tmp_path / "m.tflite", batch=-1)
    lines, interpreter, ops = litert_lines(file, np.ones((5, 16), np.float32), xnnpack=xnnpack)
    assert interpreter.get_input_details()[0]["shape"].tolist() == [5, 16]
    assert ("DELEGATE" in ops) == (xnnpack == "on")
    # LiteRT does not tell its threads.
    assert "    path, num_threads=2," in lines


@pytest.mark.llama_cpp
def test_llamacpp(tmp_path):
    from flopwatt.backends.llamacpp import backend

    file = tiny_gguf(tmp_path / "m.gguf")
    job = DecoderJob(
        path=file,
        precision="fp32",
        batch=3,
        capacity=64,
        timed_tokens=1,
        device=CPU,
        threads=2,
        options={"ubatch": "16"},
    )
    made = pasted(backend.prepare_decoder(job).snippet, path=str(file))
    library, context = made["llama_cpp"], made["context"]
    names = ("n_threads", "n_threads_batch", "n_seq_max", "n_ubatch")
    assert [getattr(library, f"llama_{name}")(context) for name in names] == [2, 2, 3, 16]
    assert made["params"].type_k == library.GGML_TYPE_F32
    library.llama_free(context)
    library.llama_model_free(made["model"])
