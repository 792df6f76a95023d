"""What import-linter's contracts cannot see."""

import ast
import tomllib

import pytest

import flopwatt
from support.shell import ROOT


def test_the_core_is_forbidden_every_built_in_backend():
    """The list of backends is written by hand, so a new one could escape it."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    points = project["project"]["entry-points"]["flopwatt.backends"].values()
    contracts = project["tool"]["importlinter"]["contracts"]
    (contract,) = (each for each in contracts if each.get("source_modules") == ["flopwatt.core"])
    assert {point.partition(":")[0] for point in points} <= set(contract["forbidden_modules"])


def private_imports(source, package):
    """The lines that take from flopwatt anything but a public name or a module of `package`."""

    def outside(module):
        return module.startswith("flopwatt") and not f"{module}.".startswith(f"{package}.")

    def is_private(node):
        if isinstance(node, ast.Import):
            # Even `import flopwatt`, through which every loaded module is an attribute.
            return any(alias.name.startswith("flopwatt") for alias in node.names)
        if not isinstance(node, ast.ImportFrom):
            return False
        if node.module == "flopwatt":
            return any(alias.name not in flopwatt.__all__ for alias in node.names)
        return node.level > 0 or outside(node.module)

    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if is_private(node)]


@pytest.mark.parametrize("name", ["litert", "llamacpp"])
def test_these_backends_take_only_public_names(name):
    files = list((ROOT / "harness/flopwatt/backends" / name).rglob("*.py"))
    found = [private_imports(file.read_text(), f"flopwatt.backends.{name}") for file in files]
    assert files and not any(found), found


@pytest.mark.parametrize(
    "source",
    [
        "from flopwatt import Device, _HOMES",
        "from flopwatt import plugins",
        "import flopwatt",
        "from ..base import CPU",
        "from flopwatt.backends.litert_other import x",
        "if TYPE_CHECKING:\n    from flopwatt.graph.data import Array",
    ],
)
def test_a_private_import_is_noticed(source):
    assert private_imports(source, "flopwatt.backends.litert")
