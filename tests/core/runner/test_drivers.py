from unittest.mock import create_autospec

import pytest
from msgspec.structs import replace

from flopwatt.backends.base import CPU, Device
from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.core.runner.drivers import DeviceWatch, survey_nvidia
from flopwatt.core.runner.held import LoadRuntime, Prepare
from flopwatt.core.workers.worker import Worker, WorkerFailed
from flopwatt.features.run.rounds import execute
from flopwatt.hardware.pci import pci_cards
from flopwatt.schema.accelerator import Accelerator
from flopwatt.schema.cautions import Caution
from flopwatt.schema.result import Round, Status, Work
from support.hardware import plug, write
from support.plans import plan_of
from support.records import run_of

GPU = Device(slot="rocm:0", pci="0000:03:00.0")


@pytest.mark.parametrize(
    ("source", "timeout_s", "reason"),
    [
        ("import time; time.sleep(600)", 0.5, "no answer within 0.5 s"),
        ("import os; os.kill(os.getpid(), 9)", 60, "signal 9"),
    ],
)
def test_nvml_may_hang_or_crash(tmp_path, monkeypatch, source, timeout_s, reason):
    write(tmp_path, {"pynvml.py": source})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert reason in survey_nvidia(timeout_s)


def test_a_worker_tells_whether_a_card_is_in_use(tmp_path, monkeypatch):
    folder = plug(tmp_path, GPU.pci, "1002:744c", "amdgpu", files={"gpu_busy_percent": 0})
    monkeypatch.setenv("FLOPWATT_SYSFS", str(tmp_path / "sys"))
    watch = DeviceWatch(pci_cards(tmp_path / "sys", tmp_path))
    try:
        assert not watch.in_use(GPU)
        write(folder, {"gpu_busy_percent": 90})
        assert watch.in_use(GPU)
    finally:
        watch.close()


def test_a_cpu_costs_no_worker_and_a_hung_driver_one_wait():
    worker, started = create_autospec(Worker, instance=True), []
    worker.closed = False

    def hang(*_):
        worker.closed = True
        raise WorkerFailed(Status.TIMEOUT, "no answer")

    worker.ask.side_effect = hang
    card = Accelerator(vendor="AMD", name="a", model="a", pci=GPU.pci, driver="amdgpu")
    watch = DeviceWatch([card], lambda: started.append(worker) or worker)
    assert not watch.in_use(CPU) and not started
    assert not watch.in_use(GPU) and not watch.in_use(GPU)
    assert (len(started), worker.ask.call_count) == (1, 1)


def item(name):
    case = Case(
        id=name,
        workload=name,
        params={},
        precision="fp32",
        fingerprint="9b1c",
        work=Work(),
        memory_bytes=1,
        has_reference=False,
    )
    return Item(case=case, target=Target(backend="torch", device=GPU))


@pytest.mark.parametrize(
    ("names", "looks", "warned"),
    [
        ("a b", [False, False], ""),
        ("a b", [True], "a b"),
        ("a b", [False, True], "a b"),
        ("a crash b", [False, True, False, False], "a"),
    ],
)
def test_a_run_warns_of_use_before_or_after_its_worker(monkeypatch, names, looks, warned):
    workers, looks = [], list(looks)

    class Timing:
        waited_s = 0.0

        def __init__(self, threads, variables):
            self.closed = False
            workers.append(self)

        def send(self, task):
            pass

        def receive(self, task, *_):
            if isinstance(task, LoadRuntime):
                return 0.0
            if isinstance(task, Prepare) and task.item.case.id == "crash":
                self.close()
                raise WorkerFailed(Status.CRASHED, "it died")
            return Outcome(status=Status.OK, round=Round(count=1, median_s=1.0))

        def close(self):
            self.closed = True

    def in_use(self, device):
        assert device == GPU and all(worker.closed for worker in workers)
        return looks.pop(0)

    monkeypatch.setattr(DeviceWatch, "in_use", in_use)
    plan = plan_of([*map(item, names.split())], Timing, run=replace(run_of(), complete=False))
    results = execute(plan).results
    assert [r.case for r in results if Caution.SHARED_DEVICE in r.warnings] == warned.split()
    assert not looks
    assert {result.device_pci for result in results} == {GPU.pci}
