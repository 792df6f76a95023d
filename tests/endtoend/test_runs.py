import json
import shutil
import socket
import subprocess
import sys

import jsonschema
import pytest

import flopwatt
from support.shell import ROOT

BACKENDS = ["numpy", "torch", "onnxruntime", "openvino", "jax"]

TINY = """\ufeffrounds = 1\r
[[case]]
workload = "GEMM"
params = { m = 32, n = 16, k = 8 }
[[case]]
workload = "attention"
params = { heads = 4, kv_heads = 2, q_len = 3, kv_len = 8, head_dim = 8, causal = true }
[[case]]
workload = "conv2d"
params = { in_channels = 4, out_channels = 8, size = 8 }
[[case]]
workload = "yolo"
params = { size = 32 }
"""

# Notes each attempt to reach the network, native code's too, and refuses it.
BARRIER = r"""
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
static void note(const char *what) {
    FILE *log = fopen(getenv("BARRIER_LOG"), "a");
    fprintf(log, "%s\n", what);
    fclose(log);
}
int connect(int fd, const struct sockaddr *to, socklen_t size) {
    if (to->sa_family == AF_INET || to->sa_family == AF_INET6) note("connect");
    errno = ENETUNREACH;
    return -1;
}
int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                struct addrinfo **found) {
    note(host ? host : "");
    return EAI_FAIL;
}
"""


@pytest.mark.brief
def test_every_workload_is_ok_on_every_backend(shell):
    (shell.folder / "tiny.toml").write_text(TINY)
    done = shell("run tiny.toml --device cpu")
    (file,) = (shell.folder / "results").iterdir()
    assert file.name in done.stderr
    assert max(map(len, done.stdout.splitlines())) <= 80
    schema = json.loads((ROOT / "results/run.schema.json").read_text())
    jsonschema.validate(json.loads(file.read_text()), schema)

    run = flopwatt.read_run(file)
    assert [(r.workload, r.backend, r.status) for r in run.results] == [
        (workload, backend, "ok")
        for workload in ("gemm", "attention", "conv2d", "yolo")
        for backend in BACKENDS
    ]
    assert max(r.relative_error for r in run.results) < 5e-5
    assert {r.ran.precision for r in run.results} == {"fp32"}
    assert [r.rounds[0].group for r in run.results if r.workload == "gemm"] == [1] * len(BACKENDS)
    assert all(r.throughput and r.prepare_s and r.first_call_s for r in run.results)
    assert set(BACKENDS) <= set(run.software)
    assert shell("show", file).stdout == done.stdout
    assert len(shell("export --format csv", file).stdout.splitlines()) == 21


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_nothing_reaches_for_the_network(shell):
    (shell.folder / "barrier.c").write_text(BARRIER)
    build = ["cc", "-shared", "-fPIC", "-o", "barrier.so", "barrier.c"]
    subprocess.run(build, cwd=shell.folder, check=True)
    log = shell.folder / "attempts"
    shell.env.update(LD_PRELOAD=str(shell.folder / "barrier.so"), BARRIER_LOG=str(log))

    with socket.create_server(("127.0.0.1", 0)) as server:
        control = f"import socket; socket.socket().connect_ex({server.getsockname()})"
        subprocess.run([sys.executable, "-c", control], env=shell.env, check=True)
    assert "connect" in log.read_text()
    log.unlink()

    shell("run gemm -p m=8 -p n=8 -p k=8 --rounds 1")
    assert not log.exists()
    # Telemetry that is queued for later leaves its identifiers here.
    assert [path for path in shell.home.rglob("*") if path.is_file()] == []


def test_the_python_api_alternates_rounds_and_imports_no_runtime(shell):
    program = """
import sys, numpy, flopwatt
run = flopwatt.run("gemm", params={"m": numpy.array([8]), "n": 8, "k": 8}, precision="Half",
                   backend=["numpy", "onnxruntime"], rounds=2, threads=1, output="api.json")
assert run == flopwatt.read_run("api.json")
assert not {"torch", "jax", "onnxruntime", "openvino"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=shell.folder, env=shell.env, check=True)
    run = flopwatt.read_run(shell.folder / "api.json")
    order = sorted((r.started, result.backend) for result in run.results for r in result.rounds)
    assert [backend for _, backend in order] == ["numpy", "onnxruntime", "onnxruntime", "numpy"]
    for result in run.results:
        assert (result.case, result.ran.threads) == ("gemm(m=8,n=8,k=8)/fp16", 1)
        assert result.latency_s.low <= result.latency_s.median <= result.latency_s.high


def test_every_exported_name_resolves():
    assert all(getattr(flopwatt, name) is not None for name in flopwatt.__all__)
    with pytest.raises(flopwatt.UserError, match="whole number"):
        flopwatt.run(rounds=0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives the peak")
def test_a_cases_peak_of_memory_holds_its_operands_and_its_output(shell):
    # The first case also pays for what the runtime allocates once.
    flags = "--precision fp32 --backend numpy --threads 1 --rounds 1 --no-energy --format json"
    done = shell(f"run gemm -p m=511,512 -p n=256 -p k=256 {flags}")
    _, result = json.loads(done.stdout)["results"]
    assert result["memory"]["host_bytes"] >= 0.9 * result["work"]["bytes"]
