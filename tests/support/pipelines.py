"""Runs the shell steps of a CI template's job as its service would, in a real repository."""

import shlex
import subprocess
import sys

import yaml

from support.shell import ROOT

TEMPLATES = ROOT / "ci/workflows"

# Stands in for the install step, with one backend to discover. Only a job's first `run` measures:
# later nights get the file that REPLAYED names, whose tag MARKER is `baseline` if they ask for it.
INSTALLED = f"""#!/bin/sh
if [ "$1" = run ] && [ -e "$REPLAYED" ]; then
  case "$*" in *"--tag baseline=start"*) tag=baseline ;; *) tag=unused ;; esac
  exec sed "s/MARKER/$tag/" "$REPLAYED" > flopwatt-out/run.json
fi
case "$1" in run | ab) set -- "$@" --backend numpy --threads 1 ;; esac
exec {shlex.quote(sys.executable)} -m flopwatt "$@"
"""


def load(name):
    return yaml.safe_load((TEMPLATES / name).read_text())


class Job:
    """`job` is `nightly` or `gate`."""

    def __init__(self, shell, service, job):
        self.folder = shell.folder / "a project"
        self.folder.mkdir()
        self.home = shell.home
        self.summary = shell.folder / "summary.md"
        self.github = service == "github"
        self.replayed = shell.folder / "replayed.json"
        (shell.site / "flopwatt").write_text(INSTALLED)
        (shell.site / "flopwatt").chmod(0o755)
        if self.github:
            file = "github-nightly.yml" if job == "nightly" else "github-pull-request.yml"
            definition = load(file)["jobs"][job]
            steps = [step for step in definition["steps"] if step.get("name") != "Install"]
            self.scripts = [step["run"] for step in steps if "run" in step and "if" not in step]
            # It runs even after a failure, if FLOPWATT_HISTORY is set.
            self.history = [step["run"] for step in steps if step.get("name") == "History"]
            variables = definition["env"]
        else:
            definition = load("gitlab-ci.yml")[f"flopwatt-{job}"]
            # GitLab runs a job's lines in one shell.
            self.scripts = ["\n".join(definition["script"])]
            self.history = []
            variables = definition["variables"]
        self.env = {
            **{k: v for k, v in shell.env.items() if not k.startswith(("GIT", "CI_"))},
            **{name: str(value) for name, value in variables.items()},
            "PATH": f"{shell.site}:{shell.env['PATH']}",
            "FLOPWATT_SYSFS": str(shell.folder / "sys"),
            "REPLAYED": str(self.replayed),
            "GITHUB_STEP_SUMMARY": str(self.summary),
        }
        self.git("init", "-b", "main")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, text=True, capture_output=True, check=True
        )
        return done.stdout.strip()

    def commit(self, files):
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.git("add", *files)
        self.git("commit", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def run(self, status, **variables):
        """What the job's reader sees: GitHub's summary, or GitLab's log."""
        self.summary.write_text("")
        self.git("clean", "-ffdx")
        given = {"GITHUB_SHA" if self.github else "CI_COMMIT_SHA": self.git("rev-parse", "HEAD")}

        def perform(script):
            return subprocess.run(
                ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script],
                cwd=self.folder,
                env={**self.env, **given, **variables},
                text=True,
                capture_output=True,
                timeout=300,
            )

        for script in self.scripts:
            if (done := perform(script)).returncode:
                break
        for script in self.history if "FLOPWATT_HISTORY" in variables else ():
            perform(script).check_returncode()
        assert done.returncode == status, done.stdout + done.stderr + self.summary.read_text()
        return self.summary.read_text() if self.github else done.stdout
