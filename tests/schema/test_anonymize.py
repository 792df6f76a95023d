import re

from flopwatt.schema.accelerator import Accelerator, Slice, card_of
from flopwatt.schema.anonymize import anonymize
from flopwatt.schema.files import encode_run
from flopwatt.schema.power import Source
from flopwatt.schema.result import Rank
from flopwatt.schema.run import Git, Machine, Selection, Settings
from support.model_runs import version
from support.records import bare, run_of, timed

KEY = b"k" * 16
CARD, PART, OTHER = (f"{digit * 8}-abcd-abcd-abcd-0123456789ab" for digit in "123")


def on(host, *results, **fields):
    return run_of(*results, machine=Machine(host=host, hardware="epyc-h100"), **fields)


def test_nothing_names_the_machine_and_cards_still_match():
    cards = (
        Accelerator(vendor="intel", name="Arc", model="arc", uuid="8680a05608000000"),
        Accelerator(
            vendor="nvidia", name="H", model="h", uuid=f"GPU-{CARD}", slices=(Slice(uuid=PART),)
        ),
    )
    reason = f"NODE7:12 lost {OTHER.upper()}, {CARD.replace('-', '')}, S/N: 1652, board ZX9911"
    source = Source(
        name="n", sensor="n", scope="device", covers="", counter=True, period_s=1, uuids=(PART,)
    )
    run = run_of(
        timed(device_uuid=PART, warnings=("node7.lab.example is busy",)),
        bare("jax", "error", reason=reason, device_uuid="8680a05608000000"),
        machine=Machine(host="node7.lab.example", hardware="epyc", accelerators=cards),
        sources=(source,),
        suite="node7-nightly",
        tags={"board_serial": "ZX9911", "runner": "ci-box", "node7": "x", "rack": "7"},
        git=Git(commit="abc", branch="tune/node7_fix"),
        settings=Settings(selection=Selection(what="/mnt/ci-box/node7.toml")),
    )
    hidden = anonymize(run, KEY)
    text = encode_run(hidden).decode().lower()
    for secret in ("node7", "example", "abcd", "8680a056", "1652", "zx9911", "ci-box"):
        assert secret not in text
    cards = hidden.machine.accelerators
    assert [card_of(cards, r.device_uuid, None).name for r in hidden.results] == ["H", "Arc"]
    assert hidden.sources[0].uuids == (hidden.results[0].device_uuid,)
    assert hidden.settings.selection.what.endswith(f"/{hidden.machine.host}.toml")
    assert (hidden.tags["rack"], hidden.results[0].latency_s) == ("7", run.results[0].latency_s)
    assert anonymize(hidden, KEY) == hidden == anonymize(run, KEY)


def test_no_rank_names_its_node_or_card_and_a_node_is_the_same_in_every_run():
    def hidden(host, *nodes):
        ranks = tuple(Rank(node=n, device="xpu:0", device_uuid="8680a05608000000") for n in nodes)
        reason = f"rank 1 (xpu:0 on {nodes[1]}): 8680A05608000000 lost {nodes[0]}.lab.example:29500"
        return anonymize(on(host, bare(status="error", reason=reason, ranks=ranks)), KEY)

    first, second = hidden("node7.lab.example", "node7", "q1"), hidden("q1", "q1", "node7")
    for secret in ("node7", "q1", "example", "8680a056"):
        assert secret not in (encode_run(first) + encode_run(second)).decode().lower()
    (result,) = first.results
    assert result.ranks == second.results[0].ranks[::-1] != result.ranks[::-1]
    assert result.reason.startswith(f"rank 1 (xpu:0 on {result.ranks[1].node}): anon-")
    assert anonymize(first, KEY) == first


def test_a_run_of_several_nodes_names_no_peers_address():
    reason = "by peer [10.1.2.3]:4711, [fd00::5]:80, 10.1.2.4<35001>; driver 550.54.15.1 a[1:2]"
    ranks = (Rank(node="node7", device="cpu"), Rank(node="node8", device="cpu"))
    hidden = anonymize(on("node7", bare(status="error", reason=reason, ranks=ranks)), KEY)
    assert re.sub(r"anon-\w{12}", "X", hidden.results[0].reason) == (
        "by peer [X]:4711, [X]:80, X<35001>; driver 550.54.15.1 a[1:2]"
    )
    assert anonymize(hidden, KEY) == hidden


def test_hosts_differ_and_depend_on_the_key():
    pairs = [("node7", KEY), ("node8", KEY), ("node7", b"other" * 4)]
    assert len({anonymize(on(host), key).machine.host for host, key in pairs}) == 3


def test_a_host_named_like_what_was_measured_changes_no_result():
    for host in ("gemm", "cpu", "torch", "512", "h100", "ok", "m"):
        run = on(host, timed())
        hidden = anonymize(run, KEY)
        assert (hidden.results, hidden.machine.hardware) == (run.results, "epyc-h100")
        assert hidden.machine.host.startswith("host-")


def test_the_results_that_measure_roofs_are_treated_as_the_others():
    roof = timed(device_uuid="8680a05608000000", warnings=("gemm is busy",))
    (hidden,) = anonymize(on("gemm", roof_results=(roof,)), KEY).roof_results
    assert (hidden.case, hidden.rounds) == (roof.case, roof.rounds)
    assert hidden.device_uuid.startswith("anon-")
    assert hidden.warnings[0].startswith("host-")


def test_the_versions_of_a_model_still_name_their_original():
    paths = {"samples": "/node7/real.npz", "variants": ("/node7/small.onnx",)}
    settings = Settings(selection=Selection(what="node7.onnx", **paths))
    for host in ("node7", "fp32", "batch"):
        run = on(host, version("torch", "fp32", 1, 1.0, model="node7.onnx"), settings=settings)
        hidden = anonymize(run, KEY)
        (result,) = hidden.results
        assert (result.original, result.original_fingerprint) == (result.case, result.fingerprint)
        assert ("node7" in repr([result.original, hidden.settings])) == (host != "node7")
