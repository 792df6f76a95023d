"""Exported programs: reading a `.pt2` file, and calling one with nothing but its ops."""

import json
import logging
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.graph import CodeGen
from torch.utils import _pytree as pytree

from flopwatt.backends.errors import first_line
from flopwatt.backends.torch.modules.model import CPU, OUTPUT, Model, ready, tensors_in
from flopwatt.schema.errors import UserError

_AGAIN = "Save it again with `torch.export.save(torch.export.export(model.eval(), inputs), FILE)`"
# The name of each container type in a program's JSON, whose own text is JSON again.
_CONTAINER = re.compile(r'\\"type\\": \\"([\w.<>]+)\\"')


class Misfit(NamedTuple):
    name: str
    axis: int
    # What holds of that axis of that input.
    rule: str


def read(file: Path) -> ExportedProgram:
    _stand_in_for_containers(file)
    # torch logs the cause, and raises an error that only points to the log.
    causes: list[Any] = []
    logger = logging.getLogger("torch.export")

    def note(record: logging.LogRecord) -> bool:
        causes.extend(record.exc_info[1:2] if record.exc_info else ())
        return False

    logger.addFilter(note)
    try:
        # As a stream, since torch refuses a name that does not end in lower-case `.pt2`.
        with file.open("rb") as stream:
            return torch.export.load(stream)
    except MemoryError:
        raise
    except Exception as error:
        cause = causes[0] if causes else error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = first_line(cause).partition(". ")[0].rstrip(".")[:300] or type(cause).__name__
        raise UserError(
            f"torch {torch.__version__} cannot load {file.name}: {reason}.",
            f"{_AGAIN}, from the CPU and with this torch. If it has custom ops, build the model "
            "in a `@flopwatt.model` function, whose file can import them.",
        ) from None
    finally:
        logger.removeFilter(note)


def as_model(program: ExportedProgram) -> Model:
    """Its module takes and gives plain tuples of tensors, and checks nothing on a call."""
    unlifted = program.module(check_guards=False)
    graph = unlifted.graph
    graph.set_codegen(CodeGen())
    examples, free_axes = {}, {}
    for node, example in zip(graph.find_nodes(op="placeholder"), _examples(program), strict=True):
        if isinstance(example, torch.Tensor):
            examples[str(node.target)] = example.detach().cpu()
            sizes = enumerate(node.meta["val"].shape)
            free_axes[str(node.target)] = [a for a, size in sizes if not isinstance(size, int)]
        else:
            node.replace_all_uses_with(example, propagate_meta=False)
            graph.erase_node(node)
    for node in reversed(graph.nodes):
        # Type checks, which a cast would fail, and weights that only training reads.
        checks = node.target == torch.ops.aten._assert_tensor_metadata.default
        if checks or (node.op == "get_attr" and not node.users):
            graph.erase_node(node)
    # A new module, which has none of the hooks.
    module = ready(GraphModule(unlifted, graph))
    model = Model(
        module=module,
        examples=examples,
        arguments=lambda tensors: (tensors, {}),
        output_names=_output_names(program, graph.output_node()),
        free_axes=free_axes,
        ranges=program.range_constraints,
    )
    return model.placed(CPU)


def check_eval_mode(model: Model, name: str) -> None:
    """The graph holds only the branches that ran, so no later call to `eval` can change it."""
    parts = [part for part in model.module.modules() if isinstance(part, GraphModule)]
    for node in (node for part in parts for node in part.graph.nodes):
        given = _arguments(node)
        drops = given.get("train", True) and any(given.get(p) for p in ("dropout", "dropout_p"))
        drops = drops or (given.get("train") and given.get("p"))
        if drops or (given.get("training") and given.get("running_mean") is not None):
            raise UserError(
                f"{name} was exported in training mode, as its {node.target} shows.",
                f"{_AGAIN}.",
            )


def misfit(model: Model, shapes: Mapping[str, Sequence[int]]) -> Misfit | None:
    """How those shapes differ from what the program was exported for, if they do."""
    known: dict[Any, int] = {}
    free = []
    assert isinstance(model.module, GraphModule) and model.ranges is not None
    for node in model.module.graph.find_nodes(op="placeholder"):
        name, exported = str(node.target), node.meta["val"].shape
        for axis, (size, wanted) in enumerate(zip(exported, shapes[name], strict=True)):
            if not isinstance(size, int):
                free.append((name, axis, size.node.expr, wanted))
                known.setdefault(size.node.expr, wanted)
            elif size != wanted:
                return Misfit(name, axis, f"is fixed at {size}")
    symbols = {size: value for size, value in known.items() if size.is_Symbol}
    for name, axis, size, wanted in free:
        if (follows := size.subs(symbols)).is_Integer and follows != wanted:
            return Misfit(name, axis, f"must be {follows}, to go with the other sizes")
        if limits := model.ranges.get(size):
            # Export assumes sizes of at least 2, and torch lets 0 and 1 pass.
            if wanted < limits.lower > 2:
                return Misfit(name, axis, f"is at least {limits.lower}")
            if wanted > limits.upper:
                return Misfit(name, axis, f"is at most {limits.upper}")
    return None


def _arguments(node: Node) -> dict[str, Any]:
    declared = node.target._schema.arguments if hasattr(node.target, "_schema") else ()
    return {**dict(zip((each.name for each in declared), node.args, strict=False)), **node.kwargs}


def _examples(program: ExportedProgram) -> list[Any]:
    if program.example_inputs is None:
        raise UserError("The exported program has no example inputs.", f"{_AGAIN}.")
    args, kwargs = program.example_inputs
    order = program.call_spec.in_spec.child(1).context
    return pytree.tree_leaves((args, {name: kwargs[name] for name in order}))


def _output_names(program: ExportedProgram, output: Node) -> list[str]:
    results = pytree.tree_leaves(output.args)
    is_tensor = [isinstance(getattr(r, "meta", {}).get("val"), torch.Tensor) for r in results]
    marks = [torch.empty(0) if tensor else None for tensor in is_tensor]
    structure = pytree.tree_unflatten(marks, program.call_spec.out_spec)
    names = [name for name, _ in tensors_in(structure, OUTPUT)]
    return names if len(names) == sum(is_tensor) else []


def _stand_in_for_containers(file: Path) -> None:
    """A program names the classes of its results, such as those of transformers, and loads only
    if they are registered. A dict serves as well, and needs no import."""
    with zipfile.ZipFile(file) as archive:
        texts = [archive.read(n) for n in archive.namelist() if re.search(r"/models/.*\.json$", n)]
    for name in {name for text in texts for name in _CONTAINER.findall(text.decode("latin-1"))}:
        if name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE and "." in name:
            pytree.register_pytree_node(
                type(name, (dict,), {}),
                lambda values: (list(values.values()), list(values)),
                _as_dict,
                serialized_type_name=name,
                to_dumpable_context=json.dumps,
                from_dumpable_context=json.loads,
            )


def _as_dict(values: Any, keys: Any) -> dict[Any, Any]:
    values = list(values)
    # A dataclass lists the fields that have a value, and then those that are None.
    names = keys[0] if keys and isinstance(keys[0], list) else keys
    named = len(names or ()) == len(values)
    return dict(zip(names, values, strict=True) if named else enumerate(values))
