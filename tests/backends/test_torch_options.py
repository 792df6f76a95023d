import pytest
import torch

from flopwatt import Builder
from flopwatt.backends.base import CPU, Job, Unsupported
from flopwatt.backends.torch import backend
from flopwatt.backends.torch.settings import TorchSwitches
from flopwatt.graph.data import generate
from flopwatt.graph.reference import reference
from support.vocabulary import GRAPHS


@pytest.fixture(autouse=True)
def restore_settings():
    threads = torch.get_num_threads()
    yield
    TorchSwitches(kind="cpu", threads=threads, tf32=False, attention=None).apply()
    torch.set_grad_enabled(True)


def prepare(graph, **options):
    data = generate(graph, "fp32")
    job = Job(
        graph=graph, data=data, precision="fp32", device=CPU, threads=1, options=options, cold=True
    )
    return backend.prepare(job), reference(graph, data)


def ops_in(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        call.run()
    return " ".join(event.name for event in trace.events())


def test_a_compiled_call_and_its_replica_share_one_compilation():
    g = Builder()
    # A lone product needs no generated kernel, and so compiles soonest.
    graph = g.finish(g.linear(g.input("x", (4, 8)), g.weight("w", (8, 8), std=0.3)))
    call, expected = prepare(graph, mode="compile")
    with torch.compiler.set_stance("fail_on_recompile"):
        for each in (call, call.replicate()):
            assert expected.error(each.fetch(each.run())) < 1e-5
    assert "Compiled" in ops_in(call)
    with torch.compiler.set_stance("force_eager"), pytest.raises(Unsupported, match="nothing"):
        prepare(graph, mode="compile")


def test_a_replica_shares_no_memory():
    call, _ = prepare(GRAPHS["matmul"])
    replica = call.replicate()
    held = [t.data_ptr() for each in (call, replica) for t in (*each.run.args, each.run())]
    assert len(set(held)) == len(held)


def test_the_cpu_has_no_graph_mode():
    with pytest.raises(Unsupported, match="no graph mode on cpu"):
        prepare(GRAPHS["matmul"], mode="graph")


def test_a_pinned_attention_kernel_lasts_for_its_case_only():
    pinned, _ = prepare(GRAPHS["attention"], attention="math")
    assert "flash" not in ops_in(pinned)
    assert "flash" in ops_in(prepare(GRAPHS["attention"])[0])
    pinned.resume()
    assert "flash" not in ops_in(pinned)


@pytest.mark.parametrize("mode", ["eager", "compile"])
def test_an_attention_kernel_that_refuses_is_unsupported(mode):
    with pytest.raises(Unsupported, match=r"^No viable backend"):
        prepare(GRAPHS["attention"], attention="cudnn", mode=mode)
