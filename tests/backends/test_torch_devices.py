from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend

from flopwatt.backends.base import Job, NoProfile, Unsupported
from flopwatt.backends.torch import backend
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.core.measure.device_time import profile_call
from flopwatt.core.measure.timing import Timer, call_once
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from support.torch_devices import Accelerator, trace_of
from support.vocabulary import GRAPHS

FAMILIES = ("cuda", "rocm", "xpu", "mps")
ALL = ("fp32", "tf32", "fp16", "bf16", "fp64", "int8")
OLD = ("fp32", "fp16", "fp64")
MATMUL = GRAPHS["matmul"]

pytestmark = pytest.mark.filterwarnings("ignore:TF32 acceleration on top of oneDNN")


@pytest.fixture
def install(monkeypatch):
    threads = torch.get_num_threads()
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(Accelerator(kind, monkeypatch))
    TorchSwitches(kind="cuda", threads=threads, tf32=False, attention=None).apply()
    torch.set_grad_enabled(True)


def prepare(graph=MATMUL, precision="fp32", kernel=None, cold=False, **options):
    job = Job(
        graph=graph,
        data=generate(graph, precision),
        precision=precision,
        device=backend.devices()[1],
        threads=1,
        options=options,
        kernel=kernel,
        cold=cold,
    )
    return backend.prepare(job)


def error_of(call, graph=MATMUL):
    return reference(graph, generate(graph, "fp32")).error(call.fetch(call_once(call)))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("cuda", [("cuda:0", "H100", (*ALL, "fp8"), 50), ("cuda:1", "T4", (*OLD, "int8"), 50)]),
        ("rocm", [("rocm:0", "MI300X", (*ALL, "fp8"), 256), ("rocm:1", "MI50", OLD, 4)]),
        ("xpu", [("xpu:0", "B580", ALL, 18), ("xpu:1", "Iris", ("fp32", "fp16"), 18)]),
        ("mps", [("mps", "Apple M3", ("fp32", "fp16", "bf16"), 0)]),
    ],
)
def test_discovery(install, kind, expected):
    accelerator = install(kind)
    found = backend.devices()[1:]
    assert [(d.slot, d.name, d.precisions, (d.cache_bytes or 0) >> 20) for d in found] == expected
    graphs = accelerator.type == "cuda"
    assert ("graph" in found[0].options["mode"].choices) == graphs
    assert found[0].model_options == ({"mode": ("eager", "graph")} if graphs else {})
    assert found[0].form_options == {"llm": {"mode": ("graph" if graphs else "compile",)}}
    assert ["int4" in device.decoder_precisions for device in found[:2]] == [graphs, False][
        : len(found)
    ]
    accelerator.api.synchronize.assert_not_called()


def test_a_card_that_the_build_has_no_kernels_for_is_left_out(install):
    install("cuda").stand_in(torch.cuda, "get_arch_list", lambda: ["sm_70", "sm_80"])
    with pytest.warns(UserWarning, match=r"cuda:0 \(H100\).*capability 9\.0"):
        assert [device.slot for device in backend.devices()] == ["cpu", "cuda:1"]


def test_an_old_driver_is_explained(install):
    install("cuda").stand_in(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="driver"):
        assert len(backend.devices()) == 1


def test_amd_cards_with_one_uuid_are_told_apart_by_address(install):
    accelerator = install("rocm")
    accelerator.facts[0].uuid = accelerator.facts[1].uuid
    prepare()
    assert accelerator.holder.index == 1


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_job_runs_on_its_own_card(install, kind):
    accelerator = install(kind)
    call = prepare()
    native = torch.device("mps") if kind == "mps" else torch.device(accelerator.type, 1)
    assert set(accelerator.uploads) == {native}
    assert error_of(call) < 1e-5
    ran = call.inspect()
    assert (ran.device, ran.precision) == (backend.devices()[1].slot, "fp32")


@pytest.mark.parametrize("kind", FAMILIES)
def test_wait_finishes_the_work(install, kind):
    accelerator = install(kind)
    call = prepare()
    handle = call.run()
    assert accelerator.pending
    call.wait(handle)
    assert not accelerator.pending


@pytest.mark.parametrize(
    ("kind", "holder", "named"),
    [
        *((kind, "cpu", "cpu") for kind in FAMILIES),
        ("cuda", "cuda:0", "T4 (GPU-T4)"),
        ("rocm", "cuda:0", "MI50 (a)"),
        ("xpu", "xpu:0", "Iris (b)"),
    ],
)
def test_outputs_that_lie_elsewhere_say_so(install, kind, holder, named):
    accelerator = install(kind)
    call = prepare(kernel=torch.matmul)
    accelerator.holder = torch.device(holder)
    assert call.inspect().device == named


def test_mps_has_no_profiler_and_no_cpu_fallback(install, monkeypatch):
    install("mps")
    assert prepare().profile is None
    assert backend.devices()[1].environment["PYTORCH_ENABLE_MPS_FALLBACK"] == "0"
    monkeypatch.setenv("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    with pytest.raises(Unsupported, match="FALLBACK"):
        prepare()


def switches():
    return {torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision}


def test_fp32_is_ieee_and_tf32_is_not(install):
    install("cuda")
    prepare(precision="tf32")
    assert switches() == {"tf32"}
    prepare()
    assert switches() == {"ieee"}
    assert torch.backends.cudnn.benchmark
    assert not torch.backends.cudnn.allow_tf32  # raises where the two families of switches differ


@pytest.mark.parametrize(
    ("taken_up", "override", "expected"),
    [(True, "", "tf32"), (False, "", "fp32"), (True, "0", "fp32")],
)
def test_tf32_is_read_back_only_if_it_ran(install, monkeypatch, taken_up, override, expected):
    install("cuda")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    if taken_up:
        monkeypatch.setattr(
            torch, "mm", lambda a, b, **_: a @ b * (1.0001 if switches() == {"tf32"} else 1)
        )
    assert prepare(precision="tf32").inspect().precision == expected
    assert switches() == {"tf32"}


def test_a_held_call_runs_with_its_own_settings(install):
    install("cuda")
    seen = []
    call = prepare(precision="tf32", kernel=lambda a, b: seen.append(switches()) or a @ b)
    prepare()
    seen.clear()
    profile_call(call, 0.01, Timer(sleep=lambda _: None))
    assert seen
    assert all(each == {"tf32"} for each in seen)


@pytest.mark.parametrize("kind", ["cuda", "rocm", "xpu"])
def test_only_the_devices_own_work_is_profiled(install, kind):
    install(kind).trace = trace_of(
        ("cuda_runtime", "cudaLaunchKernel", 0, 30),
        ("gpu_user_annotation", "step", 10, 90),
        ("cuda_sync", "Context Sync", 10, 90),
        *(("gpu_memset", "Memset", start, 0.5) for start in (10, 50)),
        *(("kernel", "gemm", start, 2.25) for start in (12, 52)),
    )
    call = prepare()
    profile = call.profile(call.run, 2)
    assert (profile.method, profile.kernels) == ("profiler", ("Memset", "gemm"))
    assert profile.seconds == pytest.approx(2.75e-6)


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize("copies", [1, 3])
def test_an_empty_trace_falls_back_to_graph_replay(install, mode, copies):
    install("cuda")
    call = prepare(cold=True, mode=mode)
    for _ in range(copies - 1):
        call.replicate()
    profile = call.profile(call.run, 10)
    assert (profile.method, profile.seconds) == ("graph replay", pytest.approx(2e-6))


def test_with_no_profiler_and_no_graphs_there_is_a_reason(install):
    install("xpu").stand_in(torch.profiler, "profile", RuntimeError("not permitted"))
    call = prepare()
    with pytest.raises(NoProfile, match="not permitted"):
        call.profile(call.run, 2)


def test_only_a_replay_fills_a_graphs_outputs(install):
    install("cuda")
    call = prepare(cold=True, mode="graph")
    assert np.isnan(call.fetch(None)[0]).all()
    replica = call.replicate()
    assert error_of(call) < 1e-5
    assert np.isnan(replica.fetch(None)[0]).all()
    assert error_of(replica) < 1e-5


@pytest.mark.parametrize("mode", ["eager", "graph"])
def test_memory_is_the_cases_own(install, mode):
    accelerator = install("cuda")
    accelerator.allocated, accelerator.peak = 1 << 30, 1 << 31
    tensors = [*(source.tensor for source in MATMUL.sources), *MATMUL.outputs]
    assert prepare(mode=mode).device_bytes() == sum(4 * np.prod(t.shape) for t in tensors)


def test_a_full_device_is_a_memory_error(install):
    def kernel(a, b):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")

    install("cuda")
    with pytest.raises(MemoryError, match="2 GiB"):
        prepare(kernel=kernel)


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (RuntimeError("\"addmm_cuda\" not implemented for 'Int'"), Unsupported),
        (RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling"), Unsupported),
        (RuntimeError("FlashAttention only supports Ampere GPUs or newer"), Unsupported),
        (ValueError("Float8_e4m3fn is not currently supported"), Unsupported),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), RuntimeError),
        (RuntimeError("CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE"), RuntimeError),
        (TypeError("unsupported operand type"), TypeError),
    ],
)
def test_only_a_refusal_is_unsupported(install, error, raised):
    def kernel(a, b):
        raise error

    install("cuda")
    with pytest.raises(raised, match=str(error)):
        prepare(kernel=kernel)


def test_a_chosen_attention_kernel_is_the_only_one_switched_on(install):
    install("cuda")
    prepare(attention="flash")
    assert torch.nn.attention._cur_sdpa_kernel_backends() == [SDPBackend.FLASH_ATTENTION]
    prepare()
    assert SDPBackend.OVERRIDEABLE in torch.nn.attention._cur_sdpa_kernel_backends()


def test_miopen_searches_only_when_asked(install):
    install("rocm")
    assert backend.devices()[1].options["conv_search"].choices == ("off", "on")
    for options, searches in [({"conv_search": "on"}, True), ({}, False)]:
        prepare(**options)
        assert torch.backends.cudnn.benchmark == searches


def bottom_right(q, k, v, attend):
    mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
    return attend(q, k, v, mask, enable_gqa=True)


@pytest.mark.parametrize("kernel", ["flash", "efficient"])
@pytest.mark.parametrize("name", [name for name in GRAPHS if name.startswith("attention")])
def test_every_attention_reaches_a_fused_kernel(install, monkeypatch, name, kernel):
    accelerator = install("cuda")
    for each in ("flash", "efficient"):
        usable = each == kernel
        accelerator.stand_in(
            torch.backends.cuda, f"can_use_{each}_attention", lambda _, u=usable: u
        )
    attend = torch.nn.functional.scaled_dot_product_attention

    def public(q, k, v, **options):
        assert kernel == "flash" or q.shape[1] == k.shape[1]
        assert "attn_mask" not in options
        return attend(q, k, v, **options)

    def flash(q, k, v, is_causal):
        assert is_causal
        return (bottom_right(q, k, v, attend),)

    def efficient(*arguments):
        given = dict(zip((a.name for a in schema.arguments), arguments, strict=False))
        assert given["custom_mask_type"] == 2
        q, k, v = (given[operand].transpose(1, 2) for operand in ("query", "key", "value"))
        assert q.shape[1] == k.shape[1]
        return (bottom_right(q, k, v, attend).transpose(1, 2),)

    schema = torch.ops.aten._efficient_attention_forward.default._schema
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", public)
    monkeypatch.setattr(torch, "_scaled_dot_product_flash_attention", flash)
    monkeypatch.setattr(torch.ops.aten._efficient_attention_forward, "default", efficient)
    assert error_of(prepare(GRAPHS[name]), GRAPHS[name]) < 1e-5
