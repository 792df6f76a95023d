"""A figure across nodes is that of them all, and not of the node that wrote the run."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.schema.anonymize import anonymize
from flopwatt.series.jobs import job_name
from flopwatt.series.machines import Machines
from support.paired_fleets import paired
from support.records import save

# Node 0 leads them all, and its pair with node 3 is across a slower path.
PAIRS = ((0, 1), (0, 2), (0, 3))
NAMES = ["gpu0000,gpu0001", "gpu0000,gpu0002", "gpu0000,gpu0003"]


def night(day, pairs=PAIRS, loss=0.5):
    return list(paired(pairs=pairs, slow={(0, 3): loss}, noise=0.002, seed=day, hour=24 * day))


@pytest.fixture
def folder(cli):
    (path := Path("runs")).mkdir()
    for run in (run for day in range(6) for run in night(day)):
        save(path / f"{run.id}.json", run)
    return path


def test_each_pair_is_a_machine_whichever_node_led_it():
    runs = [*night(0), *night(1, [(1, 0)])]
    for each in (runs, [replace(run, tags={}) for run in runs]):
        assert list(map(Machines(each).name, each)) == [*NAMES, NAMES[0]]
    masked = [anonymize(run, b"secret") for run in runs]
    assert len(set(map(Machines(masked).name, masked))) == len(NAMES)
    assert Machines().name(replace(runs[0], tags={"node": "rack 7"})) == "rack 7"


def test_long_lists_of_nodes_have_short_names_that_differ():
    first, second = job_name(list("abcdf")), job_name(list("abcef"))
    assert (first[:19], first != second) == ("5 nodes from a to f", True)


def test_a_runs_heading_names_its_nodes(cli, folder):
    assert "nodes    gpu0000, gpu0001\n" in cli("show", min(folder.iterdir()))[1]


def test_history_has_a_line_for_each_pair(cli, folder):
    series = cli.json("diff", folder, "--history")[1]["series"]
    assert sorted((each["machine"], each["runs"]) for each in series) == [(n, 6) for n in NAMES]


def test_a_pair_is_judged_only_against_itself(cli, folder):
    def judged(run):
        save(Path("new.json"), run)
        return cli("diff", folder, "new.json")

    status, out, _ = judged(night(7)[2])
    assert (status, "of other nodes" in out) == (0, True)
    status, _, err = judged(night(7, [(0, 4)])[0])
    assert (status, "18 of other nodes" in " ".join(err.split())) == (2, True)


def test_another_job_takes_any_like_nodes_and_says_which(cli, folder):
    save(Path("new.json"), replace(night(7, [(4, 5)])[0], tags={}))
    differences = cli.json("diff", folder, "new.json")[1]["differences"]
    assert [each["new"] for each in differences if each["name"] == "nodes"] == ["gpu0004,gpu0005"]
