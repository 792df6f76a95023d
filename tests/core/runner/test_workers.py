import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from flopwatt.core.workers import worker as workers
from flopwatt.core.workers.log import WorkerLog
from flopwatt.core.workers.protocol import TEXT_LIMIT
from flopwatt.core.workers.worker import Worker, WorkerFailed
from flopwatt.schema.privacy import scrub
from support.shell import is_gone
from support.tasks import Execute

# The shell ends at once, which leaves an orphan in a session of its own and with no variables.
DETACH = """
import subprocess
line = ["/bin/sh", "-c", "sleep 600 >/dev/null & echo $!"]
answer = int(subprocess.check_output(line, start_new_session=True, env={}))
"""


@pytest.fixture
def worker():
    with Worker({"PYTHONPATH": str(Path(__file__).parents[2])}) as started:
        yield started


def failure_of(worker, code, timeout_s=60):
    with pytest.raises(WorkerFailed) as caught:
        worker.ask(Execute(code), timeout_s)
    return caught.value


def test_text_is_bounded_but_not_what_decides_the_work(worker):
    code = "t = 'a' + 'x' * 200_000 + 'z'; answer = {'notes': [{t: t}], 'params': {'p': t}}"
    answer = worker.ask(Execute(code), 60)
    ((name, note),) = answer["notes"][0].items()
    assert name == note and len(note) == TEXT_LIMIT
    assert note.startswith("ax") and " [...] " in note and note.endswith("xz")
    assert len(answer["params"]["p"]) == 200_002
    assert worker.ask(Execute(r"answer = ['a\udcff']"), 60) == ["a?"]
    reason = failure_of(worker, "raise ValueError('x' * 200_000)").reason
    assert reason.startswith("ValueError: x") and len(reason) == TEXT_LIMIT


def test_an_answer_over_the_limit_is_an_error(monkeypatch, request):
    monkeypatch.setattr(workers, "LINE_LIMIT_BYTES", 1000)
    failure = failure_of(request.getfixturevalue("worker"), "answer = [1] * 1000")
    assert failure.status == "error" and "limit of 1,000 bytes" in failure.reason


def test_a_long_word_is_scrubbed(monkeypatch):
    """A quadratic pattern would take hours."""
    monkeypatch.setenv("LOGNAME", "ada")
    word = "x" * 2_000_000
    assert scrub(f"{word} ada ada/b c:\\ada") == f"{word} ada $USER/b c:\\$USER"


@pytest.mark.parametrize("size", [1, 7, 8192])
def test_a_crash_is_explained_by_the_line_before_the_fault_report(size):
    printed = b"a\nbad kernel\nFatal Python error: Aborted\n\nExtension modules: " + b"np, " * 5000
    log = WorkerLog()
    for start in range(0, len(printed), size):
        log.add(printed[start : start + size])
    assert log.last_line == "bad kernel"


def test_a_real_crash_with_a_long_report_keeps_its_cause(worker):
    code = """
import os, threading, time
for _ in range(60):
    threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
os.write(2, b"bad kernel\\n")
os.abort()
"""
    failure = failure_of(worker, code)
    assert "Fatal Python error" not in str(failure)
    assert failure.reason.endswith("signal 6 (Aborted); it last printed: bad kernel")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to a keeper")
@pytest.mark.parametrize("end", [None, "import time; time.sleep(600)", "import os; os._exit(3)"])
def test_a_detached_process_ends_with_its_worker_and_no_other_does(worker, end):
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as bystander:
        try:
            detached = psutil.Process(worker.ask(Execute(DETACH), 60))
            assert not is_gone(detached)
            if end:
                failure_of(worker, end, 0.2)
            worker.close()
            assert is_gone(detached)
            assert bystander.poll() is None
        finally:
            bystander.kill()
