"""`flopwatt advise`, on a large GPU and a small NPU whose figures are planted."""

import re
import tomllib

import pytest

from flopwatt.schema.power import Energy
from flopwatt.schema.result import Latency, Ran, Round, Throughput, Work
from flopwatt.schema.run import Machine
from support.commands import Commands
from support.records import bare, run_of, save
from support.shell import ROOT

COSTS = """
currency = "EUR"
electricity_price_per_kwh = 0.25
pue = 1.2
grid_g_per_kwh = 400

[[hardware]]
name = "large gpu"
price_per_hour = 3
purchase_price = 35040
lifetime_years = 4
embodied_kg = 1000

[[hardware]]
name = "small npu"
purchase_price = 800
lifetime_years = 4
embodied_kg = 100
"""


def measured(name, device, batch, seconds, watts, idle, scope="device", precision="fp16"):
    energy = Energy(
        joules_per_call=watts * seconds, watts=watts, idle_watts=idle, scope=scope, source="meter"
    )
    samples = Round(count=256, median_s=seconds, samples_s=(seconds,) * 256)
    return bare(
        case=f"yolo(size=640,batch={batch})/{precision}",
        workload="yolo",
        params={"size": 640, "batch": batch},
        precision=precision,
        device=device,
        device_name=name,
        ran=Ran(precision=precision),
        work=Work(items=batch),
        latency_s=Latency(median=seconds, p99=seconds),
        throughput=Throughput(calls_per_s=1 / seconds, items_per_s=batch / seconds),
        energy=energy,
        rounds=(samples,) * 3,
    )


def write(folder, name, *results):
    machine = Machine(host=name, hardware=name)
    run = run_of(*results, id=f"20261225T103000Z-{name}", machine=machine)
    return save(folder / f"{name}.json", run)


@pytest.fixture
def advise(cli, tmp_path):
    runs = tmp_path / "runs"
    runs.mkdir()
    # It draws 200 W whatever the load, as in the worked example of SCI.
    sizes = [(1, 0.001), (8, 0.0015), (32, 0.003)]
    write(runs, "gpu", *(measured("Large GPU", "cuda:0", *size, 200, 200) for size in sizes))
    write(runs, "npu", measured("Small NPU", "npu", 1, 0.008, 6, 2, precision="int8"))
    (tmp_path / "costs.toml").write_text(COSTS)

    def call(*more, rate=30, p99="33ms", costs="costs.toml", json=False):
        line = ["advise", "runs", "--workload", "yolo", "--rate", rate, "--p99", p99, *more]
        return (cli.json if json else cli)(*line, *(["--costs", costs] if costs else []))

    return call


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize("by", ["cost", "energy", "carbon"])
def test_the_npu_wins_at_30_a_second_and_the_gpu_at_30000(advise, by):
    for rate, winner in [(30, "Small NPU"), (30_000, "Large GPU")]:
        status, found = advise("--by", by, rate=rate, json=True)
        assert (status, found["by"], len(found["options"])) == (0, by, 2)
        assert winner in found["winner"]
        assert winner in found["answer"]


def test_the_answer_comes_first_and_all_fits_80_columns(advise):
    status, out, err = advise("--explain")
    assert (status, err) == (0, "")
    assert flat(out).startswith("For yolo(size=640) at 30 a second with p99 under 33 ms, use 1 ×")
    assert out.index("1. Small NPU") < out.index("2. Large GPU") < out.index("What to supply")
    assert "modelled, transfers not included" in flat(out)
    assert "Owning is cheaper if it serves this load for over 35.3% of all hours" in flat(out)
    assert max(map(len, out.splitlines())) <= 80


def test_the_worked_values_of_sci_come_through_the_command(advise):
    _, found = advise("--precision", "half", rate=100, json=True)
    (option,) = found["options"]
    parts = [option["bill"][f"{n}_g_per_million"] for n in ("operational", "embodied", "carbon")]
    assert [round(part["value"] / 1000, 4) for part in parts] == [0.2667, 0.0793, 0.3459]
    assert option["bill"]["scope"] == "device"
    text = flat(advise("--precision", "fp16", "--explain", rate=100)[1])
    assert "1000 x 1000 / (4 x 8760) = 28.54 g" in text
    assert "0.2667 + 0.0793 = 0.3459 mg" in text


def test_if_nothing_meets_the_limit_the_nearest_is_shown_with_status_1(advise):
    status, out, _ = advise(p99="0.5ms")
    assert status == 1
    assert out.startswith("Nothing was shown to serve")
    assert "the nearest is Large GPU" in flat(out)
    status, found = advise(p99="0.5ms", json=True)
    assert (status, found["met"], found["winner"], found["options"]) == (1, False, None, [])


def test_a_power_limit_rules_the_gpu_out_with_the_reason(advise):
    status, found = advise("--max-watts", "0.1kW", json=True)
    (other,) = found["others"]
    assert (status, found["need"]["max_watts"]) == (0, 100)
    assert "Large GPU" in other["target"]
    assert flat(other["reason"]) in flat(advise("--max-watts", "100")[1])


def test_a_time_may_be_written_three_ways(advise):
    first, *others = (advise(p99=text) for text in ("33ms", "0.033s", "33 ms"))
    assert first[0] == 0
    assert others == [first, first]


@pytest.mark.parametrize(
    ("change", "costs", "words"),
    [
        (["--p99", "33"], "", "--p99 33 has no unit"),
        (["--rate", "0"], "", "--rate"),
        (["--max-watts", "nan"], "", "--max-watts cannot be"),
        (["--max-watts", "0"], "", "above zero"),
        (["--precision", "fp61"], "", "Unknown precision"),
        (["--workload", ""], "", "--workload has no value"),
        (["--costs", "absent.toml"], "", "absent.toml: Cannot read it"),
        (["--costs", "costs.toml"], COSTS.replace("= 3\n", "= -3\n"), "cannot be negative"),
        (["--costs", "costs.toml"], COSTS.replace("1.2", "0.9"), "at least 1"),
    ],
)
def test_bad_input_is_refused_before_any_run_is_read(cli, tmp_path, change, costs, words):
    (tmp_path / "costs.toml").write_text(costs)
    usual = ["--workload", "yolo", "--rate", "30", "--p99", "33ms"]
    status, out, err = cli("advise", "absent.json", *usual, *change)
    assert (status, out) == (2, "")
    assert words in err


def test_the_lines_to_paste_price_the_target_once_filled_in(advise, tmp_path):
    _, found = advise(costs=None, json=True)
    assert {o["bill"]["cost_per_million"]["value"] for o in found["options"]} == {None}
    out = advise(costs=None)[1]
    assert "--example-costs" in out
    assert "pue, for" in flat(out)
    lines = [line for line in out.splitlines() if line.startswith(("[[", "name =", "# "))]
    assert lines == [line for gap in found["supply"] for line in gap["lines"]]
    filled = "\n".join(lines).replace("# price_per_hour =", "price_per_hour = 1")
    (tmp_path / "pasted.toml").write_text(filled)
    _, found = advise(costs="pasted.toml", json=True)
    costs = [option["bill"]["cost_per_million"]["value"] for option in found["options"]]
    assert costs == pytest.approx([1e6 / 30 / 3600] * 2)


def test_carbon_without_its_embodied_part_is_null_and_says_so(advise, tmp_path):
    (tmp_path / "costs.toml").write_text(COSTS.replace("embodied_kg = 100\n", ""))
    _, found = advise("--by", "carbon", json=True)
    (npu,) = (option for option in found["options"] if "NPU" in option["target"])
    assert npu["bill"]["carbon_g_per_million"] == {"value": None, "needs": ["embodied_kg"]}
    assert "1 other with no figure for carbon may be better" in found["answer"]
    text = flat(advise()[1])
    assert "g without embodied carbon" in text
    assert "embodied_kg, for carbon" in text


def test_readings_of_unlike_scope_are_flagged_above_the_table(advise, tmp_path):
    assert advise(json=True)[1]["mixed_scopes"] is None
    write(tmp_path / "runs", "npu", measured("Small NPU", "npu", 1, 0.008, 20, 9, "system"))
    out = advise("--by", "energy")[1]
    assert out.index("Not like for like") < out.index("1. Small NPU")
    assert "the whole system (Small NPU" in advise(json=True)[1]["mixed_scopes"]


def test_an_entry_that_matches_nothing_is_noted_and_two_matches_are_refused(advise, tmp_path):
    (tmp_path / "costs.toml").write_text(COSTS + '[[hardware]]\nname = "TPU"')
    assert 'entry 3 (name = "TPU") matches no device' in flat(advise()[1])
    (tmp_path / "costs.toml").write_text(COSTS + '[[hardware]]\nhost = "gpu"')
    status, _, err = advise()
    assert status == 2
    assert "each match Large GPU" in err


def test_names_and_the_currency_stay_text(advise, tmp_path):
    name = "Small NPU <b>|\x1b[31m"
    write(tmp_path / "runs", "npu", measured(name, "npu", 1, 0.008, 6, 2, "\x1b[2J"))
    (tmp_path / "costs.toml").write_text(COSTS.replace("EUR", "<i>{x}\\u001b"))
    assert "\x1b" not in advise("--explain")[1]
    page = advise("--explain", "--format", "markdown")[1]
    assert "&lt;b&gt;\\|" in page
    assert "&lt;i&gt;{x}" in page
    assert not {"<", "\x1b"} & set(page)


def test_the_example_is_printed_with_no_other_argument(cli):
    status, out, _ = cli("advise", "--example-costs")
    assert status == 0
    assert "PLACEHOLDER" in out
    assert tomllib.loads(out)["hardware"]


def test_the_worked_choice_is_what_its_real_runs_give(capsys, monkeypatch):
    monkeypatch.chdir(ROOT / "examples/advise")
    page, cli = (ROOT / "docs/advise.md").read_text(), Commands(capsys)
    modelled, measured = re.findall(r"flopwatt (advise (?:run\.json|\.) .*)", page)
    assert [o["devices"] for o in cli.json(*modelled.split())[1]["options"]] == [2, 3, 6, 107]
    ending, shown = re.findall(r"(?s)```text\n(.*?)```", page)
    assert cli(*measured.split())[1].startswith(shown)
    highest = cli("advise", ".", "--workload", "yolo", "--p99", "33ms")[1]
    table, _, answer = ending.partition("...\n")
    assert highest.startswith(table) and highest.endswith(answer)


def test_a_benchmark_with_no_precision_is_not_said_to_run_in_one(cli, tmp_path):
    file = write(tmp_path, "a", measured("cpu", "cpu", 1, 0.001, 50, 10, precision="unstated"))
    need = ("advise", file, "--workload", "yolo", "--rate", "10", "--p99", "1s")
    assert "torch at a batch of 1" in " ".join(cli(*need)[1].split())
    _, out, err = cli(*need, "--precision", "fp16")
    assert "declares no precision" in " ".join((out + err).split())
