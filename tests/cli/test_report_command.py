import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.commands.fleet_folder import (
    FleetLedger,
    FleetWork,
    JobSettings,
    NodeState,
    NodeStatus,
    write_ledger,
)
from flopwatt.schema.run import Machine
from support.fleets import fleet, uuid_of
from support.records import MINIMAL_RUN, run_of, save, timed
from support.saved import saved


def test_sections_with_no_data_are_left_out_and_a_report_may_be_replaced(cli):
    Path("run.json").write_text(MINIMAL_RUN)
    for _ in range(2):
        assert cli("report", "run.json", "-o", "site/index.html")[0] == 0
    found = re.findall(r'<section id="(\w+)"', Path("site/index.html").read_text("utf-8"))
    assert found[0] == "health"
    assert found[1:] == ["answer", "throughput", "latency", "distributions", "machines", "runs"]


def test_a_damaged_run_is_named_and_skipped(cli):
    saved("runs/good.json", timed())
    Path("runs/cut.json").write_text(MINIMAL_RUN[:200])
    status, _, err = cli("report", "runs")
    assert status == 0
    assert "cut.json is truncated" in err
    assert "cut.json is truncated" in Path("report.html").read_text("utf-8")


def test_another_file_is_replaced_only_on_request(cli):
    before = saved("run.json", timed()).read_bytes()
    status, _, err = cli("report", "run.json", "-o", "run.json")
    assert (status, Path("run.json").read_bytes()) == (2, before)
    assert "--overwrite" in err
    Path("notes.html").write_text("mine")
    assert cli("report", "run.json", "-o", "notes.html", "--overwrite")[0] == 0
    assert Path("notes.html").read_bytes().startswith(b"<!doctype html>")


@pytest.mark.parametrize("output", [".", "file/report.html"])
def test_an_unwritable_output_is_found_before_any_run_is_read(cli, output):
    Path("file").touch()
    status, _, err = cli("report", "absent.json", "-o", output)
    assert status == 2
    assert "Cannot write" in err


def test_runs_with_no_results_make_no_report(cli):
    status, _, err = cli("report", save(Path("empty.json"), run_of()))
    assert (status, Path("report.html").exists()) == (2, False)
    assert "no results" in err


def fleet_section(cli, *sources):
    page = cli("report", *sources, "-o", "-")[1]
    return re.search(r'<section id="fleet".*?</section>', page, re.S)[0].replace("<wbr>", "")


def test_fleet_has_the_wrong_card_of_an_earlier_attempt_and_the_dead_node(cli):
    folder, plan = Path("accept"), {"cards": 2, "cases": 1, "spread": 0.01}
    folder.mkdir()
    states = {"gpu0099": NodeStatus(NodeState.DOWN)}
    for run in fleet(nodes=3, **plan):
        save(folder / f"{run.machine.host}.json", run)
        states[run.machine.host] = NodeStatus(NodeState.DONE)
    assert "No findings among 6 devices on 3 nodes." in fleet_section(cli, folder)
    (attempt,) = fleet(nodes=1, failing={(0, 1): "wrong"}, **plan)
    save(folder / "gpu0000.json.attempt1", replace(attempt, complete=False))
    ledger = FleetLedger(job_name="j", work=FleetWork(), placement=JobSettings(), nodes=states)
    write_ledger(folder, ledger)
    section = fleet_section(cli, folder)
    headline = " ".join(cli("outliers", folder)[1].partition("\n\n")[0].split())
    assert re.fullmatch("1 finding among 6 devices on 3 nodes. .* No result from 1 node.", headline)
    for words in (headline, uuid_of(0, 1), "wrong: 1 finding", "no result: down"):
        assert words in section


def test_two_hosts_that_are_named_one_by_one_stay_two_machines(cli):
    for host, median in (("old", 0.002), ("new", 0.003)):
        machine = Machine(host=host, hardware="epyc")
        run = run_of(timed(median=median), id=host, machine=machine, tags={"commit": host})
        save(Path(f"{host}.json"), run)
    assert "new takes 1.50× the time" in cli("report", "old.json", "new.json", "-o", "-")[1]
