"""An exported program in int8, on PyTorch's real kernels."""

import platform
from dataclasses import replace

import pytest
import torch
from torch import nn

from flopwatt import Unsupported
from flopwatt.backends.torch.modules import int8, int8_kernels
from flopwatt.models.reference import limits

TOLERANCE, _ = limits("fp32")
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernels are for x86")


class Mixed(nn.Module):
    """Each kind of layer, fusion and sharing that the rewriting knows."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU()
        )
        self.branch = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding="same", groups=2), nn.ReLU(inplace=True), nn.Conv2d(8, 8, 1)
        )
        self.along = nn.Conv1d(8, 16, 3, padding=2, dilation=2)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.head = nn.Parameter(torch.randn(16, 32))
        norm = self.stem[1]
        for values in (norm.weight, norm.bias, norm.running_mean, self.attention.in_proj_weight):
            nn.init.normal_(values)

    def forward(self, x):
        x = self.stem(x)
        x = self.branch(x).add_(x)
        flat = x.view(len(x), -1)
        x = self.along(x.flatten(2)).transpose(1, 2)
        return self.attention(x, x[:, :4], x[:, :4] * 2)[0] @ self.head, flat


def batch(seed):
    return (torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(seed)),)


def exported(model, inputs):
    return torch.export.export(model.eval(), inputs).module()


def error(outputs, expected):
    return max(float((a - b).norm() / b.norm()) for a, b in zip(outputs, expected, strict=True))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def mixed():
    torch.manual_seed(0)
    return exported(Mixed(), batch(0))


@pytest.fixture(scope="module", params=["dynamic", "static"])
def ranges(request, mixed):
    return int8.calibrate(mixed, map(batch, range(3))) if request.param == "static" else None


def test_every_layer_runs_in_integers_and_matches_the_simulation(mixed, ranges):
    original = mixed(*batch(0))
    made = int8.quantise(mixed, batch(0), ranges)
    outputs = made.module(*batch(0))
    assert error(outputs, made.expected) < TOLERANCE / 10
    assert 1e-3 < error(outputs, original) < 0.05
    assert made.kernels == ("onednn.qconv_pointwise", "onednn.qlinear_pointwise")
    assert not [name for name, weight in made.module.named_parameters() if weight.ndim > 1]
    assert error(mixed(*batch(0)), original) == 0


def test_only_static_ranges_clip_a_larger_input(mixed, ranges):
    larger = 10 * batch(0)[0]
    outputs = int8.quantise(mixed, batch(0), ranges).module(larger)
    assert (error(outputs, mixed(larger)) > 0.3) == (ranges is not None)


@pytest.mark.parametrize("faulty", [0, 1, 4, 8])
def test_scales_off_by_one_percent_in_one_layer_are_caught(mixed, ranges, faulty, monkeypatch):
    sound, count = int8_kernels.kernel, iter(range(99))

    def kernel(layer, *more):
        factor = 1.01 if next(count) == faulty else 1
        return sound(replace(layer, scales=layer.scales * factor), *more)

    monkeypatch.setattr(int8_kernels, "kernel", kernel)
    made = int8.quantise(mixed, batch(0), ranges)
    assert error(made.module(*batch(0)), made.expected) > TOLERANCE


def test_the_largest_products_do_not_saturate():
    layer, ones = nn.Linear(64, 64, bias=False), torch.ones(4, 64)
    nn.init.ones_(layer.weight)
    (output,) = int8.quantise(exported(layer, (ones,)), (ones,), None).module(ones)
    assert output.flatten().tolist() == pytest.approx([64] * 256)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(8, 8), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.lstm(x[0])[0])


class Upsampling(nn.Module):
    """Most of its weights can be quantised, and few of its products."""

    def __init__(self):
        super().__init__()
        self.up, self.head = nn.ConvTranspose2d(3, 8, 2), nn.Linear(8, 64)

    def forward(self, x):
        return self.head(self.up(x).mean((2, 3)))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (nn.ReLU, "the model has none"),
        (Recurrent, "only 3% of the weights .* no integer kernel takes aten.lstm"),
        (Upsampling, "only 8% of the layers' products"),
    ],
)
def test_a_model_that_stays_mostly_in_floats_is_refused(model, reason):
    with pytest.raises(Unsupported, match=reason):
        int8.quantise(exported(model(), batch(0)), batch(0), None)


def test_samples_that_give_nan_are_refused(mixed):
    with pytest.raises(Unsupported, match="NaN"):
        int8.calibrate(mixed, [(batch(0)[0] * torch.nan,)])
