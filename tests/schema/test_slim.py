import msgspec
import pytest
from msgspec.structs import replace

from flopwatt.commands.sources import load_runs
from flopwatt.schema import files
from flopwatt.schema.errors import UserError
from flopwatt.schema.files import decode_run, encode_run
from flopwatt.schema.folders import each_run, read_sessions, run_files
from flopwatt.schema.run import Run
from flopwatt.schema.slim import SlimRun
from flopwatt.schema.soak import Fade, Soak, SoakTrace
from support.metered import metered
from support.records import bare, run_of, save


def fields(value):
    if isinstance(value, msgspec.Struct):
        return {name: fields(part) for name, part in msgspec.structs.asdict(value).items()}
    return [fields(part) for part in value] if isinstance(value, tuple) else value


def test_a_slim_run_lacks_the_samples_and_traces_and_nothing_else():
    soak = Soak(planned_s=9, duration_s=9, fade=Fade(drop=0.1), trace=SoakTrace(time_s=(1.0,)))
    result = metered()
    assert result.rounds[0].trace
    assert result.rounds[0].samples_s
    slim = decode_run(encode_run(run_of(result, bare(soak=soak))), "a", SlimRun)
    rounds = tuple(replace(each, trace=None, samples_s=()) for each in result.rounds)
    wanted = run_of(replace(result, rounds=rounds), bare(soak=replace(soak, trace=SoakTrace())))
    assert isinstance(slim, Run)
    assert fields(slim) == fields(wanted)


def test_a_file_cut_inside_a_skipped_field_is_damaged():
    data = encode_run(run_of(metered()))
    with pytest.raises(UserError, match="truncated"):
        decode_run(data[: data.index(b'"samples_s"') + 16], "a", SlimRun)


def test_a_folder_goes_on_past_a_damaged_file(tmp_path):
    (tmp_path / "a.json").write_text("{")
    save(tmp_path / "b.json", run_of())
    (tmp_path / "c.json").write_text('{"other": 1}')
    error, run = each_run(tmp_path)
    assert "a.json" in error.cause
    assert run == run_of()


def test_a_run_file_is_parsed_once(tmp_path, monkeypatch):
    file, parsed, decode = save(tmp_path / "a.json", run_of()), [], msgspec.json.decode
    monkeypatch.setattr("json.loads", parsed.append)
    monkeypatch.setattr(
        files.msgspec.json,
        "decode",
        lambda data, type: parsed.append(type) or decode(data, type=type),
    )
    assert (read_sessions(tmp_path), read_sessions(file), run_files(tmp_path)) == ([], [], [file])
    assert load_runs([str(tmp_path)]) == [run_of()]
    assert parsed == [Run]
