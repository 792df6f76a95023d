"""A file's timed call, and its run on the reference kernels."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from ai_edge_litert.interpreter import OpResolverType

from flopwatt import ModelJob, PlainRun, Prepared, Ran, Unsupported
from flopwatt.backends.litert import delegates
from flopwatt.backends.litert.readback import read_back
from flopwatt.backends.litert.scales import Array
from flopwatt.backends.litert.session import Session, reason_of, refusals

XNNPACK = "xnnpack"
_KERNELS = {"on": OpResolverType.BUILTIN, "off": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}
_REFERENCES = {
    "LiteRT's reference kernels": OpResolverType.BUILTIN_REF,
    # The reference kernels lack the newest versions of some ops.
    "LiteRT's built-in kernels, without XNNPACK": _KERNELS["off"],
}
_NEEDS_DELEGATE = ": name its delegate with --option litert.delegate={library}"
_NOT_TAKEN = ", and the delegate did not take it"


def prepare(job: ModelJob) -> Prepared:
    return _call(job, overwritten=[])


def _call(job: ModelJob, overwritten: list[int]) -> Prepared:
    """`overwritten` lists the inputs that a call destroys. The first call shows which they are."""
    options = dict(job.options)
    kernels = _KERNELS[options.pop(XNNPACK, "on")]
    library = options.pop(delegates.DELEGATE, None)
    shares_work = options.pop(delegates.CPU_OPS, None) == "allow"
    delegate = None if library is None else delegates.load(library, options)
    inputs = list(job.inputs.values())
    with refusals(_NOT_TAKEN if delegate else _NEEDS_DELEGATE):
        session = Session(job.file, kernels, job.threads, copy=job.cold)
        session.allocate(inputs, delegate)
    stated = zip(session.inputs, inputs, strict=True)
    resized = {t["index"]: list(x.shape) for t, x in stated if tuple(t["shape"]) != x.shape}
    native, recurrent = session.native, session.recurrent
    invoke = native.Invoke
    held: dict[int, Array] = {}

    def feed() -> None:
        held.update(session.as_stored(inputs))
        session.write(held)

    def run() -> None:
        for index in overwritten:
            native.SetTensor(index, held[index])
        if recurrent:
            native.ResetVariableTensors()
        invoke()

    def serve() -> list[Array]:
        session.write(held)
        run()
        return session.read()

    def inspect() -> Ran:
        changed = (i for i in held if native.GetTensor(i).tobytes() != held[i].tobytes())
        overwritten[:] = {*overwritten, *changed}
        return read_back(session, job, library, shares_work=shares_work, copies=bool(overwritten))

    feed()
    return Prepared(
        run=run,
        fetch=lambda _: session.as_meant(session.read()),
        inspect=inspect,
        feed=feed,
        replicate=lambda: _call(job, overwritten),
        serve=serve if job.serve and delegate else None,
        decode=session.as_meant if job.serve and delegate else None,
        snippet=tuple(_snippet(job, kernels, library, options, resized)),
    )


def _snippet(
    job: ModelJob,
    kernels: OpResolverType,
    library: str | None,
    options: Mapping[str, str],
    resized: Mapping[int, list[int]],
) -> Iterator[str]:
    """The same interpreter, as lines that a user can paste."""
    yield "from ai_edge_litert import interpreter as litert"
    yield "interpreter = litert.Interpreter("
    yield f"    path, num_threads={job.threads},"
    yield f"    experimental_op_resolver_type=litert.OpResolverType.{kernels.name},"
    if library is not None:
        given = f"{delegates.located(library)!r}, {dict(options)!r}"
        yield f"    experimental_delegates=[litert.load_delegate({given})],"
    yield ")"
    for index, shape in resized.items():
        yield f"interpreter.resize_tensor_input({index}, {shape})"
    yield "interpreter.allocate_tensors()"


def load_plainly(file: Path, threads: int) -> PlainRun:
    opened = []
    for label, kernels in _REFERENCES.items():
        try:
            session = _opened(file, kernels, threads)
            opened.append(PlainRun(label, partial(_run, session)))
            # A kernel may refuse a type, as the reference does blockwise int4.
            with refusals():
                session.native.AllocateTensors()
            return opened[-1]
        except Unsupported as error:
            refusal = error
    if not opened:
        raise refusal
    # The fault may lie in the file's shapes, which the inputs will replace.
    return opened[0]


def tensor_shapes(file: Path, inputs: Mapping[str, Array]) -> dict[int, tuple[int, ...]]:
    # Some shapes are known only after a run, and XNNPACK would keep its inner tensors to itself.
    session = _opened(file, _KERNELS["off"], threads=1)
    try:
        _run(session, inputs)
    except ValueError:
        # Only XNNPACK computes in fp16. If it fails too, the inputs are at fault.
        _run(_opened(file, _KERNELS["on"], threads=1), inputs)
        return {}
    tensors = session.interpreter.get_tensor_details()
    return {tensor["index"]: tuple(tensor["shape"].tolist()) for tensor in tensors}


def _opened(file: Path, kernels: OpResolverType, threads: int) -> Session:
    with refusals():
        session = Session(file, kernels, threads, copy=False)
        session.check_kernels()
    return session


def _run(session: Session, named: Mapping[str, Array]) -> list[Array]:
    inputs = list(named.values())
    try:
        session.allocate(inputs)
        session.native.ResetVariableTensors()
        session.write(session.as_stored(inputs))
        session.native.Invoke()
    except RuntimeError as error:
        raise ValueError(reason_of(error)) from error
    return session.as_meant(session.read())
