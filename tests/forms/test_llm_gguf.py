"""`.gguf` files in the form for language models: planning, refusals, the check and fidelity."""

import dataclasses
import random
import struct
import subprocess
import sys
from functools import partial

import gguf
import numpy as np
import pytest
from msgspec.structs import replace

from flopwatt.backends.base import Device
from flopwatt.core.measure.timing import Timer
from flopwatt.core.measure.verified import verify
from flopwatt.core.plan import matrix, roofs
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.forms.llm import reference
from flopwatt.forms.llm.form import form
from flopwatt.forms.llm.gguf_header import read_header
from flopwatt.forms.llm.gguf_model import from_gguf, notes
from flopwatt.forms.llm.records import step_of
from flopwatt.models.outputs import NotComparable
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Machine, Selection
from support import language_models, numpy_llama
from support.gguf_files import tiny_gguf
from support.language_models import byte_tokens, tiny_llama, tiny_llama_folder

LLAMA = Target(backend="llamacpp", device=Device(slot="cpu", forms=("llm",), decoder_format="gguf"))
TORCH = Target(backend="torch", device=replace(LLAMA.device, decoder_format="transformers"))
NUMPY = Target(backend="numpy", device=Device(slot="cpu"))
MACHINE = Machine(host="h", hardware="h", memory_bytes=2**36, cache_bytes=2**25)
needs_llama_cpp = pytest.mark.llama_cpp


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    """A folder's original is in NumPy, which saves importing transformers."""
    monkeypatch.setenv("FLOPWATT_CACHE", str(tmp_path / "cache"))
    load = reference.load_original
    monkeypatch.setattr(
        reference,
        "load_original",
        lambda model, *rest: load(model, *rest) if model.parts else numpy_llama.original,
    )


def model_in(file):
    return from_gguf(read_header(file))


def refusal(action, *arguments, **named):
    with pytest.raises(UserError) as caught:
        action(*arguments, **named)
    assert caught.value.remedy
    assert "\n" not in caught.value.cause
    return caught.value.cause


def planned(what, *variants, precisions=(), **params):
    params = {name: (str(value),) for name, value in params.items()}
    named = tuple(map(str, variants))
    return expand(Selection(what=str(what), variants=named, precisions=precisions, params=params))


def outcome(case, alter=lambda decoder: decoder):
    from flopwatt.backends.llamacpp import backend

    class Altered(type(backend)):
        def prepare_decoder(self, job):
            return alter(super().prepare_decoder(job))

    item = Item(case=case, target=LLAMA)
    ready = form.ready(item, Altered(), 1, form.convert(item, 1), False)
    return verify(ready.prepare(), ready.proof, Timer()).outcome


def fidelity(case):
    from flopwatt.backends.llamacpp import backend

    item = Item(case=case, target=LLAMA)
    steps = form.fidelity(item, backend, form.convert(item, 1))
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def test_the_header_is_what_the_gguf_package_reads(tmp_path):
    file = tiny_gguf(tmp_path / "m.gguf", "q4_0", edit=lambda w: w.add_custom_alignment(64))
    ours, theirs = read_header(file), gguf.GGUFReader(file)
    for key, value in ours.settings.items():
        assert np.array_equal(value, theirs.fields[key].contents())
    assert [(name, t.shape, t.type, t.start, t.bytes) for name, t in ours.tensors.items()] == [
        (t.name, tuple(t.shape), t.tensor_type, t.data_offset, t.n_bytes) for t in theirs.tensors
    ]


@pytest.mark.parametrize(
    ("kind", "precision", "bits", "group"),
    [
        ("f32", "fp32", 32, None),
        ("f16", "fp16", 16, None),
        ("bf16", "bf16", 16, None),
        ("q8_0", "int8", 8.5, 32),
        ("q5_1", "int5", 6, 32),
        ("q4_0", "int4", 4.5, 32),
    ],
)
def test_a_files_weights_come_from_its_header(tmp_path, kind, precision, bits, group):
    model = model_in(tiny_gguf(tmp_path / "m.gguf", kind))
    assert (model.precision, model.weight_bits, model.group_size) == (precision, bits, group)
    assert (model.weight_type, list(notes(model))) == (kind.upper(), [])
    norms = 5 * 64
    assert model.stored_bytes == (model.parameters - norms) * bits / 8 + 4 * norms


def test_the_weights_decide_the_precision_and_not_the_label(tmp_path):
    label = gguf.LlamaFileType.MOSTLY_Q4_K_M
    model = model_in(tiny_gguf(tmp_path / "m.gguf", "q5_0", edit=lambda w: w.add_file_type(label)))
    assert (model.precision, model.weight_type) == ("int5", "Q4_K_M")
    assert "labelled Q4_K_M, but counts as int5" in next(notes(model))


def test_experts_windows_and_unknown_architectures(tmp_path):
    def with_experts(writer):
        writer.add_expert_count(4)
        writer.add_expert_used_count(2)
        for layer in range(2):
            writer.add_tensor(f"blk.{layer}.ffn_up_exps.weight", np.ones((4, 8, 64), np.float32))

    shape = model_in(tiny_gguf(tmp_path / "m.gguf", edit=with_experts)).shape
    assert (shape.experts, shape.active_experts, shape.expert_weights) == (4, 2, 2 * 8 * 64)

    def named(architecture):
        file = tiny_gguf(tmp_path / "m.gguf", edit=lambda writer: writer.add_sliding_window(16))
        header = read_header(file)
        settings = {k.replace("llama.", f"{architecture}."): v for k, v in header.settings.items()}
        settings["general.architecture"] = architecture
        return from_gguf(dataclasses.replace(header, settings=settings)).shape

    assert named("gemma2").windows == (16, None)
    assert named("llama").windows == (None, None)
    assert named("mamba") is None


@pytest.mark.parametrize(
    ("alter", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: b"\n<!DOCTYPE html><html>", "a web page"),
        (lambda data: b"PK\x03\x04" + data, "not a GGUF file"),
        (lambda data: data[:6], "cut short"),
        (lambda data: data[:2000], "cut short"),
        (lambda data: data[:-1], "cut short: it has"),
        (lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian"),
        (lambda data: b"GGUF\1\0\0\0" + data[8:], "version 1"),
        (lambda data: data[:8] + struct.pack("<Q", 2**62) + data[16:], "damaged"),
        (lambda data: data.replace(b"\n", b"\r\n"), "damaged"),
    ],
)
def test_a_damaged_file_gets_one_line(tmp_path, alter, words):
    file = tiny_gguf(tmp_path / "m.gguf", "q4_0")
    file.write_bytes(alter(file.read_bytes()))
    assert words in refusal(model_in, file)


def test_no_damage_to_a_header_gives_a_traceback(tmp_path):
    file, draw, refused = tiny_gguf(tmp_path / "m.gguf", "q4_0"), random.Random(0), 0
    whole, end = file.read_bytes(), read_header(file).tensors["token_embd.weight"].start
    for place in [*draw.sample(range(600), 100), *draw.sample(range(end - 1300, end), 100)]:
        file.write_bytes(whole[:place] + bytes([draw.choice([0, 1, 9, 255])]) + whole[place + 1 :])
        try:
            model_in(file)
        except UserError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda writer: writer.add_type("adapter"), "a LoRA adapter"),
        (lambda writer: writer.add_type("mmproj"), "mmproj"),
        (lambda writer: writer.add_pooling_type(gguf.PoolingType.LAST), "an embedding model"),
        (lambda writer: writer.add_causal_attention(False), "an embedding model"),
        (lambda writer: writer.tensors[0].clear(), "no decoder of tokens"),
        (lambda writer: writer.add_token_list(["a", "b"]), "lists 2 tokens"),
    ],
)
def test_what_is_no_language_model_gets_one_line(tmp_path, edit, words):
    assert words in refusal(model_in, tiny_gguf(tmp_path / "m.gguf", edit=edit))


def test_any_part_stands_for_a_split_model(tmp_path):
    whole = model_in(tiny_gguf(tmp_path / "whole.gguf", "q8_0"))
    first = tiny_gguf(tmp_path / "m.gguf", "q8_0", tensors_a_file=8)
    _, second, third = (model := model_in(first)).files
    assert model_in(third) == model
    assert model.name == "m.gguf"
    assert (model.shape, model.stored_bytes) == (whole.shape, whole.stored_bytes)
    second.write_bytes(third.read_bytes())
    assert "do not belong together" in refusal(model_in, first)
    second.unlink()
    assert "m-00002-of-00003.gguf is missing" in refusal(model_in, first)
    assert "one of 3 parts" in refusal(model_in, first.rename(tmp_path / "renamed.gguf"))


@needs_llama_cpp
@pytest.mark.parametrize("tied", [True, False])
def test_a_file_has_the_work_and_the_tokens_of_its_folder(tmp_path, tied):
    folder = tiny_llama(tmp_path / "folder", tie_word_embeddings=tied)
    file = tiny_gguf(tmp_path / "Tiny.v1.GGUF", tie_word_embeddings=tied)
    for ours, theirs in zip(planned(file).cases, planned(folder).cases, strict=True):
        assert ours.id == theirs.id.replace("folder", "Tiny.v1.GGUF")
        assert (ours.work, step_of(ours).text) == (theirs.work, step_of(theirs).text)
    assert "a GGUF file is not converted" in refusal(planned, file, precisions=("int4",))


@needs_llama_cpp
def test_a_file_needs_neither_torch_nor_transformers(tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "tokenizers", "onnx"]))
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Item, Target
from flopwatt.forms.llm.form import form
from flopwatt.schema.run import Selection
from flopwatt.backends.llamacpp import backend
target = Target(backend="llamacpp", device=backend.devices()[0])
for case in expand(Selection(what=sys.argv[1], variants=(sys.argv[2],))).cases:
    form.convert(Item(case=case, target=target), 1)
"""
    files = [tiny_gguf(tmp_path / f"{kind}.gguf", kind) for kind in ("f16", "q4_0")]
    subprocess.run([sys.executable, "-c", script, *files], check=True)


@needs_llama_cpp
def test_each_format_meets_only_the_runtimes_that_take_it(tmp_path):
    found = planned(tiny_llama_folder(), tiny_gguf(tmp_path / "q.gguf", "q4_0"), phase="decode")
    folder, file = found.cases
    items = matrix.combine(found.cases, [NUMPY, TORCH, LLAMA], MACHINE, {})
    assert [(item.case.workload, item.target.backend, item.skip is None) for item in items] == [
        ("tiny-llama", "numpy", False),
        ("tiny-llama", "torch", True),
        ("q.gguf", "llamacpp", True),
    ]
    backends = ["numpy", "torch", "llamacpp"]
    assert matrix.backends_for([folder], backends) == ["numpy", "torch"]
    assert matrix.backends_for([file], backends) == ["llamacpp"]
    assert matrix.left_out(found.cases, [TORCH]) == [
        "q.gguf is left out: the run has no llamacpp target."
    ]

    alone = items[-1:]
    assert (roofs.spare_backends(alone), roofs.roof_notes(alone, [NUMPY])) == (["numpy"], [])
    measured = roofs.roof_items(found.roof_cases, alone, MACHINE, 1, [NUMPY])
    assert {(item.case.workload, item.target.name) for item in measured} == {
        ("copy", "numpy:cpu"),
        ("gemm", "numpy:cpu"),
    }
    card = replace(LLAMA, device=replace(LLAMA.device, slot="vulkan:0"))
    on_card = [replace(alone[0], target=card)]
    assert "torch" in roofs.spare_backends(on_card)
    assert "roofs of vulkan:0 are not measured" in roofs.roof_notes(on_card, [NUMPY])[0]


@needs_llama_cpp
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tokens": [*byte_tokens()[:-1], "zz"]}, "Its token 255 is 'zz', and that of"),
        ({"tokens": byte_tokens()[::-1]}, "Its token 0 is"),
        ({"tokens": [*byte_tokens(), "more"], "vocab_size": 288}, "It knows 288 tokens"),
        ({"tokens": byte_tokens()[:224], "vocab_size": 224}, "It knows 224 tokens"),
        ({"num_hidden_layers": 3}, "another model: it has 3 layers"),
        ({"intermediate_size": 160}, "weights in its layers"),
        ({"seed": 1}, "another model: its embedding table"),
    ],
)
def test_a_variant_of_another_model_is_refused(tmp_path, settings, words):
    variant = tiny_gguf(tmp_path / "other.gguf", "q4_0", **settings)
    for original in (tiny_llama_folder(), tiny_gguf(tmp_path / "f16.gguf", "f16")):
        assert words in refusal(planned, original, variant)


@needs_llama_cpp
def test_converters_may_spell_spaces_and_tabs_in_their_own_way(tmp_path):
    original = tiny_gguf(tmp_path / "a.gguf", tokens=[*byte_tokens()[:-2], "\u2581\u2581", "\t"])
    variant = tiny_gguf(tmp_path / "b.gguf", tokens=[*byte_tokens()[:-2], "  ", "<0x09>"])
    cases = planned(original, variant, phase="decode").cases
    assert [case.workload for case in cases] == ["a.gguf", "b.gguf"]


@needs_llama_cpp
def test_a_variant_may_be_named_after_its_folder_and_has_each_depth(tmp_path):
    file = tiny_gguf(tmp_path / "tiny-llama.gguf")
    params = {"phase": ("decode",), "depth": ("0", "64")}
    cases = expand(
        Selection(what=str(tiny_llama_folder()), variants=(str(file),), params=params)
    ).cases
    assert [(case.workload, case.params["depth"]) for case in cases] == [
        (name, depth) for name in ("tiny-llama", "tiny-llama.gguf") for depth in (0, 64)
    ]
    assert outcome(cases[2]).status == "ok"


@needs_llama_cpp
def test_random_weights_have_no_variant(tmp_path):
    folder, file = tiny_llama(tmp_path / "shape", weights=False), tiny_gguf(tmp_path / "m.gguf")
    assert "has random weights" in refusal(planned, folder, file)


@needs_llama_cpp
def test_variants_get_their_kl_from_a_folder_or_a_file_whatever_their_padding(
    tmp_path, monkeypatch
):
    files = [tiny_gguf(tmp_path / f"{kind}.gguf", kind) for kind in ("f32", "q8_0", "q4_0")]
    weights = language_models.tiny_weights()
    table = "model.embed_tokens.weight"
    weights[table] = np.pad(weights[table], ((0, 32), (0, 0)))
    monkeypatch.setattr("support.gguf_files.tiny_weights", lambda *_, **__: weights)
    files.append(tiny_gguf(tmp_path / "padded.gguf", "q4_0", vocab_size=288))
    by_folder = planned(tiny_llama_folder(), *files, phase="decode").cases[1:]
    exact, fine, coarse, padded = map(fidelity, by_folder)
    assert (exact.kl < 1e-7, exact.top1, exact.samples, exact.made_up) == (True, 1, 126, False)
    assert 1e-5 < fine.kl < coarse.kl / 20
    assert padded.kl == pytest.approx(coarse.kl, rel=0.01)
    by_file = fidelity(planned(files[0], files[2], phase="decode").cases[1])
    assert by_file.kl == pytest.approx(coarse.kl, rel=0.01)
    assert by_file.samples_digest == coarse.samples_digest
    with pytest.raises(NotComparable, match=r"q8_0\.gguf has no original"):
        fidelity(planned(files[1]).cases[0])


def _never_reset(decoder):
    return dataclasses.replace(decoder, reset=lambda _: None)


def _off_by(error, decoder):
    return dataclasses.replace(decoder, reset=lambda keep: decoder.reset(keep and keep + error))


def _other_tokens(decoder):
    return dataclasses.replace(decoder, step=lambda tokens: decoder.step(tokens ^ 1))


@needs_llama_cpp
@pytest.mark.parametrize("kind", ["f32", "f16", "q8_0", "q4_0"])
def test_a_file_alone_is_ok_and_a_fault_is_wrong(tmp_path, kind):
    file = tiny_gguf(tmp_path / "m.gguf", kind, tensors_a_file=8 * (kind == "q8_0"))
    for case in planned(file, prompt=32, depth=32).cases:
        honest = outcome(case)
        assert honest.status == "ok", honest.reason
        assert honest.ran.reference.startswith("llama.cpp's plain CPU kernels")
        assert honest.ran.weight_type == kind.upper()
        assert honest.work.weight_bytes == step_of(case).model.stored_bytes
        for fault, words in [
            (_never_reset, "after a reset"),
            (partial(_off_by, 1), "after a reset"),
            (partial(_off_by, -1), "after a reset"),
            (_other_tokens, "not the model's"),
        ]:
            faulty = outcome(case, fault)
            assert (faulty.status, words in faulty.reason) == ("wrong", True), faulty.reason
