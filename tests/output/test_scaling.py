"""The efficiency of several ranks, from made-up results."""

import random

import msgspec
import pytest
from msgspec.structs import replace

from flopwatt.analysis.scaling import scalings
from flopwatt.analysis.summary import summarize
from flopwatt.features.report.page import to_html
from flopwatt.output.caveats import flags
from flopwatt.output.markdown import to_markdown
from flopwatt.output.summary import summary_document, with_summary
from flopwatt.schema.cautions import Caution
from flopwatt.schema.power import Energy
from flopwatt.schema.result import NO_LINK, Ran, Rank, Round, Work
from flopwatt.schema.run import Machine, Settings
from support.records import bare, run_of


def trained(slots, rate, joules=None, scope="device", wander=(1, 1.01, 0.99), nodes=1, **fields):
    """A step on those devices, at `rate` calls a second and `joules` a call."""
    count = len(slots)
    params = {"batch": 8, "step": "train"} | ({"ranks": count} if count > 1 else {})
    source = f"{scope} {count if scope == 'device' else nodes}"
    rounds = tuple(
        Round(
            count=9,
            median_s=1 / (rate * each),
            calls_per_s=rate * each,
            energy=Energy(joules_per_call=joules / each, watts=1.0, source=source, scope=scope)
            if joules
            else Energy(reason="no power sensor"),
        )
        for each in (wander if count > 1 else wander[::-1])
    )
    ranks = [
        Rank(device=slot, node=f"n{n % nodes}" if nodes > 1 else None)
        for n, slot in enumerate(slots)
    ]
    usual = {
        "case": f"net({','.join(f'{k}={v}' for k, v in params.items())})/fp32",
        "workload": "net",
        "params": params,
        "device": slots[0] if len(set(slots)) == 1 else f"{slots[0]}-{slots[-1][-1]}",
        "ranks": tuple(ranks) if count > 1 else (),
        "options": {"nodes": str(nodes)} if nodes > 1 else {},
        "work": Work(flops=count, items=8 * count, ranks=count),
        "ran": Ran(),
        "rounds": rounds,
    }
    return summarize(bare(**usual | fields))


def cards(count, first=0):
    return [f"cuda:{index}" for index in range(first, first + count)]


def run_with(*results, threads=2):
    machine = Machine(host="h", hardware="h", usable_cores=4)
    return run_of(*results, machine=machine, settings=Settings(threads=threads, rounds=3))


def steps(*results, **settings):
    return [step for each in scalings(run_with(*results, **settings), flags) for step in each.steps]


def test_a_count_that_failed_has_its_row_in_the_answer():
    lost = replace(trained(cards(4), 8), status="crashed", throughput=None)
    two, four = steps(trained(cards(1), 10), trained(cards(2), 9), lost)
    assert (two.reason, four.reason, four.speedup) == (None, "its status is crashed", None)


def test_speed_and_energy_are_held_against_one_device():
    two, four = steps(
        trained(cards(4), 8, 500), trained(cards(1), 10, 100), trained(cards(2), 9, 220)
    )
    assert (two.ranks, four.ranks, four.baseline) == (2, 4, "torch:cuda:0")
    figures = (four.speedup, four.efficiency, four.energy_per_item, four.energy_efficiency)
    assert [each.ratio for each in figures] == pytest.approx([3.2, 0.8, 1.25, 0.8])
    assert all(0.9 < f.low / f.ratio < 1 < f.high / f.ratio < 1.1 for f in figures)
    assert two.energy_efficiency.ratio == pytest.approx(200 / 220)


def test_the_speed_up_is_the_ratio_of_the_stated_throughputs():
    one, two = trained(cards(1), 10, wander=(1, 1, 2)), trained(cards(2), 9, wander=(0.5, 1, 1))
    [step] = steps(one, two)
    assert step.speedup.ratio == two.throughput.items_per_s / one.throughput.items_per_s == 1.8


def test_the_interval_holds_the_true_efficiency_19_times_in_20():
    draw, misses = random.Random(0), 0
    for _ in range(400):
        wanders = [[draw.lognormvariate(0, 0.03) for _ in range(3)] for _ in range(2)]
        [step] = steps(
            trained(cards(1), 10, wander=wanders[0]), trained(cards(2), 9, wander=wanders[1])
        )
        misses += not step.efficiency.low < 0.9 < step.efficiency.high
    assert misses <= 20


def test_the_baseline_is_a_member_with_the_same_backend_and_options():
    group, compiled = trained(cards(2, first=2), 9), {"options": {"mode": "compile"}}
    others = [
        trained(["cuda:0"], 1),
        trained(["cuda:2"], 2, backend="jax"),
        trained(["cuda:2"], 3, **compiled),
        trained(["cuda:2"], 4, case="net(batch=1,step=train)/fp32"),
    ]
    [step] = steps(group, *others)
    assert step.efficiency is None and "add `-p ranks=1`" in step.reason
    failed = replace(trained(["cuda:2"], 5), status="wrong")
    assert steps(group, failed)[0].reason == "the result on cuda:2 alone is wrong"
    [step] = steps(group, *others, failed, trained(["cuda:3"], 10))
    assert (step.baseline, step.efficiency.ratio) == ("torch:cuda:3", pytest.approx(0.9))


def test_ranks_with_less_than_the_baseline_had_get_no_figure():
    one, two, eight = (trained(["cpu"] * count, 10, 1, "package") for count in (1, 2, 8))
    assert steps(one, two)[0].efficiency.ratio == pytest.approx(1)
    withheld = [
        *steps(one, two, eight, threads=4),
        *steps(one, replace(two, ran=Ran(link=NO_LINK))),
    ]
    assert [step.reason for step in withheld] == [
        "its ranks need 8 cores, and had 4; use `--threads 2`",
        "its ranks need 32 cores, and had 4; use fewer ranks",
        "host devices share one process and its threads, with no link between them",
    ]
    assert not any(s.speedup or s.efficiency or s.energy_per_item for s in withheld)
    [spread] = steps(one, trained(["cpu"] * 8, 5, nodes=4))
    assert (spread.nodes, spread.speedup.ratio) == (4, pytest.approx(4))


def test_a_sweep_of_threads_has_a_baseline_for_each_count():
    rates = {(1, 1): 10, (2, 1): 9, (1, 2): 20, (2, 2): 14}
    swept = [trained(["cpu"] * n, r, options={"threads": str(t)}) for (n, t), r in rates.items()]
    assert [s.efficiency.ratio for s in steps(*swept, threads=None)] == pytest.approx([0.9, 0.7])


@pytest.mark.parametrize(
    ("slots", "scope", "fields"),
    [
        (["cpu"] * 2, "package", {}),
        (cards(2), "system", {}),
        (cards(2), "device", {"warnings": (Caution.SHARED_SENSOR,)}),
    ],
)
def test_a_sensor_of_the_same_hardware_at_every_count_gives_no_efficiency(slots, scope, fields):
    [step] = steps(trained(slots[:1], 10, 100, scope, **fields), trained(slots, 9, 130, scope))
    assert (step.energy_scope, step.energy_per_item.ratio) == (scope, pytest.approx(0.65))
    assert step.energy_efficiency is None and "leaves idle" in step.energy_reason


def test_a_package_for_each_rank_gives_an_efficiency():
    one = trained(["cpu"], 10, 100, "package")
    [step] = steps(one, trained(["cpu"] * 2, 9, 250, "package", nodes=2))
    assert step.energy_efficiency.ratio == pytest.approx(0.8)


def test_energy_that_is_missing_or_of_another_scope_has_its_reason():
    one = trained(cards(1), 10, 100)
    unread, unlike = steps(one, trained(cards(2), 9), trained(cards(4), 8, 900, "system"))
    assert unread.efficiency and unread.energy_reason == "no power sensor"
    assert unlike.energy_per_item is None and "differ in scope" in unlike.energy_reason


def test_a_workloads_own_ranks_are_no_scaling():
    assert not steps(trained(cards(1), 10), replace(trained(cards(2), 9), work=Work()))


def test_the_summary_its_json_and_the_report_give_the_same_figures():
    run = run_with(trained(cards(1), 10, 100), trained(cards(4), 8, 500))
    text, page = to_markdown(summary_document(run)), to_html([run]).decode()
    [answer] = msgspec.to_builtins(with_summary(run))["summary"]["scaling"]
    assert answer["case"] == "net(batch=8,step=train)/fp32"
    efficiency = answer["steps"][0]["efficiency"]
    shown = f"80% ({100 * efficiency['low']:.0f}-{100 * efficiency['high']:.0f})"
    for view in (text.replace("\\", ""), page):
        assert all(figure in view for figure in ("4 ranks", "3.20× (", shown, "1.25× ("))
    assert "Nothing to rank" not in text


def test_one_round_says_that_it_gives_no_interval():
    run = run_with(trained(cards(1), 10, wander=(1,)), trained(cards(2), 9, wander=(1,)))
    text = to_markdown(summary_document(run))
    assert "90%" in text and "One round gives no interval" in text
    assert "No energy efficiency: no power sensor." in text
