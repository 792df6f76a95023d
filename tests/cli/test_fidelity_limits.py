import pytest

import flopwatt
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.run import Settings
from support.model_runs import versions
from support.records import run_of, save, timed


@pytest.fixture
def saved(tmp_path):
    settings = Settings(fidelity_limits=FidelityLimits(min_cosine=0.9999))
    return save(tmp_path / "run.json", run_of(*versions(), settings=settings))


def test_show_takes_the_saved_limit_unless_given_another(cli, saved):
    def best(*limit):
        _, shown = cli.json("show", saved, *limit)
        assert shown["settings"]["fidelity_limits"]["min_cosine"] == 0.9999
        choice = shown["summary"]["models"][0]["fastest"]
        return choice and choice["best"]["case"]

    assert best() == "net.onnx(batch=1)/fp32"
    assert best("--min-cosine", "0.99") == "net.onnx(batch=1)/int8"
    assert best("--min-cosine", "99.91%") == "net.onnx(batch=1)/int8"
    assert best("--min-cosine", " 90 %") == "small.onnx(batch=1)/int8"
    assert best("--min-top1", "1") is None


@pytest.mark.parametrize("text", ["99", "101%", "0", "-0.5", "nan", "0,99", ""])
@pytest.mark.parametrize("flag", ["--min-cosine", "--min-top1"])
def test_a_bad_limit_is_refused_with_the_remedy(cli, saved, flag, text):
    for command in (["show", saved], ["run", "gemm"]):
        status, out, err = cli(*command, flag, text)
        assert (status, out) == (2, "")
        assert f"{flag} cannot be" in err
        assert "99%" in err


def test_a_limit_needs_a_model(cli, tmp_path):
    kernels = save(tmp_path / "gemm.json", run_of(timed()))
    status, _, err = cli("show", kernels, "--min-top1", "99%")
    assert status == 2
    assert "no model of yours here for --min-top1" in err
    with pytest.raises(flopwatt.UserError, match="no model of yours here for --min-cosine"):
        flopwatt.run("gemm", min_cosine=0.99)
