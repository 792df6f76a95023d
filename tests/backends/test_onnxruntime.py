import dataclasses
import platform
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from flopwatt import Builder
from flopwatt.backends.base import CPU, Backend, Unsupported
from flopwatt.backends.onnxruntime import backend, providers, readback, session
from flopwatt.graph import onnx_export
from support import cpu_calls
from support.cpu_calls import job_for
from support.vocabulary import GRAPHS

checked = partial(cpu_calls.checked, backend)


def test_discovery():
    assert isinstance(backend, Backend)
    assert [device.slot for device in backend.devices()] == [CPU.slot]
    assert backend.versions() == {"onnxruntime": sys.modules["onnxruntime"].__version__}


def test_threads_are_started_and_end_with_the_call():
    def threads():
        return {thread.id for thread in psutil.Process().threads()}

    job = job_for(GRAPHS["matmul"], threads=3)
    before = threads()
    prepared = backend.prepare(job)
    pool = threads() - before
    # The caller is the third.
    assert len(pool) == 2
    assert prepared.inspect().threads == 3
    del prepared
    assert not pool & threads()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm has fp16 kernels")
@pytest.mark.parametrize(
    "name", ["matmul", "conv2d", "attention_grouped_causal", "transformer_block"]
)
def test_fp16_is_labelled_emulated(name):
    ran = checked(job_for(GRAPHS[name], "fp16"))
    assert (ran.precision, ran.emulated) == ("fp32", True)


def test_bf16_is_refused_with_the_runtimes_reason():
    with pytest.raises(Unsupported, match=r"^Could not find an implementation for Conv[^\n]*$"):
        backend.prepare(job_for(GRAPHS["conv2d"], "bf16"))


def test_attention_stays_fused_and_its_mask_is_folded():
    assert checked(job_for(GRAPHS["attention_grouped_causal"])).kernels == ("Attention",)


def test_an_fp16_relu_is_fused_with_its_convolution():
    g = Builder()
    y = g.relu(g.conv2d(g.input("x", (1, 16, 8, 8)), g.weight("w", (16, 16, 3, 3), std=0.1)))
    assert {"Max", "Relu"}.isdisjoint(checked(job_for(g.finish(y), "fp16")).kernels)


def test_the_runtime_does_not_fuse_again_what_a_provider_lacks():
    g = Builder()
    x = g.layernorm(g.input("x", (2, 8)), g.weight("w", (8,)), g.weight("b", (8,)))
    job = job_for(g.finish(g.gelu(x)))
    ops = ("layernorm", "gelu")
    exported = onnx_export.export(job.graph, job.data, "fp32", decompose=ops)
    model = onnx.load_from_string(exported.model)
    model.opset_import[0].version = 20

    def placed(decomposed):
        setup = session.Setup(provider=providers.of_kind("xnnpack", []), decomposed=decomposed)
        native = session.Session(session.SerialisedModel(model.SerializeToString()), setup).native
        parts = native.get_provider_graph_assignment_info()
        return {node.op_type for part in parts for node in part.get_nodes()}

    assert placed(()) == {"LayerNormalization", "Gelu"}
    assert placed(ops).isdisjoint(placed(()))


def test_the_coarsest_computing_node_and_every_provider_are_reported():
    def node(op, kind, provider="CPUExecutionProvider"):
        return {"op_name": op, "provider": provider, "output_type_shape": [{kind: [2]}]}

    nodes = [node("Cast", "bfloat16"), node("MatMul", "float")]
    assert readback.summarise(nodes, "fp32", 1).precision == "fp32"
    ran = readback.summarise([*nodes, node("Conv", "float16", "Other")], "fp32", 1)
    assert (ran.precision, ran.device, ran.emulated) == ("fp16", "cpu+other", False)


@pytest.mark.parametrize("name", ["matmul", "conv2d"])
def test_a_replica_has_its_own_data(monkeypatch, name):
    monkeypatch.setattr(onnx_export, "EMBED_LIMIT", 0)
    job = dataclasses.replace(job_for(GRAPHS[name]), cold=True)
    first = backend.prepare(job)
    replica = first.replicate()
    (expected,) = first.fetch(first.run())
    for value in job.data.values():
        value[...] = 0
    handle = replica.run()
    first.run()
    np.testing.assert_array_equal(replica.fetch(handle)[0], expected)


_COUNT_THREADS = """
import dataclasses, psutil
from test_onnxruntime import GRAPHS, backend, checked, job_for

job = job_for(GRAPHS["conv2d"], threads=3)
threads = lambda: {thread.id for thread in psutil.Process().threads()}
before = threads()
first = backend.prepare(dataclasses.replace(job, cold=True))
replicas = [first.replicate() for _ in range(20)]
for replica in replicas:
    replica.run()
print(len(threads() - before), checked(job).threads)
"""


def test_replicas_with_weights_share_their_threads():
    # In another process, since the shared threads last as long as it does.
    here = Path(__file__).parent
    code = f"import sys; sys.path[:0] = {[str(here), str(here.parent)]!r}{_COUNT_THREADS}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == ["2", "3"], done.stderr
