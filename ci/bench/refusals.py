"""How long it takes to refuse an input that is past a limit, and how much memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from pairs import report

RUN = Path(__file__).parents[2] / "examples/advise/run.json"
DEEP = "[" * 100_000
# Each must print "the limit". `flopwatt` is a function of the shell.
COMMANDS = (
    "flopwatt show /dev/zero",
    "yes '{' | flopwatt show /dev/stdin",
    "flopwatt show large.json",
    "flopwatt show deep.json",
    "flopwatt publish /dev/zero store",
    "flopwatt outliers fleet",
    "flopwatt run rows.csv",
    "flopwatt run full.csv",
    "flopwatt run zero.csv",
    "flopwatt run key.toml",
    "flopwatt run deep.toml",
    "flopwatt run cases.toml",
    "flopwatt run list.toml",
    "flopwatt run zero.toml",
    "flopwatt advise run.json --workload gemm --rate 1 --p99 1s --costs key.toml",
    "flopwatt advise run.json --workload gemm --rate 1 --p99 1s --costs /dev/zero",
    "FLOPWATT_CATALOGUE=key.toml flopwatt run gemm",
    "FLOPWATT_CATALOGUE=/dev/zero flopwatt run gemm",
)


def write_inputs(folder: Path) -> None:
    # Written in pieces, since a child's peak memory starts at this process's own.
    def write(name: str, start: str, pieces: Iterable[str] = ()) -> None:
        with (folder / name).open("w") as file:
            file.write(start)
            file.writelines(pieces)

    (folder / "fleet").mkdir()
    for name in ("zero.csv", "zero.toml", "fleet/fleet.ledger"):
        (folder / name).symlink_to("/dev/zero")
    for name in ("run.json", "fleet/run.json", "large.json"):
        write(name, RUN.read_text())
    os.truncate(folder / "large.json", 2**30)
    write("deep.json", '{"schema_version": 1, "x": ' + DEEP)
    write("rows.csv", "M,N,K\n", (f"{m},8,8\n" for m in range(1, 150_001)))
    write("full.csv", "M,N,K\n", (f"{m},8,8\n" for m in range(1, 1_400_000)))
    write("key.toml", "a." * 100_000 + "a = 1\n")
    write("deep.toml", "a = " + DEEP)
    write("cases.toml", "", ('[[case]]\nworkload = "gemm"\n' for _ in range(150_000)))
    write("list.toml", "m = [", (f"{m}," for m in range(2_000_000)))


def refusal(command: str, folder: str) -> list[bool]:
    script = f'flopwatt() {{ "$0" -m flopwatt "$@"; }}; {command}'
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen(
            ["bash", "-c", script, sys.executable], cwd=folder, stdout=output, stderr=output
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        said = " ".join(output.read().decode().split())
    if "the limit" not in said or "Traceback" in said:
        sys.exit(f"`{command}` named no limit: {said[-500:]}")
    # Linux counts kilobytes, and macOS bytes. This is the peak of the largest process.
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    name = command.replace("flopwatt ", "")
    return [report(f"{name}, seconds", seconds, 2), report(f"{name}, MB", megabytes, 300)]


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        goals = [met for command in COMMANDS for met in refusal(command, folder)]
    return all(goals)


if __name__ == "__main__":
    sys.exit(not main())
