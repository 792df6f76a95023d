"""Gathers flopwatt and its dependencies as wheels, for a machine with no network.

`pip download` reads each requirement's markers for the Python that runs it, not for the one that
is asked for. So it is given one level of requirements at a time, and the markers are read here.
"""

import argparse
import email.message
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

ROOT = Path(__file__).resolve().parents[1]
# By how a wheel's tag begins: sys_platform, platform_system and os_name.
SYSTEMS = {
    "manylinux": ("linux", "Linux", "posix"),
    "macosx": ("darwin", "Darwin", "posix"),
    "win": ("win32", "Windows", "nt"),
}
TAG = re.compile(r"(manylinux(?=_2_)|macosx|win(?=_[a-z]))(?:_\d+_(\d+))?_([a-z]\w+)")
# The older names of manylinux tags, by glibc's minor version.
OLD_TAGS = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}


def target_of(python: str, tag: str) -> tuple[dict[str, str], list[str]]:
    """The values of markers on that machine, and the platform tags of the wheels that fit it."""
    version, parts = re.fullmatch(r"(3\.(\d+))(\.\d+)?", python), TAG.fullmatch(tag)
    if version is None or int(version[2]) < 11:
        sys.exit("Give the other machine's Python, 3.11 or later, as in PYTHON_VERSION=3.12.")
    if parts is None:
        sys.exit("Give PLATFORM as in manylinux_2_28_x86_64, macosx_14_0_arm64 or win_amd64.")
    system, minor, machine = parts.groups()
    markers = dict(
        zip(("sys_platform", "platform_system", "os_name"), SYSTEMS[system], strict=True)
    )
    markers["platform_machine"] = machine.upper() if system == "win" else machine
    markers["python_version"] = version[1]
    markers["python_full_version"] = version[1] + (version[3] or ".0")
    if system != "manylinux":
        return markers, [tag]
    # pip takes only wheels of exactly the glibc that it is told, though older ones fit too.
    glibcs = range(int(minor), 4, -1)
    names = [name for n in glibcs for name in (f"manylinux_2_{n}", OLD_TAGS.get(n)) if name]
    return markers, [f"{name}_{machine}" for name in names]


def installed(entries: Sequence[str]) -> dict[str, str | None]:
    """Versions by name, from names, `NAME==VERSION` and files of them. None stands for any."""
    found = {}
    for entry in entries:
        for line in Path(entry).read_text().splitlines() if Path(entry).is_file() else [entry]:
            if not line.strip() or line.startswith(("#", "-")):
                continue
            try:
                name = Requirement(line).name
            except InvalidRequirement:
                sys.exit(f"HAVE takes names, or a file from `pip list --format=freeze`: {line!r}")
            found[canonicalize_name(name)] = line.partition("==")[2].strip() or None
    return found


def metadata_of(wheel: Path) -> email.message.Message:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
        return email.message_from_string(archive.read(name).decode())


def gather(
    wanted: Requirement,
    folder: Path,
    markers: Mapping[str, str],
    have: Mapping[str, str | None],
    download: Callable[[Sequence[str]], None],
) -> None:
    """`folder` holds the wheel of `wanted`. `download` adds to it, and follows no dependency."""
    level, followed = [wanted], set()
    while level:
        wheels = wheels_in(folder)
        if absent := [each for each in level if canonicalize_name(each.name) not in wheels]:
            download([f"{each.name}{each.specifier}" for each in absent])
        wheels, below = wheels_in(folder), []
        for requirement in level:
            name = canonicalize_name(requirement.name)
            about = metadata_of(wheels[name])
            if not requirement.specifier.contains(about["Version"], prereleases=True):
                sys.exit(f"{wheels[name].name} does not meet {requirement}. Pin it in ci/pins.txt.")
            for extra in {"", *requirement.extras}:
                if (name, extra) not in followed:
                    followed.add((name, extra))
                    needs = map(Requirement, about.get_all("Requires-Dist", []))
                    values = {**markers, "extra": extra}
                    below += [n for n in needs if not n.marker or n.marker.evaluate(values)]
        level = [each for each in below if each.name == wanted.name or not is_met(each, have)]


def is_met(requirement: Requirement, have: Mapping[str, str | None]) -> bool:
    name = canonicalize_name(requirement.name)
    if name not in have:
        return False
    version = have[name]
    return version is None or requirement.specifier.contains(version, prereleases=True)


def wheels_in(folder: Path) -> dict[str, Path]:
    return {parse_wheel_filename(wheel.name)[0]: wheel for wheel in folder.glob("*.whl")}


def pip(command: Sequence[str], packages: Sequence[str], remedy: str) -> None:
    line = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet", *command]
    if subprocess.run([*line, "--no-deps", *packages], check=False).returncode:
        sys.exit(remedy)


def main() -> None:
    machine = {"arm64": "aarch64", "AMD64": "x86_64"}.get(platform.machine(), platform.machine())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the other machine's version, such as 3.12")
    parser.add_argument("--platform", help="a wheel tag; default: Linux with glibc 2.28 or later")
    parser.add_argument("--extras", default="", help="flopwatt's extras, with commas between")
    parser.add_argument("--have", nargs="*", default=[], help="names, or files of them, to skip")
    parser.add_argument("--unpinned", action="store_true", help="ignore ci/pins.txt")
    given = parser.parse_args()
    markers, tags = target_of(given.python, given.platform or f"manylinux_2_28_{machine}")
    have = installed(given.have)
    extras = given.extras.replace(",", " ").split()
    output = ROOT / "wheelhouse"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pip(["wheel", "--wheel-dir", scratch], [str(ROOT)], "flopwatt's wheel could not be built.")
        offered = metadata_of(wheels_in(folder)["flopwatt"]).get_all("Provides-Extra", [])
        if not set(extras) <= set(offered):
            sys.exit(f"Choose EXTRAS from: {', '.join(offered)}.")
        command = ["download", "--dest", scratch, "--only-binary=:all:", "--implementation=cp"]
        command += [f"--python-version={markers['python_version']}"]
        command += [f"--platform={tag}" for tag in tags]
        command += [] if given.unpinned else ["--constraint", str(ROOT / "ci/pins.txt")]
        remedy = "If no wheel fits that machine, try ARGS=--unpinned, or a newer PLATFORM."
        wanted = f"flopwatt[{','.join(extras)}]" if extras else "flopwatt"
        gather(Requirement(wanted), folder, markers, have, partial(pip, command, remedy=remedy))
        # Only now, so that a failure leaves the last set of wheels whole.
        output.mkdir(exist_ok=True)
        for stale in output.glob("*.whl"):
            stale.unlink()
        for wheel in folder.glob("*.whl"):
            shutil.move(wheel, output)
    sizes = {wheel.name: wheel.stat().st_size / 2**20 for wheel in sorted(output.glob("*.whl"))}
    for name, size in [*sizes.items(), (f"in {output.name}/", sum(sizes.values()))]:
        print(f"{size:7.1f} MiB  {name}")
    print(f"There, run: pip install --no-index --find-links {output.name} '{wanted}'")


if __name__ == "__main__":
    main()
