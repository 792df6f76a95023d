"""`diff` on runs in memory, as if they were the files of a folder."""

from flopwatt.features.diff import comparison
from flopwatt.features.diff.base_side import from_folder
from flopwatt.series.baselines import BASE_RUNS
from flopwatt.series.candidates import held, newest_first


def diff(base, new, gate, wanted=BASE_RUNS):
    candidates = newest_first([held(run) for run in base])
    return comparison.diff(from_folder(candidates, "runs", new, {}, wanted), new, gate)
