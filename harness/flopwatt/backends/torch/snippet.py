"""A case's switches, precision and mode, as lines that a user can paste."""

from collections.abc import Iterator

import torch

from flopwatt.backends.torch import int4
from flopwatt.backends.torch.settings import TorchSwitches

_TYPES = {"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def lines(
    switches: TorchSwitches, device: torch.device, precision: str, mode: str, *, train: bool
) -> Iterator[str]:
    yield f"# `model` is your module{'' if train else ' in eval mode'}, and `inputs` its tensors."
    yield "import torch"
    yield f"torch.set_num_threads({switches.threads})"
    if switches.attention is not None:
        for name, on in switches.attention_switches().items():
            yield f"torch.backends.cuda.{name}({on})"
    if switches.kind == "xpu":
        yield f"torch.backends.mkldnn.allow_tf32 = {switches.tf32}"
    if switches.kind == "cuda":
        yield f"torch.backends.cudnn.benchmark = {switches.searches}"
        yield f"torch.backends.cudnn.allow_tf32 = {switches.tf32}"
        yield f"torch.backends.cuda.matmul.allow_tf32 = {switches.tf32}"
    if not train:
        yield "torch.set_grad_enabled(False)"
    if dtype := _TYPES.get("fp32" if precision == "tf32" else precision):
        yield f"device, dtype = {str(device)!r}, torch.{dtype}"
        yield "model = model.to(device, dtype)"
        yield "inputs = [x.to(device, dtype if x.is_floating_point() else None) for x in inputs]"
    else:
        yield f"# The figures are for flopwatt's own {precision} layers, which no line here makes."
        if precision == "int4":
            yield f"# They call torch.{int4.KERNELS[device.type]} on bf16 activations."
        yield f"model = model.to({str(device)!r})"
    if mode == "compile":
        yield "model = torch.compile(model, dynamic=False)"


def capture() -> Iterator[str]:
    yield "model(*inputs)  # a capture cannot hold a first call"
    yield "graph = torch.cuda.CUDAGraph()"
    yield "with torch.cuda.graph(graph):"
    yield "    outputs = model(*inputs)"
    yield "graph.replay()  # for each call, after copying new values into `inputs`"
