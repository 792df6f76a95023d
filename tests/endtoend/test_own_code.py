"""The manual's example of users' own code, run for real."""

import csv
import io
import shutil
from pathlib import Path

import pytest

import flopwatt
from flopwatt.features.export.csv import to_csv
from flopwatt.output.caveats import caveats

pytestmark = pytest.mark.brief

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/bench.py"


def test_the_manual_shows_the_example():
    assert EXAMPLE.read_text().split("\n", 2)[2] in (ROOT / "docs/plugins.md").read_text()


def test_the_example_runs_on_each_benchmarks_own_backend():
    run = flopwatt.run(
        str(EXAMPLE), params={"n": 16}, device="cpu", rounds=1, threads=1, energy=False
    )
    assert [(r.case, r.target, r.status, caveats(r)) for r in run.results] == [
        ("encoder(n=16)", "torch:cpu", "ok", ["unchecked"]),
        ("square(n=16)/fp32", "jax:cpu", "ok", []),
        ("sort(n=16)", "numpy:cpu", "ok", ["unchecked"]),
    ]
    encoder, square, _ = run.results
    assert (encoder.threshold, encoder.ran.threads, encoder.relative_error) == (0.1, 1, None)
    assert 0 < square.relative_error < square.tolerance
    assert square.work.flops == 2 * 16**3
    assert square.throughput.flops_per_s > 0
    rows = csv.DictReader(io.StringIO(to_csv([run]).decode()))
    assert [row["unchecked"] for row in rows] == ["true", "false", "true"]


def test_the_example_of_a_backend_for_collectives_runs_on_three_ranks(shell, tmp_path_factory):
    shutil.copy(ROOT / "examples/socket_ranks.py", shell.site)
    shell.register("backends", sockets="socket_ranks:backend")
    # A socket's path must be short.
    shell.env["TMPDIR"] = str(tmp_path_factory.mktemp("t"))
    shell("run all_reduce --backend sockets -p ranks=3 -p bytes=1KiB --rounds 1 -o run.json")
    (result,) = flopwatt.read_run(shell.folder / "run.json").results
    assert (result.status, len(result.ranks), result.ran.link) == ("ok", 3, "Unix sockets")
