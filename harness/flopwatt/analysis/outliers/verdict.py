"""Judges a fleet."""

from collections.abc import Iterable
from statistics import median

from flopwatt.analysis.outliers.records import (
    LEAST_PEERS,
    Check,
    Column,
    Finding,
    FleetVerdict,
    Group,
    Kind,
    Row,
)
from flopwatt.schema.run import NODE_TAG, Run


def find_outliers(runs: Iterable[Run]) -> FleetVerdict:
    models: dict[tuple[str, str], dict[tuple[str, str, str | None], dict[str, float]]] = {}
    count = 0
    for run in runs:
        count += 1
        node = run.tags.get(NODE_TAG, run.machine.host)
        for r in run.results:
            if r.ok and r.throughput and r.throughput.calls_per_s:
                rates = models.setdefault((r.device_name or "CPU", run.machine.cpu or ""), {})
                device = rates.setdefault((node, r.device, r.device_uuid), {})
                device[r.case] = r.throughput.calls_per_s
    groups, findings = [], []
    for (model, cpu), rates in models.items():
        name, peers = f"{model} with {cpu}", len(rates)
        cases = dict.fromkeys(case for device in rates.values() for case in device)
        usual = {c: median(d[c] for d in rates.values() if c in d) for c in cases}
        rows = []
        for (node, slot, uuid), own in rates.items():
            gaps = {c: own[c] / usual[c] - 1 for c in own}
            gap, case = median(gaps.values()), min(gaps, key=gaps.__getitem__)
            kinds = (Kind.SLOW,) if gap < -0.09 and peers >= LEAST_PEERS else ()
            cells = tuple(map(gaps.get, cases))
            rows.append(Row(node=node, device=slot, uuid=uuid, gap=gap, gaps=cells, kinds=kinds))
            findings += [
                Finding(kind=kind, node=node, device=slot, uuid=uuid, group=name, case=case,
                        gap=gaps[case], value=own[case], peers_value=usual[case], unit="calls/s",
                        peers=peers, detail=f"{-gap:.1%} slower than its peers")
                for kind in kinds
            ]  # fmt: skip
        reason = None if peers >= LEAST_PEERS else f"cannot judge with {peers} peers"
        groups.append(Group(
            name=name, model=model, cpu=cpu, nodes=len({r.node for r in rows}), devices=peers,
            checks=(Check(kind=Kind.SLOW, judged=not reason, peers=peers, reason=reason),),
            columns=tuple(Column(case=c, backend="torch", peers=peers, median_calls_per_s=usual[c])
                          for c in cases),
            rows=tuple(rows)))  # fmt: skip
    nodes = len({row.node for group in groups for row in group.rows})
    devices = sum(group.devices for group in groups)
    return FleetVerdict(
        runs=count, nodes=nodes, devices=devices, findings=tuple(findings), groups=tuple(groups)
    )
