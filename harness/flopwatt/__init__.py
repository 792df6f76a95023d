"""Latency, throughput and power of the same verified work on every installed runtime."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from flopwatt.api import run as run
    from flopwatt.backends.base import Backend as Backend
    from flopwatt.backends.base import Device as Device
    from flopwatt.backends.base import Job as Job
    from flopwatt.backends.base import ModelJob as ModelJob
    from flopwatt.backends.base import NoProfile as NoProfile
    from flopwatt.backends.base import Option as Option
    from flopwatt.backends.base import PlainRun as PlainRun
    from flopwatt.backends.base import Prepared as Prepared
    from flopwatt.backends.base import Profile as Profile
    from flopwatt.backends.base import TransferJob as TransferJob
    from flopwatt.backends.base import Unsupported as Unsupported
    from flopwatt.backends.cards import Card as Card
    from flopwatt.backends.cards import gpu_devices as gpu_devices
    from flopwatt.backends.decoder import Decoder as Decoder
    from flopwatt.backends.decoder import DecoderJob as DecoderJob
    from flopwatt.backends.ranks import CollectiveJob as CollectiveJob
    from flopwatt.backends.ranks import Group as Group
    from flopwatt.backends.ranks import Peers as Peers
    from flopwatt.core.measure.proof import Proof as Proof
    from flopwatt.core.plan.form import Form as Form
    from flopwatt.core.plan.form import WorkloadSpec as WorkloadSpec
    from flopwatt.core.plan.records import Demand as Demand
    from flopwatt.core.runner.setup import Ready as Ready
    from flopwatt.forms.callable.benchmark import Timed as Timed
    from flopwatt.forms.callable.benchmark import benchmark as benchmark
    from flopwatt.forms.torch_model.definition import model as model
    from flopwatt.graph.builder import Builder as Builder
    from flopwatt.graph.ir import Graph as Graph
    from flopwatt.graph.ir import Node as Node
    from flopwatt.graph.ir import Tensor as Tensor
    from flopwatt.graph.program import Step as Step
    from flopwatt.graph.program import as_outputs as as_outputs
    from flopwatt.graph.program import straight_line as straight_line
    from flopwatt.graph.workload import Parameter as Parameter
    from flopwatt.graph.workload import SameAs as SameAs
    from flopwatt.graph.workload import Workload as Workload
    from flopwatt.graph.workload import workload as workload
    from flopwatt.schema.errors import UserError as UserError
    from flopwatt.schema.files import read_run as read_run
    from flopwatt.schema.power import Reading as Reading
    from flopwatt.schema.power import Source as Source
    from flopwatt.schema.result import Ran as Ran
    from flopwatt.schema.result import Result as Result
    from flopwatt.schema.result import Work as Work
    from flopwatt.schema.run import Run as Run
    from flopwatt.sensors.base import Absence as Absence
    from flopwatt.sensors.base import Channel as Channel
    from flopwatt.sensors.base import Sensor as Sensor
    from flopwatt.sensors.base import SensorError as SensorError

# Loaded on first use: a worker must set up its process before NumPy loads, and --help stays quick.
_EXPORTS = {
    "api": ("run",),
    "backends.base": (
        "Backend",
        "Device",
        "Job",
        "ModelJob",
        "NoProfile",
        "Option",
        "PlainRun",
        "Prepared",
        "Profile",
        "TransferJob",
        "Unsupported",
    ),
    "backends.cards": ("Card", "gpu_devices"),
    "backends.decoder": ("Decoder", "DecoderJob"),
    "backends.ranks": ("CollectiveJob", "Group", "Peers"),
    "core.measure.proof": ("Proof",),
    "core.plan.form": ("WorkloadSpec", "Form"),
    "core.plan.records": ("Demand",),
    "core.runner.setup": ("Ready",),
    "forms.callable.benchmark": ("Timed", "benchmark"),
    "forms.torch_model.definition": ("model",),
    "graph.builder": ("Builder",),
    "graph.ir": ("Graph", "Node", "Tensor"),
    "graph.program": ("Step", "as_outputs", "straight_line"),
    "graph.workload": ("Parameter", "SameAs", "Workload", "workload"),
    "schema.errors": ("UserError",),
    "schema.files": ("read_run",),
    "schema.power": ("Reading", "Source"),
    "schema.result": ("Ran", "Result", "Work"),
    "schema.run": ("Run",),
    "sensors.base": ("Absence", "Channel", "Sensor", "SensorError"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'flopwatt' has no attribute {name!r}")
        return getattr(import_module(f"flopwatt.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
