import csv
import io
import json

import pytest
from msgspec.json import encode
from msgspec.structs import replace

from flopwatt.analysis.tokens import token_figures
from flopwatt.analysis.verdicts import Metric
from flopwatt.features.compare.matrix import compare
from flopwatt.features.compare.view import matrix_document, matrix_markdown
from flopwatt.features.export.csv import to_csv
from flopwatt.features.export.pytest_benchmark import to_pytest_benchmark
from flopwatt.features.report.runs import ReportRuns
from flopwatt.features.report.tokens import decoding
from flopwatt.features.report.versions import fidelity
from flopwatt.output.fidelity import divergence
from flopwatt.output.markdown import to_markdown
from flopwatt.output.run import whole_data, whole_document
from flopwatt.output.text import to_text
from flopwatt.schema.cautions import Caution
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.roofline import Roof
from flopwatt.schema.run import Settings
from support.records import bare, timed
from support.roofs import COPY, CPU, LARGE, did
from support.token_runs import LOSSY, step, steps, token_run

RANDOM = {"random_weights": True}


def shown(run):
    return to_text(whole_document(run, (), explain=False))


def said(*results, **fields):
    return " ".join(shown(token_run(*results, **fields)).split())


def sweep(**fields):
    return [
        step(backend, precision, "decode", seconds * (1 + depth / 512), depth, batch, **fields)
        for depth in (512, 1536)
        for batch in (1, 8)
        for backend, precision, seconds in (("torch", "fp32", 0.04), ("torch", "int4", 0.01))
    ]


def test_the_figures_follow_their_definitions():
    prefill, decode = map(
        token_figures,
        token_run(
            step("torch", "int4", "prefill", 4.0, size=100, batch=4, watts=10),
            step("torch", "fp32", "decode", 0.05, batch=4, watts=10),
        ).results,
    )
    assert (prefill.first_token_s, prefill.per_token_s) == (4.0, None)
    assert (prefill.tokens_per_s, prefill.tokens_per_s_per_user) == (100, None)
    assert prefill.joules_per_token == pytest.approx(0.1)
    assert prefill.compute_share == pytest.approx(0.25)
    assert (decode.first_token_s, decode.per_token_s) == (None, 0.05)
    assert (decode.tokens_per_s, decode.tokens_per_s_per_user) == (80, 20)
    assert decode.joules_per_token == pytest.approx(0.125)
    assert decode.bandwidth_share == pytest.approx(0.5)


def test_the_output_defines_its_names_and_ends_in_the_best_of_each_phase():
    text = said(*steps())
    assert "onnxruntime:cpu 10.0 ms ±2% fastest 100 39% 0.241" in text
    assert "onnxruntime:cpu 74.5 MiB 5.00 32 0.241 68.3% 1.312×" in text
    assert "per token: the median time of one decode step" in text
    assert "Decode is at 39% of this machine's memory bandwidth (20.0 GB/s, measured on 2" in text
    assert "Prefill is at 80% of this machine's fp32 compute" in text
    assert text.endswith(
        "decode Depth 128, batch 1: 10.0 ms a token, 100 tokens/s, by int4 (weights) on "
        "onnxruntime:cpu. overall No one version wins both prefill and decode. The best at prefill "
        "is 2.00× slower at decode. The best at decode is 1.25× slower at prefill."
    )
    assert "gemm" not in text


def test_a_version_that_wins_both_is_named_with_what_it_loses():
    results = [r for r in steps(ran={"activations": "int8"}) if r.backend != "openvino"]
    assert said(*results).endswith(
        "overall int4 (weights) on onnxruntime:cpu wins both prefill and decode: KL 0.241, "
        "top-1 68.3%, perplexity 1.312×, int8 activations."
    )
    summary = json.loads(encode(whole_data(token_run(*results))))["summary"]
    (whole,) = summary["language_models"]
    assert (whole["winner"]["target"], whole["sure"]) == ("onnxruntime:cpu", True)
    assert summary["models"][1]["fastest"]["best"]["tokens"]["tokens_per_s"] == 100


def test_a_tie_a_limit_or_a_failed_phase_is_no_win():
    tied = [*steps()[:5], step("openvino", "int4", "decode", 0.01)]
    assert "int4 (weights) on openvino:cpu is fastest or tied in both" in said(*tied)
    limit = Settings(fidelity_limits=FidelityLimits(max_kl=0.1))
    assert "overall fp32 on torch:cpu is the only one that passes" in said(*steps(), settings=limit)
    failed = [replace(r, status="wrong") if r.phase == "decode" else r for r in steps()]
    assert said(*failed).endswith("decode Depth 128, batch 1: no version is ok.")


def test_a_sweep_fits_the_page_and_every_figure_of_random_weights_says_so():
    run = token_run(*sweep(ran=RANDOM, watts=30, fidelity=replace(LOSSY, made_up=True)))
    text = shown(run)
    assert max(map(len, text.splitlines())) <= 80
    words = " ".join(text.split())
    assert "40.0 ms a token, 200 tokens/s in all and 25.0 per user [random weights]." in words
    assert "150 mJ a token (package power)" in words
    assert "--samples" not in words
    matrix = compare({"run": [run]}, Metric.LATENCY)
    for table in (to_markdown(whole_document(run, (), False)), to_csv([run]).decode()):
        rows = [line for line in table.splitlines() if "/int4" in line and "torch" in line]
        assert len(rows) >= 4
        assert all("random weights" in row or "true" in row for row in rows)
    assert all(cell.random_weights for row in matrix.rows for cell in row.cells)
    assert b"(random weights)" in to_pytest_benchmark([run])


def test_a_version_gets_a_row_for_each_phase_where_they_differ():
    prefill = step("torch", "int4", "prefill", 0.5, ran={"activations": "bf16"})
    run = token_run(prefill, step("torch", "int4", "decode", 0.01, ran={"cache": "int8"}))
    text = to_markdown(whole_document(run, (), explain=False))
    assert "bf16 activations, prefill at prompt 128, batch 1" in text
    assert "int8 KV cache, decode at depth 128, batch 1" in text


def test_no_share_of_a_roof_misleads():
    above = said(step("torch", "fp32", "decode", 0.02))
    assert "125% of this machine's memory bandwidth" in above
    assert "A step only reads" in above
    cached = said(step("torch", "int4", "decode", 0.004, weights=50 * 10**6))
    assert "partly stay in the processor's cache" in cached
    integers = said(step("torch", "int4", "prefill", 0.2, ran={"activations": "int8"}))
    assert "160% of this machine's fp32 compute" in integers
    assert "int8 activations have a roof well above" in integers
    crowded = said(step("torch", "int4", "decode", 0.1, batch=32))
    assert "Decode is at 4% of this machine's memory bandwidth" in crowded
    assert "and at 80% of this machine's fp32 compute" in crowded
    busy = (replace(COPY, warnings=(Caution.OTHER_LOAD,)), LARGE)
    assert "measured on 2 threads [other-load])" in said(*steps(), probes=busy)


def test_weights_are_held_against_the_measured_roof_of_their_activations():
    half = did("gemm half", 4 * 10**10, 5 * 10**7, 0.1, precision="bf16")
    peak = Roof(per_s=1e13, basis="rated", source="a card")
    site = CPU._replace(rated_memory=peak, rated_compute={"bf16": peak})
    prefill = step("torch", "int4", "prefill", 0.16, ran={"activations": "bf16"})
    line = token_run(prefill, probes=(COPY, LARGE, half), site=site).results[0].roofline
    assert (line.precision, line.basis, line.share) == ("bf16", "measured", pytest.approx(0.5))
    assert token_run(prefill, probes=(), site=site).results[0].roofline.basis == "rated"
    decode = step("torch", "int4", "decode", 0.01, ran={"activations": "bf16"})
    assert token_run(prefill).results[0].roofline.precision == "fp32"
    without, bandwidth = token_run(prefill, decode, probes=(COPY,)).results
    assert "no fp32 peak" in without.roofline_reason
    assert bandwidth.roofline.share == pytest.approx(0.39, abs=0.001)


def test_a_roof_that_failed_is_named_and_fails_nothing():
    broken = bare(status="wrong", case="copy(n=1)/fp32", workload="copy", reason="it differs")
    assert "No roof from copy(n=1)/fp32 on torch:cpu: wrong: it differs." in said(
        *steps(), probes=(broken,)
    )
    assert not token_run(*steps(), probes=(broken,)).failed


def test_the_legend_of_one_block_is_never_that_of_a_whole_model():
    assert "one block" not in said(*steps(model="transformer"))
    block = timed(workload="transformer")
    assert "tokens/s of `transformer`: through one block" in said(*steps(), block)


@pytest.mark.parametrize(
    ("kl", "text"), [(0, "0"), (0.05, "0.0500"), (0.050001, "0.0501"), (8.41e-4, "8.5e-04")]
)
def test_kl_is_rounded_up(kl, text):
    assert divergence(kl) == text


def test_compare_has_the_median_figures_and_the_answer():
    runs = [
        token_run(*steps()[:4], step("onnxruntime", "int4", "decode", seconds), id=f"run{n}")
        for n, seconds in enumerate((0.008, 0.01, 0.0125))
    ]
    matrix = compare({"runs": runs}, Metric.LATENCY)
    text = to_text(matrix_document(matrix))
    assert max(map(len, text.splitlines())) <= 80
    assert "10.0 ms a token, 100 tokens/s, by int4" in " ".join(text.split())
    assert "per token 10.0 ms, tokens/s 100," in matrix_markdown(matrix)
    assert "cosine" not in text


def test_export_has_the_figures():
    rows = list(csv.DictReader(io.StringIO(to_csv([token_run(*steps(watts=10))]).decode())))
    assert len(rows) == 6
    row = {name.removeprefix("tokens."): value for name, value in rows[4].items()}
    assert (row["tokens_per_s_per_user"], row["group_size"]) == ("100.0", "32")
    assert (row["joules_per_token"], row["fidelity_kl"]) == ("0.1", "0.2404")
    assert float(row["bandwidth_share"]) == pytest.approx(0.39, abs=0.001)


def test_the_report_draws_depth_batch_and_kl():
    view = ReportRuns({"run": [token_run(*sweep())]})
    by_depth, _, by_batch, _ = decoding(view).charts
    lines = [(line.name, list(line.x), list(line.y)) for line in by_depth.series]
    assert lines == [
        ("int4 on torch:cpu", [512, 1536], [50, 25]),
        ("fp32 on torch:cpu", [512, 1536], [12.5, 6.25]),
    ]
    assert (list(by_batch.series[0].x), list(by_batch.series[0].y)) == ([50, 400], [50, 50])
    chart = fidelity(view).charts[0]
    assert (chart.unit, chart.x_title) == ("KL", "time per token, ms")
    assert [list(point.y) for point in chart.series] == [[0.241], [0]]
    assert not decoding(ReportRuns({"run": [token_run(*steps())]})).charts
