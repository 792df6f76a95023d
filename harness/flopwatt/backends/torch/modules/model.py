"""A module with its example inputs, as a function from named tensors to tensors."""

import dataclasses
import hashlib
import inspect
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import nn
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from flopwatt.backends.torch.transfer import download, upload
from flopwatt.graph.data import Array

FLOATS = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp64": torch.float64,
}
CPU = torch.device("cpu")
# In the name of an output that the module returns with no name of its own.
OUTPUT = "output"


@dataclass(frozen=True, kw_only=True)
class Model:
    # In eval mode, on the CPU until `placed` moves it.
    module: nn.Module
    # The tensors among the example inputs, by name and in order.
    examples: Mapping[str, torch.Tensor]
    # From one tensor for each of those to the module's positional and keyword arguments.
    arguments: Callable[[Sequence[torch.Tensor]], tuple[Sequence[Any], Mapping[str, Any]]]
    # The outputs' names, where what the module returns no longer shows them.
    output_names: Sequence[str] = ()
    # By input, the axes that an exported program leaves free.
    free_axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    # For an exported program alone: the range of each free size, by its symbol.
    ranges: Mapping[Any, Any] | None = None
    # For a quantised model, those that a call of it was seen to run.
    integer_kernels: tuple[str, ...] = ()

    def __call__(self, inputs: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        args, kwargs = self.arguments(inputs)
        return self.named(self.module(*args, **kwargs))

    def named(self, result: Any) -> dict[str, torch.Tensor]:
        """The tensors in what its module returned."""
        named = dict(tensors_in(result, OUTPUT))
        return dict(zip(self.output_names or named, named.values(), strict=True))

    @property
    def weights(self) -> list[torch.Tensor]:
        return list(chain(self.module.parameters(), self.module.buffers()))

    @property
    def weight_bytes(self) -> int:
        return sum(weight.numel() * weight.element_size() for weight in self.weights)

    @property
    def precision(self) -> str:
        """That of most of its weights, or else of its inputs."""
        names = {dtype: name for name, dtype in FLOATS.items()}
        for tensors in (self.module.parameters(), self.module.buffers(), self.examples.values()):
            sizes: Counter[str] = Counter()
            for tensor in tensors:
                if tensor.dtype in names:
                    sizes[names[tensor.dtype]] += tensor.numel()
            if sizes:
                return sizes.most_common(1)[0][0]
        return "fp32"

    def tensors(self, arrays: Mapping[str, Array], device: torch.device = CPU) -> list[Any]:
        """Its inputs with those values, each in its example's type and in memory of its own."""
        return [
            upload(np.require(arrays[name], requirements=["C", "W"]), CPU).to(
                device, x.dtype, copy=True
            )
            for name, x in self.examples.items()
        ]

    def placed(self, device: torch.device, precision: str | None = None) -> Self:
        """The model on that device, cast to `precision` if given. It takes over the module."""
        own = FLOATS[self.precision]
        dtype = FLOATS[precision] if precision else own
        examples = self.examples
        if dtype != own:
            self.module.to(dtype)
            examples = {n: x.to(dtype) if x.dtype == own else x for n, x in examples.items()}
        self.module.to(device)
        for part in self.module.modules():
            if isinstance(part, GraphModule):
                _retarget(part, device, own, dtype)
        return dataclasses.replace(self, examples=examples)

    def copy(self) -> Self:
        return dataclasses.replace(self, module=deepcopy(self.module))


class NotAModel(Exception):
    """What a function returned is not a module with example inputs. The message says how."""


def model_from(build: Callable[[], Any]) -> Model:
    """What `build` returns. It is seeded, since every worker must get the same weights."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    built = build()
    if isinstance(built, Model):
        return built
    if not (isinstance(built, tuple | list) and len(built) == 2):
        raise NotAModel(f"it returns a {type(built).__name__}, and not two things")
    module, examples = built
    if isinstance(module, torch.export.ExportedProgram):
        raise NotAModel("it returns an exported program, which belongs in a .pt2 file")
    if not isinstance(module, nn.Module):
        raise NotAModel(f"the first thing that it returns is a {type(module).__name__}")
    # A compiled module would be timed as `eager`.
    module = getattr(module, "_orig_mod", module)
    if isinstance(examples, Mapping):
        args, kwargs = (), dict(examples)
    else:
        args, kwargs = (tuple(examples) if isinstance(examples, tuple | list) else (examples,)), {}
    args, kwargs = pytree.tree_map_only(np.ndarray, torch.tensor, (args, kwargs))
    if any(map(nn.parameter.is_lazy, module.parameters())):
        # Such a layer has no weights before its first call.
        module.eval()
        module(*args, **kwargs)
    leaves, structure = pytree.tree_flatten((args, kwargs))
    places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    if not places:
        raise NotAModel("its example inputs hold no tensor")

    def arguments(tensors: Sequence[torch.Tensor]) -> Any:
        filled = dict(zip(places, tensors, strict=True))
        return pytree.tree_unflatten([filled.get(*pair) for pair in enumerate(leaves)], structure)

    named = {**dict(zip(_positional_names(module, len(args)), args, strict=True)), **kwargs}
    paths = [path for path, _ in pytree.tree_flatten_with_path(named)[0]]
    found = {_name_of(paths[place]): leaves[place].detach().cpu() for place in places}
    return Model(module=ready(module), examples=found, arguments=arguments)


def ready(module: nn.Module) -> nn.Module:
    module.eval()
    return module.requires_grad_(False).cpu()


def tensors_in(value: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in what a module returned, each with a name made from its place."""
    if isinstance(value, torch.Tensor):
        yield name, value
        return
    parts: Any = ()
    if isinstance(value, Mapping):
        parts = value.items()
    elif dataclasses.is_dataclass(value):
        parts = ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
    elif isinstance(value, tuple | list):
        parts = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    for key, part in parts:
        whole = name == OUTPUT and isinstance(key, str)
        yield from tensors_in(part, key if whole else f"{name}_{key}")


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    """In NumPy's own types, which an `.npz` file can hold."""
    return {
        name: download(x.float() if x.dtype == torch.bfloat16 else x) for name, x in tensors.items()
    }


def digest_of(tensors: Sequence[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        if not tensor.is_quantized:
            digest.update(
                tensor.detach().to_dense().flatten().contiguous().view(torch.uint8).numpy().data
            )
    return digest.hexdigest()[:16]


def _positional_names(module: nn.Module, count: int) -> list[str]:
    try:
        declared = list(inspect.signature(module.forward).parameters.values())
    except ValueError:  # a traced module has no signature
        declared = []
    names = [p.name for p in declared if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[place] if place < len(names) else f"args_{place}" for place in range(count)]


def _name_of(path: Sequence[Any]) -> str:
    return "_".join(str(dataclasses.astuple(key)[0]) for key in path)


def _retarget(graph: GraphModule, device: torch.device, own: torch.dtype, to: torch.dtype) -> None:
    """An exported graph names the device and the types that it was traced with."""
    largest = torch.finfo(to).max

    def changed(value: Any) -> Any:
        if isinstance(value, torch.device):
            return device
        if isinstance(value, torch.dtype):
            # In float64, a step that the model widened to fp32 must not round.
            return to if value == own or (value, to) == (torch.float32, torch.float64) else value
        # Masks are filled with the lowest fp32 value, which a narrower type cannot hold.
        if isinstance(value, float) and largest < abs(value) < float("inf"):
            return largest if value > 0 else -largest
        return value

    for node in graph.graph.nodes:
        # Another device's kernels may give strides that the traced view cannot take.
        if device != CPU and node.target == torch.ops.aten.view.default:
            node.target = torch.ops.aten.reshape.default
        node.args = torch.fx.node.map_aggregate(node.args, changed)
        node.kwargs = torch.fx.node.map_aggregate(node.kwargs, changed)
    graph.recompile()
