"""The tokens of a language model, from texts as people save them."""

import io
import json
import unicodedata

import numpy as np
import pytest

from flopwatt.core.plan.cases import expand
from flopwatt.forms.llm.records import step_of
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection
from support.language_models import tiny_llama, tiny_llama_folder

TEXT = "The café opens at nine.\nIt closes “when the bread is gone”.\n\n" * 5
ARRAYS = io.BytesIO()
np.savez(ARRAYS, input_ids=np.arange(500))


@pytest.fixture
def read(tmp_path):
    def read(data=None, folder=None):
        file = tmp_path / "text.txt"
        if data is not None:
            file.write_bytes(data)
        samples = str(file) if file.exists() else None
        found = expand(Selection(what=str(folder or tiny_llama_folder()), samples=samples))
        return step_of(found.cases[0]).text, found.notes

    return read


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r").encode(),
        b"\xfe\xff" + TEXT.encode("utf-16-be"),
        unicodedata.normalize("NFD", f"\n\n{TEXT}").encode(),
    ],
    ids=["plain", "BOM", "PowerShell", "CR", "big-endian", "decomposed"],
)
def test_how_a_text_was_saved_changes_no_token(read, data):
    text, notes = read(data)
    assert text.chunks == (tuple(TEXT.encode()[:128]), tuple(TEXT.encode()[128:256]))
    assert not (text.made_up or notes)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "holds no text"),
        (b"\xef\xbb\xbf \r\n", "holds no text"),
        (b"Hello.", "it has 6 tokens, and fidelity needs 128"),
        (ARRAYS.getvalue(), "holds arrays"),
        (TEXT.encode("cp1252"), "not UTF-8"),
        (("word " * 99).encode("utf-16-le"), "not plain text in UTF-8"),
        (b"%PDF-1.7 " * 99, "not plain text"),
    ],
    ids=range(7),
)
def test_what_is_no_text_is_refused_with_the_cause(read, data, words):
    with pytest.raises(UserError, match=words):
        read(data)


def test_a_long_text_is_cut_and_a_huge_one_refused(read, tmp_path):
    text, notes = read(TEXT.encode() * 5000)
    assert len(text.chunks) == 16
    assert notes == ("Only the first 2,048 tokens of text.txt are judged.",)
    with (tmp_path / "text.txt").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(UserError, match="over 64 MB"):
        read()


def test_each_chunk_begins_with_the_token_that_starts_a_sequence(read, tmp_path):
    file = tiny_llama(tmp_path / "model") / "tokenizer.json"
    sequence = {"Sequence": {"id": "A", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, sequence],
        "pair": [sequence],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }
    file.write_text(json.dumps(json.loads(file.read_text()) | {"post_processor": template}))
    text, _ = read(TEXT.encode(), file.parent)
    assert text.chunks == ((1, *TEXT.encode()[:127]), (1, *TEXT.encode()[128:255]))


@pytest.mark.parametrize(("weights", "words"), [(False, "random weights"), (True, "no tokenizer")])
def test_a_model_that_cannot_read_gets_seeded_tokens(read, tmp_path, weights, words):
    folder = tiny_llama(tmp_path / "model", weights=weights)
    (folder / "tokenizer.json").unlink(missing_ok=True)
    text, _ = read(folder=folder)
    assert text.made_up
    assert text.timed[:3] == (172, 47, 117)
    with pytest.raises(UserError, match=words):
        read(TEXT.encode(), folder)


def test_a_tokenizer_of_another_model_is_refused(read, tmp_path):
    with pytest.raises(UserError, match="and the model has 64"):
        read(folder=tiny_llama(tmp_path / "model", vocab_size=64))
