import os
import threading
from pathlib import Path

import pytest

from flopwatt.commands.fleet_folder import LEDGER, read_ledger
from flopwatt.core.plan.shapes import read_shapes
from flopwatt.core.plan.suites import read_suite
from flopwatt.hardware.ratings import VARIABLE, load_ratings
from flopwatt.schema import files
from flopwatt.schema.bounded import MB, SizeLimit, parse_toml, read_bounded
from flopwatt.schema.costs_file import read_costs
from flopwatt.schema.errors import UserError
from support.records import MINIMAL_RUN

DEEP = "[" * 100_000


def read_catalogue(path):
    return load_ratings({VARIABLE: str(path)})


def piped(path, data):
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=(data,), daemon=True).start()
    return path


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (files.read_run, "256 MB, the limit for a run file"),
        (read_shapes, "16 MB, the limit for a shape list"),
        (read_suite, "16 MB, the limit for a suite"),
        (read_costs, "1 MB, the limit for a costs file"),
        (read_catalogue, "1 MB, the limit for a catalogue"),
    ],
)
def test_an_endless_device_is_refused_at_the_limit(read, limit):
    with pytest.raises(UserError, match=f"/dev/zero.*{limit}"):
        read(Path("/dev/zero"))


def test_a_file_or_a_pipe_of_exactly_the_limit_is_read(tmp_path):
    limit, data = SizeLimit("a test", 2 * MB), os.urandom(2 * MB)
    (tmp_path / "file").write_bytes(data)
    assert read_bounded(tmp_path / "file", limit) == data
    assert read_bounded(piped(tmp_path / "pipe", data), limit) == data
    with pytest.raises(UserError, match="over 2 MB, the limit for a test"):
        read_bounded(piped(tmp_path / "longer", data + b" "), limit)


def test_a_run_in_a_pipe_may_be_larger_than_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "RUN_LIMIT", SizeLimit("a run file", MB))
    large = MINIMAL_RUN.encode() + b" " * 2 * MB
    assert files.read_run(piped(tmp_path / "pipe", large)) == files.decode_run(large, "run")


@pytest.mark.parametrize("read", [read_suite, read_costs, read_catalogue])
@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("a." * 100_000 + "a = 1", "16 parts"),
        ("[" + '"a\\"" . \'b\\\'.' * 9 + "c]", "16 parts"),
        ("a = " + DEEP, "16 levels"),
        ("a = " + "{a = " * 17, "16 levels"),
        ("a = [" + "1," * 100_001 + "]", "100,000 values"),
        ("[[a]]\n" * 100_001, "100,000 values"),
    ],
    ids=["key", "quoted key", "lists", "tables", "long list", "many tables"],
)
def test_toml_that_is_costly_to_parse_is_refused(tmp_path, read, text, limit):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(UserError, match=rf"a\.toml.*{limit}.*the limit"):
        read(tmp_path / "a.toml")


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_strings_comments_and_decimals_count_towards_no_limit(quote):
    text = "a." * 20 + "[{" * 20
    data = f"# it's {text}\na = {quote}{text}{quote}\nb = [{'1.5,' * 20}]".encode()
    assert parse_toml(data, "") == {"a": text, "b": [1.5] * 20}


def test_deep_json_and_a_large_ledger_name_their_limits(tmp_path):
    ledger = tmp_path / LEDGER
    ledger.write_text('{"schema_version": 1, "x": ' + DEEP)
    for read, path in ((files.read_run, ledger), (read_ledger, tmp_path)):
        with pytest.raises(UserError, match="100 levels deep, the limit"):
            read(path)
    os.truncate(ledger, 256 * MB + 1)
    with pytest.raises(UserError, match="256 MB, the limit for a fleet's ledger"):
        read_ledger(tmp_path)
