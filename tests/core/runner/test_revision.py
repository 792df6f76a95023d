"""What a run records of its repository."""

import os
import subprocess
from datetime import UTC, datetime

import pytest

from flopwatt.core.runner.revision import describe_git
from flopwatt.schema.run import Git


@pytest.fixture
def env(tmp_path):
    return {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(tmp_path.parent)}


@pytest.fixture
def git(tmp_path, env):
    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip()

    env["GIT_COMMITTER_DATE"] = "2026-01-02T03:00:00+01:00"
    git("init", "-b", "main")
    (tmp_path / "a").write_text("1")
    git("add", "a")
    git("commit", "-m", "First")
    return git


def test_there_is_no_record_without_a_repository_or_git(tmp_path, env):
    assert describe_git(tmp_path, env) is None
    assert describe_git(tmp_path, {"PATH": str(tmp_path)}) is None


def test_only_tracked_changes_make_a_tree_dirty(tmp_path, env, git):
    commit = git("rev-parse", "HEAD")
    (tmp_path / "run.json").write_text("{}")
    made = datetime(2026, 1, 2, 2, tzinfo=UTC)
    clean = Git(commit=commit, branch="main", dirty=False, committed=made)
    assert describe_git(tmp_path, env) == clean
    (tmp_path / "a").write_text("22")
    assert describe_git(tmp_path, env).dirty


@pytest.mark.parametrize(
    ("variables", "branch"),
    [
        ("", None),
        ("GITHUB_SHA=@ GITHUB_REF=refs/heads/a/b", "a/b"),
        ("GITHUB_SHA=0 GITHUB_REF=refs/heads/main", None),
        ("GITHUB_SHA=@ GITHUB_REF=refs/tags/v1 GITHUB_HEAD_REF= GITHUB_BASE_REF=", None),
        ("GITHUB_SHA=@ GITHUB_HEAD_REF=topic GITHUB_BASE_REF=main", "topic"),
        ("GITHUB_SHA=@ GITHUB_HEAD_REF=main GITHUB_BASE_REF=main", None),
        ("CI_COMMIT_SHA=@ CI_COMMIT_BRANCH=main", "main"),
        ("CI_COMMIT_SHA=@ CI_MERGE_REQUEST_SOURCE_BRANCH_NAME=topic", "topic"),
    ],
)
def test_a_detached_head_takes_its_branch_from_ci(tmp_path, env, git, variables, branch):
    git("switch", "--detach")
    env.update(pair.split("=") for pair in variables.replace("@", git("rev-parse", "HEAD")).split())
    assert describe_git(tmp_path, env).branch == branch
