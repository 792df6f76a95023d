"""What sweeps of sizes and matrices of pairs show, and which results are rivals."""

import random

import pytest
from msgspec.structs import replace

from flopwatt.analysis.collectives.answers import collective_answers
from flopwatt.analysis.collectives.slow_ranks import slow_rank
from flopwatt.analysis.ranking import case_rankings, relative
from flopwatt.analysis.roofline import COLLECTIVE, SEVERAL_DEVICES, DeviceLimits, place, roofs_of
from flopwatt.analysis.undecided import undecided
from flopwatt.schema.collectives import Gap, HalfBasis
from flopwatt.schema.result import NO_LINK, Work
from support.collective_runs import GIB, KIB, MIB, exchange, pairs, step, sweep
from support.records import run_of

FOUR = (0, 1, 2, 3)


def answer(results):
    (only,) = collective_answers(results, lambda _: ()).sweeps
    return only


def matrix(results):
    (only,) = collective_answers(results, lambda _: ()).matrices
    return only


def slow_pairs(found):
    return [tuple(int(d[5:]) for d in pair.devices) for pair in found.pairs if pair.slow]


def test_a_whole_sweep_recovers_the_link():
    found = answer(sweep((GIB, KIB, 16 * MIB, 256 * MIB), cards=FOUR))
    assert (found.latency_bytes, found.peak_bytes, found.gaps) == (KIB, GIB, ())
    assert found.latency_s == pytest.approx(10e-6 + KIB / 100e9)
    assert found.peak_bus_bytes_per_s == pytest.approx(1.5 * 100e9, rel=0.001)
    # Half is reached where the bytes take as long as the fixed cost, however far the sizes are.
    assert found.half_bytes == pytest.approx(10e-6 * 100e9, rel=0.002)
    assert (found.half_basis, found.half_between) == (HalfBasis.INTERPOLATED, (KIB, 16 * MIB))
    assert not found.peak_is_lower_bound


@pytest.mark.parametrize(
    ("sizes", "gaps", "lower_bound", "basis"),
    [
        ((KIB,), (Gap.ONE_SIZE,), True, None),
        ((GIB,), (Gap.NO_SMALL, Gap.ONE_SIZE), True, None),
        ((KIB, MIB), (Gap.RISING,), True, HalfBasis.AT_LEAST),
        ((KIB, GIB), (Gap.RISING,), True, HalfBasis.AT_LEAST),
        ((64 * MIB, GIB), (Gap.NO_SMALL, Gap.HALF_AT_SMALLEST), False, HalfBasis.AT_MOST),
        # Sizes this close have the same rate, which is no sign of a level.
        ((1000, 1024), (Gap.RISING, Gap.HALF_AT_SMALLEST), True, None),
    ],
)
def test_a_sweep_says_what_it_cannot_tell(sizes, gaps, lower_bound, basis):
    found = answer(sweep(sizes))
    assert (found.gaps, found.peak_is_lower_bound, found.half_basis) == (gaps, lower_bound, basis)
    assert (found.latency_s is None) == (Gap.NO_SMALL in gaps)
    assert (found.half_bytes is None) == (basis is None)


def test_a_peak_in_the_middle_is_no_lower_bound():
    found = answer([*sweep((KIB, 16 * MIB)), exchange(GIB, bytes_per_s=20e9)])
    assert (found.peak_bytes, found.peak_is_lower_bound) == (16 * MIB, False)


def test_half_is_reached_only_after_the_last_dip_before_the_peak():
    dip, after = exchange(16 * MIB, bytes_per_s=20e9), exchange(4 * GIB, bytes_per_s=10e9)
    found = answer([*sweep((KIB, 4 * MIB, 64 * MIB, GIB)), dip, after])
    assert found.half_between == (16 * MIB, 64 * MIB)
    assert 16 * MIB < found.half_bytes < 64 * MIB


def test_one_rank_has_only_a_latency():
    found = answer(results := sweep(cards=(0,), link=NO_LINK))
    assert found.latency_s
    assert {result.throughput.bytes_per_s for result in results} == {None}
    assert (found.gaps, found.peak_bus_bytes_per_s) == ((Gap.ONE_RANK,), None)


def test_failed_sizes_are_listed_and_a_skipped_sweep_has_no_answer():
    found = answer([exchange(KIB, status="wrong"), *sweep(cards=FOUR, status="skipped")])
    assert (found.failed_sizes, found.gaps) == ((KIB,), (Gap.NONE_OK,))


def test_a_slow_rank_must_be_slow_in_every_round():
    result = exchange(cards=FOUR, nodes=2, slow_rank=5)
    slow = slow_rank(result)
    assert (slow.rank, slow.node, slow.device, slow.ratio) == (5, "n1", "cuda:1", 2)
    even = replace(result.rounds[0], rank_medians_s=(1.0,) * 8)
    assert slow_rank(replace(result, rounds=(*result.rounds, even))) is None
    assert slow_rank(exchange(cards=FOUR)) is None


def test_a_receiver_is_not_slow_against_the_root_of_a_broadcast():
    assert slow_rank(exchange(workload="broadcast", slow_rank=1)) is None
    assert slow_rank(exchange(workload="broadcast", cards=FOUR, slow_rank=1)).rank == 1


def test_one_round_of_one_size_does_not_accuse_a_rank():
    once = {"cards": FOUR, "rounds": 1}
    chance = [exchange(KIB, slow_rank=1, **once), exchange(MIB, **once)]
    assert answer(chance).slow_ranks == ()
    assert answer(sweep((KIB, MIB), slow_rank=1, **once)).slow_ranks[0].sizes == 2
    assert answer(sweep((KIB, MIB), slow_rank=1, rounds=1)).slow_ranks == ()


def bridged(slow=lambda pair: 1):
    """Neighbours have NVLink, and the others PCIe. Pairs differ by 2%."""
    rng = random.Random(0)

    def each(pair):
        link, rate = ("NVLink", 200e9) if pair[0] // 2 == pair[1] // 2 else ("PCIe", 25e9)
        return {"link": link, "bytes_per_s": rate * rng.gauss(1, 0.02) / slow(pair)}

    return each


def test_pairs_on_another_kind_of_link_are_not_slow():
    found = matrix(pairs(each=bridged()))
    assert (len(found.pairs), slow_pairs(found), found.slow_devices) == (28, [], ())
    assert found.slowest.link == "PCIe"


@pytest.mark.parametrize("bad", [{3}, {0, 5}])
def test_a_device_that_is_slow_with_every_partner_is_named_and_no_partner_is(bad):
    found = matrix(pairs(each=bridged(lambda pair: 1.3 if bad & set(pair) else 1)))
    assert [slow.device for slow in found.slow_devices] == [f"cuda:{n}" for n in sorted(bad)]
    assert found.slow_devices[0].ratio == pytest.approx(1.3, rel=0.05)
    assert all(bad & set(pair) for pair in slow_pairs(found))


def test_a_slow_bridge_is_found_though_it_beats_the_other_pairs():
    found = matrix(pairs(each=bridged(lambda pair: 2 if pair == (4, 5) else 1)))
    assert (slow_pairs(found), found.slow_devices) == ([(4, 5)], ())


def test_a_device_that_fell_back_to_another_link_is_named_with_it():
    def each(pair):
        return {"link": "PCIe", "bytes_per_s": 25e9} if 2 in pair else {}

    (slow,) = matrix(pairs(4, each=each)).slow_devices
    assert (slow.device, slow.own_links) == ("cuda:2", ("PCIe",))
    # Of three cards, a bridge can join only two.
    assert matrix(pairs(3, each=each)).slow_devices == ()


def test_a_device_that_fails_with_every_partner_is_named():
    found = matrix(pairs(12, each=lambda pair: {"status": "crashed"} if 10 in pair else {}))
    assert found.failed_devices == ("cuda:10",)
    assert found.devices[-3:] == ("cuda:9", "cuda:10", "cuda:11")


@pytest.mark.parametrize("make", [exchange, step])
def test_only_the_same_wiring_is_ranked_together(make):
    results = [
        make(cards=FOUR),
        make(cards=FOUR, backend="jax", fixed_s=1e-3),
        make(cards=FOUR, backend="host", fixed_s=1e-9, link=NO_LINK),
        make(cards=(0, 1), nodes=2, backend="wide", fixed_s=1e-9),
    ]
    ranked = [[s.result.backend for s in r.standings] for r in case_rankings(run_of(*results))]
    assert ranked == [["torch", "jax"], ["host"], ["wide"]]


def test_pairs_and_ranks_without_a_link_have_no_rivals_and_need_no_more_rounds():
    unlinked = (exchange(cards=(0,), backend=name, link=NO_LINK) for name in ("torch", "jax"))
    run = run_of(*pairs(4), *unlinked)
    assert [len(ranking.standings) for ranking in case_rankings(run)] == [1] * 8
    assert undecided(run) == []


def test_more_ranks_find_their_counterpart_on_another_slot():
    _, more = relative(run_of(exchange(), exchange(cards=FOUR, fixed_s=1)), "ranks", 2)
    assert (more.result.device, more.against.device) == ("cuda:0-3", "cuda:0-1")


def test_ranks_neither_raise_a_roof_nor_stand_under_one():
    def alone(workload, **work):
        result = step(cards=(0,), device="cpu", workload=workload, case=workload)
        return replace(result, work=Work(**work), params={})

    own = [alone("copy", flops=0, bytes=2 * GIB), alone("gemm", flops=10**10, bytes=MIB)]
    joint = [
        exchange(4 * GIB, device="cpu", bytes_per_s=1e18),
        exchange(4 * GIB, cards=(0,), device="cpu", bytes_per_s=1e18, link=NO_LINK),
        replace(step(device="cpu"), work=Work(flops=10**13, bytes=4 * GIB, ranks=2), params={}),
    ]
    assert len(roofs_of(run_of(*own))) == 2
    assert roofs_of(run_of(*own, *joint)) == roofs_of(run_of(*own))
    placed = place([*own, *joint], [DeviceLimits("cpu")] * 5)[2:]
    assert [r.roofline for r in placed] == [None] * 3
    assert [r.roofline_reason for r in placed] == [COLLECTIVE, COLLECTIVE, SEVERAL_DEVICES]
