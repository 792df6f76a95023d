"""A run without its samples and traces, which are nine tenths of a file.

Each bulky field is given a JSON name that no file uses, so the decoder skips it and leaves the
default. The records are subclasses: they gain every field that the real ones do.
"""

from msgspec import field

from flopwatt.schema.power import Trace
from flopwatt.schema.result import Result, Round
from flopwatt.schema.run import Run
from flopwatt.schema.soak import Soak, SoakTrace


class SlimRound(Round, frozen=True, kw_only=True):
    trace: Trace | None = field(default=None, name="skipped trace")
    samples_s: tuple[float, ...] = field(default=(), name="skipped samples")


class _Soak(Soak, frozen=True, kw_only=True):
    trace: SoakTrace = field(default=SoakTrace(), name="skipped trace")


class _Result(Result, frozen=True, kw_only=True):
    soak: _Soak | None = None
    rounds: tuple[SlimRound, ...] = ()


class SlimRun(Run, frozen=True, kw_only=True):
    """For reading only. Writing it out would lose the samples and traces."""

    roof_results: tuple[_Result, ...] = ()
    results: tuple[_Result, ...]
