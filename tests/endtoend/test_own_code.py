"""The manual's example of users' own code, run for real."""

import csv
import io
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
