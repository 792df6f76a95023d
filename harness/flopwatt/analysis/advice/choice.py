"""Each target's best configuration, and the order of the targets."""

import math
from collections.abc import Sequence

from flopwatt.analysis.advice.records import DEVICES, MODELLED, NOT_INCLUDED, Advice, Need, Option
from flopwatt.analysis.costs import hardware_of, price
from flopwatt.schema.costs import Costs
from flopwatt.schema.run import Run


def advise(runs: Sequence[Run], need: Need, costs: Costs | None = None) -> Advice:
    options = []
    for run in runs:
        for r in run.results:
            if r.workload == need.workload and r.latency_s and r.latency_s.median <= need.p99_s:
                devices = math.ceil(need.rate_per_s * r.latency_s.median)
                hardware = hardware_of(run, r)
                bill = price(
                    costs or Costs(),
                    hardware,
                    devices=devices,
                    rate_per_s=need.rate_per_s,
                    watts=None,
                )
                options.append(
                    Option(
                        target=f"{hardware.label}, {r.backend}",
                        backend=r.backend,
                        device=r.device,
                        host=run.machine.host,
                        run=run.id,
                        precision=r.precision,
                        devices=devices,
                        basis=MODELLED,
                        evidence="from the median, with no queue",
                        transfers=NOT_INCLUDED,
                        bill=bill,
                    )
                )
    options.sort(key=lambda option: option.devices or 0)
    order = "Ranked by fewest devices."
    return Advice(need=need, work=need.workload, by=DEVICES, order=order, options=tuple(options))
