import pytest

import flopwatt
from flopwatt.schema.fidelity import Fidelity, FidelityLimits
from flopwatt.schema.result import Work
from flopwatt.schema.run import Settings
from support.model_runs import version, versions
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


def language_version(precision, seconds, kl):
    fidelity = Fidelity(kl=kl, top1=0.7, samples=126)
    about = {"params": {"phase": "decode", "batch": 1}, "work": Work(items=1, unit="tokens")}
    return version("onnxruntime", precision, seconds, fidelity, model="lm", **about)


LANGUAGE = [language_version("fp32", 0.04, 1e-8), language_version("int8", 0.01, 0.003)]


def fastest(cli, run, *limits):
    _, shown = cli.json("show", run, *limits)
    return {
        each["fastest"] and each["fastest"]["best"]["case"] for each in shown["summary"]["models"]
    }


def test_max_kl_is_an_upper_limit(cli, tmp_path):
    run = save(tmp_path / "lm.json", run_of(*LANGUAGE))
    assert fastest(cli, run, "--max-kl", "2") == {"lm(batch=1)/int8"}
    assert fastest(cli, run, "--max-kl", "3e-3") == {"lm(batch=1)/int8"}
    assert fastest(cli, run, "--max-kl", "0.002") == {"lm(batch=1)/fp32"}


@pytest.mark.parametrize("text", ["0", "-1", "inf", "nan", "5%", "0,05"])
def test_a_bad_kl_is_refused(cli, saved, text):
    status, _, err = cli("show", saved, "--max-kl", text)
    assert status == 2
    assert "nats above 0" in err


def test_each_kind_of_model_has_its_own_limit(cli, saved, tmp_path):
    status, _, err = cli("show", save(tmp_path / "lm.json", run_of(*LANGUAGE)), "--min-cosine", "1")
    assert status == 2
    assert "Use --max-kl" in err
    status, _, err = cli("show", saved, "--max-kl", "0.1")
    assert status == 2
    assert "Use --min-cosine" in err
    both = save(tmp_path / "both.json", run_of(*LANGUAGE, *versions()))
    assert fastest(cli, both, "--min-cosine", "0.99") == {None, "net.onnx(batch=1)/int8"}
    chosen = fastest(cli, both, "--min-cosine", "0.99", "--max-kl", "0.002")
    assert chosen == {"lm(batch=1)/fp32", "net.onnx(batch=1)/int8"}
