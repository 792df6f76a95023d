"""Collectives as `run` and `show` print them, and as the other readers of runs do."""

import csv
import io
import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from flopwatt.cli.app import app
from flopwatt.features.export.csv import to_csv
from flopwatt.features.report.answer import cards
from flopwatt.features.report.collectives import collectives
from flopwatt.features.report.comparisons import latency
from flopwatt.features.report.runs import ReportRuns
from flopwatt.output.markdown import to_markdown
from flopwatt.output.run import whole_document
from flopwatt.output.text import to_text
from flopwatt.schema.cautions import Caution
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import NO_LINK
from flopwatt.schema.run import Machine
from support.collective_runs import GIB, KIB, MIB, exchange, pairs, step, sweep
from support.records import run_of, save

EIGHT = tuple(range(8))


def text_of(*results, **fields):
    return to_text(whole_document(run_of(*results, **fields), (), explain=False))


def words(text):
    return " ".join(text.split())


def slow_card(pair):
    return {"bytes_per_s": 50e9} if 3 in pair else {}


@pytest.fixture
def read(tmp_path):
    """Runs a command on the files of these runs."""

    def invoke(command, runs, *flags):
        paths = [str(save(tmp_path / f"{n}.json", run)) for n, run in enumerate(runs)]
        return CliRunner().invoke(app, [command, *paths, *flags], catch_exceptions=False)

    return invoke


def test_a_sweep_has_a_line_for_each_size_and_ends_in_its_answer():
    text = text_of(*sweep(cards=EIGHT, watts=900))
    assert "NCCL 2.27.5 over NVLink, nvml (device) of all the ranks" in text
    assert "16 MiB 178 µs ±3% 94.4 GB/s 165 GB/s 160 mJ 900 W" in words(text)
    assert words(text).endswith(
        "all_reduce 10.0 µs at 1 KiB 175 GB/s at 1 GiB ~975 KiB "
        "~: interpolated between two measured sizes, up to 16× apart."
    )
    assert text.count("16 MiB") == 1
    assert not any(word in text for word in ("roof", "Nothing to rank"))
    assert max(map(len, text.splitlines())) <= 80


def test_a_short_sweep_says_which_sizes_to_run_and_those_settle_it():
    # Three ranks round the size down.
    text = words(text_of(exchange(MIB - 4, cards=(0, 1, 2))))
    assert "all_reduce - ≥68.2 GB/s at 1.00 MiB -" in text
    assert text.endswith("`-p bytes=1KiB,64KiB,1MiB,16MiB,128MiB,256MiB`.")
    again = text_of(*sweep((KIB, 64 * KIB, MIB, 16 * MIB, 128 * MIB, 256 * MIB)))
    assert "≥" not in again
    assert "To settle" not in again


def test_a_wide_interpolation_gets_a_size_to_narrow_it():
    text = words(text_of(*sweep((KIB, 256 * MIB, GIB))))
    assert text.endswith("`-p bytes=1KiB,1MiB,256MiB,1GiB`.")


def test_no_size_is_suggested_that_failed_or_that_the_run_has_yet_to_measure():
    short = sweep((KIB, MIB))
    assert "256MiB" in text_of(*short)
    assert "To settle" not in text_of(*short, exchange(64 * MIB, status="crashed"))
    assert "To settle" not in text_of(*short, complete=False)


def test_the_suggested_sizes_are_for_the_sweep_that_needs_them():
    text = text_of(*sweep(), *sweep((KIB, MIB), device="cpu"))
    assert words(text).endswith("`-p bytes=1KiB,1MiB,128MiB,256MiB`.")


def test_no_link_is_said_beside_the_figures_and_wins_nothing():
    host = sweep(device="cpu", backend="jax", link=NO_LINK, library="XLA", fixed_s=1e-7)
    text = text_of(*sweep(device="cpu"), *host, exchange(KIB, cards=(0,), link=NO_LINK))
    assert text.count("XLA, no link") == 2
    assert "One rank has no bus bandwidth" in text
    assert not any(word in text for word in ("fastest", "slower", "tied"))
    assert "XLA, no link all_reduce 110 ns at 1 KiB - -" in words(text)


def test_backends_on_the_same_cards_are_ranked():
    text = text_of(*sweep((KIB, MIB)), *sweep((KIB, MIB), backend="jax", fixed_s=30e-6))
    assert "fastest at collectives Of 2 cases: torch in 2 (by 1.98× to 3.00×)." in words(text)


def test_a_slow_rank_and_a_failed_one_are_named():
    lost = exchange(2 * GIB, cards=EIGHT, status="timeout", reason="rank 2 stalled")
    text = words(text_of(*sweep(cards=EIGHT, slow_rank=5), lost))
    assert "2 GiB timeout: rank 2 stalled" in text
    assert "~975 KiB failed at 2 GiB" in text
    assert text.endswith(
        "rank 5 (cuda:5) was 2.00× slower than its peers in all_reduce (6 of 6 sizes)."
    )
    assert "rank 1 (cuda:1) is 2.00× slower" in words(text_of(step(slow_rank=1)))


def test_pairs_are_a_matrix_that_ends_in_the_slow_device():
    def each(pair):
        return {"status": "wrong", "reason": "rank 1 is off"} if pair == (0, 7) else slow_card(pair)

    document = whole_document(run_of(*pairs(each=each)), (), explain=False)
    text = to_text(document)
    assert "cuda:0 - 99.6 99.6 *49.9 99.6 99.6 99.6 wrong" in words(text)
    assert "cuda:0+7: wrong: rank 1 is off." in text
    assert "cuda:0+2" not in text
    assert "tied" not in text
    assert words(text).endswith("cuda:3 is 2.00× slower with every partner.")
    assert "\n| device | cuda:0 | cuda:1 |" in to_markdown(document)
    assert "\n| cuda:3 | \\*49.9 | \\*49.9 |" in to_markdown(document)


def test_a_machine_with_a_slow_or_dead_card_is_not_called_healthy():
    assert "Machine: cuda:3 was slow with every partner." in text_of(*pairs(each=slow_card))
    dead = pairs(4, each=lambda pair: {"status": "crashed"} if 1 in pair else {})
    assert "Machine: cuda:1 failed with every partner." in text_of(*dead)
    for unproved in (pairs(), pairs(each=slow_card, rounds=1)):
        assert "Machine: nothing wrong was found." in text_of(*unproved)


def test_a_healthy_matrix_of_sixteen_fits_the_page_and_ends_in_the_slowest_pair():
    text = text_of(*pairs(16, each=lambda pair: {"bytes_per_s": 97e9} if pair == (2, 11) else {}))
    assert max(map(len, text.splitlines())) <= 80
    assert words(text).endswith("The slowest pair is cuda:2 and cuda:11, at 96.7 GB/s over NVLink.")


def test_a_warning_of_a_group_blames_one_of_its_cards():
    text = words(text_of(exchange(cards=EIGHT, warnings=(Caution.THERMAL,))))
    assert "one of cuda:0-7 got hot" in text


def test_the_json_has_the_answer(read):
    shown = read("show", [run_of(*sweep(cards=EIGHT), *pairs(each=slow_card))], "--format", "json")
    summary = json.loads(shown.stdout)["summary"]
    assert summary["collectives"][0]["half_basis"] == "interpolated"
    assert summary["pairs"][0]["slow_devices"][0]["device"] == "cuda:3"


def test_the_export_ends_in_the_columns_of_ranks():
    run = run_of(exchange(GIB, nodes=2), exchange(status="crashed"))
    header, ok, failed = csv.reader(io.StringIO(to_csv([run]).decode()))
    assert header[-6:] == ["group_size", "ranks", "nodes", "library", "link", "bus_bytes_per_s"]
    assert ok[-5:-1] == ["4", "2", "NCCL 2.27.5", "NVLink"]
    assert float(ok[-1]) == pytest.approx(150e9, rel=0.001)
    assert failed[-5:] == ["2", "1", "", "", ""]


def test_diff_and_junit_show_a_changed_link(read, tmp_path):
    runs = run_of(exchange(GIB)), run_of(exchange(GIB, link="PCIe", bytes_per_s=25e9), id="new")
    found = read("diff", runs, "--junit", str(tmp_path / "junit.xml"))
    assert found.exit_code == 1
    assert "link NVLink → PCIe" in words(found.stdout)
    assert '<property name="link" value="NVLink -&gt; PCIe"' in (tmp_path / "junit.xml").read_text()


def test_diff_does_not_hold_no_link_against_a_link(read):
    runs = run_of(exchange()), run_of(exchange(link=NO_LINK, fixed_s=1e-9), id="new")
    found = read("diff", runs)
    assert found.exit_code == 1
    assert "only BASE measured a link" in words(found.stdout)


def test_diff_says_that_the_number_of_ranks_changed(read):
    eight, seven = (exchange(cards=EIGHT[:count]) for count in (8, 7))
    found = read("diff", [run_of(eight, *pairs(8)), run_of(seven, *pairs(7), id="new")])
    assert found.exit_code == 1
    assert "ranks was 8 in BASE and is 7 in NEW" in words(found.stdout)
    with pytest.raises(UserError) as refusal:
        read("diff", [run_of(eight), run_of(seven, id="new")])
    assert "ranks was 8 in BASE and is 7 in NEW" in refusal.value.remedy


def test_history_gives_a_changed_library_as_a_cause(tmp_path):
    for day in range(1, 13):
        fields = {"library": "NCCL 2.28.3", "fixed_s": 1e-4} if day > 6 else {}
        started = datetime(2026, 12, day, tzinfo=UTC)
        save(tmp_path / f"{day}.json", run_of(exchange(**fields), id=f"r{day}", started=started))
    found = CliRunner().invoke(app, ["diff", "--history", str(tmp_path)], catch_exceptions=False)
    assert "library NCCL 2.27.5 → NCCL 2.28.3" in words(found.stdout)


def test_compare_has_one_column_for_all_the_groups_of_a_machine(read):
    def machine(name, **fields):
        results = [exchange(GIB, **fields), exchange(GIB, cards=EIGHT, **fields), *pairs(**fields)]
        return run_of(*results, id=name, machine=Machine(host=name, hardware=name))

    runs = machine("a", fixed_s=0), machine("b", fixed_s=0, bytes_per_s=50e9)
    found = json.loads(read("compare", runs, "--format", "json").stdout)
    assert [column["label"] for column in found["columns"]] == ["a torch:cuda", "b torch:cuda"]
    assert found["geometric_means"] == pytest.approx([1, 2])
    assert [row["shared"] for row in found["rows"]] == [True] * 3
    assert "busbw 175 GB/s 87.5 GB/s" in words(read("compare", runs).stdout)


def test_compare_ends_in_the_figures_of_machines_with_unlike_numbers_of_cards(read):
    def machine(name, count):
        results = [*sweep(cards=EIGHT[:count]), *pairs(count, each=slow_card)]
        return run_of(*results, id=name, machine=Machine(host=name, hardware=name))

    runs = machine("big", 8), machine("small", 4)
    text = words(read("compare", runs).stdout)
    assert "6 cases with ranks missing on small torch:cuda" in text
    assert text.count("NVLink") == 2
    assert (
        "all_reduce/fp32 big torch:cuda 8 10.0 µs 175 GB/s ~975 KiB "
        "small torch:cuda 4 10.0 µs 150 GB/s ~975 KiB"
    ) in text
    assert text.endswith("pairs at 256 MiB cuda:3 is 2.00× slower with every partner.")
    assert "| small torch:cuda | 4 |" in read("compare", runs, "--format", "markdown").stdout
    _, small = json.loads(read("compare", runs, "--format", "json").stdout)["collectives"]
    assert (small["column"], small["collectives"][0]["ranks"]) == (1, 4)


def test_compare_shows_the_slowest_pair_and_gives_no_ratio_to_no_link(read):
    host = exchange(256 * MIB, "send_recv", backend="jax", device="cpu", link=NO_LINK)
    run = run_of(host, *pairs(4, each=slow_card))
    found = json.loads(read("compare", [run], "--format", "json").stdout)
    hosts, cards = found["rows"][0]["cells"]
    assert (cards["group"], hosts["ratio"], hosts["reason"]) == ("cuda:0+3", None, "no link")
    assert any(note.startswith("Left out 5 results") for note in found["notes"])


def test_advise_says_that_it_leaves_collectives_out(read):
    with pytest.raises(UserError, match="leaves out all_reduce"):
        read("advise", [run_of(*sweep())], "--workload", "all_reduce")


def test_a_report_draws_collectives_by_size_and_keeps_no_link_apart():
    results = [*sweep(), *sweep(backend="jax", link=NO_LINK), *pairs(each=slow_card)]
    view = ReportRuns({"run": [run_of(*results, step(), step(backend="jax", link=NO_LINK))]})
    content = collectives(view)
    linked, unlinked = content.charts[:2]
    assert linked.title == "all_reduce/fp32, 2 ranks: bus bandwidth"
    assert unlinked.title == "all_reduce/fp32, 2 ranks, no link: bus bandwidth"
    ((line,), unit) = linked.series, linked.unit
    assert (line.x[-1], line.y[-1], unit) == (GIB, pytest.approx(99.9, abs=0.01), "GB/s")
    (heat,) = content.matrices
    assert [cell and cell.shade for cell in heat.rows["cuda:0"][:4]] == [
        None,
        "level",
        "level",
        "slow4",
    ]
    (card,) = cards(view)
    assert [ranking.heading for ranking in card.rankings] == ["Fastest", "Fastest, no link"]
    assert [len(chart.series) for chart in latency(view).charts] == [1, 1]
