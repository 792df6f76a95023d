"""Runs flopwatt on the GPU as a user would, and keeps the file."""

import subprocess
import sys
from pathlib import Path

from flopwatt import Run, read_run

HERE = Path(__file__).parent
FOLDER = Path("results/check-gpu")


def run(name: str, what: str | Path, options: str = "", command: str = "run") -> Run:
    FOLDER.mkdir(parents=True, exist_ok=True)
    file = FOLDER / f"{name}.json"
    line = [sys.executable, "-m", "flopwatt", command, str(what), *options.split()]
    line += ["--device", "cuda", "--overwrite", "-o", str(file)]
    done = subprocess.run(line, capture_output=True, text=True, check=False)
    file.with_suffix(".txt").write_text(done.stderr + done.stdout)
    if done.returncode > 1 or "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return read_run(file)
