"""Runs whose ranks were on several nodes. Their figures belong to those nodes together."""

import hashlib
from collections.abc import Iterable

from flopwatt.schema.hosts import natural_order
from flopwatt.schema.result import Result
from flopwatt.schema.run import NODE_TAG, Run

_MOST_LISTED = 4


def job_nodes(results: Iterable[Result]) -> list[str]:
    """In the order of their names, whichever had rank 0. Empty for the results of one machine."""
    return sorted({rank.node for r in results for rank in r.ranks if rank.node}, key=natural_order)


def job_name(nodes: list[str]) -> str:
    """Such as `n1,n2`. A long list is cut short, and a digest tells it from others."""
    listed = ",".join(nodes)
    if len(nodes) <= _MOST_LISTED:
        return listed
    digest = hashlib.sha256(listed.encode(errors="surrogatepass")).hexdigest()[:6]
    return f"{len(nodes):,} nodes from {nodes[0]} to {nodes[-1]} ({digest})"


def fleet_pair(run: Run) -> list[str]:
    """The nodes of a run of `fleet --pairs`, which tags it with the first. Otherwise empty."""
    nodes = job_nodes(run.results)
    return nodes if run.tags.get(NODE_TAG) in nodes else []
