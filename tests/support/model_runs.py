"""Made-up runs of a user's model in several versions."""

from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.power import Energy
from flopwatt.schema.result import Latency, Ran, Round, Work
from flopwatt.schema.run import Machine
from support.records import bare, run_of

DYNAMIC = {"conversion": "dynamic"}


def fidelity(cosine, top1=None, digest="real", **fields):
    error = (2 * (1 - cosine)) ** 0.5
    figures = {"cosine": cosine, "relative_l2": error, "top1": top1}
    return Fidelity(**figures, samples=64, samples_digest=digest, **fields)


def version(backend, precision, seconds, cosine, *, model="net.onnx", file=None, batch=1, **fields):
    """A result of `model`, or of its variant `file`. `watts` gives it an energy."""
    name, watts = file or model, fields.pop("watts", None)
    times = [seconds * factor for factor in (0.99, 1, 1.01, 1, 1)]
    joules = watts and watts * seconds

    def energy(factor):
        if not watts:
            return None
        figures = {"joules_per_call": joules * factor, "low": joules * 0.98, "high": joules * 1.02}
        return Energy(**figures, watts=watts, idle_watts=1, source="s", scope="package")

    own = {
        "case": f"{name}(batch={batch})/{precision}",
        "workload": name,
        "params": {"batch": batch},
        "batch": batch,
        "precision": precision,
        "fingerprint": f"{name}-{batch}-{precision}",
        "original": f"{model}(batch={batch})/fp32",
        "original_fingerprint": f"{model}-{batch}-fp32",
        "options": DYNAMIC if precision == "int8" and not file else {},
        "fidelity": fidelity(cosine) if isinstance(cosine, float) else cosine,
        "relative_error": 3e-7,
        "ran": Ran(),
        "work": Work(items=batch, parameters=500 if file else 1000),
        "latency_s": Latency(median=seconds, low=seconds * 0.98, high=seconds * 1.02),
        "energy": energy(1),
        "rounds": tuple(
            Round(count=256, median_s=t, samples_s=(t,) * 256, energy=energy(t / seconds))
            for t in times
        ),
    }
    return bare(backend, **{**own, **fields})


def versions(scale=1.0, **fields):
    """The faster, the farther from the original. `small.onnx` is the user's own."""
    return [
        version("onnxruntime", "fp32", 0.010 * scale, 1.0, **fields),
        version("openvino", "fp32", 0.008 * scale, 1.0, **fields),
        version("onnxruntime", "int8", 0.004 * scale, 0.9991, **fields),
        version("openvino", "int8", 0.005 * scale, 0.9972, **fields),
        version("onnxruntime", "int8", 0.002 * scale, 0.91, file="small.onnx", **fields),
    ]


def run_on(host, *results, **fields):
    machine = Machine(host=host, hardware=f"{host}-cpu", cpu=host.upper())
    return run_of(*results, id=f"20261225T103000Z-{host}", machine=machine, **fields)
