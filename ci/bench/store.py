"""`ls` of 10,000 runs, and what a baseline costs in downloads, on a MinIO server on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import patch

from pairs import report

from flopwatt.schema.files import encode_run
from flopwatt.schema.result import Result
from flopwatt.schema.run import Machine, Run
from flopwatt.series.baselines import BASE_RUNS, choose
from flopwatt.series.candidates import InStore
from flopwatt.store.bucket import Access, Bucket, open_store
from flopwatt.store.keys import key_of
from flopwatt.store.listing import open_run_store

RUNS, MACHINES = 10_000, 4
STORE = "s3://bench/team"
# Of each machine's runs, one in so many is a nightly one.
NIGHTLY_EVERY = 4
RESULT = Result(case="a", workload="a", precision="fp32", backend="b", device="cpu", status="ok")


def run_number(number: int) -> Run:
    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=number)
    return Run(
        id=f"{started:%Y%m%dT%H%M%SZ}-{number:08x}",
        started=started,
        complete=True,
        suite="quick",
        tags={"job": "trial" if number // MACHINES % NIGHTLY_EVERY else "nightly"},
        machine=Machine(host="node", hardware=f"epyc-{number % MACHINES}"),
        results=(RESULT,),
    )


@contextmanager
def minio(program: str, home: Path) -> Iterator[dict[str, str]]:
    """Gives the only variables that a client needs."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    (home / "data/bench").mkdir(parents=True)
    key, secret = "benchkey", "benchsecret"
    common = {"PATH": os.environ["PATH"], "HOME": str(home)}
    variables = {**common, "MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret}
    variables |= {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
    command = [program, "server", "--address", f"127.0.0.1:{port}", str(home / "data")]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, env=variables, stdout=quiet, stderr=quiet) as server:
        try:
            deadline = time.monotonic() + 60
            while not is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit("MinIO did not start.")
                time.sleep(0.1)
            yield {
                **common,
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
            }
        finally:
            server.kill()


def is_ready(port: int) -> bool:
    with suppress(OSError):
        connection = HTTPConnection("127.0.0.1", port, timeout=5)
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    return False


def ls_seconds() -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        command = [sys.executable, "-m", "flopwatt", "ls", STORE]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        times.append(time.perf_counter() - start)
        if done.stdout.count(STORE) != RUNS:
            sys.exit(f"ls did not list every run: {done.stderr}")
    return sorted(times)[1]


def downloads(tags: dict[str, str]) -> int:
    with patch.object(Bucket, "get", autospec=True, side_effect=Bucket.get) as get:
        new = run_number(RUNS)
        baseline = choose(InStore(open_run_store(STORE, Access()), new), new, tags, BASE_RUNS)
    if len(baseline.runs) != BASE_RUNS:
        sys.exit("No full baseline was found.")
    return len(get.call_args_list)


def main() -> bool:
    program = shutil.which("minio")
    if program is None:
        print("not run: the store's goals need `minio` on PATH (conda-forge's minio-server)")
        return True
    with (
        tempfile.TemporaryDirectory() as home,
        minio(program, Path(home)) as variables,
        patch.dict(os.environ, variables, clear=True),
    ):
        bucket, runs = open_store(STORE), map(run_number, range(RUNS))
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda run: bucket.create(key_of(run), encode_run(run)), runs))
        among = f"of {RUNS // MACHINES} candidates"
        return all(
            [
                report(f"ls of {RUNS} runs, seconds", ls_seconds(), 3),
                report(f"downloads for a baseline of {BASE_RUNS}", downloads({}), BASE_RUNS, among),
                report(
                    f"the same, where 1 run in {NIGHTLY_EVERY} has the tag",
                    downloads({"job": "nightly"}),
                    BASE_RUNS * NIGHTLY_EVERY * 9 / 8,
                    among,
                ),
            ]
        )


if __name__ == "__main__":
    sys.exit(not main())
