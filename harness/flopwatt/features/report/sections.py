"""The report's sections, in order. One whose content is empty is left out."""

from collections.abc import Callable
from typing import NamedTuple

from flopwatt.features.report import (
    collectives,
    comparisons,
    curves,
    fleet,
    history,
    load,
    payoff,
    roofline,
    scaling,
    soak,
    tables,
    tokens,
    tuning,
    versions,
)
from flopwatt.features.report.content import Content
from flopwatt.features.report.runs import ReportRuns


class Section(NamedTuple):
    name: str
    title: str
    note: str
    build: Callable[[ReportRuns], Content]


SECTIONS = (
    Section(
        "fleet",
        "Fleet",
        "Each device's speed against the median of its peers, over all its cases.",
        fleet.fleet,
    ),
    Section(
        "tuning",
        "Best settings",
        "The latest search for each question. A point is one setting at full load. A star is the "
        "best, a diamond is tied with it, and a square is the defaults. A hollow point could not "
        "win. All but the finalists are short trials, which may be lucky.",
        tuning.tuning,
    ),
    Section(
        "fidelity",
        "Speed against fidelity",
        "Each version of a model against its full-precision original: up and to the left is "
        "better. Each line of the scale has a tenth of the loss of the one below. A star marks "
        "the fastest within the limits, and a hollow point is excluded.",
        versions.fidelity,
    ),
    Section(
        "pays",
        "What pays",
        "Each low-bit or sparse form of the weights against dense ones, from each shape's latest "
        "run. A speed-up is between the fastest results of the two sides on one device. The FLOPs "
        "of 2:4 are counted dense.",
        payoff.payoff,
    ),
    Section(
        "ranks",
        "Training on several ranks",
        "Data-parallel steps against one device, from each case's latest run. Each rank has the "
        "whole batch, and the efficiency is the speed-up over the ranks. In brackets are 95% "
        "intervals, from the rounds.",
        scaling.training_scaling,
    ),
    Section(
        "decoding",
        "Decoding",
        "A language model's new tokens a second, sustained. The depth is how many tokens the cache "
        "already holds. The rate per user is that in all divided by the batch, which stands beside "
        "each point: up and to the right is better.",
        tokens.decoding,
    ),
    Section(
        "collectives",
        "Collectives",
        "Latency is that of the slowest rank. Bus bandwidth (busbw) is the rate on each rank's "
        "link, as in nccl-tests. The tables and matrices are of each machine's latest results. "
        "Of the pairs of a node's devices, the charts have the slowest on each kind of link.",
        collectives.collectives,
    ),
    Section(
        "throughput",
        "Throughput",
        "Work completed under sustained load. Whiskers are 95% intervals, from the rounds. "
        "The tokens of the workload named transformer pass through one block, and those of a "
        "language model through all of it.",
        comparisons.throughput,
    ),
    Section(
        "latency",
        "Latency",
        "The median time of one call. Whiskers are 95% intervals; one round gives none.",
        comparisons.latency,
    ),
    Section(
        "load",
        "Under load",
        "Each target's latest load tests. The solid line is p99 and the dotted one the median, "
        "from a request's arrival to its answer. A diamond is the highest rate that met the "
        "target. A cross is an overload, which has no latency. Energy includes idle time.",
        load.load,
    ),
    Section(
        "efficiency",
        "Performance per watt",
        "Work for each joule, idle power included. Each scope has its own chart: a device's "
        "energy leaves out its host, and a system's includes it.",
        comparisons.efficiency,
    ),
    Section(
        "roofline",
        "Roofline",
        "A case under the sloping line is limited by memory, and one under the flat line by "
        "arithmetic. A rated roof is the maker's dense peak, and a measured one is the best that "
        "the run reached on that device. A case with cached data may lie above the slope.",
        roofline.roofline,
    ),
    Section("scaling", "Scaling", "One parameter varies; the others are fixed.", curves.scaling),
    Section(
        "distributions",
        "Latency distributions",
        "The share of calls that finished within each time, from the samples kept of all rounds. "
        "The steeper the curve, the steadier the target.",
        curves.distributions,
    ),
    Section(
        "traces",
        "Power and clocks",
        "The last round that has readings. Times below zero are before measuring began.",
        curves.traces,
    ),
    Section(
        "soak",
        "Soak",
        "Each device's latest soak. The eight worst are coloured: a wide band marks the time with "
        "a throttle reason recorded, and a diamond where the drop began.",
        soak.soak,
    ),
    Section(
        "history",
        "History",
        "Median latency in every run, with a line for each machine and branch. A diamond marks the "
        "first run after a step in the level, and a cross a run that failed. Branches other than "
        "the main one are grey.",
        history.history,
    ),
    Section(
        "failures",
        "What failed",
        "Cases whose latest result has no figure, and why.",
        tables.failures,
    ),
    Section("warnings", "Warnings", "What may have affected a figure.", tables.warnings),
    Section("machines", "Machines", "Each machine, as of its latest run.", tables.machines),
    Section("runs", "Runs", "The runs that this report was made from.", tables.runs),
)
