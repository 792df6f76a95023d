from itertools import count
from types import SimpleNamespace

import pytest

from flopwatt.backends.base import NoProfile
from flopwatt.backends.openvino.devices import discover
from flopwatt.backends.openvino.profiler import profile_layers
from flopwatt.core.plan.options import check_known
from flopwatt.schema.errors import UserError
from support.openvino_devices import Core, gpu, layer


def profiled(*microseconds):
    request = SimpleNamespace(get_profiling_info=lambda: [layer("Add", t) for t in microseconds])
    return profile_layers(request, lambda: None, 3, count().__next__).seconds


def test_whole_microseconds_gain_half_of_one_or_are_too_coarse():
    assert profiled(20, 0) == pytest.approx(21e-6)
    with pytest.raises(NoProfile, match="too coarse"):
        profiled(18, 0)


def test_planning_knows_each_devices_keys():
    cpu, card = discover(Core({"GPU.0": gpu("a", 3)}))
    check_known("openvino.num_streams", ["2"], [cpu])
    check_known("openvino.gpu_queue_throttle", ["low"], [card])
    for key in ("foo", "gpu_queue_throttle", "inference_num_threads"):
        with pytest.raises(UserError, match="Unknown openvino option"):
            check_known(f"openvino.{key}", ["1"], [cpu])
