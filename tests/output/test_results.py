import html
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from flopwatt.core.measure.trial import BLOCKING, PIPELINED, QUEUED
from flopwatt.output.escape import plain
from flopwatt.output.markdown import to_markdown
from flopwatt.output.results import run_document
from flopwatt.output.standings import gap, interval
from flopwatt.output.text import to_text
from flopwatt.schema.cautions import Caution
from flopwatt.schema.files import decode_run, read_run
from flopwatt.schema.result import DeviceTime, Energy, Ran, Round, Throughput, Work
from flopwatt.schema.run import Settings
from support.records import MINIMAL_RUN, bare, run_of, timed


def text_of(*results, explain=False, width=80, **fields):
    return to_text(run_document(run_of(*results, **fields), explain=explain), width)


def row(text, target):
    return next(" ".join(line.split()) for line in text.splitlines() if f" {target} " in line)


def test_the_minimal_run():
    text = to_text(run_document(decode_run(MINIMAL_RUN.encode(), "run")))
    assert row(text, "torch:cpu") == "torch:cpu 5.10 ms ±6% 52.0 GFLOP/s 2.9e-07"
    assert "\ngemm(m=512,n=512,k=512)/fp32\n" in text
    assert "No energy reading: no power sensor for this CPU. See `flopwatt devices`.\n" in text
    assert "fastest" not in text
    assert "incomplete" not in text


def test_a_case_shares_one_unit_and_marks_only_a_clear_winner():
    text = text_of(timed("jax", 0.0012), timed("torch", 0.0009))
    assert row(text, "jax:cpu") == "jax:cpu 1.20 ms ±2% 1.33× slower 224 GFLOP/s 2.9e-07"
    assert row(text, "torch:cpu").startswith("torch:cpu 0.900 ms ±2% fastest")
    close = text_of(timed("jax", 0.00091), timed("torch", 0.0009))
    assert "fastest" not in close
    assert close.count("tied (±4%)") == 2


def test_one_round_has_no_interval_column_and_says_why():
    text = text_of(timed("jax", 1, None), timed("torch", 9, None))
    assert "95%" not in text
    assert "fastest" not in text
    assert "One round gives no interval" in text


def test_work_without_arithmetic_shows_bytes():
    text = text_of(timed(throughput=Throughput(flops_per_s=0, bytes_per_s=6.1e9)))
    assert "6.10 GB/s" in text


def test_nothing_is_cut_at_80_columns():
    case = "attention(" + ",".join(f"parameter_{i}=12345" for i in range(9)) + ")/fp16"
    ran = Ran(precision="fp32", copies=True)
    options = {"kernel": "a_kernel_with_a_rather_long_name", "mode": "compile"}
    text = text_of(
        timed("onnxruntime", 1.5e-6, case=case, precision="fp16", ran=ran, device="tensorrt:0"),
        timed("torch", 0.31, case=case, options=options),
        bare("jax", "unsupported", case=case, reason="because " * 30),
    )
    assert max(map(len, text.splitlines())) <= 80
    joined = "".join(text.split())
    whole = [case, *options.values(), "onnxruntime:tensorrt:0", "1.50µs±2%", "310000µs"]
    for part in [*whole, "emulated:fp32,forcedcopies", "unsupported:" + "because" * 30]:
        assert part in joined


@pytest.mark.parametrize("render", [to_text, to_markdown])
def test_a_result_that_is_not_ok_shows_its_reason_and_no_timing(render):
    run = run_of(timed("jax", 0.00777, status="wrong", reason="too far"), timed("torch"))
    text = render(run_document(run))
    assert "wrong: too far" in text
    assert "7.77" not in text
    assert "5.00 ms" in row(text, "torch:cpu")


def test_warnings_and_the_energy_line_come_once():
    noisy, busy = "noisy: add rounds", "busy: stop other work"
    text = text_of(timed("a", warnings=(noisy,)), timed("b", warnings=(busy, noisy)), timed("c"))
    assert text.count(noisy) == text.count(f"[2] {busy}") == text.count("No energy") == 1
    assert row(text, "a:cpu").endswith(" [1]")
    assert row(text, "b:cpu").endswith(" [2][1]")
    assert "No energy" not in text_of(timed(energy=Energy(watts=5)))


def test_an_incomplete_run_says_so():
    assert "incomplete: it has 0 of 20" in text_of(complete=False, settings=Settings(planned=20))


def test_controls_never_reach_the_terminal():
    odd = "[red]x\x1b[2J\x9b\u202e\r"
    results = [bare(odd, odd, case=odd, reason=odd), timed(options={odd: odd}, warnings=(odd,))]
    text = text_of(*results, id=odd, suite=odd, tags={odd: odd})
    assert text.replace("\n", "").isprintable()
    assert r"[red]x\x1b[2J\x9b\u202e" in text


@given(st.text("ab_*`|\\<>&;[]()!#~$\n\x1b", min_size=1))
def test_markdown_shows_a_reason_as_it_is(reason):
    source = to_markdown(run_document(run_of(bare(status="error", reason=f"{reason}."))))
    cells = re.findall(r"<td>(.*?)</td>", MarkdownIt("js-default", {"html": True}).render(source))
    assert "<" not in cells[-1]
    assert html.unescape(cells[-1]) == plain(f"error: {reason}.")


def test_an_accelerator_s_row_has_device_time_and_a_burst_that_stands_out():
    def on_gpu(backend, burst, **fields):
        rate = Throughput(flops_per_s=6.5e14, calls_per_s=100, burst_calls_per_s=burst)
        return timed(backend, 2.8e-5, device="cuda:0", throughput=rate, **fields)

    busy = DeviceTime(median=2.11e-6, method="graph replay")
    run = run_of(
        on_gpu("torch", 117, device_time_s=busy), on_gpu("jax", 102, device_time_reason="denied")
    )
    text = to_text(run_document(run, explain=True))
    assert text.count("2.11 µs") == text.count("burst +") == text.count("burst +17%") == 1
    assert "graph replay" in text
    assert "No device time: denied." in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("device", "method", "shown"),
    [("cuda:0", BLOCKING, 2), ("cuda:0", QUEUED, 0), ("cpu", BLOCKING, 0), ("acl", BLOCKING, 0)],
)
def test_blocking_calls_on_an_accelerator_are_labelled_and_explained(device, method, shown):
    text = text_of(timed(device=device, throughput=Throughput(flops_per_s=1e9, method=method)))
    assert text.count("blocking calls") == shown


def test_unproved_placement_is_labelled_and_explained():
    text = text_of(timed(device="coreml", ran=Ran(placement_unproved=True)))
    assert text.count("placement not proved") == 2
    assert "\nplacement not proved: " in text


def test_decomposed_ops_are_labelled():
    text = text_of(timed(ran=Ran(opset=18, decomposed=("attention", "rmsnorm"))))
    assert "decomposedattentionandrmsnorm" in "".join(text.split())


def test_named_items_are_shown_as_the_throughput():
    rate = Throughput(flops_per_s=5e9, items_per_s=120)
    result = timed("torch", 1e-3)
    assert "120 tokens/s" in text_of(replace(result, work=Work(unit="tokens"), throughput=rate))
    assert "5.00 GFLOP/s" in text_of(replace(result, work=Work(), throughput=rate))


@pytest.mark.parametrize(
    ("low", "high", "shown"),
    [(0.96, 1.06, "±6%"), (1, 1.001, "±1%"), (0.99, 1.4, "-1/+40%"), (0.25, 6.6, "-75/+560%")],
)
def test_an_interval_never_looks_narrower_or_more_even_than_it_is(low, high, shown):
    assert interval(1, low, high) == shown


@pytest.mark.parametrize(
    ("calls", "method", "warning", "slowest", "said"),
    [
        (3.0, QUEUED, None, 1, "200% above 1/latency: queued calls overlap"),
        (3.0, QUEUED, Caution.LAUNCH_BOUND, 1, "200% above 1/latency: launch-bound, and queued"),
        (1.5, PIPELINED, None, 1, "50% above 1/latency: asynchronous requests overlap"),
        (1.5, BLOCKING, Caution.POWER_CAPPED, 1, "50% above 1/latency: no cause was recorded"),
        (0.5, BLOCKING, None, 4, "50% below 1/latency: a long tail"),
        (0.5, QUEUED, Caution.POWER_CAPPED, 1.3, "50% below 1/latency: a power cap"),
        (0.5, BLOCKING, Caution.OTHER_LOAD, 1, "50% below 1/latency: other load"),
        (0.5, QUEUED, None, 1.3, "50% below 1/latency: no cause was recorded"),
        (1.1, QUEUED, None, 1, None),
    ],
)
def test_a_throughput_far_from_the_latency_has_its_recorded_cause(
    calls, method, warning, slowest, said
):
    result = timed(
        median=1.0,
        throughput=Throughput(flops_per_s=1e9, calls_per_s=calls, method=method),
        rounds=(Round(count=3, median_s=1.0, samples_s=(1.0, 1.0, slowest)),),
        warnings=(warning,) if warning else (),
    )
    text = " ".join(text_of(result).split())
    assert said in text if said else "1/latency" not in text


def test_extra_rounds_and_measuring_apart_stand_beside_the_case_or_the_row():
    def rounds(number, reason=None):
        return (Round(count=9, median_s=0.005, apart_reason=reason),) * number

    results = [
        *(timed(b, case="big", rounds=rounds(3, "it is large")) for b in "ab"),
        *(timed(b, case="close", rounds=rounds(n)) for b, n in (("c", 7), ("d", 3))),
    ]
    fields = {"settings": Settings(rounds=3), "width": 100}
    text = text_of(*results, **fields)
    assert "\nbig  measured apart\n" in text
    assert "3 rounds or more" in text
    assert row(text, "c:cpu").endswith("7 rounds")
    assert "rounds" not in row(text, "d:cpu")
    assert "because it is large: big." in text_of(*results, explain=True, **fields)
    assert to_markdown(run_document(run_of(*results))).count("measured apart") == 2


def test_the_legend_is_one_line_until_it_is_asked_for():
    results = timed("a", 1, ran=Ran(copies=True), device_time_reason="denied"), timed("b", 2)
    short, full = text_of(*results), text_of(*results, explain=True)
    assert "95%: the latency's interval. tied: too close to tell. --explain says more.\n" in short
    assert "L2 distance" in full
    assert "L2 distance" not in short
    for said in ("No device time: denied.", "No energy reading", "forced copies: "):
        assert said in short
        assert said in full


@pytest.mark.parametrize("width", [80, 100])
def test_a_whole_run_fits_the_page_and_loses_no_figure(width):
    (path,) = (Path(__file__).parents[2] / "results/reference").glob("standard-*.json")
    run = read_run(path)
    text = to_text(run_document(run), width)
    assert max(map(len, text.splitlines())) <= width
    errors = [f"{result.relative_error:.1e}" for result in run.results if result.ok]
    assert re.findall(r"\d\.\de[-+]\d\d", text) == errors
    assert "× slower" in text


def test_a_small_gap_never_reads_as_none():
    said = [gap(ratio) for ratio in (1.42, 1.004, 1.0004, 0.5)]
    assert said == ["1.42× slower", "1.004× slower", "1.0004× slower", "2.00× faster"]


def test_no_fp32_result_is_compared_with_fp32():
    assert "fp32" not in text_of(timed(median=1, case="op(a)"), timed(median=2, case="op(b)"))
