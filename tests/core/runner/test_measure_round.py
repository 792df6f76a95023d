"""What a worker keeps of a round on a card."""

from types import SimpleNamespace

import pytest

from flopwatt import Device, Prepared
from flopwatt.core.measure import device_time, trial
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.runner import held
from flopwatt.core.runner.measure_round import MeasureRound
from flopwatt.core.runner.setup import Ready
from flopwatt.schema.result import Round, Status, Work


@pytest.mark.parametrize(
    ("ranks", "reason"), [(None, device_time.NOT_REACHED), (2, device_time.WITH_RANKS)]
)
def test_only_one_devices_call_waits_for_the_profiler(monkeypatch, ranks, reason):
    facts = {"params": {}, "precision": "fp32", "fingerprint": "", "memory_bytes": 1}
    case = Case(id="x", workload="x", work=Work(), ranks=ranks, **facts)
    item = Item(case=case, target=Target(backend="a", device=Device(slot="cuda:0")))
    call = Prepared(run=list, fetch=list, inspect=list, profile=list)
    verified = SimpleNamespace(proof=SimpleNamespace(on_cpu=False), calls=[call])
    ready = Ready(list, verified.proof, None)
    monkeypatch.setattr(held, "_HELD", {0: held.HeldCall(item, ready, verified, b"")})
    timed = Outcome(status=Status.OK, round=Round(count=1, median_s=1.0))
    monkeypatch.setattr(trial, "measure", lambda *_: timed)
    outcome = MeasureRound(0, None, False, 0.1).perform()
    assert outcome.round.device_time_reason == reason
    assert outcome.held == bool(held._HELD) == (ranks is None)
