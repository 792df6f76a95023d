"""Which installed distributions own a runtime's package, and safe pip commands to repair it.

onnxruntime, onnxruntime-gpu and other builds all install the one package `onnxruntime`. pip sees
no conflict between them, and writes one over another.
"""

import sys
from importlib.metadata import Distribution, EntryPoint
from pathlib import Path

from flopwatt import plugins


def builds_of(package: str) -> dict[str, Path]:
    """The distributions that hold the package, with their folders, in the order of import."""
    builds: dict[str, Path] = {}
    for folder in map(Path, sys.path):
        for info in sorted(folder.glob(f"*{package}*.dist-info")):
            distribution = Distribution.at(info)
            if f"\n{package}/__init__.py," in f"\n{distribution.read_text('RECORD')}":
                builds.setdefault(distribution.name, folder)
    return builds


def clash(package: str) -> str | None:
    """What is wrong and how to mend it, if one build has overwritten or hides another."""
    builds = builds_of(package)
    names = list(builds)
    if len(together := [name for name in names if builds[name] == builds[names[0]]]) > 1:
        wanted = _wanted(package, together)
        return (
            f"{' and '.join(together)} have overwritten each other's files. Keep one: "
            f"`pip uninstall {' '.join(together)}`, then `pip install {wanted}`."
        )
    if len(names) > 1 and names[0] == package:
        return f"{package} hides {names[1]} on the import path. Run `pip uninstall {package}`."
    return None


def install_advice(point: EntryPoint, missing: str) -> str:
    """For a backend that could not import the package `missing`."""
    needed = plugins.requirements(point)
    if builds := builds_of(missing):
        # Uninstalling one build also removes the files of another.
        return clash(missing) or f"pip install --force-reinstall --no-deps {next(iter(builds))}"
    absent = [name for name in needed if not builds_of(name)]
    # If none is absent, a dependency of theirs is, and installing them again brings it.
    return f"pip install {' '.join(absent or _as_installed(needed) or [missing])}"


def repair_advice(point: EntryPoint) -> str:
    """For a backend that failed to load."""
    needed = plugins.requirements(point) or [point.dist.name if point.dist else point.name]
    return clash(point.name) or f"Repair or reinstall {' and '.join(_as_installed(needed))}."


def _as_installed(packages: list[str]) -> list[str]:
    return [next(iter(builds_of(name)), name) for name in packages]


def _wanted(package: str, builds: list[str]) -> str:
    """The build to keep. An accelerator's was installed on purpose; the plain one may not be."""
    special = [name for name in builds if name != package]
    return special[0] if len(special) == 1 else "THE_ONE_YOU_WANT"
