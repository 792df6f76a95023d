"""Makes a collective ready to measure. Only workers import this."""

from collections.abc import Iterator
from functools import partial

from flopwatt.backends.base import Backend, Prepared, Unsupported
from flopwatt.backends.ranks import CollectiveBackend, CollectiveJob
from flopwatt.core.measure.memory import HostPeak
from flopwatt.core.measure.proof import Proof
from flopwatt.core.plan.records import Item
from flopwatt.core.runner.setup import Ready
from flopwatt.forms.collective.data import Messages, check_all
from flopwatt.forms.collective.form import block_elements
from flopwatt.forms.collective.operations import OPERATIONS


def ready(item: Item, backend: Backend) -> Ready:
    case, device = item.case, item.target.device
    peak = HostPeak()
    messages = Messages(
        operation=OPERATIONS[case.workload],
        ranks=case.work.ranks,
        block=block_elements(case),
        precision=case.precision,
    )
    driven = range(messages.ranks) if item.peers is None else [item.peers.rank]
    job = CollectiveJob(
        operation=case.workload,
        inputs=[messages.input(rank) for rank in driven],
        precision=case.precision,
        device=device,
        peers=item.peers,
    )

    def prepare() -> Iterator[Prepared]:
        if not isinstance(backend, CollectiveBackend):
            raise Unsupported(f"{item.target.backend} has no `collective` method")
        yield backend.collective(job)

    error = partial(check_all, messages, driven)
    proof = Proof(device=device.slot, precision=case.precision, error=error, tolerance=0.0)
    return Ready(prepare, proof, peak)
