"""The fastest PyTorch loops that we can write by hand. Each returns a blocking call."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from hand_yolo import Layer, Ops, image, network
from torch.nn import functional


def gemm(a: np.ndarray, b: np.ndarray, threads: int) -> Callable[[], object]:
    torch.set_num_threads(threads)
    left, right = torch.tensor(a), torch.tensor(b)
    return partial(torch.mm, left, right, out=left @ right)


def int4_linear(
    x: np.ndarray, codes: np.ndarray, scales: np.ndarray, threads: int, activations: str
) -> Callable[[], object]:
    torch.set_num_threads(threads)
    values = torch.from_numpy(np.stack([codes & 15, codes >> 4], -1)).flatten(1).int()
    packed = torch._convert_weight_to_int4pack_for_cpu(values, 1)
    pairs = torch.zeros(*scales.T.shape, 2, dtype=torch.bfloat16)
    pairs[..., 0] = torch.from_numpy(scales.T)
    rows, group = torch.tensor(x).bfloat16(), x.shape[1] // scales.shape[1]
    call = partial(torch._weight_int4pack_mm_for_cpu, rows, packed, group, pairs)
    call.output = lambda: call().float().numpy()
    return call


def _conv(weight: np.ndarray, bias: np.ndarray, stride: int, side: int, act: bool) -> Layer:
    w = torch.tensor(weight).contiguous(memory_format=torch.channels_last)
    b, padding = torch.tensor(bias), weight.shape[-1] // 2
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        conv = partial(torch.conv2d, weight=w, bias=b, stride=stride, padding=padding)
        return (lambda x: functional.silu(conv(x), inplace=True)) if act else conv
    geometry = ([padding] * 2, [stride] * 2, [1, 1], 1)
    packed = torch.ops.mkldnn._reorder_convolution_weight(w, *geometry, [1, w.shape[1], side, side])
    fused = torch.ops.mkldnn._convolution_pointwise.default
    rest = (packed, b, *geometry, "swish" if act else "none", [], "")
    return lambda x: fused(x, *rest)


def yolo(size: int, threads: int) -> Callable[[], object]:
    torch.set_num_threads(threads)
    ops = Ops(
        conv=_conv,
        split=lambda x: x.chunk(2, 1),
        join=partial(torch.cat, dim=1),
        add=torch.Tensor.add_,
        pool=lambda x: torch.max_pool2d(x, 5, 1, 2),
        upsample=partial(functional.interpolate, scale_factor=2.0),
    )
    x = torch.tensor(image(size)).permute(0, 3, 1, 2)
    return partial(torch.inference_mode()(network(ops, size)), x)


def model(
    what: str, inputs: Mapping[str, np.ndarray], threads: int, export_to: str
) -> Callable[[], object]:
    """A .pt2 file or a Hugging Face model, which is also exported to ONNX for those shapes."""
    torch.set_num_threads(threads)
    args, kwargs = (), {name: torch.tensor(array) for name, array in inputs.items()}
    if what.endswith(".pt2"):
        exported = torch.export.load(what)
        module, positional = exported.module(), len(exported.example_inputs[0])
        args = tuple(kwargs.pop(name) for name in list(kwargs)[:positional])
    else:
        exported = module = _pretrained(what.removeprefix("hf:"), "pixel_values" in inputs)
    torch.onnx.export(exported, args, export_to, kwargs=kwargs, verbose=False)
    return torch.inference_mode()(partial(module, *args, **kwargs))


def _pretrained(name: str, images: bool) -> torch.nn.Module:
    import transformers

    kind = transformers.AutoModelForImageClassification if images else transformers.AutoModel
    module = kind.from_pretrained(name, dtype="float32", use_safetensors=True).eval()
    module.config.use_cache = False
    if not images:
        # flopwatt times an encoder without it.
        module.pooler = None
    return module
