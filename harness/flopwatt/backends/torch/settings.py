"""PyTorch's process-wide switches, as one case needs them. None is touched in a timed call."""

from dataclasses import dataclass
from typing import Any

import torch

from flopwatt.backends.torch import cpu

_ATTENTION = {
    "flash": "enable_flash_sdp",
    "cudnn": "enable_cudnn_sdp",
    "efficient": "enable_mem_efficient_sdp",
    "math": "enable_math_sdp",
}


@dataclass(frozen=True, kw_only=True)
class TorchSwitches:
    # PyTorch's name for the kind of device.
    kind: str
    threads: int
    tf32: bool
    # The one attention kernel allowed, or None for PyTorch's own choice.
    attention: str | None
    # Whether MIOpen tries every convolution kernel. That can take ten minutes for one shape.
    conv_search: bool = False

    @property
    def searches(self) -> bool:
        """cuDNN's search for a convolution's kernel takes seconds, so it is always made."""
        return self.conv_search or not torch.version.hip

    def attention_switches(self) -> dict[str, bool]:
        """Each function of `torch.backends.cuda` that allows a kernel, with its argument."""
        return {name: self.attention in (None, kernel) for kernel, name in _ATTENTION.items()}

    def apply(self) -> None:
        cpu.configure(self.threads)
        torch.set_grad_enabled(False)
        backends: Any = torch.backends
        for name, on in self.attention_switches().items():
            getattr(backends.cuda, name)(on)
        # The slot for an XPU's or a plugin's own kernel, neither of which offers a choice. On CUDA
        # it is empty, and reaching it raises "Invalid backend" in place of the refusal's cause.
        torch._C._set_sdp_use_overrideable(self.attention is None)
        if self.kind == "xpu":
            backends.mkldnn.allow_tf32 = self.tf32
        if self.kind == "cuda":
            backends.cudnn.benchmark = self.searches
            # Both families of switches: the compiler reads the first, and fails if they differ.
            backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = self.tf32
            for op in (backends.cuda.matmul, backends.cudnn.conv):
                op.fp32_precision = "tf32" if self.tf32 else "ieee"
