from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.commands.fleet_folder import LEDGER, write_ledger
from flopwatt.commands.fleet_folder import FleetLedger as Ledger
from flopwatt.commands.fleet_folder import FleetWork as Work
from flopwatt.commands.fleet_folder import JobSettings as Placement
from flopwatt.commands.fleet_folder import NodeState as State
from flopwatt.commands.fleet_folder import NodeStatus as Node
from flopwatt.commands.sources import load_leniently, load_runs
from flopwatt.features.outliers import stream
from flopwatt.features.report.page import to_html
from flopwatt.store.bucket import Access
from support.fleets import case_name, fleet, uuid_of
from support.records import save

SMALL = {"nodes": 6, "cards": 4, "cases": 3, "spread": 0.01}


def written(name="runs", **plan):
    folder = Path(name)
    folder.mkdir(exist_ok=True)
    for run in fleet(**SMALL | plan):
        save(folder / f"{run.machine.host}-{run.suite}.json", run)
    return folder


def test_a_healthy_fleet_passes_and_copies_count_once(cli):
    folder, copy = written(), written("copy")
    status, out, _ = cli("outliers", folder)
    assert (status, out.splitlines()[0]) == (0, "No findings among 24 devices on 6 nodes.")
    status, verdict = cli.json("outliers", folder, copy, *folder.iterdir())
    assert (status, verdict["runs"], verdict["findings"]) == (0, 6, [])


def test_findings_come_first_and_worst_first(cli):
    folder = written(
        slow={(1, 2): 0.25, (4, 0): 0.5},
        missing=((3, 3),),
        facts={(4, 0): {"power_limit_watts": 300.0}},
    )
    status, out, _ = cli("outliers", folder)
    order = ["3 findings", "gpu0003", "gpu0004 cuda:0: slow", uuid_of(4, 0), "gemm(m=", "300"]
    order += ["gpu0001 cuda:2: slow", uuid_of(1, 2), "23 devices on 6 nodes\n"]
    assert status == 1
    assert max(map(len, out.splitlines())) <= 80
    rest = out
    for text in order:
        rest = rest[rest.index(text) :]
    status, verdict = cli.json("outliers", folder)
    assert [each["node"] for each in verdict["findings"]] == ["gpu0003", "gpu0004", "gpu0001"]
    assert verdict["findings"][1]["gap"] == pytest.approx(-0.5, abs=0.03)
    assert verdict["findings"][1]["case"] in map(case_name, range(3))


def test_what_was_not_judged_is_never_called_clean(cli):
    few = written("few", nodes=3, cards=1, model="NVIDIA L4", first=50, slow={(50, 0): 0.5})
    status, out, _ = cli("outliers", few)
    assert (status, out.splitlines()[0]) == (0, "Cannot judge the speed of 3 devices on 3 nodes.")
    assert "cannot judge" in next(line for line in out.splitlines() if line.startswith("  slow"))
    out = " ".join(cli("outliers", few, written())[1].split())
    assert out.startswith("No findings among the 24 compared, of 27 devices on 9 nodes. Cannot")


@pytest.mark.parametrize(("status", "nodes"), [("wrong", 6), ("crashed", 4)])
def test_a_fleet_that_fails_together_never_passes(cli, status, nodes):
    folder = written(failing={(node, card): status for node in range(nodes) for card in range(4)})
    code, out, _ = cli("outliers", folder)
    out = " ".join(out.split())
    assert (code, out.partition(".")[0]) == (1, "1 case failed on most or all peers")
    assert f"on {4 * nodes} of 24" in out
    assert "planted fault" in out
    assert "No findings" not in out
    assert "wrong none" not in out
    assert f"on {4 * nodes} of 24" in cli("report", folder, "-o", "-")[1]


def test_wrong_outputs_in_an_attempt_that_was_set_aside_count(cli):
    folder = written()
    (attempt,) = fleet(**SMALL | {"nodes": 1}, failing={(0, 1): "wrong"})
    save(folder / "gpu0000.json.attempt1", replace(attempt, complete=False))
    (folder / "gpu0000.json.attempt2").write_text("{")
    status, verdict = cli.json("outliers", folder)
    assert (status, verdict["unreadable"]) == (1, [])
    assert [(f["kind"], f["uuid"]) for f in verdict["findings"]] == [("wrong", uuid_of(0, 1))]


def test_a_damaged_file_is_named_and_the_rest_are_judged(cli):
    folder = written()
    first = min(folder.iterdir())
    first.write_bytes(first.read_bytes()[:900])
    status, out, _ = cli("outliers", folder)
    assert status == 1
    assert "20 devices" in out
    assert f"{first} is truncated" in out
    assert len(cli.json("outliers", *folder.iterdir())[1]["unreadable"]) == 1
    assert cli("outliers", first)[:2] == (2, "")


@pytest.mark.parametrize("name", ["nowhere", "", "x" * 5000], ids=["missing", "empty", "long"])
def test_a_name_that_leads_nowhere_is_refused_before_any_reading(cli, name, monkeypatch):
    monkeypatch.setattr(stream, "each_run", pytest.fail)
    status, out, err = cli("outliers", written(), name)
    assert (status, out, err[:6]) == (2, "", "Error:")


def test_an_empty_folder_never_passes(cli):
    Path("empty").mkdir()
    assert cli("outliers", "empty")[0] == 2
    assert cli("outliers", written(), "empty")[0] == 1


def test_nodes_without_a_result_fail_the_acceptance(cli):
    folder = written()
    ledger = Ledger(
        job_name="j",
        work=Work(),
        placement=Placement(),
        nodes={"gpu0099": Node(State.DRAINED, "bad fan")},
    )
    write_ledger(folder, ledger)
    status, out, _ = cli("outliers", folder)
    assert status == 1
    assert "gpu0099  drained: bad fan" in out
    lacking = [{"node": "gpu0099", "state": "drained: bad fan", "folder": "runs"}]
    assert cli.json("outliers", folder)[1]["nodes_without_result"] == lacking
    assert "Node gpu0099 has no result: drained" in cli("report", folder, "-o", "-")[1]
    for file in folder.glob("*.json"):
        file.unlink()
    status, verdict = cli.json("outliers", folder)
    assert (status, verdict["nodes_without_result"], verdict["unreadable"]) == (1, lacking, [])
    (written() / LEDGER).write_text("{")
    status, out, _ = cli("outliers", folder)
    assert status == 1
    assert f"{LEDGER} is damaged" in out


def test_a_store_gives_the_same_findings(cli):
    folder = written(slow={(1, 2): 0.4})
    assert cli("publish", folder, Path("store").absolute())[0] == 0
    status, verdict = cli.json("outliers", Path("store").absolute().as_uri())
    assert (status, verdict["runs"], len(verdict["findings"])) == (1, 6, 1)


def test_users_text_stays_text(cli):
    name = "<b>|[x](y)\x1b[2J\n# z"
    for run in fleet(**SMALL, slow={(0, 0): 0.5}):
        save(Path(f"{run.id}.json"), replace(run, tags={"node": name + run.machine.host}))
    assert "\x1b" not in cli("outliers", ".")[1]
    out = cli("outliers", ".", "--format", "markdown")[1]
    assert r"### &lt;b&gt;\|\[x\](y)\\x1b\[2J \# zgpu0000 cuda:0: slow" in out


def test_a_fleet_gives_the_same_report_from_spooled_rounds(cli, monkeypatch):
    folder = written(nodes=20, cards=1, cases=1, rounds=2, samples=4, soak=True)
    names = [str(folder), str(folder / "gpu0003-standard.json")]
    spooled, _ = load_leniently(names)
    monkeypatch.setattr("flopwatt.schema.spool.MOST_IN_MEMORY", 1000)
    assert to_html(spooled) == to_html(load_runs(names))


def test_files_are_read_only_as_they_are_asked_for(cli):
    folder = written(rounds=2, samples=4)
    runs = stream.Stream([str(folder)], Access()).by_source()[str(folder)]
    assert [each.samples_s for each in next(runs).results[0].rounds] == [(), ()]
    max(folder.iterdir()).unlink()
    assert len(list(runs)) == 4
