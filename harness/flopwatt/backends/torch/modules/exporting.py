"""From a module to an exported program, and from that to an ONNX file."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim, ExportedProgram

from flopwatt.backends.base import Unsupported
from flopwatt.backends.errors import first_line
from flopwatt.backends.torch.modules.model import OUTPUT, Model, digest_of
from flopwatt.graph.data import Array

# By input and axis, the name of each size that may vary.
Axes = Mapping[str, Mapping[int, str]]

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_MISSING_OP = re.compile(r"No ONNX function found for <?\w*\(?(?:op=')?([\w.:]+)")
# One file is easier to ship, but holds at most 2 GiB.
_MOST_INLINE_BYTES = 1.5e9


class _Flat(nn.Module):
    """Tensors in and tensors out, so that no class of the user's has to be exported."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self._call = model.module, model.__call__
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._call(inputs).values())


def export(model: Model, inputs: Mapping[str, Array], axes: Axes) -> ExportedProgram:
    """A size in `axes` is left free if the model's code allows that. Raises `Unsupported`."""
    free = tuple(dict.fromkeys(axes.get(name, ()), Dim.AUTO) for name in model.examples)
    with _refusing("torch.export"), torch.no_grad():
        return torch.export.export(
            _Flat(model), tuple(model.tensors(inputs)), dynamic_shapes=(free,), strict=False
        )


def export_as_called(model: Model, inputs: Mapping[str, Array]) -> ExportedProgram:
    """For those shapes, with the module's own arguments. Raises `Unsupported`.

    It returns one tensor, or else a dict by the outputs' names, which loads without the user's
    classes. It takes over the module.
    """

    def by_name(result: object) -> object:
        outputs = model.named(result)
        return outputs.get(OUTPUT, outputs) if len(outputs) == 1 else outputs

    module = model.module
    if isinstance(module, torch.fx.GraphModule):
        # The exporter reads such a module's graph, and runs none of its hooks.
        output = module.graph.output_node()
        with module.graph.inserting_before(output):
            output.args = (module.graph.call_function(by_name, output.args),)
    else:
        module.register_forward_hook(lambda _module, _args, result: by_name(result))
    args, kwargs = model.arguments(model.tensors(inputs))
    with _refusing("torch.export"), torch.no_grad():
        return torch.export.export(module, tuple(args), dict(kwargs), strict=False)


def program_digest(program: ExportedProgram) -> str:
    graphs = [m.code for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule)]
    inputs = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    types = [(x.dtype, x.shape) for x in inputs if isinstance(x, torch.Tensor)]
    weights = [*program.state_dict.values(), *program.constants.values()]
    recipe = graphs, types, digest_of([w for w in weights if isinstance(w, torch.Tensor)])
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]


def write_program(program: ExportedProgram, file: Path) -> None:
    with _refusing("torch.export.save"):
        torch.export.save(program, file)


def write_onnx(
    program: ExportedProgram, file: Path, inputs: list[str], outputs: list[str], axes: Axes
) -> None:
    """Raises `Unsupported`."""
    size = sum(weight.numel() * weight.element_size() for weight in program.state_dict.values())
    with _refusing("the export to ONNX"):
        exported = torch.onnx.export(
            program,
            input_names=inputs,
            output_names=[f"{name}_out" if name in inputs else name for name in outputs],
            dynamic_shapes=(tuple(dict(axes.get(name, {})) for name in inputs),),
            verbose=False,
        )
    assert exported is not None
    # Each node carries its Python stack, with the paths of this machine.
    for node in exported.model.graph.all_nodes():
        node.metadata_props.clear()
    exported.save(file, external_data=size > _MOST_INLINE_BYTES)


@contextmanager
def _refusing(step: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise Unsupported(f"{step} failed: {_reason(error)}") from error


def _reason(error: BaseException) -> str:
    """The first cause, and the op. The errors around it give only the exporter's step."""
    node = ""
    while error.__cause__ is not None:
        if found := re.search(r"target=torch\.ops\.([\w.]+)", first_line(Exception(error))):
            node = f", in {found[1]}"
        error = error.__cause__
    reason = _COLOUR.sub("", first_line(Exception(error)))
    if missing := _MISSING_OP.search(reason):
        return f"ONNX has no translation of {missing[1]}"
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        caused = re.search(r"Caused by: \((.*)\)", str(error))
        return "the code branches on a tensor's values" + (f", at {caused[1]}" if caused else "")
    return (reason.partition(". ")[0].rstrip(".")[:300] or type(error).__name__) + node
