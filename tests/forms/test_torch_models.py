"""PyTorch models as WHAT, on the real runtimes but in this process, since workers start slowly."""

import textwrap
from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from torch import nn

from flopwatt import plugins
from flopwatt.backends.base import Unsupported
from flopwatt.backends.torch.modules import counting, exporting, programs
from flopwatt.backends.torch.modules.model import as_arrays, model_from
from flopwatt.core.plan import matrix
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.records import Target
from flopwatt.core.runner.machine import describe_machine
from flopwatt.core.runner.setup import backend_of, ready
from flopwatt.forms.torch_model import building, exported
from flopwatt.forms.torch_model.form import form
from flopwatt.forms.torch_model.records import module_of
from flopwatt.models import judging
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection
from support.onnx_models import cases, refusal

RUNTIMES = ("torch", "onnxruntime", "openvino")
_NUMBERS = count()


class Net(nn.Module):
    """Exported for one batch, its `view` and `expand` hold that size."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.5)
        self.token, self.head = nn.Parameter(torch.ones(1, 2)), nn.Linear(66, 5)

    def forward(self, image, *, scale, double=False):
        batch = len(image)
        flat = self.drop(self.norm(self.conv(image))).view(batch, -1)
        logits = self.head(torch.cat([flat, self.token.expand(batch, -1)], 1)) * scale
        return {"logits": logits * 2 if double else logits}


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def saved(file, module, args, kwargs=None, **more):
    torch.export.save(torch.export.export(module, args, kwargs, **more), file)
    return file


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(1)
    return Net().eval()


@pytest.fixture(scope="module")
def pt2(tmp_path_factory, net):
    named = {"scale": torch.tensor(1.5), "double": True}
    return saved(tmp_path_factory.mktemp("net") / "net.pt2", net, (torch.rand(1, 3, 6, 6),), named)


def defined(folder, body, parameters=""):
    file = folder / f"model{next(_NUMBERS)}.py"
    head = "import flopwatt, numpy, torch\nfrom torch import nn\n@flopwatt.model\n"
    file.write_text(f"{head}def net({parameters}):\n{textwrap.indent(textwrap.dedent(body), '  ')}")
    return file


def with_forward(folder, forward, examples="torch.rand(2, 4)"):
    return defined(
        folder,
        f"""
        class Own(nn.Linear):
            def forward(self, x):
                return {forward}
        return Own(4, 3), {examples}
        """,
    )


def item_of(case, backend, **options):
    device = plugins.registered(plugins.BACKENDS)[backend].load().devices()[0]
    flags = {f"{backend}.{key}": (value,) for key, value in options.items()}
    [item] = matrix.combine(
        [case], [Target(backend=backend, device=device)], describe_machine(), flags
    )
    return item


def reference_of(item):
    return form.convert(item, 1) if form.version(item) else form.reference(item.case, 1)


def judged(case, backend, change=lambda output: output):
    item = item_of(case, backend)
    assert item.skip is None
    made = ready(item, 1, reference_of(item))
    call = next(made.prepare())
    outputs = call.fetch(call.run())
    return made.proof.judge(call.inspect(), [change(output) for output in outputs])


def test_a_pt2_gives_cases_with_its_work_and_original(pt2):
    found = expand(
        Selection(what=str(pt2), params={"batch": ("1", "4")}, precisions=("fp32", "bf16"))
    )
    ids = [f"net.pt2(batch={b})/{p}" for b in (1, 4) for p in ("fp32", "bf16")]
    assert [case.id for case in found.cases] == ids
    assert len({case.fingerprint for case in found.cases}) == 4
    assert (found.rounds, found.budget_s) == (3, 30)
    *_, whole, half = found.cases
    assert (half.original, half.original_fingerprint) == (whole.id, whole.fingerprint)
    assert whole.work.flops == 4 * 2 * (4 * 4 * 4 * 27 + 66 * 5)
    assert (whole.work.items, whole.work.parameters) == (4, 112 + 8 + 2 + 335)
    assert half.work.bytes == whole.work.bytes / 2
    assert whole.output_names == ("logits",)
    assert [name for name in (*RUNTIMES, "jax", "numpy") if whole.may_run_on(name)] == [*RUNTIMES]


@pytest.mark.parametrize("backend", RUNTIMES)
def test_every_runtime_is_checked_against_the_module_in_float64(pt2, backend):
    for case in cases(pt2, params={"batch": ("3", "4")}):
        seen = judged(case, backend)
        assert (seen.status, seen.ran.reference) == (Status.OK, "the module in fp64")
        assert 0 < seen.relative_error < 1e-5
    assert judged(case, backend, lambda output: output * 1.001).status == Status.WRONG


@pytest.mark.parametrize("backend", RUNTIMES)
def test_inference_gives_what_the_users_module_does_on_other_inputs(pt2, net, backend):
    [case] = cases(pt2, params={"batch": ("4",)})
    item, timed = item_of(case, backend), form.timed_inputs(case)
    infer = form.inference(item, backend_of(item), reference_of(item), timed)
    for image in torch.rand(2, 4, 3, 6, 6):
        expected = net(image, scale=3.0)["logits"].detach()
        inputs = {**timed, "image": image.numpy()}
        np.testing.assert_allclose(infer(inputs)[0], expected, atol=1e-5)
    np.testing.assert_allclose(form.exact(case, 1)(inputs)[0], expected, atol=1e-5)


def test_a_second_run_builds_nothing_and_one_export_serves_every_batch(pt2, monkeypatch):
    def files():
        found = cases(pt2, params={"batch": ("3", "4")})
        items = [item_of(case, "onnxruntime") for case in found]
        return {exported.as_onnx(item, reference_of(item))[0].case.file for item in items}

    first = files()
    monkeypatch.setattr(exported, "_checked", {})
    monkeypatch.setattr(building, "build_model", None)
    assert files() == first
    assert len(first) == 1


@pytest.mark.parametrize(
    ("backend", "precision", "conversion"),
    [("torch", "bf16", "cast"), ("torch", "fp16", "cast"), ("onnxruntime", "int8", "static")],
)
def test_other_precisions_name_their_conversion(pt2, tmp_path, backend, precision, conversion):
    np.savez(tmp_path / "s.npz", image=np.random.default_rng(0).random((8, 3, 6, 6)))
    more = {"precisions": (precision,), "samples": str(tmp_path / "s.npz")}
    [case] = cases(pt2, params={"batch": ("4",)}, **more)
    assert item_of(case, backend).options == {"conversion": conversion}
    seen = judged(case, backend)
    assert seen.status == Status.OK, seen.reason
    assert precision == "int8" or seen.relative_error > 1e-5


def test_torchs_worker_is_the_one_that_runs_the_original(pt2):
    items = [item_of(cases(pt2)[0], backend) for backend in sorted(RUNTIMES)]
    assert min(items, key=judging._order).target.backend == "torch"


def kept(case):
    [file] = form.files(item_of(case, "torch"), b"")
    return torch.export.load(file).module()


def test_a_kept_program_is_what_was_measured_under_the_same_names(pt2):
    assert form.files(item_of(cases(pt2)[0], "torch"), b"") == [pt2]
    [case] = cases(pt2, params={"batch": ("4",)}, precisions=("bf16",))
    item, timed = item_of(case, "torch"), form.timed_inputs(case)
    [measured] = form.inference(item, backend_of(item), b"", timed)(timed)
    found = kept(case)(*(torch.tensor(x).bfloat16() for x in timed.values()))
    assert np.array_equal(found["logits"].float(), measured)
    assert list(form.timed_inputs(cases(form.files(item, b"")[0])[0])) == ["image", "scale"]


def test_a_kept_module_is_called_as_the_users_is(tmp_path):
    body = """
        class Own(nn.Bilinear):
            def forward(self, a, b):
                return [super().forward(a, b), a * 2]
        return Own(3, 3, 1), {"b": torch.rand(2, 3), "a": torch.rand(2, 3)}
    """
    [case] = cases(defined(tmp_path, body))
    timed = form.timed_inputs(case)
    found = kept(case)(**{name: torch.tensor(x) for name, x in timed.items()})
    np.testing.assert_allclose(found["output_0"], form.exact(case, 1)(timed)[0], atol=1e-6)


def test_the_timed_call_of_a_program_is_its_ops_alone(pt2):
    module = programs.as_model(programs.read(pt2)).module
    assert not module._forward_pre_hooks
    assert not any(word in module.code for word in ("pytree", "guards", "assert"))


def test_inputs_and_values_are_timed_and_change_the_fingerprint(pt2, tmp_path):
    image = np.random.default_rng(0).random((2, 3, 6, 6))
    np.savez(tmp_path / "i.npz", image=image)
    [plain] = cases(pt2, shapes={"image": ("2x3x6x6",)})
    [given] = cases(pt2, inputs=str(tmp_path / "i.npz"), values={"scale": "4"})
    assert plain.id == given.id == "net.pt2(batch=2)/fp32"
    assert plain.fingerprint != given.fingerprint
    timed = form.timed_inputs(given)
    assert np.array_equal(timed["image"], image.astype(np.float32))
    assert timed["scale"] == 4
    assert "batch is set to 3" in refusal(
        pt2, inputs=str(tmp_path / "i.npz"), params={"batch": ("3",)}
    )
    assert "axis 2 of image is fixed at 6" in refusal(pt2, shapes={"image": ("1x3x8x8",)})
    assert "the limit is 2" in refusal(pt2, params={"batch": ("1000000000",)})
    np.savez(tmp_path / "s.npz", image=np.ones((4, 3, 8, 8)))
    assert "is timed on 3x6x6" in refusal(pt2, samples=str(tmp_path / "s.npz"))


def test_free_sizes_keep_to_their_exported_range(tmp_path):
    free = ({0: torch.export.Dim("batch", max=8), 1: torch.export.Dim("length", min=4)},)
    file = saved(tmp_path / "f.pt2", nn.Linear(4, 2), (torch.rand(2, 5, 4),), dynamic_shapes=free)
    [case] = cases(file, shapes={"input": ("1x9x4",)})
    assert (case.id, case.work.flops) == ("f.pt2(batch=1,input=1x9x4)/fp32", 9 * 16)
    assert "axis 0 of input is at most 8" in refusal(file, params={"batch": ("9",)})
    assert "axis 1 of input is at least 4" in refusal(file, shapes={"input": ("2x3x4",)})


@pytest.mark.parametrize(
    ("function", "example", "why"),
    [
        (lambda x: x - x.mean(0), torch.zeros(2, 3), "change each other's outputs"),
        (lambda x: x.sum(), torch.rand(1, 3), "an output has no batch"),
        (lambda x: x[:1] * 2, torch.rand(2, 3), "first axis"),
        (lambda x: x * 2.0, torch.ones(1, 3, dtype=torch.int64), "too uniform"),
    ],
)
def test_a_fixed_batch_is_not_changed_without_proof(tmp_path, function, example, why):
    file = saved(tmp_path / "m.pt2", Lambda(function), (example,))
    message = refusal(file, params={"batch": ("4",)})
    assert why in message
    assert "Dim.DYNAMIC" in message


def test_a_fixed_batch_is_freed_through_attention(tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    file = saved(tmp_path / "t.pt2", layer, (torch.rand(1, 5, 8),))
    [case] = cases(file, params={"batch": ("3",)})
    x = torch.rand(3, 5, 8)
    [output] = form.exact(case, 1)({"src": x.numpy()})
    np.testing.assert_allclose(output, layer(x).detach(), atol=1e-5)


@pytest.mark.parametrize("layer", [nn.Dropout(0.1), nn.BatchNorm1d(3)])
def test_a_program_in_training_mode_is_refused(tmp_path, layer):
    message = refusal(saved(tmp_path / "m.pt2", layer, (torch.rand(2, 3),)))
    assert "training mode" in message
    assert "model.eval()" in message


def test_a_program_loads_without_the_class_of_its_result(tmp_path, monkeypatch):
    @dataclass
    class Result:
        logits: torch.Tensor
        loss: None = None

    torch.export.register_dataclass(Result, serialized_type_name="absent.Result")
    file = saved(tmp_path / "m.pt2", Lambda(lambda x: Result(x * 2)), (torch.rand(1, 3),))
    torch.utils._pytree._deregister_pytree_node(Result)
    assert cases(file)[0].output_names == ("logits",)


def test_other_files_get_their_cause_and_remedy(tmp_path, pt2):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pth")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "renamed.pt2")
    torch.jit.save(torch.jit.trace(nn.Linear(2, 2), torch.ones(2)), tmp_path / "script.pt")
    (tmp_path / "w.safetensors").write_bytes((2).to_bytes(8, "little") + b"{}")
    (tmp_path / "cut.pt2").write_bytes(pt2.read_bytes()[:2000])
    (tmp_path / "flipped.pt2").write_bytes(pt2.read_bytes().replace(b'"nodes"', b'"nodez"'))
    causes = {
        "weights.pth": "torch.save",
        "renamed.pt2": "torch.save",
        "script.pt": "TorchScript",
        "w.safetensors": "holds weights",
        "cut.pt2": "damaged",
        "flipped.pt2": "damaged",
    }
    for name, cause in causes.items():
        message = refusal(tmp_path / name)
        assert cause in message
        assert "torch.export.save" in message
    assert "Check the path" in refusal(tmp_path / "absent.pt2")
    (tmp_path / "program.PT").write_bytes(pt2.read_bytes())
    assert cases(tmp_path / "program.PT")[0].id == "program.PT(batch=1)/fp32"


def test_without_the_exporter_only_torch_runs(pt2, monkeypatch):
    monkeypatch.setattr("flopwatt.forms.torch_model.cases.find_spec", lambda _: None)
    [case] = cases(pt2)
    assert item_of(case, "torch").skip is None
    assert "flopwatt[models]" in item_of(case, "openvino").skip


def test_a_function_has_parameters_and_runs_in_eval_mode(tmp_path):
    body = "return nn.Sequential(nn.Dropout(), nn.LazyLinear(3)), torch.rand(1, width)"
    file = defined(tmp_path, body, "width=4, *, depth=1")
    found = cases(file, params={"width": ("8",), "batch": ("1", "5")})
    assert [case.id for case in found] == [f"net(width=8,batch={b})/fp32" for b in (1, 5)]
    assert found[1].work.flops == 5 * 2 * 8 * 3
    for backend in RUNTIMES[:2]:
        seen = judged(found[1], backend)
        assert (seen.status, seen.ran.unchecked) == (Status.OK, False)
    assert "Give the function a parameter" in refusal(file, shapes={"input": ("1x8",)})


@pytest.mark.parametrize(
    ("examples", "names"),
    [
        ("(x, x)", ["input1", "input2"]),
        ("[x, x.numpy()]", ["input1", "input2"]),
        ("{'input2': x, 'input1': x}", ["input2", "input1"]),
    ],
)
def test_examples_are_named_as_forward_names_them(tmp_path, examples, names):
    [case] = cases(
        defined(tmp_path, f"x = torch.rand(2, 3)\nreturn nn.Bilinear(3, 3, 1), {examples}")
    )
    assert list(form.timed_inputs(case)) == names


def test_cold_copies_share_no_memory(tmp_path):
    [case] = cases(with_forward(tmp_path, "super().forward(x)"))
    item = replace(item_of(case, "torch"), options={"cache": "cold"}, copies=2)
    calls = list(ready(item, 1, reference_of(item)).prepare())
    held = [x for call in calls for x in (call.run.func.weight, *call.run.args)]
    assert len({x.data_ptr() for x in held}) == 4
    assert torch.equal(calls[0].run(), calls[1].run())


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        ("x if x.sum() > 0 else -x", "branches on a tensor's values"),
        ("torch.special.zeta(x + 2, 1)", "no translation of .*zeta"),
    ],
)
def test_a_failed_export_leaves_torch_running(tmp_path, forward, reason):
    [case] = cases(with_forward(tmp_path, forward, "torch.tensor(0.5)"))
    with pytest.raises(Unsupported, match=reason):
        judged(case, "onnxruntime")
    assert judged(case, "torch").status == Status.OK


def test_a_faulty_export_is_wrong_and_is_not_converted(tmp_path):
    forward = "super().forward(x) * (2 if torch.compiler.is_exporting() else 1)"
    whole, quantised = cases(with_forward(tmp_path, forward), precisions=("fp32", "int8"))
    assert judged(whole, "onnxruntime").status == Status.WRONG
    with pytest.raises(Unsupported, match="differs from the module"):
        judged(quantised, "onnxruntime")


def test_code_that_names_its_type_or_is_random_says_what_checked_it(tmp_path):
    file = with_forward(tmp_path, "super().forward(x.float())")
    whole, half = cases(file, precisions=("fp32", "bf16"))
    assert judged(whole, "torch").ran.reference == "the module in fp32"
    with pytest.raises(Unsupported, match="fails in bf16"):
        judged(half, "torch")
    [noisy] = cases(with_forward(tmp_path, "x + torch.rand_like(x)"))
    assert judged(noisy, "torch").ran.unchecked


def test_indices_are_checked_only_in_the_models_own_precision(tmp_path):
    file = with_forward(tmp_path, "super().forward(x).max(1)")
    whole, half = cases(file, precisions=("fp32", "bf16"))

    def other_index(output):
        return output + 1 if output.dtype.kind == "i" else output

    assert judged(whole, "torch").status == Status.OK
    assert judged(whole, "torch", other_index).status == Status.WRONG
    assert judged(half, "torch", other_index).status == Status.OK
    assert judged(half, "torch", lambda output: output * 2).status == Status.WRONG


def test_a_faulty_function_gets_its_cause(tmp_path):
    assert "gives no model" in refusal(defined(tmp_path, "return nn.ReLU()"))
    assert "line 5): ZeroDivisionError" in refusal(defined(tmp_path, "return 1 / 0"))
    assert "fails on x of 2x5" in refusal(
        with_forward(tmp_path, "super().forward(x)", "torch.rand(2, 5)")
    )
    assert "overwrites its input x" in refusal(with_forward(tmp_path, "x.relu_()"))
    assert "returns no tensor" in refusal(with_forward(tmp_path, "None"))
    assert "no batch to set" in refusal(with_forward(tmp_path, "x.sum()"), params={"batch": ("3",)})
    unseeded = """
        layer = nn.Linear(2, 2)
        layer.bias.data += numpy.random.default_rng().random()
        return layer, torch.ones(1, 2)
    """
    with pytest.raises(UserError, match="other weights each time"):
        building.model_for(module_of(cases(defined(tmp_path, unseeded))[0]))


def _attend(causal):
    return Lambda(lambda x: nn.functional.scaled_dot_product_attention(x, x, x, is_causal=causal))


@pytest.mark.parametrize(
    ("module", "shape", "flops"),
    [
        (_attend(False), (1, 2, 6, 8), 4 * 2 * 6 * 6 * 8),
        (_attend(True), (1, 2, 6, 8), 2 * 2 * 6 * 6 * 8),
        (
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
            (1, 6, 8),
            2 * 6 * (4 * 8 * 8 + 2 * 8 * 16) + 4 * 6 * 6 * 8,
        ),
        (nn.LSTM(4, 3, batch_first=True), (2, 5, 4), 2 * 10 * 4 * 3 * (4 + 3)),
        (Lambda(lambda x: torch.fft.rfft(x @ x).abs()), (4, 4), None),
        (Lambda(lambda x: (x @ x) @ x[0]), (4, 4), None),
        (Lambda(lambda x: x @ x if x.sum() > 0 else x), (4, 4), 128),
    ],
)
def test_flops_are_right_or_null(module, shape, flops):
    model = model_from(lambda: (module, torch.rand(shape)))
    assert counting.count(model, as_arrays(model.examples)).flops == flops


def test_a_table_counts_only_the_rows_that_are_looked_up(tmp_path):
    [case] = cases(defined(tmp_path, "return nn.Embedding(1000, 8), torch.tensor([[1, 2, 3]])"))
    assert case.work.bytes == 3 * 8 + 2 * 3 * 8 * 4


def test_a_programs_digest_follows_its_weights_and_its_code():
    def digest(function, bias):
        module = nn.Sequential(nn.Linear(2, 2), Lambda(function))
        nn.init.constant_(module[0].weight, 1), nn.init.constant_(module[0].bias, bias)
        model = model_from(lambda: (module, torch.ones(1, 2)))
        return exporting.program_digest(exporting.export(model, as_arrays(model.examples), {}))

    digests = [digest(torch.sin, 0), digest(torch.sin, 1), digest(torch.cos, 0)]
    assert len(set(digests)) == 3
    assert digest(torch.sin, 0) == digests[0]
