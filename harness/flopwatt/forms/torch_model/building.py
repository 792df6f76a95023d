"""Builds a source's model, and finds its facts. Importing this loads torch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from flopwatt.backends.torch.modules import batching, programs
from flopwatt.backends.torch.modules.model import Model, NotAModel, as_arrays, digest_of, model_from
from flopwatt.core.plan.workloads import place_in
from flopwatt.forms.torch_model import sizing
from flopwatt.forms.torch_model.records import Facts, ModuleCase
from flopwatt.forms.torch_model.source import BATCH, Source
from flopwatt.graph.data import Array
from flopwatt.models import samples
from flopwatt.models.arrays import repeated
from flopwatt.models.dimensions import spelled
from flopwatt.models.inputs import by_input
from flopwatt.schema.errors import UserError, describe_error
from flopwatt.schema.result import Param, Work

_DYNAMIC = (
    "Export it with that axis free, from examples where it is at least 2: "
    "`torch.export.export(model, inputs, dynamic_shapes=({{{axis}: torch.export.Dim.DYNAMIC}},))`."
)


def build_model(source: Source, values: Mapping[str, Param]) -> Model:
    with _blaming(source, f"Cannot build {source.name}", "Correct it, or install what it needs."):
        try:
            return model_from(partial(source.build, values))
        except NotAModel as fault:
            raise UserError(
                f"{source.name} gives no model: {fault}.",
                "Return an `nn.Module` and its example inputs: a tuple, a dict or one tensor.",
            ) from None


def model_for(case: ModuleCase) -> Model:
    """The model that the planner saw."""
    model, facts = build_model(case.source, case.values), case.facts
    if facts.weights_digest not in (None, _weights_digest(case.source, model)):
        raise UserError(
            f"{case.source.name} gives other weights each time that it is called.",
            "Load them from a file, or seed the generator that makes them.",
        )
    if facts.freed is not None:
        batching.free_batch(model, facts.freed)
    return model


def describe(
    source: Source, values: Mapping[str, Param], wishes: sizing.Wishes
) -> tuple[Facts, dict[str, Array]]:
    """With the timed inputs. Raises `UserError` if the model cannot run on those."""
    from flopwatt.backends.torch.modules.counting import count

    model = build_model(source, values)
    weights_digest = _weights_digest(source, model)
    examples, is_program = as_arrays(model.examples), model.ranges is not None
    inputs, names = sizing.timed(source.name, examples, wishes), sizing.batched(examples)
    shapes = {name: array.shape for name, array in inputs.items()}
    freed = _fit(source.name, model, examples, inputs) if is_program else None
    listing = ", ".join(f"{name} of {spelled(shape)}" for name, shape in shapes.items())
    with _blaming(source, f"{source.name} fails on {listing}", "Give it inputs that it takes."):
        counts = count(model, inputs)
    if counts.changed:
        raise UserError(
            f"{source.name} overwrites its input {counts.changed[0]}, so no two calls are alike.",
            "Start `forward` with a `.clone()` of it, or drop the first op's `inplace=True`.",
        )
    if not counts.outputs:
        raise UserError(
            f"{source.name} returns no tensor, so there is nothing to check.",
            "Return tensors: alone, or in a tuple, a list, a dict or a dataclass.",
        )
    batch = shapes[names[0]][0] if names else None
    if not any(shape[:1] == (batch,) for shape in counts.outputs.values()):
        if wishes.batch and BATCH not in map(str.lower, values):
            raise UserError(
                f"{source.name} has no batch to set: no output's first axis follows the inputs'.",
                "Leave batch out, or give a `@flopwatt.model` function a parameter of that name.",
            )
        batch, names = None, []
    batch = next((int(v) for name, v in values.items() if name.lower() == BATCH), batch)
    names = [name for name in names if shapes[name][0] == batch]
    axes = {n: {a: f"{n}_{a}" for a in free} for n, free in model.free_axes.items()} | source.axes
    for name in names:
        if freed or not is_program or 0 in axes[name]:
            axes[name] = {**axes.get(name, {}), 0: BATCH}
    source_bytes = model.weight_bytes + sum(x.nbytes for x in model.tensors(inputs))
    given = by_input(wishes.arrays, list(inputs))
    chosen = {n: x for n, x in inputs.items() if n in given or n.lower() in wishes.numbers}
    facts = Facts(
        own=model.precision,
        inputs=shapes,
        reshaped={
            name: shape
            for name, shape in shapes.items()
            if shape[name in names :] != examples[name].shape[name in names :]
        },
        outputs=tuple(counts.outputs),
        batch=batch,
        axes=axes,
        freed=freed,
        work=Work(
            flops=counts.flops,
            bytes=source_bytes + counts.output_bytes - counts.unread_bytes,
            items=batch or 1,
            parameters=sum(weight.numel() for weight in model.module.parameters()),
        ),
        source_bytes=source_bytes,
        # A residual connection keeps about as much again alive.
        memory_bytes=source_bytes + counts.output_bytes + 2 * counts.step_bytes,
        may_vary=counts.may_vary,
        given_digest=samples.digest_of(chosen),
        weights_digest=weights_digest,
    )
    return facts, inputs


def _fit(
    name: str, model: Model, examples: Mapping[str, Array], inputs: Mapping[str, Array]
) -> str | None:
    """Make a program take those inputs. If its batch had to be freed, the input that has it."""
    shapes, names = {n: x.shape for n, x in inputs.items()}, sizing.batched(examples)
    if (misfit := programs.misfit(model, shapes)) is None:
        return None
    # With the examples' batch, what else is wrong?
    rest = shapes | {n: (len(examples[n]), *shapes[n][1:]) for n in names}
    fixed = names and 0 not in model.free_axes[names[0]]
    if other := programs.misfit(model, rest) if fixed else misfit:
        raise UserError(
            f"{name} was exported for other sizes: axis {other.axis} of {other.name} {other.rule}.",
            _DYNAMIC.format(axis=other.axis),
        )
    original = model.copy()
    batching.free_batch(model, names[0])
    like = {n: repeated(x, rest[n]) for n, x in inputs.items()}
    if why := batching.disproof(original, model, like, names):
        raise UserError(
            f"{name} was exported for a batch of {len(examples[names[0]])}, "
            f"and cannot be shown to hold for another: {why}.",
            _DYNAMIC.format(axis=0),
        )
    return names[0]


def _weights_digest(source: Source, model: Model) -> str | None:
    return None if source.digest else digest_of(model.weights)


@contextmanager
def _blaming(source: Source, what: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        place = place_in(error, source.location) if source.location.endswith(".py") else ""
        raise UserError(f"{what}{place}: {describe_error(error)[:400]}.", remedy) from None
