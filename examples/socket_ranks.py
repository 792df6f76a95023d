"""A small backend for collectives: rank 0 adds up what the others send it over local sockets."""

import os
import time
from collections.abc import Callable
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

from flopwatt import CollectiveJob, Device, Group, Job, Peers, Prepared, Ran, Unsupported


class SocketRanks:
    def devices(self) -> list[Device]:
        return [Device(slot="cpu", forms=("collective",), declared_only=True)]

    def versions(self) -> dict[str, str]:
        return {}

    def prepare(self, job: Job) -> Prepared:
        raise Unsupported("it runs no graphs")

    def join(self, device: Device, peers: Peers) -> Group:
        if peers.across_nodes:
            raise Unsupported("its sockets do not leave the machine")
        self.rank = peers.rank
        if peers.rank == 0:
            # The socket gets its name once it listens, so that no rank connects too soon.
            with Listener(early := f"{peers.address}~", backlog=peers.count) as listener:
                os.link(early, peers.address)
                self.links = [listener.accept() for _ in range(peers.count - 1)]
        else:
            while not Path(peers.address).exists():
                time.sleep(0.01)
            self.links = [Client(peers.address)]
        return Group(largest=lambda value: self.reduce(value, max))

    def reduce(self, value: Any, combine: Callable[[list[Any]], Any]) -> Any:
        if self.rank:
            self.links[0].send(value)
            return self.links[0].recv()
        combined = combine([value, *(link.recv() for link in self.links)])
        for link in self.links:
            link.send(combined)
        return combined

    def collective(self, job: CollectiveJob) -> Prepared:
        if (job.operation, job.precision) != ("all_reduce", "fp32"):
            raise Unsupported("it has only all_reduce, in fp32")
        link = "Unix sockets" if self.links else "none"
        return Prepared(
            run=lambda: self.reduce(job.inputs[0], sum),
            fetch=lambda total: [total],
            inspect=lambda: Ran(device="cpu", precision="fp32", library="Python", link=link),
        )


backend = SocketRanks()
