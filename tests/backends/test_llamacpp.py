"""The real llama.cpp on tiny files. GPUs are stand-ins: records of ggml's devices and nodes."""

from dataclasses import replace

import numpy as np
import pytest

from flopwatt import Card, DecoderJob, Device, Unsupported, UserError
from support.gguf_files import tiny_gguf

pytestmark = pytest.mark.llama_cpp

TOKENS = np.random.default_rng(0).integers(3, 256, (3, 45))


@pytest.fixture(scope="module")
def llamacpp():
    from flopwatt.backends import llamacpp

    return llamacpp


@pytest.fixture
def load(llamacpp, tmp_path):
    def load(kind="f32", precision="fp32", file=None, model=(), **changes):
        job = DecoderJob(
            path=file or tiny_gguf(tmp_path / f"{kind}.gguf", kind, **dict(model)),
            precision=precision,
            batch=1,
            capacity=64,
            timed_tokens=1,
            device=llamacpp.backend.devices()[0],
            threads=1,
        )
        return llamacpp.backend.prepare_decoder(replace(job, **changes))

    return load


def after(decoder, tokens):
    handle = decoder.step(tokens)
    decoder.wait(handle)
    return decoder.logits(handle)


def test_a_batch_gives_each_sequence_the_logits_that_it_has_alone(load):
    alone, expected = load(), []
    for row in TOKENS:
        alone.reset(0)
        expected.append(after(alone, row[None])[0])
    together = load(batch=3, options={"ubatch": "16"})
    np.testing.assert_allclose(after(together, TOKENS), expected, atol=1e-3)
    assert np.abs(expected[0] - expected[1]).max() > 1


def test_a_reset_keeps_only_the_depth_and_frees_the_rest(load):
    decoder = load(batch=3, capacity=45)
    whole = after(decoder, TOKENS)
    # More tokens in all than any padding of the cache has room for.
    for _ in range(10):
        decoder.reset(5)
        other = after(decoder, TOKENS[::-1, 5:])
    decoder.reset(5)
    np.testing.assert_allclose(after(decoder, TOKENS[:, 5:]), whole, atol=1e-3)
    assert np.abs(other - whole).max() > 1


def test_a_prompt_longer_than_one_call_takes_is_split(load):
    tokens = np.random.default_rng(1).integers(3, 256, (7, 300))
    split = after(load(batch=7, capacity=300), tokens)
    np.testing.assert_allclose(split[-1:], after(load(capacity=300), tokens[-1:]), atol=1e-3)


def test_a_full_cache_is_an_error(load):
    with pytest.raises(RuntimeError, match="the cache is full"):
        after(load(), np.ones((1, 300), int))


@pytest.mark.parametrize(
    ("kind", "precision", "activations", "cache", "bits"),
    [
        ("f32", "fp32", "fp32", "fp32", 32),
        ("f16", "fp16", "fp16", "fp16", 16),
        ("q4_0", "int4", "int8", "fp16", 16),
    ],
)
def test_how_a_step_ran_is_read_back_quietly(
    load, capfd, kind, precision, activations, cache, bits
):
    decoder = load(kind, precision, threads=2)
    before = after(decoder, TOKENS[:1, :4])
    ran = decoder.inspect()
    assert (ran.device, ran.threads, ran.activations, ran.cache) == ("cpu", 2, activations, cache)
    assert decoder.cache_bits == bits
    assert ran.kernels[0].startswith(f"MUL_MAT:{kind}:")
    np.testing.assert_array_equal(decoder.logits(None), before)
    assert capfd.readouterr() == ("", "")


def test_options_reach_the_graph(load):
    def ran(**options):
        decoder = load("f16", "fp16", model={"hidden_size": 128}, options=options)
        found = decoder.inspect()
        return "FLASH_ATTN_EXT" in found.kernels, found.cache, decoder.cache_bits

    assert ran(flash_attention="on") == (True, "fp16", 16)
    assert ran(flash_attention="off", kv_cache="f32") == (False, "fp32", 32)
    assert ran(kv_cache="q8_0") == (True, "int8", 8.5)
    with pytest.raises(Unsupported, match="requires flash_attn"):
        ran(kv_cache="q8_0", flash_attention="off")


@pytest.mark.parametrize(
    ("precision", "options"),
    [
        ("fp32", {"kv_cache": "f16"}),
        ("fp32", {"flash_attention": "on"}),
        ("fp16", {"kv_cache": "q4_0"}),
    ],
)
def test_attention_far_coarser_than_float_weights_is_refused(load, precision, options):
    with pytest.raises(Unsupported, match="kv_cache="):
        load(precision=precision, options=options)


def test_a_cache_whose_blocks_do_not_fit_the_heads_is_refused(load):
    with pytest.raises(Unsupported, match="blocks of 32, and a head has 16 values"):
        load("f16", "fp16", options={"kv_cache": "q8_0"})


def test_too_many_sequences_are_refused(load):
    with pytest.raises(Unsupported, match="n_seq_max must be <="):
        load(batch=300)


def test_a_damaged_file_gets_one_line(load, tmp_path, capfd):
    file = tiny_gguf(tmp_path / "cut.gguf")
    whole = file.read_bytes()
    for data, cause in ((whole[:-999], "not within the file bounds"), (b"<html>" * 9, "magic")):
        file.write_bytes(data)
        with pytest.raises(UserError, match=rf"^llama.cpp cannot load cut.gguf, .*{cause}.*\n.*$"):
            load(file=file)
    assert capfd.readouterr() == ("", "")


def test_an_unknown_architecture_is_unsupported(load, tmp_path):
    file = tiny_gguf(tmp_path / "new.gguf")
    file.write_bytes(file.read_bytes().replace(b"llama", b"vicna"))
    with pytest.raises(Unsupported, match=r"\(unknown model architecture: 'vicna'\); try a newer"):
        load(file=file)


def test_a_failed_allocation_is_out_of_memory(llamacpp):
    logged = [
        "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 9000.00 MiB on device 0: "
        "cudaMalloc failed: out of memory\n",
        "llama_model_load: error loading model: unable to allocate CUDA0 buffer\n",
    ]
    failure = llamacpp.errors.load_failure("big.gguf", logged)
    assert isinstance(failure, MemoryError)
    assert str(failure).startswith("llama.cpp has no room for the weights of big.gguf: allocating")
    assert isinstance(llamacpp.errors.context_failure(logged), MemoryError)


@pytest.mark.parametrize(
    ("built", "host", "missing"),
    [
        ("SSE3", "SSE3 AVX AVX2", "AVX2"),
        ("SSE3 AVX", "AVX AVX2", "AVX2"),
        ("SSE3", "AVX", "AVX"),
        ("AVX AVX2", "AVX AVX2 AVX512F", None),
        ("SSE3", "SSE3", None),
        ("NEON", "NEON ASIMDDP", "DOTPROD"),
        ("NEON DOTPROD", "NEON ASIMDDP", None),
    ],
)
def test_a_build_far_below_the_cpu_is_warned_of(llamacpp, built, host, missing):
    found = llamacpp.build.warnings(built.split(), host.split())
    expected = [f"slow-build: this llama.cpp was built without {missing}"] if missing else []
    assert [warning.partition(",")[0] for warning in found] == expected


def test_the_real_build_is_recorded_and_judged(llamacpp, load, monkeypatch):
    built = llamacpp.backend.versions()["ggml-build"].split()
    assert {"SSE3", "NEON"} & set(built)
    assert {"SSE3", "NEON"} & llamacpp.build.host_features()
    lacking = "ASIMDDP" if "SSE3" in built else "AVX2"
    monkeypatch.setattr(llamacpp.build, "host_features", lambda: {lacking})
    assert "pip install" in load().warnings[0]


@pytest.fixture
def gpu(llamacpp):
    def gpu(library, number, identifier=None, **changes):
        fields = {"description": "card", "on_host": False, "discrete": True, "memory_bytes": 8}
        name = f"{library}{number}"
        return llamacpp.ggml.GgmlDevice(
            handle=number, name=name, library=library, identifier=identifier, **fields | changes
        )

    return gpu


def test_gpus_get_flopwatts_slots_in_pci_order(llamacpp, gpu):
    found = [
        gpu("Vulkan", 0, "0000:c1:00.0"),
        gpu("Vulkan", 1, "0000:00:02.0", discrete=False),
        gpu("MTL", 0),
        gpu("SYCL", 0),
        gpu("BLAS", 0, on_host=True),
    ]
    devices = llamacpp.devices.discover(found)
    assert [(each.slot, each.locator, each.memory_bytes) for each in devices] == [
        ("cpu", None, None),
        ("vulkan:0", "Vulkan1", None),
        ("vulkan:1", "Vulkan0", 8),
        ("mps:0", "MTL0", None),
        ("xpu:0", "SYCL0", 8),
    ]
    chosen = [llamacpp.devices.find(found, device) for device in devices[1:]]
    assert chosen == [found[1], found[0], found[2], found[3]]
    with pytest.raises(RuntimeError, match=r"vulkan:1 .* is not visible"):
        llamacpp.devices.find([gpu("Vulkan", 0, "0000:00:02.0")], devices[2])


def test_every_device_lists_the_precisions_that_files_have(llamacpp, gpu):
    for device in llamacpp.devices.discover([gpu("Vulkan", 0)]):
        assert {"fp32", "fp16", "bf16", "int8", "int4", "int2", "fp4"} <= set(device.precisions)


def test_the_driver_orders_cuda_cards_that_ggml_gives_no_address(llamacpp, gpu, monkeypatch):
    cards = [
        Card(ordinal=0, name="fast", uuid="GPU-b", pci="0000:c1:00.0"),
        Card(ordinal=1, name="slow", uuid="GPU-a", pci="0000:01:00.0"),
    ]
    monkeypatch.setattr("flopwatt.backends.cards.cuda_cards", lambda: cards)
    _, first, _ = llamacpp.devices.discover([gpu("CUDA", 0), gpu("CUDA", 1)])
    assert (first.slot, first.name) == ("cuda:0", "slow")
    assert first.environment == {"CUDA_VISIBLE_DEVICES": "GPU-a"}
    assert llamacpp.devices.find([gpu("CUDA", 0)], first).name == "CUDA0"


def test_work_left_on_the_cpu_is_not_the_gpus(llamacpp, load, monkeypatch):
    readback = llamacpp.readback
    seen, watch = [], readback._watch
    monkeypatch.setattr(readback, "_watch", lambda *given: seen.extend(watch(*given)) or seen)
    load().inspect()

    def placed(on_host):
        nodes = [replace(node, device=None if on_host(node) else "CUDA1") for node in seen]
        return readback.on_gpu(nodes, "CUDA1", "cuda:0"), readback.on_cpu(nodes, "fp32", ())

    as_gpu, as_cpu = placed(lambda node: node.is_lookup)
    assert (as_gpu.device, as_gpu.activations) == ("cuda:0", None)
    assert as_gpu.cpu_nodes[0].endswith("embd")
    assert as_cpu.device.startswith("CUDA1 for ")
    assert placed(lambda node: node.op == "ROPE")[0].device == "cpu for ROPE"
    assert placed(lambda node: True)[0].device == "cpu"


def test_a_devices_memory_is_that_of_its_own_buffers(llamacpp, load, tmp_path):
    """The CPU's buffers are logged as a GPU's are."""
    assert load("f16", "fp16").device_bytes is None
    file = tmp_path / "f16.gguf"
    model = llamacpp.context.Model(file, None)
    assert model.buffers.total() == pytest.approx(file.stat().st_size, abs=2**14)

    def context(cache):
        sizes = {"sequences": 1, "capacity": 4096, "threads": 1, "ubatch": 16, "full_window": False}
        settings = llamacpp.settings.Settings(cache=cache, flash_attention="off", **sizes)
        return llamacpp.context.Context(model, settings)

    narrow, wide = context("f16"), context("f32")
    # Keys and values of 2 layers, each with 2 heads of 16.
    cache = 2 * 2 * 2 * 16 * 4096 * 2
    assert narrow.bytes_on("CPU") > model.buffers.total() + cache
    assert wide.bytes_on("CPU") - narrow.bytes_on("CPU") == pytest.approx(cache, rel=0.05)
    assert narrow.bytes_on("CUDA0") is None


def test_an_absent_gpu_is_never_the_cpu(load):
    with pytest.raises(RuntimeError, match=r"vulkan:7 .* is not visible"):
        load(device=Device(slot="vulkan:7", locator="Vulkan7"))
