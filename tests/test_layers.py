"""import-linter's list of backends is written by hand, so a new backend could escape it."""

import tomllib

from support.shell import ROOT


def test_the_core_is_forbidden_every_built_in_backend():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    points = project["project"]["entry-points"]["flopwatt.backends"].values()
    contracts = project["tool"]["importlinter"]["contracts"]
    (contract,) = (each for each in contracts if each.get("source_modules") == ["flopwatt.core"])
    assert {point.partition(":")[0] for point in points} <= set(contract["forbidden_modules"])
