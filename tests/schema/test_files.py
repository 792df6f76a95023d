import json
import os
import re
from pathlib import Path

import jsonschema
import pytest

from flopwatt.schema.errors import UserError
from flopwatt.schema.files import (
    MAX_RUN_BYTES,
    decode_run,
    encode_run,
    json_schema,
    read_run,
    write_atomically,
)
from flopwatt.schema.result import Status
from support.records import MINIMAL_RUN, bare, run_of, timed

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("results", [(), (timed(), bare("jax", "error", reason="a []\nb"))])
def test_a_run_survives_writing_and_fits_the_schema(results):
    run = run_of(*results, tags={"[]": "é []"})
    assert decode_run(encode_run(run), "run") == run
    jsonschema.validate(json.loads(encode_run(run)), json.loads(json_schema()))


def test_a_result_that_measures_a_roof_takes_one_line_as_any_other():
    fields = {"tags": {"roof_results": '"roof_results": []'}}
    run = run_of(timed(), roof_results=(timed(), timed("jax")), **fields)
    assert decode_run(encode_run(run), "run") == run
    assert encode_run(run).count(b"\n") == encode_run(run_of(timed(), **fields)).count(b"\n") + 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_minimal_run_reads_in_any_encoding(encoding):
    run = decode_run(MINIMAL_RUN.replace("\n", "\r\n").encode(encoding), "run")
    assert run.results[0].latency_s.median == 0.0051


def test_later_fields_are_ignored_and_a_later_status_is_not_ok():
    text = MINIMAL_RUN.replace('"status": "ok"', '"status": "melted", "novelty": [1]')
    run = decode_run(text.encode(), "run")
    assert run.failed
    assert not run.results[0].ok


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "truncated"),
        (MINIMAL_RUN[:300], "truncated"),
        ("[]", "not a valid"),
        (MINIMAL_RUN.replace('"schema_version": 1', '"schema_version": 2'), "version 2"),
        (MINIMAL_RUN.replace('"schema_version": 1', '"schema_version": 0'), "version 0"),
        (MINIMAL_RUN.replace('"median": 0.0051', '"median": "x"'), "latency_s.median"),
    ],
    ids=["empty", "cut", "list", "newer", "zero", "type"],
)
def test_a_bad_file_is_named_with_its_fault(text, cause):
    with pytest.raises(UserError, match=f"mine.json.*{cause}"):
        decode_run(text.encode(), "mine.json")


def test_missing_and_oversized_files(tmp_path):
    path = tmp_path / "run.json"
    with pytest.raises(UserError, match="Cannot read"):
        read_run(path)
    path.touch()
    os.truncate(path, MAX_RUN_BYTES + 1)
    with pytest.raises(UserError, match="the limit"):
        read_run(path)


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "run.json"
    write_atomically(path, b"old")
    with pytest.raises(TypeError):
        write_atomically(path, "not bytes")
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]


def test_writing_goes_through_a_link(tmp_path):
    link = tmp_path / "latest.json"
    link.symlink_to("run.json")
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (tmp_path / "run.json").read_bytes() == b"new"


def test_the_kept_json_schema_is_current():
    kept = json.loads((ROOT / "results/run.schema.json").read_bytes())
    assert kept == json.loads(json_schema()), "regenerate it: see docs/schema.md"
    jsonschema.validate(json.loads(MINIMAL_RUN), kept)


def test_the_manual_has_every_field_and_status_and_no_others():
    documented = {}
    for section in re.split(r"^## ", (ROOT / "docs/schema.md").read_text("utf-8"), flags=re.M):
        cells = re.findall(r"^\| (`.*?) \|", section, flags=re.M)
        documented[section.partition("\n")[0]] = set(re.findall(r"`(\w+)`", " ".join(cells)))
    records = json.loads(json_schema())["$defs"]
    expected = {name: set(record["properties"]) for name, record in records.items()}
    expected["Status"] = set(Status)
    assert {name: documented.get(name) for name in expected} == expected
