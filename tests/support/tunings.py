"""Runs of `tune`, made from given figures."""

from msgspec.structs import replace

from flopwatt.schema.result import Work
from flopwatt.schema.run import Selection, Settings
from flopwatt.schema.tune import Figures, Gain, Setting, Snippet, Trial, Tuning
from support.records import bare, run_of, timed


def trial(ms, threads=2, batch=1, instances=1, backend="onnxruntime", **given):
    """A setting's result. `given` has fields of its figures, its trial or the result itself."""

    def taken(record):
        return {name: given.pop(name) for name in record.__struct_fields__ if name in given}

    options, precision = given.pop("options", {}), given.pop("precision", "fp32")
    case = f"net.onnx(batch={batch})/{precision}"
    counts = {"threads": threads, "batch": batch, "instances": instances}
    setting = Setting(
        backend=backend, device="cpu", precision=precision, options=options, case=case, **counts
    )
    fields = {
        "kind": "tune",
        "case": case,
        "workload": "net.onnx",
        "precision": precision,
        "params": {"batch": batch},
        "batch": batch,
        "work": Work(items=batch),
        "options": options | {"threads": str(threads), "instances": str(instances)},
    }
    if ms is None:
        return bare(backend, tune=Trial(setting=setting), **fields | given)
    rate = 1000 * batch * instances / ms
    figures = Figures(latency_s=ms / 1000, items_per_s=rate, **taken(Figures))
    tune = Trial(setting=setting, figures=figures, **taken(Trial))
    return timed(backend, ms / 1000, tune=tune, **fields | given)


def tune_run(*results, best=0, defaults=None, tied=(), nearest=None, selection=None, **tuning):
    """`best`, `defaults`, `tied` and `nearest` are indexes of results."""

    def setting(index):
        return None if index is None else results[index].tune.setting

    tuning = {"objective": "throughput", "budget_s": 120, "spent_s": 111, "settings": 96} | tuning
    chosen = {"defaults": setting(defaults), "nearest": setting(nearest)}
    return run_of(
        *results,
        suite="net.onnx",
        settings=Settings(selection=selection or Selection(what="net.onnx")),
        best=setting(best),
        tuning=Tuning(tied=tuple(map(setting, tied)), **chosen, **tuning),
    )


def metered(result, watts):
    figures = result.tune.figures
    figures = replace(figures, watts=watts, joules_per_item=watts / figures.items_per_s)
    energy = replace(result.energy, scope="package", watts=watts, reason=None)
    return replace(result, energy=energy, tune=replace(result.tune, figures=figures))


def searched(watts=None):
    """Three finalists, 24 rough trials and three settings that failed."""
    snippet = Snippet(code=("open(path)",), cores=((0,), (1,)), file="net.onnx")
    results = [
        trial(40, 1, 4, 2, finalist=True, snippet=snippet),
        trial(21, 1, 2, 2, finalist=True),
        trial(8, finalist=True),
        *(
            trial(slow * (3 + 11 * batch) / threads**0.7, threads, batch, backend=backend)
            for backend, slow in (("openvino", 1.1), ("torch", 1.5), ("jax", 1.9))
            for threads in (1, 2)
            for batch in (1, 2, 4, 8)
        ),
    ]
    if watts:
        used = (result.tune.setting for result in results)
        results = [
            metered(result, watts * (1 + own.threads * own.instances))
            for result, own in zip(results, used, strict=True)
        ]
    results += [trial(None, batch=b, status="out_of_memory", reason="no room") for b in (64, 128)]
    results += [trial(None, precision="fp16", status="wrong", reason="error 0.3")]
    return tune_run(*results, defaults=2, tied=[1], gain=Gain(ratio=1.6, low=1.4, high=1.8))
