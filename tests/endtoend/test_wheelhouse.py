"""`make wheelhouse`'s choice of wheels, with real pip and a folder in place of an index."""

import runpy
import zipfile
from functools import partial
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from support.shell import ROOT

script = SimpleNamespace(**runpy.run_path(str(ROOT / "ci/wheelhouse.py")))


def wheel(folder, name, *needs, tag="py3-none-any"):
    folder.mkdir(exist_ok=True)
    about = [f"Metadata-Version: 2.1\nName: {name}\nVersion: 2", *needs]
    with zipfile.ZipFile(folder / f"{name}-2-{tag}.whl", "w") as archive:
        archive.writestr(f"{name}-2.dist-info/METADATA", "\nRequires-Dist: ".join(about))
        archive.writestr(f"{name}-2.dist-info/WHEEL", "Wheel-Version: 1.0\n")


@pytest.mark.parametrize(
    ("python", "platform", "have", "names"),
    [
        ("3.99", "manylinux_2_28_x86_64", ["native==1"], "below future native optional top"),
        ("3.12", "win_amd64", ["Native"], "optional top windows"),
    ],
)
def test_the_other_machines_markers_and_tags_decide(tmp_path, python, platform, have, names):
    index, folder = tmp_path / "index", tmp_path / "out"
    markers = ["future; python_version > '3.98'", "windows; os_name == 'nt'"]
    wheel(folder, "top", "native>=2", *markers, "top[b]; extra == 'a'", "optional; extra == 'b'")
    wheel(index, "native", "below", tag="py3-none-manylinux_2_24_x86_64")
    for name in ("below", "future", "windows", "optional"):
        wheel(index, name)
    values, tags = script.target_of(python, platform)
    command = ["download", "--no-index", f"--find-links={index}", f"--dest={folder}"]
    download = partial(script.pip, [*command, *(f"--platform={t}" for t in tags)], remedy="failed")
    script.gather(Requirement("top[a]"), folder, values, script.installed(have), download)
    assert sorted(script.wheels_in(folder)) == names.split()


@pytest.mark.parametrize(
    ("python", "platform"),
    [("", "win_amd64"), ("3.10", "win_amd64"), ("3.12", "linux"), ("3.12", "manylinux_2_x86_64")],
)
def test_a_bad_target_is_refused_with_an_example(python, platform):
    with pytest.raises(SystemExit, match="as in"):
        script.target_of(python, platform)
