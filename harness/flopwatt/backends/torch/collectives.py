"""The collectives, as torch.distributed's own calls on buffers that are allocated once."""

from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

from flopwatt.backends.base import Prepared, Unsupported
from flopwatt.backends.ranks import CollectiveJob
from flopwatt.backends.torch import group
from flopwatt.backends.torch.place import select
from flopwatt.backends.torch.readback import PRECISIONS
from flopwatt.backends.torch.transfer import download, upload
from flopwatt.schema.result import Ran

_Call = Callable[[], object]


def prepare(job: CollectiveJob) -> Prepared:
    place, connection = select(job.device), group.connection()
    [data] = job.inputs
    original = upload(data, torch.device("cpu"))
    sent = original.to(place.native, copy=True)
    run, received = _bind(job.operation, sent)
    wait = place.waiter()

    def refill() -> None:
        """What earlier calls left must not pass the check."""
        if received is sent:
            sent.copy_(original)
        else:
            received.fill_(torch.nan)
        if wait is not None:
            wait(None)

    def inspect() -> Ran:
        return Ran(
            precision=PRECISIONS[received.dtype],
            device=place.name_of(received.device),
            library=connection.library,
            link=connection.link,
        )

    refill()
    return Prepared(
        run=run,
        wait=wait,
        fetch=lambda _: [download(received)],
        inspect=inspect,
        refill=refill,
        device_bytes=None if wait is None else lambda: sum(x.nbytes for x in {sent, received}),
        warnings=connection.warnings,
    )


def _bind(operation: str, sent: torch.Tensor) -> tuple[_Call, torch.Tensor]:
    """The call, and the tensor that it writes. On a card, the call only joins the stream."""
    ranks, size = dist.get_world_size(), sent.numel()
    match operation:
        case "all_reduce":
            return partial(dist.all_reduce, sent), sent
        case "broadcast":
            return partial(dist.broadcast, sent, 0), sent
        case "all_gather":
            exchange, size = _renamed("all_gather_single", "all_gather_into_tensor"), size * ranks
        case "reduce_scatter":
            exchange = _renamed("reduce_scatter_single", "reduce_scatter_tensor")
            size //= ranks
        case "all_to_all":
            exchange = dist.all_to_all_single
        case "send_recv" if ranks == 1 and dist.get_backend() != "nccl":
            # Only NCCL sends to its own rank. For one rank, this is the same exchange.
            exchange = dist.all_to_all_single
        case "send_recv":
            received = torch.empty_like(sent)
            return _ring(received, sent), received
        case _:
            raise Unsupported(f"torch has no collective {operation}")
    received = sent.new_empty(size)
    return partial(exchange, received, sent), received


def _renamed(since_2_13: str, before: str) -> Callable[..., object]:
    function: Callable[..., object] = getattr(dist, since_2_13, None) or getattr(dist, before)
    return function


def _ring(received: torch.Tensor, sent: torch.Tensor) -> _Call:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    # One batch: if each rank finished its send before it began to receive, all would wait forever.
    both = [
        dist.P2POp(dist.irecv, received, (rank - 1) % ranks),
        dist.P2POp(dist.isend, sent, (rank + 1) % ranks),
    ]

    def run() -> None:
        for work in dist.batch_isend_irecv(both):
            work.wait()

    return run
