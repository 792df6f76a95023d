"""The CI templates: linted, and their own shell steps run against real repositories."""

import json
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.pipelines import TEMPLATES, Job, load
from support.tools import tool

GITHUB = sorted(path.name for path in TEMPLATES.glob("github-*.yml"))
SERVICES = pytest.mark.parametrize("service", ["github", "gitlab"])

SUITE = '[[case]]\nworkload = "gemm"\nparams = { m = 8, n = 8, k = 8 }\n'
BENCH = """
import flopwatt
import work

@flopwatt.benchmark
def nap(device):
    return work.nap
"""
WORK = "import time\n\ndef nap():\n    time.sleep({})\n"


def failures(job):
    report = ElementTree.parse(job.folder / "flopwatt-out/junit.xml")
    assert len(report.findall(".//testcase")) == 1
    return len(report.findall(".//failure"))


def test_actionlint_accepts_the_github_templates():
    command = [tool("actionlint"), "-config-file", "actionlint.yaml", *GITHUB]
    done = subprocess.run(command, cwd=TEMPLATES, text=True, capture_output=True)
    assert (len(GITHUB), done.returncode, done.stdout + done.stderr) == (2, 0, "")


@pytest.mark.parametrize("name", GITHUB)
def test_github_templates_only_read_and_put_no_expression_in_a_script(name):
    workflow = load(name)
    assert workflow["permissions"] == {"contents": "read"}
    assert workflow["defaults"]["run"]["shell"] == "bash"
    (job,) = workflow["jobs"].values()
    assert not any("${{" in step.get("run", "") for step in job["steps"])


@pytest.mark.parametrize("name", [*GITHUB, "gitlab-ci.yml"])
def test_the_install_step_inherits_from_a_python_that_is_itself_a_venv(shell, name):
    outer = shell.folder / "the runner's venv"
    venv.create(outer, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": outer}))
    (site / "runtime-1.dist-info").mkdir()
    (site / "runtime-1.dist-info/METADATA").write_text("Name: runtime\nVersion: 1\n")
    (site / "runtime.py").touch()
    (site / "editable.pth").write_text(str(shell.home))
    (shell.home / "project.py").touch()
    wheel = shell.folder / "tool-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tool.py", "import runtime, project")
        about = "Metadata-Version: 2.1\nName: tool\nVersion: 1\nRequires-Dist: runtime\n"
        archive.writestr("tool-1.dist-info/METADATA", about)
        archive.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tool-1.dist-info/RECORD", "")
    if name in GITHUB:
        (job,) = load(name)["jobs"].values()
        (script,) = (step["run"] for step in job["steps"] if step.get("name") == "Install")
        script += 'PATH="$(cat "$GITHUB_PATH"):$PATH"\n'
    else:
        (script,) = load(name)[".flopwatt"]["before_script"]
    variables = {
        "PATH": f"{outer}/bin:{shell.env['PATH']}",
        "FLOPWATT_SOURCE": str(wheel),
        "GITHUB_PATH": str(shell.folder / "path"),
        **dict.fromkeys(("RUNNER_TEMP", "TMPDIR"), str(shell.folder)),
        **dict.fromkeys(("PIP_NO_INDEX", "PIP_DISABLE_PIP_VERSION_CHECK"), "1"),
    }
    command = ["bash", "-eo", "pipefail", "-c", f"{script}python3 -c 'import tool'"]
    done = subprocess.run(command, env=shell.env | variables, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (site / "tool.py").exists()


def next_night(job, factor):
    """Makes the next run one in which every call takes `factor` times as long as in the last."""
    run = json.loads((job.folder / "flopwatt-out/run.json").read_text())
    run["id"] += "0"
    run["tags"].pop("baseline", None)
    run["tags"]["MARKER"] = "start"
    (result,) = run["results"]
    result["latency_s"]["median"] *= factor
    result["rounds"][0]["median_s"] *= factor
    job.replayed.write_text(json.dumps(run))


@SERVICES
@pytest.mark.brief
def test_the_nightly_job_keeps_only_runs_that_passed_or_were_accepted(shell, service):
    job = Job(shell, service, "nightly")
    commit, store = job.commit({"tiny.toml": SUITE}), job.home / "a store"
    store.mkdir()
    job.git("switch", "--detach")
    job.env.update(WHAT="tiny.toml", ROUNDS="1", DEVICE="cpu", FLOPWATT_STORE=str(store))
    if service == "github":
        job.env.update(GITHUB_REPOSITORY="o/r", GITHUB_REF_NAME="a $(b)", GITHUB_REF="refs/heads/x")
    else:
        job.env.update(CI_PROJECT_PATH="o/r", CI_COMMIT_REF_NAME="a $(b)", CI_COMMIT_BRANCH="x")
    job.env["NEW_BASELINE"] = ""

    def kept():
        return sorted(store.rglob("*.json"))

    assert "There is no baseline" in job.run(2)
    assert not kept()

    next_night(job, 1)
    assert "Nothing was compared" in job.run(0, NEW_BASELINE="true")
    (first,) = (json.loads(file.read_text()) for file in kept())
    assert first["tags"] == {"project": "o/r", "branch": "a $(b)", "baseline": "start"}
    assert first["git"].pop("committed")
    assert first["git"] == {"commit": commit, "branch": "x", "dirty": False}

    next_night(job, 1)
    assert "gemm" in job.run(0)
    assert (failures(job), len(kept())) == (0, 2)

    next_night(job, 10)
    history = job.home / "every night"
    history.mkdir()
    seen = job.run(1, FLOPWATT_HISTORY=str(history))
    assert "gemm" in seen and "Too short to tell" in seen
    assert (failures(job), len(kept()), len(list(history.rglob("*.json")))) == (1, 2, 1)


# A negative sleep raises, which one pair decides. A slowdown takes several, so only one is planted.
@pytest.mark.parametrize(
    ("service", "before", "after", "budget", "status"),
    [
        ("github", 0.01, 0.0005, 1, 0),
        ("github", 0.0005, 0.01, 300, 1),
        ("gitlab", 0.01, 0.0005, 1, 0),
        ("gitlab", 0.0005, -1, 300, 1),
    ],
)
def test_the_gate_fails_only_a_change_for_the_worse(shell, service, before, after, budget, status):
    job = Job(shell, service, "gate")
    base = job.commit({"bench.py": BENCH, "work.py": WORK.format(before)})
    job.git("switch", "-c", "topic")
    job.commit({"work.py": WORK.format(after)})
    job.commit({"notes.txt": "A later commit leaves the code alone."})
    if service == "github":
        job.git("switch", "--detach", "main")
        job.git("merge", "--no-ff", "--no-edit", "topic")
    shown = job.run(status, BUDGET=str(budget), CI_MERGE_REQUEST_DIFF_BASE_SHA=base)
    assert "nap" in shown and failures(job) == status
    runs = [json.loads(file.read_text()) for file in job.folder.glob("flopwatt-out/*.json")]
    commits = sorted((run["tags"]["ab"], run["git"]["commit"]) for run in runs)
    assert commits == [("base", base), ("new", job.git("rev-parse", "HEAD"))]
