import pytest

import flopwatt
from flopwatt.core.plan.project import source_folders

BENCH = """
import flopwatt, mine

@flopwatt.benchmark
def answer(device):
    return flopwatt.Timed(mine.answer, expected=42)
"""


@pytest.mark.parametrize(
    ("files", "tops"),
    [
        (["a/.git"], ["a"]),
        (["a/.git", "a/b/pyproject.toml", "setup.py"], ["a/b", "a"]),
        ([], [""]),
    ],
)
def test_projects_are_found_innermost_first_up_to_the_repository(
    tmp_path, monkeypatch, files, tops
):
    (tmp_path / "a/b/c").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    for file in files:
        (tmp_path / file).touch()
    wanted = [tmp_path / top / part for top in tops for part in ("src", "")]
    assert source_folders(tmp_path / "a/b/c") == wanted


def test_run_imports_from_src_without_an_install(tmp_path):
    files = {"pyproject.toml": "", "src/mine.py": "answer = lambda: 42", "bench/b.py": BENCH}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    run = flopwatt.run(tmp_path / "bench/b.py", rounds=1, threads=1, energy=False)
    assert [result.status for result in run.results] == ["ok"]
    assert "mine" in [module.name for module in run.modules]
