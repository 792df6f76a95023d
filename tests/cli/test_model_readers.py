"""The commands that read runs, on the versions of a user's model."""

import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.features.advise.records import Need
from flopwatt.features.advise.work import like_work
from flopwatt.features.report.answer import Choice, answers
from flopwatt.features.report.runs import ReportRuns
from flopwatt.features.report.versions import fidelity as fidelity_section
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.run import Settings
from support.advice import loaded, point
from support.commands import Commands
from support.model_runs import fidelity, run_on, version, versions
from support.records import run_of, save, timed

LIMITS = FidelityLimits(min_cosine=0.998)
LATER = datetime(2026, 12, 26, tzinfo=UTC)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands(capsys)


def files(*runs):
    return [save(Path(f"{number}.json"), run) for number, run in enumerate(runs)]


def words(answer):
    return " ".join(answer[1].split())


def shipped(answer):
    return words(answer).partition("What to ship")[2]


def ask(*runs, workload="net"):
    return "advise", *files(*runs), "--workload", workload, "--rate", "1000", "--p99", "50ms"


def work(name, *runs):
    return [entry.result for entry in like_work(runs, Need(workload=name, rate_per_s=1, p99_s=1))]


def chosen(command, *arguments):
    best = command.json(*arguments)[1]["options"][0]
    return best["backend"], best["precision"], best["variant"]


@pytest.mark.parametrize("limit", [(), ("--min-cosine", "0.998")])
def test_compare_and_the_report_give_the_answer_of_show(command, limit):
    run = run_on("a", *versions(watts=20))
    expected = shipped(command("show", *files(run), *limit))
    assert expected
    assert shipped(command("compare", "0.json", *limit)) == expected
    assert command("report", "0.json", *limit)[0] == 0
    card = Path("report.html").read_text().partition("<h3>What to ship")[2].partition("</dl>")[0]
    assert " ".join(re.sub("<[^>]*>", " ", card).split()) == expected


def test_compare_keeps_a_targets_precisions_in_one_column_with_their_fidelity(command):
    files(run_on("a", *versions()))
    matrix = command.json("compare", "0.json")[1]
    assert [(c["label"], c["options"]) for c in matrix["columns"]] == [
        ("onnxruntime:cpu", {}),
        ("openvino:cpu", {}),
    ]
    cells = matrix["rows"][1]["cells"]
    assert [(c["conversion"], c["fidelity"]["cosine"]) for c in cells] == [
        ("dynamic", 0.9991),
        ("dynamic", 0.9972),
    ]
    assert "cosine 0.99910 0.99720" in words(command("compare", "0.json"))
    assert "dynamic, cosine 0.9972" in command("compare", "0.json", "--format", "markdown")[1]


def test_two_conversions_of_a_case_get_a_column_each(command):
    static = version("onnxruntime", "int8", 0.003, 0.99, options={"conversion": "static"})
    files(run_on("a", *versions(), static))
    matrix = command.json("compare", "0.json")[1]
    assert sorted(c["value"] for c in matrix["rows"][1]["cells"] if c["value"]) == [
        0.003,
        0.004,
        0.005,
    ]


def test_compare_chooses_across_machines_within_the_runs_own_limit(command):
    limited = Settings(fidelity_limits=LIMITS)
    named = files(run_on("a", *versions(), settings=limited), run_on("b", *versions(0.25)))
    (model,) = command.json("compare", *named)[1]["models"]
    best = model["fastest"]["best"]
    assert (best["where"], best["case"]) == ("b-cpu onnxruntime:cpu", "net.onnx(batch=1)/int8")
    assert model["fastest"]["sure"]
    assert sorted(e["shortfalls"][0]["value"] for e in model["excluded"]) == [
        *(0.91, 0.91, 0.9972, 0.9972)
    ]
    (looser,) = command.json("compare", *named, "--min-cosine", "0.9")[1]["models"]
    assert looser["fastest"]["best"]["variant"] == "small.onnx"


def test_different_models_of_one_name_get_an_answer_each(command):
    other = [
        replace(r, fingerprint=f"x{r.fingerprint}", original_fingerprint="x") for r in versions()
    ]
    named = files(run_on("a", *versions()), run_on("b", *other, started=LATER))
    labels = [model["label"] for model in command.json("compare", *named)[1]["models"]]
    assert labels == ["measured 2026-12-25", "measured 2026-12-26"]


def test_fidelities_from_different_samples_are_pointed_out(command):
    other = version("torch", "int8", 0.003, fidelity(0.9999, digest="other"))
    runs = run_on("a", versions()[2]), run_on("b", other)
    warning = "fidelity was judged on different samples"
    assert warning in words(command(*ask(*runs)))
    assert warning in words(command("compare", "0.json", "1.json"))
    assert warning not in words(command("compare", "0.json"))
    assert warning in answers(ReportRuns(runs))[0].notes[0]


def test_compare_does_not_call_a_fidelity_with_a_remark_unknown(command):
    run = run_on("a", *versions(fidelity_reason="no accuracy"))
    assert "Fidelity: no accuracy." in words(command("compare", *files(run)))


def test_a_plain_run_of_the_original_casts_no_doubt_on_real_samples(command):
    plain = version("torch", "fp32", 0.02, fidelity(1.0, made_up=True))
    said = words(command("compare", *files(run_on("a", *versions()), run_on("b", plain))))
    assert "What to ship" in said
    assert "different samples" not in said
    assert "hint" not in said


@pytest.mark.parametrize("name", ["compare", "report", "advise"])
def test_a_limit_with_no_model_to_judge_is_refused(command, name):
    asked = ask(run_of(timed()), workload="gemm")
    status, _, err = command(*(asked if name == "advise" else (name, "0.json")), "--min-cosine=0.9")
    assert (status, "no model of yours" in err) == (2, True)


def test_advise_weighs_conversions_and_variants_within_the_limit(command):
    asked = ask(run_on("a", *versions()))
    unlimited = words(command(*asked))
    assert "× A, onnxruntime with small.onnx in int8 at" in unlimited
    assert "No limit was set on fidelity" in unlimited
    assert chosen(command, *asked, "--min-cosine", "0.9999") == ("openvino", "fp32", None)
    said = words(command(*asked, "--min-cosine", "0.998"))
    assert "× A, onnxruntime in int8 at a batch of 1 (modelled; cosine 0.9991" in said
    assert "A, onnxruntime with small.onnx in int8: cosine 0.9100" in said


def test_unknown_fidelity_never_passes_a_limit(command):
    unknown = version("torch", "int8", 0.001, None, fidelity_reason="it ran out of memory")
    status, advice = command.json(*ask(run_on("a", unknown)), "--min-cosine", "0.1")
    assert (status, advice["options"]) == (1, [])
    assert advice["excluded"][0]["shortfalls"][0]["reason"] == "it ran out of memory"


def test_the_worst_batch_size_decides_and_made_up_inputs_are_a_hint(command):
    results = [
        version("torch", "int8", 0.001, fidelity(cosine, made_up=True), batch=batch)
        for batch, cosine in ((1, 0.999), (8, 0.98))
    ]
    answer = command(*ask(run_on("a", *results)), "--min-cosine", "0.99")
    assert answer[0] == 1
    assert "cosine 0.980" in words(answer)
    assert "only a hint" in words(answer)


def load_test(result, **fields):
    test = loaded(0.0005, point(1200, 0.004)).load
    return replace(result, kind="load", load=test, rounds=(), latency_s=None, **fields)


def test_a_load_test_takes_the_fidelity_of_its_benchmark(command):
    bench = versions()
    tested = run_on("a", load_test(bench[2], fidelity=None), started=LATER)
    tested = replace(tested, id="load")
    limit = "--min-cosine", "0.998"
    best = command.json(*ask(run_on("a", bench[2]), tested), *limit)[1]["options"][0]
    assert (best["basis"], best["fidelity"]["cosine"]) == ("measured", 0.9991)
    assert command(*ask(tested), *limit)[0] == 1


def test_a_variant_measured_alone_is_not_judged_against_itself(command):
    variant = versions()[-1]
    alone = {"original": variant.case, "original_fingerprint": variant.fingerprint}
    results = (replace(variant, **alone, fidelity=fidelity(1.0)), load_test(variant, **alone))
    later = replace(run_on("a", *results, started=LATER), id="alone")
    asked = ask(run_on("a", variant), later)
    best = command.json(*asked)[1]["options"][0]
    assert (best["variant"], best["basis"]) == ("small.onnx", "measured")
    assert best["fidelity"]["cosine"] == 0.91
    by_name = ask(run_on("a", variant), later, workload="small.onnx")
    assert command.json(*by_name)[1]["options"][0]["fidelity"]["cosine"] == 0.91


@pytest.mark.parametrize(
    ("model", "typed"),
    [
        ("net.pt2", ["net", "net.pt2", "models/net.pt2", "net.pt2(batch=1)"]),
        ("hf:Org/Net-v1.5", ["hf:Org/Net-v1.5", "org/net-v1.5", "Net-v1.5"]),
    ],
)
def test_advise_takes_a_model_by_the_names_that_users_type(command, model, typed):
    run = run_on("a", *versions(model=model))
    for name in typed:
        assert work(name, run) == list(run.results)
    assert command(*ask(run, workload="hf:other/Net-v1.5"))[0] == 2


def test_a_variants_name_stands_for_it_alone():
    assert work("small.onnx", run_on("a", *versions())) == versions()[-1:]


def test_advise_does_not_mix_the_versions_of_two_originals(command):
    changed = version("torch", "bf16", 0.001, 0.9999, original_fingerprint="retrained")
    runs = run_on("a", *versions()), run_on("b", changed)
    status, _, err = command(*ask(*runs))
    assert (status, "not the same original" in " ".join(err.split())) == (2, True)
    assert work("net.onnx-1-fp32", *runs) == versions()


def test_the_chart_marks_the_winner_the_excluded_and_the_limit():
    unknown = version("torch", "int8", 0.001, None, fidelity_reason="too large")
    content = fidelity_section(ReportRuns([run_on("a", *versions(), unknown)], limits=LIMITS))
    (chart,) = content.charts
    assert [(*s.x, *s.y, *s.marked, s.excluded) for s in chart.series] == [
        (4, 0.9991, True, False),
        (8, 1, False, False),
        (10, 1, False, False),
        (5, 0.9972, False, True),
        (2, 0.91, False, True),
    ]
    assert [(guide.y[0], guide.text) for guide in chart.guides] == [(0.998, "--min-cosine 0.998")]
    assert "too large" in content.tables[0].rows[0].cells[-1]


def test_a_chosen_machine_has_its_own_card():
    view = ReportRuns([run_on("a", *versions()), run_on("b", *versions(0.25))], limits=LIMITS)
    for choice, where in ((Choice(), "b-cpu: 1.00 ms"), (Choice("a"), "a-cpu: 4.00 ms")):
        (card,) = answers(view, choice)
        assert where in dict(card.facts)["fastest"]


def test_diff_outliers_and_a_store_keep_a_hub_models_id_and_conversion(command):
    model = "hf:org/net"
    runs = [run_on(host, *versions(model=model)[:4], suite=model) for host in "abcdef"]
    runs = [replace(run, machine=replace(run.machine, hardware="x", cpu="X")) for run in runs]
    slow = version("onnxruntime", "int8", 0.012, 0.9991, model=model)
    runs[1] = replace(runs[1], results=(*runs[1].results[:2], slow, runs[1].results[3]))
    named = files(*runs)
    for answer in (command("diff", *named[:2]), command("outliers", *named)):
        assert answer[0] == 1
        assert "hf:org/net(batch=1)/int8" in answer[1]
        assert "conversion=dynamic" in answer[1]
    assert command("publish", named[0], Path("store").absolute().as_uri())[0] == 0
    listed = command.json("ls", Path("store").absolute().as_uri(), "--suite", model)[1]
    assert [run["id"] for run in listed["runs"]] == [runs[0].id]
