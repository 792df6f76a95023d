"""The cards' verdicts: those of the terminal within a run, and one rule across runs."""

import random
import re
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from flopwatt.analysis.ranking import Rank, case_rankings, ranked
from flopwatt.analysis.summary import summarize
from flopwatt.features.report.answer import Choice, answers, common_notes
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.standings import verdict
from flopwatt.schema.files import read_run
from flopwatt.schema.metric import Metric
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Round
from flopwatt.schema.run import Machine, Settings
from support.records import bare, run_of, save, timed

REFERENCE = sorted(Path(__file__).parents[2].glob("results/reference/*.json"))
BACKENDS = ("numpy", "torch", "jax", "openvino")
# Rounds that differ this much make every result's own interval overlap the others'.
DRIFT = (0.7, 1.0, 1.4)


def in_turns(backend, times, watts=None, turns=True, first_group=0, **fields):
    def energy(time):
        return Energy(joules_per_call=watts * time, watts=watts, source="rapl", scope="package")

    rounds = tuple(
        Round(
            count=9,
            median_s=time,
            calls_per_s=1 / time,
            group=group if turns else None,
            energy=watts and energy(time),
        )
        for group, time in enumerate(times, first_group)
    )
    return summarize(bare(backend, rounds=rounds, relative_error=0, **fields))


def made(day, host="a", hardware="epyc", **seconds):
    return run_of(
        *(in_turns(name, [each * factor for factor in DRIFT]) for name, each in seconds.items()),
        id=f"day{day}",
        started=datetime(2026, 12, day, tzinfo=UTC),
        machine=Machine(host=host, hardware=hardware),
    )


def said(*runs, **choice):
    (card,) = answers(ReportRuns(runs), Choice(**choice))
    return [(place.target.name, place.verdict) for place in card.rankings[0].places]


def random_run(rng):
    """Gaps from none to large, skips and failures, extra rounds, and turns or none."""
    results, planned, turns = [], rng.choice([1, 3, 3, 5]), rng.random() < 0.7
    for case in range(rng.randint(1, 5)):
        drift = [rng.lognormvariate(0, 0.2) for _ in range(planned + 2)]
        fields = {"case": f"{rng.choice(['aa', 'bb'])}{case}/fp32", "fingerprint": str(case)}
        for backend in BACKENDS:
            if rng.random() < 0.2:
                status = rng.choice(["unsupported", "skipped", "wrong"])
                results.append(bare(backend, status, reason="planted", **fields))
                continue
            seconds = 0.002 * rng.choice([1, 1.02, 1.2, 2])
            rounds = drift[: planned + rng.choice([0, 0, 2]) * (planned > 1)]
            times = [seconds * factor * rng.lognormvariate(0, 0.03) for factor in rounds]
            watts = rng.choice([None, 50, 51, 90])
            results.append(in_turns(backend, times, watts, turns, 10 * case, **fields))
    return ranked(run_of(*results, settings=Settings(rounds=planned, budget_s=rng.choice([0, 9]))))


def on_cards(view, choice=None):
    return {
        (card.title.removesuffix(", cold caches"), ranking.heading != "Fastest"): [
            (place.target.name, place.verdict) for place in ranking.places
        ]
        for card in answers(view, choice)
        for ranking in card.rankings
    }


def words(standing, metric):
    text = verdict(standing.verdict, standing.ratio, standing.margin)
    by_energy = text.replace("fastest", "most efficient").replace("slower", "the energy")
    return by_energy if metric == Metric.ENERGY else text


def shown(markdown):
    """The verdict of each case and target that has a figure, from the first table."""
    table = re.search(r"(?:^\|.*\n)+", markdown, re.MULTILINE)[0].splitlines()
    header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table)
    found, case = {}, None
    for row in (dict(zip(header, cells, strict=True)) for cells in rows):
        case = row["case"].partition(" ")[0] or case
        if row["latency"]:
            found[case, row["target"]] = row.get("verdict", "")
    return found


def judged(run):
    return {
        (ranking.case, metric == Metric.ENERGY): [
            (each.result.target, words(each, metric)) for each in ranking.standings
        ]
        for metric in (Metric.LATENCY, Metric.ENERGY)
        for ranking in case_rankings(run, metric)
    }


def test_the_cards_agree_with_show_for_every_case(cli, tmp_path):
    seen = Counter()
    for seed in range(25):
        run = random_run(random.Random(seed))
        other = made(1, host="b", hardware="xeon", torch=0.001)
        cards = on_cards(ReportRuns([run]))
        assert cards == judged(run)
        assert cards == on_cards(ReportRuns([other, run]), Choice(machine="node7"))
        _, text, _ = cli("show", save(tmp_path / "run.json", run), "--format", "markdown")
        assert shown(text) == {
            (case, target): text
            for (case, by_energy), places in cards.items()
            for target, text in places
            if not by_energy
        }
        seen.update(
            (by_energy, re.sub(r"[^a-z]", "", text))
            for (_, by_energy), places in cards.items()
            for _, text in places
        )
    # Four kinds of verdict, by time and by energy.
    assert len(seen) == 8


def test_every_view_ranks_warm_and_cold_caches_apart(cli, tmp_path):
    cold = {"options": {"cache": "cold"}}
    entrants = [("torch", 1, {}), ("jax", 2, {}), ("torch", 9, cold), ("jax", 3, cold)]
    run = run_of(*(in_turns(b, [n * s for s in DRIFT], 50, **how) for b, n, how in entrants))
    assert [card.rankings[0].places[1].verdict for card in answers(ReportRuns([run]))] == [
        "2.00× slower",
        "3.00× slower",
    ]
    path = save(tmp_path / "run.json", run)
    text = cli("show", path, "--format", "markdown")[1]
    assert sorted(shown(text).values()) == ["2.00× slower", "3.00× slower", "fastest", "fastest"]
    assert ", cold caches" in text.partition("Summary")[2]
    assert text.count("most efficient (package") == 2
    summary = cli.json("show", path)[1]["summary"]
    assert [(each["cache"], each["best"]["target"]) for each in summary["fastest"]] == [
        (None, "torch:cpu"),
        ("cold", "jax:cpu"),
    ]
    assert cli("compare", path)[0] == 0


def test_a_margin_of_over_100_percent_is_a_factor():
    assert verdict(Rank.TIED, 1.1, 0.9) == "tied (±90%)"
    assert verdict(Rank.TIED, 1.1, 7.44) == "tied (×/÷8.44)"


@pytest.mark.parametrize("path", REFERENCE, ids=lambda path: path.name)
def test_the_reference_run_has_a_card_for_every_case(path):
    run = read_run(path)
    assert on_cards(ReportRuns([run])) == judged(run)


def test_a_case_that_one_target_skipped_keeps_its_card():
    small = [timed(name, seconds, case="small") for name, seconds in (("torch", 1), ("jax", 2))]
    large = [timed("jax", 3, case="large"), bare("torch", "skipped", case="large")]
    failed = bare("torch", "wrong", case="odd")
    found = answers(ReportRuns([run_of(*small, *large, failed)]))
    assert [(card.title, len(card.rankings), len(card.targets)) for card in found] == [
        ("small", 1, 2),
        ("large", 1, 2),
        ("odd", 0, 1),
    ]
    assert [card.notes[0] for card in found[1:]] == ["Skipped: torch:cpu.", "Wrong: torch:cpu."]
    assert common_notes(found) == ["No energy figure: no power sensor."]


def test_repeats_keep_a_verdict_that_holds_in_each():
    runs = [made(1, torch=1, jax=1.2), made(2, torch=2, jax=2.6), made(3, torch=1, jax=1.5)]
    assert said(*runs) == [("torch:cpu", "fastest"), ("jax:cpu", "1.30× slower")]
    (card,) = answers(ReportRuns([*runs, made(4, torch=1, jax=0.9)]))
    assert {place.rank for place in card.rankings[0].places} == {Rank.TIED}
    assert card.rankings[0].basis == "A verdict must hold in each of 4 repeats."


def test_only_the_newest_repeats_decide():
    runs = [made(day, torch=1, jax=1.2 if day > 1 else 0.9) for day in range(1, 7)]
    assert said(*runs)[1] == ("jax:cpu", "1.20× slower")


def test_rounds_of_different_runs_are_never_paired():
    """Their groups have the same numbers, and by chance the same drift."""
    runs = [made(1, torch=1, jax=1.2), made(2, "b", "xeon", numpy=1.3, openvino=20)]
    (card,) = answers(ReportRuns(runs))
    (ranking,) = card.rankings
    assert [place.rank for place in ranking.places] == ["tied", "slower", "tied", "slower"]
    assert said(*runs, machine="a") == [("torch:cpu", "fastest"), ("jax:cpu", "1.20× slower")]
