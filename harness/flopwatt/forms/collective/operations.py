"""The collectives, as nccl-tests defines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Block(NamedTuple):
    """One block of a rank's output: the sum of the same block of some ranks' inputs."""

    senders: Sequence[int]
    # Which block of their inputs.
    position: int = 0


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    summary: str
    # A rank's output in order, given that rank and how many there are.
    output: Callable[[int, int], list[Block]]
    # The share of the message that crosses each rank's link, given how many there are.
    bus_factor: Callable[[int], float]
    # The message is one block for each rank. Otherwise it is a single block.
    divided: bool = False
    # A rank's input is one block, rather than the whole message.
    gives_one_block: bool = False
    sums: bool = False

    def blocks(self, ranks: int) -> int:
        return ranks if self.divided else 1

    def input_blocks(self, ranks: int) -> int:
        return 1 if self.gives_one_block else self.blocks(ranks)


OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation(
            name="all_reduce",
            summary="Every rank gets the sum of all the ranks' arrays.",
            output=lambda rank, n: [Block(range(n))],
            bus_factor=lambda n: 2 * (n - 1) / n,
            sums=True,
        ),
        Operation(
            name="all_gather",
            summary="Every rank gets all the ranks' blocks, joined.",
            output=lambda rank, n: [Block([sender]) for sender in range(n)],
            bus_factor=lambda n: (n - 1) / n,
            divided=True,
            gives_one_block=True,
        ),
        Operation(
            name="reduce_scatter",
            summary="Each rank gets its block of the sum of all the ranks' arrays.",
            output=lambda rank, n: [Block(range(n), rank)],
            bus_factor=lambda n: (n - 1) / n,
            divided=True,
            sums=True,
        ),
        Operation(
            name="all_to_all",
            summary="Each rank sends a different block to every rank.",
            output=lambda rank, n: [Block([sender], rank) for sender in range(n)],
            bus_factor=lambda n: (n - 1) / n,
            divided=True,
        ),
        Operation(
            name="broadcast",
            summary="Every rank gets the array of rank 0.",
            output=lambda rank, n: [Block([0])],
            bus_factor=lambda n: 1.0,
        ),
        Operation(
            name="send_recv",
            summary="Each rank sends an array to the next, in a ring.",
            output=lambda rank, n: [Block([(rank - 1) % n])],
            bus_factor=lambda n: 1.0,
        ),
    )
}
