import json

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from flopwatt.analysis.counterparts import standings_of
from flopwatt.analysis.undecided import undecided
from flopwatt.output.fidelity import cosines, share
from flopwatt.output.markdown import to_markdown
from flopwatt.output.run import whole_data, whole_document
from flopwatt.output.summary import summary_document
from flopwatt.output.text import to_text
from flopwatt.output.versions import versions_legend
from flopwatt.schema.fidelity import Fidelity, FidelityLimits
from flopwatt.schema.result import Latency, Throughput
from flopwatt.schema.run import Settings
from support.model_runs import fidelity, version, versions
from support.records import run_of, timed

LONG = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2-finetuned"


def limited(*results, **limits):
    settings = Settings(fidelity_limits=FidelityLimits(**limits) if limits else None)
    return run_of(*results, settings=settings)


def said(*results, **limits):
    return " ".join(to_text(summary_document(limited(*results, **limits))).split())


def answers(*results, **limits):
    return json.loads(encode(whole_data(limited(*results, **limits))))["summary"]["models"]


def unbeaten(*results):
    (answer,) = answers(*results)
    return [(each["precision"], each["target"].split(":")[0]) for each in answer["unbeaten"]]


def scattered(result, *factors):
    pairs = zip(result.rounds, factors, strict=False)
    return replace(result, rounds=tuple(replace(r, median_s=r.median_s * f) for r, f in pairs))


def test_the_answer_is_the_fastest_within_the_limit_and_names_what_was_excluded():
    text = said(*versions(), min_cosine=0.998)
    assert "excluded small.onnx (int8) on onnxruntime:cpu: cosine 0.9100." in text
    assert "excluded int8 (dynamic) on openvino:cpu: cosine 0.9972." in text
    assert text.endswith(
        "fastest int8 (dynamic) on onnxruntime:cpu: 4.00 ms, cosine 0.99910. 2.00× faster (±1%) "
        "than the best at full precision, fp32 on openvino:cpu. The lead is sure."
    )
    assert " is fastest" not in text
    assert "Nothing to rank" not in text


def test_the_most_efficient_may_be_another_version():
    fast = version("openvino", "int8", 0.004, 0.999, watts=40)
    frugal = version("torch", "int8", 0.005, 0.999, watts=10)
    out = version("torch", "int8", 0.001, 0.5, watts=10, file="small.onnx")
    text = said(version("torch", "fp32", 0.01, 1.0, watts=20), fast, frugal, out, min_cosine=0.99)
    assert "fastest int8 (dynamic) on openvino:cpu" in text
    assert "most efficient int8 (dynamic) on torch:cpu: 50.0 mJ a call (package power)" in text
    assert "4.00× less energy" in text


def test_json_has_each_shapes_answer_and_keeps_each_cases():
    run = limited(*versions(), *versions(8, batch=8), min_cosine=0.99)
    summary = json.loads(encode(whole_data(run)))["summary"]
    assert len(summary["fastest"]) == 6
    assert [m["fastest"]["best"]["latency_s"] for m in summary["models"]] == [0.004, 0.032]
    first = summary["models"][0]
    assert first["fastest"]["sure"]
    assert first["fastest"]["full_precision"]["ratio"] == pytest.approx(2)
    assert [each["shortfalls"] for each in first["excluded"]] == [
        [{"figure": "cosine", "limit": 0.99, "value": 0.91, "reason": None}]
    ]


@pytest.mark.parametrize(
    ("known", "limit", "why"),
    [
        (None, {"min_cosine": 0.5}, "cosine unknown (its worker crashed)"),
        (Fidelity(cosine=float("nan")), {"min_cosine": 0.5}, "cosine unknown"),
        (fidelity(1.0), {"min_top1": 0.5}, "top-1 unknown (the model gives no class scores)"),
    ],
)
def test_an_unknown_figure_passes_no_limit(known, limit, why):
    reason = None if known else "its worker crashed"
    text = said(version("torch", "fp32", 0.01, known, fidelity_reason=reason), **limit)
    assert f"excluded fp32 on torch:cpu: {why}" in text
    assert "No version can be shown to pass." in text
    assert "fastest" not in text


def test_nothing_may_pass_and_every_limit_must_hold():
    results = [version("torch", "int8", 0.01, fidelity(0.999, top1=0.9))]
    text = said(*results, min_cosine=0.99, min_top1=0.95)
    assert "on torch:cpu: top-1 90.0%." in text
    assert text.endswith("No version passes. Lower the limit, or add a higher --precision.")
    assert answers(*results, min_cosine=0.999, min_top1=0.9)[0]["excluded"] == []


def test_rounding_passes_a_limit_of_one_and_half_precision_does_not():
    results = version("torch", "fp32", 0.01, 1 - 1e-11), version("torch", "fp16", 0.001, 1 - 3e-7)
    assert [each["precision"] for each in answers(*results, min_cosine=1)[0]["excluded"]] == [
        "fp16"
    ]


def test_with_no_limit_those_that_nothing_beats_are_listed():
    assert unbeaten(*versions()) == [
        ("int8", "onnxruntime"),
        ("int8", "onnxruntime"),
        ("fp32", "openvino"),
    ]
    assert said(*versions()).endswith("For one answer, give --min-cosine.")


def test_rounding_is_no_difference_in_fidelity():
    exact = version("torch", "fp32", 0.02, fidelity(1.0, top1=1.0))
    rounded = version("openvino", "fp32", 0.01, fidelity(1 - 1e-10, top1=0.999))
    int8 = version("torch", "int8", 0.006, 0.98002), version("openvino", "int8", 0.005, 0.98)
    assert unbeaten(exact, rounded, *int8) == [("int8", "openvino"), ("fp32", "openvino")]


def test_a_tie_in_speed_is_no_win():
    full = version("torch", "fp32", 0.0100, 1.0)
    lossy = scattered(version("torch", "int8", 0.0102, 0.9), 0.9, 1.1, 1, 0.9, 1.1)
    assert len(unbeaten(full, lossy)) == 2
    assert "Not sure: tied with int8 (dynamic) on torch:cpu (±" in said(full, lossy)
    assert unbeaten(full, version("torch", "int8", 0.02, 0.9)) == [("fp32", "torch")]


def test_unknown_fidelity_beats_no_other_version():
    results = version("torch", "fp32", 0.01, 1.0), version("torch", "int8", 0.001, None)
    assert len(unbeaten(*results)) == 2


def test_outputs_at_the_wrong_scale_do_not_pass_for_lossless():
    scaled = version("torch", "int8", 0.001, Fidelity(cosine=1.0, relative_l2=1.0))
    assert len(unbeaten(version("torch", "fp32", 0.01, 1.0), scaled)) == 2
    assert "cosine 1.0000, relative L2 1.00" in said(scaled)


def test_one_round_is_not_sure_and_made_up_inputs_are_a_hint():
    once = [
        replace(
            r,
            rounds=r.rounds[:1],
            latency_s=Latency(median=r.latency_s.median),
            fidelity=replace(r.fidelity, made_up=True),
        )
        for r in versions()
    ]
    text = said(*once)
    assert "Not sure: one round cannot tell." in text
    assert "only a hint. Give real ones with --samples" in text
    assert "hint" not in said(*versions())


def test_extra_rounds_go_to_the_overall_winner_and_not_to_each_precisions():
    def noisy(backend, precision, seconds, cosine, **fields):
        swing = 1.04 if backend == "torch" else 1 / 1.04
        made = version(backend, precision, seconds, cosine, **fields)
        return scattered(made, swing, 1 / swing, 1, swing, 1 / swing)

    full = [noisy("torch", "fp32", 0.1, 1.0), noisy("openvino", "fp32", 0.1, 1.0)]
    close = [noisy("torch", "bf16", 0.01, 0.9999), noisy("openvino", "int8", 0.01, 0.995)]
    out = noisy("torch", "int8", 0.01, 0.9)
    assert undecided(limited(*full, *close, out, min_cosine=0.99)) == close
    assert undecided(limited(*full, *close, out, min_cosine=0.999)) == []
    assert undecided(limited(*full, *close, out, min_cosine=1)) == full
    assert undecided(limited(*full, out)) == [*full, out]
    assert "To settle 1 undecided case," in said(*full, *close, out)


def test_other_cases_and_a_model_in_one_version_keep_their_own_winners():
    text = said(*versions(), timed("torch", 1), timed("jax", 2), *versions(model="b.onnx")[:2])
    assert text.count(" is fastest") == 2
    assert text.count("What to ship") == 1


def test_a_conversion_does_not_hide_a_precisions_counterpart():
    found = standings_of(run_of(*versions()), "precision=fp32")
    assert [s.ratio for s in found if s.result.precision == "int8"] == pytest.approx([0.4, 0.625])


@pytest.mark.parametrize("watts", [None, 20])
def test_the_table_has_one_verdict_across_versions_and_fits_the_page(watts):
    results = [
        replace(
            r,
            throughput=Throughput(flops_per_s=1e9 / r.latency_s.median),
            fidelity=replace(r.fidelity, top1=0.984, accuracy=0.75, original_accuracy=0.76),
        )
        for r in versions(model=LONG, watts=watts)
    ]
    document = whole_document(limited(*results, min_cosine=0.99), [], explain=True)
    lines = to_text(document).splitlines()
    assert max(map(len, lines)) <= 80
    rows = [line.split() for line in lines if " ms " in line and "98.4%" in line]
    (winner,) = (row for row in rows if "fastest" in row)
    assert winner[:4] == ["onnxruntime:cpu", "dynamic", "4.00", "ms"]
    assert "0.99910" in winner
    assert ("mJ" in winner) == bool(watts)
    assert ["excluded" in row for row in rows] == [False] * 4 + [True]
    assert lines.count("  error vs itself: 3.0e-07, 3.0e-07") == 2
    assert "| cosine | top-1 | accuracy | throughput | error vs itself |" in to_markdown(document)


def test_a_long_case_is_wrapped_in_the_summary():
    case = f"conv2d({','.join(f'channels_{n}=64' for n in range(9))})/fp32"
    text = to_text(
        summary_document(run_of(timed("torch", 1, case=case), timed("jax", 2, case=case)))
    )
    assert max(map(len, text.splitlines())) <= 80
    assert case in "".join(text.split())


def test_no_figure_is_rounded_up_to_a_limit_or_to_one():
    assert cosines([1 - 1e-12, 0.9999, None]) == ["1.000000", "0.999900", ""]
    assert cosines([0.989999]) + cosines([1 - 1e-7]) == ["0.9899", "0.999999"]
    assert [share(0.99999), share(0.29), share(1)] == ["99.9%", "29.0%", "100.0%"]


def test_a_remark_on_a_known_fidelity_is_shown():
    result = version("torch", "int8", 0.01, 0.999, fidelity_reason="no accuracy: a label is 7")
    assert "Fidelity: no accuracy: a label is 7." in versions_legend(limited(result)).remarks


def test_a_quantised_file_alone_is_told_how_to_see_its_loss():
    alone = version("torch", "int8", 0.01, None, original="net.onnx(batch=1)/int8")
    assert "says nothing of accuracy" in versions_legend(limited(alone)).remarks[0]
    assert not versions_legend(limited(version("torch", "fp32", 0.01, 1.0))).remarks


def test_a_kept_file_that_needs_a_switch_says_so():
    switched = version("openvino", "bf16", 0.01, 0.9999, kept="a/net.onnx")
    assert "The runtime must be set to bf16. Kept as a/net.onnx" in said(switched)
    assert "must be set" not in said(replace(switched, options={"conversion": "cast"}))


def test_a_limit_on_top1_says_when_the_samples_are_too_few_to_show_it():
    result = version("torch", "int8", 0.01, fidelity(0.999, top1=1.0))
    assert "--min-top1 0.99, judged on only 64 samples." in said(result, min_top1=0.99)
    assert "judged on" not in said(result, min_top1=0.98)
