"""torch.distributed loops as people write them, and the task that times one beside flopwatt's."""

import statistics
import time
from collections.abc import Callable

from msgspec import Struct
from pairs import in_turns

from flopwatt import Prepared
from flopwatt.core.measure.timing import NANO, sample
from flopwatt.core.runner.held import held_call

# gloo's speed wanders from one moment to the next, so many short pairs beat a few long ones.
CALLS = 5
# Each batch has this many more, which are left out: the ranks start apart, and with cold caches.
LEAD = 2


def hand_written(operation: str, size: int) -> Callable[[], object]:
    import torch
    import torch.distributed as dist

    rank, ranks = dist.get_rank(), dist.get_world_size()
    whole, other = torch.rand(size // 4), torch.rand(size // 4)
    part = torch.rand(size // 4 // ranks)
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)

    def ring() -> None:
        receiving = dist.irecv(other, (rank - 1) % ranks)
        dist.isend(whole, (rank + 1) % ranks).wait()
        receiving.wait()

    return {
        "all_reduce": lambda: dist.all_reduce(whole),
        "all_gather": lambda: gather(whole, part),
        "reduce_scatter": lambda: scatter(part, whole),
        "all_to_all": lambda: dist.all_to_all_single(other, whole),
        "broadcast": lambda: dist.broadcast(whole, 0),
        "send_recv": ring,
    }[operation]


def by_flopwatt(call: Prepared) -> list[float]:
    return [each * NANO for each in sample(call, 0, LEAD + CALLS).nanoseconds[LEAD:]]


def by_hand(call: Callable[[], object]) -> list[float]:
    import torch.distributed as dist

    dist.barrier()
    times = []
    for _ in range(LEAD + CALLS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    dist.barrier()
    return times[LEAD:]


class BothLoops(Struct, frozen=True):
    """This rank's medians of the held call and of the loop by hand, for each pair."""

    pairs: int

    def perform(self) -> list[tuple[float, float]]:
        with held_call() as held:
            (call,), case = held.verified.calls, held.item.case
            hand = hand_written(case.workload, case.work.bytes)
            by_hand(hand)
            return list(
                in_turns(
                    lambda: statistics.median(by_flopwatt(call)),
                    lambda: statistics.median(by_hand(hand)),
                    self.pairs,
                )
            )
