"""The `transfer` workload: a copy between the host and a device, which no graph describes."""

from dataclasses import dataclass

from flopwatt.graph.workload import Kernel, Parameter

TO_DEVICE, TO_HOST = "to_device", "to_host"
MIB = 2**20


@dataclass(frozen=True)
class Transfer:
    name: str = "transfer"
    summary: str = "A copy from the host to an accelerator, or back."
    parameters: tuple[Parameter, ...] = (
        Parameter("mib", int, 256),
        Parameter("direction", str, TO_DEVICE),
        Parameter("pinned", bool, True),
    )
    kernels: tuple[Kernel, ...] = ()


transfer = Transfer()
