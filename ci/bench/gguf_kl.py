"""The KL of `.gguf` variants in flopwatt, beside llama-perplexity's on the same positions."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
from llm import MODEL
from pairs import report

from flopwatt.core.plan.cases import expand
from flopwatt.forms.llm.records import step_of
from flopwatt.forms.llm.text import CHUNK
from flopwatt.schema.files import read_run
from flopwatt.schema.run import Selection

GOAL = 0.15
# llama-perplexity prints six decimals, and rounds its base to 16 bits without normalising it again.
SMALLEST_PRINTED = 1e-4
# As flopwatt's reference is computed.
EXACT = ("-ctk", "f32", "-ctv", "f32", "-fa", "off")


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr.strip()[-2000:]}")
    return done.stdout + done.stderr


def our_kls(asked: argparse.Namespace, run: Path) -> list[float]:
    variants = [word for file in asked.variants for word in ("--variant", file)]
    flags = f"--backend llamacpp --device cpu -p phase=decode --rounds 1 --threads {asked.threads}"
    command = sys.executable, "-m", "flopwatt", "run", asked.original, *variants, *flags.split()
    output_of(*command, "-o", run)
    kls = {r.workload: r.fidelity.kl for r in read_run(run).results if r.fidelity}
    return [kls[Path(file).name] for file in asked.variants]


def perplexity(asked: argparse.Namespace, file: str, saved: Path, *more: str) -> str:
    text = files("flopwatt.forms.llm") / "text.txt"
    flags = f"-c {CHUNK} -b {CHUNK} --chunks 2 -t {asked.threads} -ngl 0 --no-op-offload".split()
    return output_of(
        asked.program, "-m", file, "-f", text, *flags, "--kl-divergence-base", saved, *more
    )


def printed_kl(asked: argparse.Namespace, file: str, base: Path, *more: str) -> float:
    printed = perplexity(asked, file, base, "--kl-divergence", *more)
    return float(re.findall(r"Mean +KLD: +(\S+)", printed)[0])


def read_saved(file: Path) -> tuple[np.ndarray, np.ndarray]:
    """The tokens of each chunk, and the logarithm of each chance. NaN where that was cut off."""
    data = file.read_bytes()
    length, vocabulary, chunks = np.frombuffer(data, np.int32, 3, len("_logits_"))
    tokens = np.frombuffer(data, np.int32, length * chunks, 20).reshape(chunks, length)
    rows = np.frombuffer(data, np.uint16, offset=20 + tokens.nbytes)
    rows = rows.reshape(-1, 4 + vocabulary + vocabulary % 2)
    scale, least = rows[:, :4].copy().view(np.float32).astype(float).T[:, :, None]
    steps = rows[:, 4 : 4 + vocabulary]
    return tokens, np.where(steps > 0, least + scale * steps, np.nan)


def saved_kl(base: Path, other: Path) -> float:
    """From the chances that llama-perplexity saved of both. Normalised, they have no floor."""
    p, q = read_saved(base)[1], read_saved(other)[1]
    cut = np.isnan(p + q)
    p, q = (np.where(cut, -100, each) for each in (p, q))
    p, q = (each - np.log(np.exp(each).sum(axis=1, keepdims=True)) for each in (p, q))
    return float((np.exp(p) * (p - q)).sum(axis=1).mean())


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", help="the original as an F32 .gguf")
    parser.add_argument("variants", nargs="+")
    parser.add_argument("--original", default=MODEL, help="what flopwatt compares them with")
    parser.add_argument("--program", default=shutil.which("llama-perplexity"))
    parser.add_argument("--threads", type=int, default=1)
    asked = parser.parse_args()
    if asked.program is None:
        return "Put llama-perplexity on PATH, or name it with --program."
    with tempfile.TemporaryDirectory() as name:
        base, other, run = (Path(name, file) for file in ("base", "other", "run.json"))
        perplexity(asked, asked.base, base, *EXACT)
        chunks = step_of(expand(Selection(what=asked.original)).cases[0]).text.chunks
        # It saves a chunk's first token as the text has it, and runs the starting token there.
        if not np.array_equal(read_saved(base)[0][:, 1:], np.array(chunks)[:, 1:]):
            return "llama-perplexity and flopwatt cut the text into different tokens."
        floor = printed_kl(asked, asked.base, base, *EXACT)
        met = []
        for file, ours in zip(asked.variants, our_kls(asked, run), strict=True):
            theirs = printed_kl(asked, file, base)
            note = f"flopwatt {ours:.3g}, llama-perplexity prints {theirs:.6f}"
            if theirs < SMALLEST_PRINTED:
                perplexity(asked, file, other)
                theirs = saved_kl(base, other)
                note += f", and {floor:.6f} for the base; its saved chances give {theirs:.3g}"
            met.append(report(f"KL of {Path(file).name}, gap", abs(ours / theirs - 1), GOAL, note))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
