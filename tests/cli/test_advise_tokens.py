"""`flopwatt advise` for a language model, on a GPU and a CPU whose figures are planted."""

import pytest

from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Latency, Ran, Throughput, Work
from support.advice import ON_GPU, gpu_run, run_on
from support.records import bare, save

MODEL = "hf:org/Chat"
ON_CPU = {"backend": "onnxruntime", "device": "cpu", "device_name": "Small CPU"}
GPU, CPU = "Large GPU, torch in bf16", "Small CPU, onnxruntime in int4"
COSTS = """
currency = "EUR"
electricity_price_per_kwh = 0.25
pue = 1.2
grid_g_per_kwh = 400

[[hardware]]
name = "large gpu"
price_per_hour = 3.6
purchase_price = 175200
lifetime_years = 4
embodied_kg = 876

[[hardware]]
name = "small cpu"
price_per_hour = 0.36
"""


def case(phase, length, batch, precision, on, model=MODEL, **fields):
    params = {"phase": phase, "prompt" if phase == "prefill" else "depth": length, "batch": batch}
    params = fields.pop("params", {}) | params
    name = f"{model}({','.join(f'{key}={value}' for key, value in params.items())})"
    return bare(
        **on,
        case=f"{name}/{precision}",
        workload=model,
        params=params,
        precision=precision,
        fingerprint=f"{name}{precision}",
        original=f"{name}/fp32",
        original_fingerprint=f"{name}fp32",
        options={"conversion": "weights" if precision == "int4" else "cast"},
        work=Work(items=batch * (length if phase == "prefill" else 1), unit="tokens"),
        **fields,
    )


def measured(phase, length, batch, seconds, watts=None, precision="bf16", on=ON_GPU, **fields):
    items = batch * (length if phase == "prefill" else 1)
    energy = Energy(reason="no power sensor")
    if watts:
        energy = Energy(joules_per_call=watts * seconds, watts=watts, idle_watts=50, scope="device")
    figures = {
        "latency_s": Latency(median=seconds),
        "throughput": Throughput(items_per_s=items / seconds),
        "energy": energy,
        "ran": Ran(),
        "fidelity": Fidelity(kl=0.2, top1=0.7)
        if precision == "int4"
        else Fidelity(kl=1e-3, top1=1),
    }
    return case(phase, length, batch, precision, on, **(figures | fields))


def on_gpu(**fields):
    """Input at 10,000 and 20,000 tokens a second. Output at 100, 1,000 and 2,000."""
    prefills = [(1, 0.05, 300), (4, 0.1, 400)]
    decodes = [(1, 0.01, 200), (20, 0.02, 360), (160, 0.08, 400)]
    return [
        *(measured("prefill", 500, *each, **fields) for each in prefills),
        *(measured("decode", 500, *each, **fields) for each in decodes),
    ]


def on_cpu():
    """Input at 250 tokens a second. Output at 50 and 125."""
    sizes = [("prefill", 500, 1, 2.0), ("decode", 500, 1, 0.02), ("decode", 500, 5, 0.04)]
    return [measured(*each, precision="int4", on=ON_CPU) for each in sizes]


@pytest.fixture
def advise(cli, tmp_path):
    (tmp_path / "costs.toml").write_text(COSTS)

    def call(*more, gpu=None, cpu=None, workload="Chat", costs=True, json=True):
        save(tmp_path / "gpu.json", run_on(*(gpu or on_gpu())))
        save(tmp_path / "cpu.json", run_on(*(cpu or on_cpu()), host="edge", hardware="small-8c"))
        line = ["advise", "gpu.json", "cpu.json", "--workload", workload, *more]
        return (cli.json if json else cli)(*line, *(["--costs", "costs.toml"] if costs else []))

    return call


def flat(text):
    return " ".join(text.split())


def option(found, name=GPU):
    return next(each for each in found["options"] if each["name"] == name)


def reasons(found):
    return {other["name"]: other["reason"] for other in found["others"]}


def test_the_bills_are_those_worked_by_hand(advise):
    status, found = advise("--token-time", "50ms")
    assert (status, found["prompt"], found["depth"], found["by"]) == (0, 500, 500, "cost")
    output, given = option(found)["output"], option(found)["input"]
    # 20 tokens in 20 ms at 360 W: a million take 1,000 s, which is 1/3.6 h, and 360 kJ or 0.1 kWh.
    assert (output["batch"], output["tokens_per_s"]) == (20, 1000)
    assert output["joules_per_token"] == pytest.approx(0.36)
    expected = {
        "rented_per_million": 1.0,
        "metered_kwh_per_million": 0.1,
        "energy_kwh_per_million": 0.12,
        # 175,200 over 35,040 hours is 5 an hour.
        "owned_per_million": 5 / 3.6 + 0.12 * 0.25,
        "cost_per_million": 1.0,
        "operational_g_per_million": 48,
        # 876 kg over those hours is 25 g an hour.
        "carbon_g_per_million": 48 + 25 / 3.6,
    }
    assert {name: output["bill"][name]["value"] for name in expected} == pytest.approx(expected)
    # 4 prompts of 500 in 100 ms at 400 W: a million take 50 s and 20 kJ.
    assert (given["batch"], given["joules_per_token"]) == (4, pytest.approx(0.02))
    assert given["bill"]["cost_per_million"]["value"] == pytest.approx(0.05)
    assert given["bill"]["energy_kwh_per_million"]["value"] == pytest.approx(20 / 3600 * 1.2)


@pytest.mark.parametrize(
    ("limits", "winner", "batches", "cost"),
    [
        ([], GPU, (4, 160), 0.5),
        (["--token-time", "80ms"], GPU, (4, 160), 0.5),
        (["--token-time", "50ms"], CPU, (1, 5), 0.8),
        (["--token-time", "30ms"], GPU, (4, 20), 1),
        (["--token-time", "50ms", "--first-token-time", "60ms"], GPU, (1, 20), 1),
        (["--token-time", "50ms", "--max-kl", "0.01"], GPU, (4, 20), 1),
        (["--token-time", "50ms", "--min-top1", "90%"], GPU, (4, 20), 1),
        (["--max-watts", "360"], GPU, (1, 20), 1),
        (["-p", "batch=1"], CPU, (1, 1), 2),
        (["--precision", "int4"], CPU, (1, 5), 0.8),
    ],
)
def test_the_best_batch_is_the_cheapest_within_the_limits(advise, limits, winner, batches, cost):
    status, found = advise(*limits)
    best = found["options"][0]
    assert (status, found["winner"]) == (0, winner)
    assert (best["input"]["batch"], best["output"]["batch"]) == batches
    assert best["output"]["bill"]["cost_per_million"]["value"] == pytest.approx(cost)


def test_the_text_ends_in_the_answer_and_says_what_its_figures_assume(advise):
    status, out, err = advise("--token-time", "50ms", "--explain", json=False)
    assert (status, err) == (0, "")
    assert flat(out).endswith(advise("--token-time", "50ms")[1]["answer"])
    answer = flat(out.rpartition("Answer")[2])
    assert answer.startswith(f"For {MODEL} within 50 ms for a token, use {CPU} (")
    assert "batch of 5 and a depth of 500, a token takes 40.0 ms" in answer
    assert "a million output tokens cost 0.800 EUR, rented" in answer
    assert "a million input tokens cost 0.400 EUR, rented" in answer
    assert "kept busy" in flat(out)
    # The GPU costs 0.2 more for output and 0.35 less for input.
    assert f"{GPU} is better at input, and so better in all if you have over 0.571" in flat(out)
    assert "Set one with --max-kl" in flat(out)
    assert max(map(len, out.splitlines())) <= 80
    assert "| output | 5 | 40.0 ms | 125 | 0.800 |" in advise("--format", "markdown", json=False)[1]


def test_absent_power_and_prices_are_null_with_what_they_need(advise):
    _, found = advise("--by", "energy")
    output = option(found, CPU)["output"]
    assert output["joules_per_token"] is None
    assert "no power sensor" in output["power"]["reason"]
    assert output["bill"]["energy_kwh_per_million"] == {"value": None, "needs": ["power reading"]}
    assert "1 other with no figure for energy may be better" in found["answer"]
    _, found = advise("--precision", "int4", costs=False)
    assert (found["by"], found["winner"]) == ("speed", CPU)
    assert option(found, CPU)["input"]["bill"]["cost_per_million"]["needs"] == ["price_per_hour"]
    assert "--example-costs" in found["supply"][0]["text"]


def test_if_nothing_is_fast_enough_the_nearest_is_named_with_status_1(advise):
    status, found = advise("--token-time", "5ms")
    assert (status, found["met"], found["winner"], found["options"]) == (1, False, None, [])
    assert found["nearest"]["name"] == GPU
    assert flat(advise("--token-time", "5ms", json=False)[1]).endswith(
        f"the nearest is {GPU}, where a token takes 10.0 ms at a batch of 1, over 5 ms."
    )


def test_lengths_are_never_mixed(advise):
    deep = [*on_gpu(), measured("decode", 8000, 20, 0.04), measured("prefill", 8000, 1, 1.0)]
    _, found = advise(gpu=deep)
    assert (found["prompt"], found["depth"], len(found["options"])) == (500, 500, 2)
    assert "The runs also have depth=8000: choose with `-p depth=8000`" in " ".join(found["notes"])
    by_id = {"workload": f"{MODEL}(phase=decode,depth=8000,batch=20)"}
    for _, found in (advise("-p", "depth=8000", gpu=deep), advise(gpu=deep, **by_id)):
        assert (found["prompt"], found["depth"]) == (500, 8000)
        assert option(found)["output"]["tokens_per_s"] == 500
        assert option(found)["input"]["tokens_per_s"] == 20_000
        assert reasons(found) == {CPU: "decode was measured only at depth=500"}
    _, found = advise("-p", "prompt=8000", "-p", "depth=500", gpu=deep)
    assert option(found)["input"]["tokens_per_s"] == 8000
    assert option(found, CPU)["input"] is None
    assert option(found, CPU)["input_reason"] == "prefill was measured only at prompt=500"
    status, _, err = advise("-p", "depth=7", gpu=deep, json=False)
    assert (status, "Choose from: 500, 8000" in err) == (2, True)


def test_a_failed_phase_or_version_is_never_advised_and_never_hidden(advise):
    wrong = {"status": "wrong", "reason": "the cache differs"}
    cpu = [on_cpu()[0], case("decode", 500, 1, "int4", ON_CPU, **wrong)]
    gpu = [*on_gpu(), case("decode", 500, 1, "int4", ON_GPU, **wrong)]
    _, found = advise(cpu=cpu, gpu=gpu)
    assert [each["name"] for each in found["options"]] == [GPU]
    assert list(reasons(found)) == [CPU, "Large GPU, torch in int4"]
    assert all("the cache differs" in reason for reason in reasons(found).values())
    assert advise("--precision", "int4", cpu=cpu, gpu=gpu)[0] == 1


def test_a_version_whose_prefill_failed_is_not_advised_for_its_decode(advise):
    wrong = case("prefill", 500, 1, "int4", ON_CPU, status="wrong", reason="the mask differs")
    cpu = [wrong, *on_cpu()[1:]]
    _, found = advise("--token-time", "50ms", cpu=cpu)
    assert (found["winner"], "the mask differs" in reasons(found)[CPU]) == (GPU, True)
    assert advise("--token-time", "50ms", "-p", "phase=decode", cpu=cpu)[1]["winner"] == CPU


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"throughput": Throughput(items_per_s=10)}, "its sustained mean of 100 ms is not"),
        ({"latency_s": Latency(median=0.04, low=0.03, high=0.06)}, "its 95% interval is not"),
    ],
)
def test_a_limit_that_only_the_median_meets_gets_a_caution(advise, fields, words):
    _, found = advise("--token-time", "50ms", gpu=[measured("decode", 500, 1, 0.04, **fields)])
    (caution,) = option(found)["output"]["cautions"]
    assert words in caution
    assert not option(found, CPU)["output"]["cautions"]


def test_made_up_tokens_are_a_hint_that_no_samples_would_mend(advise):
    notes = " ".join(advise(gpu=on_gpu(fidelity=Fidelity(kl=0.1, made_up=True)))[1]["notes"])
    assert "only a hint" in notes
    assert "--samples FILE" not in notes


def test_prefill_alone_is_ranked_by_input_and_meets_no_limit_on_decode(advise):
    _, found = advise("-p", "phase=prefill")
    assert (found["phase"], found["depth"], found["winner"]) == ("prefill", None, GPU)
    assert option(found)["output"] is None
    status, found = advise("--token-time", "1s", gpu=on_gpu()[:2], cpu=on_cpu()[:1])
    assert (status, set(reasons(found).values())) == (1, {"decode was not measured"})


def test_shipped_shapes_are_told_apart_and_their_random_weights_are_named(advise):
    shape = {"model": "causal_lm", "ran": Ran(random_weights=True), "fidelity": None}
    gpu = [r for name in ("big", "small") for r in on_gpu(params={"model": name}, **shape)]
    status, _, err = advise(gpu=gpu, workload="causal_lm", json=False)
    assert (status, "`-p model=big`" in err) == (2, True)
    _, found = advise("-p", "model=big", gpu=gpu, workload="causal_lm")
    assert found["answer"].startswith(f"For causal_lm(model=big), use {GPU} (random weights).")
    assert option(found)["random_weights"]
    text = advise("-p", "model=big", gpu=gpu, workload="causal_lm", json=False)[1]
    assert "random weights" in flat(text.partition("Ranked by")[0])


@pytest.mark.parametrize("flag", [("--rate", "30"), ("--p99", "1s"), ("--arrivals", "fixed")])
def test_the_flags_of_a_queue_are_refused(advise, flag):
    status, out, err = advise(*flag, json=False)
    assert (status, out) == (2, "")
    assert f"{flag[0]} cannot be used" in flat(err)
    assert "--token-time" in err


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (["--rate", "3"], "Error: Missing option '--p99'."),
        (["--rate", "3", "--p99", "1s", "--token-time", "1s"], "--token-time cannot be used"),
        (["--token-time", "50"], "--token-time 50 has no unit"),
    ],
)
def test_other_work_in_the_same_runs_is_limited_by_a_p99(advise, given, words):
    status, out, err = advise(*given, gpu=gpu_run().results, workload="yolo", json=False)
    assert (status, out, words in flat(err)) == (2, "", True)
