"""The collectives' cases, and the check of their outputs against plain NumPy exchanges."""

import tracemalloc

import numpy as np
import pytest

from flopwatt.core.plan.cases import expand
from flopwatt.forms.collective.data import Messages, check_all
from flopwatt.forms.collective.operations import OPERATIONS
from flopwatt.schema.errors import UserError
from flopwatt.schema.run import Selection

PRECISIONS = ("fp32", "fp16", "bf16", "fp64")
SUMS = ("all_reduce", "reduce_scatter")


def cases(what, precision="fp32", **params):
    params = {name: v if isinstance(v, tuple) else (v,) for name, v in params.items()}
    return expand(Selection(what=what, params=params, precisions=(precision,))).cases


@pytest.mark.parametrize(
    ("name", "factors", "fingerprint"),
    [
        ("all_reduce", (1, 4 / 3, 7 / 4), "df7f81923573fa21"),
        ("all_gather", (1 / 2, 2 / 3, 7 / 8), "76fd072be580aa2a"),
        ("reduce_scatter", (1 / 2, 2 / 3, 7 / 8), "74e82741a83dd383"),
        ("all_to_all", (1 / 2, 2 / 3, 7 / 8), "34ce8429a702f166"),
        ("broadcast", (1, 1, 1), "a76e3e0f2d4a14d0"),
        ("send_recv", (1, 1, 1), "83d6c0a84f09a00b"),
    ],
)
def test_ids_fingerprints_and_the_bus_factors_of_nccl_tests(name, factors, fingerprint):
    alone, *several = cases(name, bytes=960, ranks=(1, 2, 3, 8))
    assert (several[0].id, several[0].fingerprint) == (
        f"{name}(bytes=960,ranks=2)/fp32",
        fingerprint,
    )
    assert [(case.work.bytes, case.work.ranks) for case in several] == [(960, n) for n in (2, 3, 8)]
    assert [case.work.bus_bytes / 960 for case in several] == pytest.approx(factors)
    assert alone.work.bus_bytes == 0
    others = (*several, alone, *cases(name, "bf16", bytes=960, ranks=2), *cases(name, ranks=2))
    assert len({case.fingerprint for case in others}) == 6


@pytest.mark.parametrize(
    ("name", "size", "memory"),
    [("all_reduce", 1000, 2000), ("all_gather", 996, 1328), ("all_to_all", 996, 1992)],
)
def test_bytes_round_down_to_whole_elements_for_each_rank(name, size, memory):
    (case,) = cases(name, bytes=1001, ranks=3)
    assert (case.params["bytes"], case.work.bytes, case.memory_bytes) == (1001, size, memory)


def test_sizes_are_plain_numbers_in_the_id():
    spellings = ("4MiB", " 4 mib", "4M", "4096K", 4194304, "4_194_304", 4194304.0, "4194304B")
    assert [case.id for case in cases("broadcast", bytes=spellings, ranks=2)] == [
        "broadcast(bytes=4194304,ranks=2)/fp32"
    ]
    found = cases("broadcast", bytes=("4MB", "1.5KiB", "1e3"), ranks=2)
    assert [case.params["bytes"] for case in found] == [4_000_000, 1536, 1000]
    assert cases("broadcast", ranks=2)[0].params == {"bytes": 32 * 2**20, "ranks": 2}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        *(({"bytes": v}, "bytes cannot be") for v in (0, -4, "4.5", "4Mbit", "1e99", "", True)),
        *(({"ranks": v}, "ranks cannot be") for v in (0, -1, "1.5", "many", 10**6)),
        ({"bytes": 8, "ranks": 3}, "at least 12 bytes"),
        ({"bytes": 3}, "at least 4 bytes"),
    ],
)
def test_bad_values_are_refused(params, message):
    with pytest.raises(UserError, match=message):
        cases("all_gather", **params)


def added(arrays):
    """In their own type, one at a time, as a ring adds them."""
    return sum(arrays[1:], arrays[0])


def exchange(name, inputs, reduce=added):
    n = len(inputs)
    if name in SUMS:
        total = reduce(inputs)
        return [total] * n if name == "all_reduce" else np.split(total, n)
    if name == "all_to_all":
        return list(np.stack(inputs).reshape(n, n, -1).swapaxes(0, 1).reshape(n, -1))
    if name == "all_gather":
        return [np.concatenate(inputs)] * n
    return [inputs[0]] * n if name == "broadcast" else [inputs[-1], *inputs[:-1]]


def sent(name, ranks, block, precision="bf16"):
    messages = Messages(operation=OPERATIONS[name], ranks=ranks, block=block, precision=precision)
    return messages, [messages.input(rank) for rank in range(ranks)]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_right_exchange_passes_and_a_no_op_does_not(name, precision):
    for ranks, block in ((1, 5), (2, 1), (3, 9001), (8, 64)):
        messages, inputs = sent(name, ranks, block, precision)
        assert check_all(messages, range(ranks), exchange(name, inputs)) == 0
        if block > 5:
            size = exchange(name, inputs)[1].size
            with pytest.raises(ValueError, match="rank 1 has"):
                messages.check(1, np.resize(inputs[1], size))


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
@pytest.mark.parametrize("ranks", [3, 300])
@pytest.mark.parametrize("name", SUMS)
def test_a_wrong_reduction_is_caught_with_any_number_of_ranks(name, ranks, precision):
    messages, inputs = sent(name, ranks, 16, precision)
    for order in (added, lambda arrays: added(arrays[::-1])):
        messages.check(2, exchange(name, inputs, order)[2])
    faults = {
        "largest": lambda arrays: np.stack(arrays).max(axis=0),
        "mean": lambda arrays: (added(arrays) / ranks).astype(arrays[0].dtype),
        "dropped": lambda arrays: added(arrays[:-1]),
        "doubled": lambda arrays: added([*arrays, arrays[1]]),
        "one for another": lambda arrays: added([arrays[1], *arrays[1:]]),
    }
    for fault in faults.values():
        with pytest.raises(ValueError, match="rank 2 has"):
            messages.check(2, exchange(name, inputs, fault)[2])


@pytest.mark.parametrize(("precision", "narrower"), [("fp32", "bf16"), ("fp64", "fp32")])
def test_data_that_travels_in_a_narrower_type_is_caught(precision, narrower):
    messages, inputs = sent("all_reduce", 8, 64, precision)
    narrow = added(inputs).astype(sent("broadcast", 1, 1, narrower)[1][0].dtype)
    for output in (narrow, narrow.astype(inputs[0].dtype)):
        with pytest.raises(ValueError, match="rank 0"):
            messages.check(0, output)


@pytest.mark.parametrize("block", [64, 4099, 3 * 4099])
@pytest.mark.parametrize("name", ["all_gather", "all_to_all", "reduce_scatter"])
def test_swapped_blocks_are_caught(name, block):
    messages, inputs = sent(name, 3, block)
    outputs = exchange(name, inputs)
    if name != "reduce_scatter":
        with pytest.raises(ValueError, match="rank 0 has"):
            messages.check(0, outputs[0].reshape(3, -1)[[0, 2, 1]].ravel())
    if name != "all_gather":
        with pytest.raises(ValueError, match="rank 0 has"):
            messages.check(0, outputs[1])


def test_a_ring_that_runs_backwards_is_caught():
    messages, inputs = sent("send_recv", 3, 8)
    with pytest.raises(ValueError, match="rank 0 has"):
        messages.check(0, inputs[1])


@pytest.mark.parametrize("name", OPERATIONS)
def test_one_wrong_element_is_found_and_its_rank_named(name):
    messages, inputs = sent(name, 2, 1_100_000, "fp32")
    good, right = exchange(name, inputs)
    for place in (0, 1_070_000, right.size - 1):
        bad = right.copy()
        bad[place] = np.nextafter(bad[place], 0) if place else np.nan
        with pytest.raises(ValueError, match=f"rank 1 has 1 of .* wrong: element {place:,} is"):
            check_all(messages, [0, 1], [good, bad])


def test_missing_outputs_are_caught_and_widened_ones_pass():
    messages, inputs = sent("broadcast", 2, 8)
    assert check_all(messages, [1], [inputs[0].astype(np.float32)]) == 0
    with pytest.raises(ValueError, match="1 outputs for 2 ranks"):
        check_all(messages, [0, 1], inputs[:1])
    with pytest.raises(ValueError, match=r"rank 1 has shape \(7,\)"):
        messages.check(1, inputs[0][:-1])


def test_a_check_needs_little_memory_at_any_size_and_ranks():
    messages = Messages(
        operation=OPERATIONS["all_reduce"], ranks=512, block=2**24, precision="fp32"
    )
    output = messages.input(0)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="16,777,216 of 16,777,216"):
            messages.check(0, output)
        assert tracemalloc.get_traced_memory()[1] < output.nbytes / 8
    finally:
        tracemalloc.stop()
