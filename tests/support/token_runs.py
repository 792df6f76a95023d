"""Made-up runs of a language model, on a CPU of 20 GB/s and 100 GFLOP/s."""

from msgspec.structs import replace

from flopwatt.analysis.roofline import device_roofs, place
from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.result import Ran, Throughput, Work
from support.model_runs import version
from support.records import run_of
from support.roofs import COPY, CPU, LARGE

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
EXACT = Fidelity(kl=3e-9, top1=1.0, perplexity_ratio=1.0, samples=126, samples_digest="own")
LOSSY = replace(EXACT, kl=0.2404, top1=0.683, perplexity_ratio=1.3121)
_PARAMETERS = 125 * 10**6


def step(backend, precision, phase, seconds, size=128, batch=1, model=MODEL, ran=None, **fields):
    """`ran` has the fields of `Ran` that differ from the usual."""
    params = {"phase": phase, "prompt" if phase == "prefill" else "depth": size, "batch": batch}
    name = f"{model}({','.join(f'{key}={value}' for key, value in params.items())})"
    tokens, bits = batch * (size if phase == "prefill" else 1), 32 if precision == "fp32" else 5
    weights = fields.pop("weights", _PARAMETERS * bits // 8)
    how = {"precision": precision, "activations": "fp32", "cache": "fp32", "threads": 2}
    how |= {"bits_per_weight": bits, "group_size": 32 if bits == 5 else None, **(ran or {})}
    work = Work(
        flops=2 * _PARAMETERS * tokens,
        bytes=weights,
        items=tokens,
        unit="tokens",
        weight_bytes=weights,
        cache_bytes=46080 * size * batch,
    )
    own = {
        "case": f"{name}/{precision}",
        "params": params,
        "fingerprint": f"{name}-{precision}",
        "original": f"{name}/fp32",
        "original_fingerprint": f"{name}-fp32",
        "options": {"conversion": "weights"} if precision == "int4" else {},
        "ran": Ran(**how),
        "work": work,
        "throughput": Throughput(
            calls_per_s=1 / seconds, items_per_s=tokens / seconds, flops_per_s=work.flops / seconds
        ),
    }
    fidelity = EXACT if precision == "fp32" else LOSSY
    return version(backend, precision, seconds, fidelity, model=model, batch=batch, **own | fields)


def steps(**fields):
    """OpenVINO's int4 is the best at prefill, and ONNX Runtime's at decode."""
    return [
        step("torch", "fp32", "prefill", 0.64, **fields),
        step("onnxruntime", "int4", "prefill", 0.5, **fields),
        step("openvino", "int4", "prefill", 0.4, **fields),
        step("torch", "fp32", "decode", 0.04, **fields),
        step("onnxruntime", "int4", "decode", 0.01, **fields),
        step("openvino", "int4", "decode", 0.02, **fields),
    ]


def token_run(*results, probes=(COPY, LARGE), site=CPU, **fields):
    every = place([*results, *probes], [site] * (len(results) + len(probes)))
    run = run_of(*every[: len(results)], roof_results=tuple(probes), **fields)
    roofs = device_roofs(every, {each.identity: site for each in every}, run.machine)
    return replace(run, roofs=roofs)
