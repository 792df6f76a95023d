"""A model's cases at other batches than those of --shape and --inputs."""

from functools import partial

import numpy as np
import onnx
import pytest
import torch

from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.workloads import load_form
from flopwatt.core.runner.batches import BatchIndex
from flopwatt.features.load.sizes import Sizes, single_rows
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection
from support.onnx_models import cases, judged, refusal, save
from support.tflite_files import perceptron

ROWS = np.arange(48, dtype=np.float32).reshape(3, 16) / 48


def onnx_file(folder, batch="n", name="net"):
    text = f"(float[{batch}, 16] x) => (float[{batch}, 16] y) {{ y = Relu(x) }}"
    return save(folder / f"{name}.onnx", text)


class Doubled(torch.nn.Module):
    def forward(self, x):
        return x * 2


def pt2_file(folder):
    torch.export.save(torch.export.export(Doubled(), (torch.rand(1, 16),)), folder / "net.pt2")
    return folder / "net.pt2"


def tflite_file(folder, batch=-1):
    perceptron(folder / "net.tflite", batch=batch)
    return folder / "net.tflite"


def timed(case):
    return load_form(case.form).timed_inputs(case)


@pytest.fixture
def rows(tmp_path):
    np.savez(tmp_path / "rows.npz", x=ROWS)
    return str(tmp_path / "rows.npz")


@pytest.mark.parametrize("make", [onnx_file, pt2_file, tflite_file])
def test_the_given_rows_are_cut_or_repeated(tmp_path, rows, make):
    file = make(tmp_path)
    (own,) = cases(file, inputs=rows)
    index = BatchIndex(cases(file, inputs=rows, batches=(1, 3, 5)))
    for batch, taken in {1: [0], 3: [0, 1, 2], 5: [0, 1, 2, 0, 1]}.items():
        case = index.at(own, batch)
        assert (case.batch, case.work.items) == (batch, batch)
        np.testing.assert_array_equal(timed(case)["x"], ROWS[taken])
    assert (index.at(own, 3).id, index.at(own, 3).fingerprint) == (own.id, own.fingerprint)
    assert index.at(own, 2) is None
    (shaped,) = cases(file, shapes={"x": ("1x16",)}, batches=(4,))
    assert timed(shaped)["x"].shape == (4, 16)


def test_a_variant_follows_and_both_pass_their_checks(tmp_path, rows):
    variants = (str(onnx_file(tmp_path, name="other")),)
    for case in cases(onnx_file(tmp_path), inputs=rows, variants=variants, batches=(4,)):
        np.testing.assert_array_equal(timed(case)["x"], ROWS[[0, 1, 2, 0]])
        assert judged(case, "onnxruntime").status == "ok"


def test_each_shape_keeps_its_other_axes_wherever_the_batch_is(tmp_path):
    text = "(float[2, ?, batch_size] x) => (float[2, ?, batch_size] y) { y = Relu(x) }"
    file = save(tmp_path / "net.onnx", text)
    asked = {"shapes": {"x": ("2x1x1", "2x4x1")}, "params": {"batch_size": ("1",)}}
    index = BatchIndex(cases(file, **asked, batches=(4,)))
    found = [timed(index.at(case, 4))["x"].shape for case in cases(file, **asked)]
    assert found == [(2, 1, 4), (2, 4, 4)]


def test_an_axis_that_follows_from_the_batch_is_worked_out_again(tmp_path):

    file = save(tmp_path / "net.onnx", "(float[batch, k] x) => (float[?, ?] y) { y = Relu(x) }")
    model = onnx.load(file)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "2*batch"
    onnx.save(model, file)
    (case,) = cases(file, shapes={"x": ("1x2",)}, batches=(3,))
    assert timed(case)["x"].shape == (3, 6)


@pytest.mark.parametrize("make", [partial(onnx_file, batch=1), partial(tflite_file, batch=1)])
def test_a_fixed_batch_is_refused(tmp_path, make):
    asked = Selection(what=str(make(tmp_path)), shapes={"x": ("1x16",)})
    with pytest.raises(UserError, match=r"cannot set the batch .* no free batch .* x is 1x16"):
        Sizes(asked, [1, 2], expand).learn(expand(asked))


def test_a_request_is_one_row_of_the_file_only_where_requests_are_joined(tmp_path, rows):
    asked = Selection(what=str(onnx_file(tmp_path)), inputs=rows)
    assert [expand(single_rows(asked, sizes)).cases[0].batch for sizes in ([1], [1, 2])] == [3, 1]
    assert "Set it in one way" in refusal(asked.what, inputs=rows, params={"batch": ("2",)})


OWN_BATCH = """import flopwatt, torch
@flopwatt.model
def net(batch: int = 1):
    return torch.nn.ReLU(), (torch.ones(batch, 16),)
"""


def test_the_rows_follow_a_models_own_batch_parameter(tmp_path):
    np.savez(rows := tmp_path / "rows.npz", ROWS)
    (file := tmp_path / "own_batch.py").write_text(OWN_BATCH)
    (case,) = cases(file, inputs=str(rows), batches=(4,))
    np.testing.assert_array_equal(*timed(case).values(), ROWS[[0, 1, 2, 0]])
