"""What a soak adds to a result: its rates over time, and their analysis."""

from typing import Literal

from msgspec import Struct

# The share of the planned time that counts as a whole soak, which may end slightly early.
_WHOLE = 0.98


class SoakTrace(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Stretches of load in order, in columns. A column that was never read is empty."""

    # When each stretch ended, from the start of the load.
    time_s: tuple[float, ...] = ()
    # The time that its calls took. Checks of the outputs are left out.
    busy_s: tuple[float, ...] = ()
    calls: tuple[int, ...] = ()
    watts: tuple[float | None, ...] = ()
    clock_hz: tuple[float | None, ...] = ()
    # The highest in each stretch. Power and clock are means.
    temperature_c: tuple[float | None, ...] = ()
    # The reasons seen in each stretch, joined by `, `.
    throttle: tuple[str, ...] = ()


class Fade(Struct, frozen=True, kw_only=True):
    """How the rate changed during the soak. A figure is null if the trace cannot give it."""

    burst_calls_per_s: float | None = None
    settled_calls_per_s: float | None = None
    # 1 - settled / burst.
    drop: float | None = None
    # Null where the drop does not stand out from the noise.
    drop_began_s: float | None = None
    # The throttle reasons that were recorded with the drop. Never a guess.
    cause: str | None = None
    # From when the rate counts as settled, and the readings from then on.
    settled_from_s: float | None = None
    settled_watts: float | None = None
    settled_clock_hz: float | None = None
    peak_temperature_c: float | None = None
    # The rate had not settled by the end: it would settle lower, and the drop is larger.
    still_falling: bool = False
    # Why a rate or the cause is null, or what the cause leaves unexplained.
    reason: str | None = None


class Soak(Struct, frozen=True, kw_only=True):
    """One device's part in a soak. A failed result keeps the trace, and has no `fade`."""

    planned_s: float
    # Less than planned where it was interrupted, or failed.
    duration_s: float
    # How often the outputs were compared with the reference.
    checks: int = 0
    # The limit of `--max-drop`, as a fraction.
    max_drop: float | None = None
    fade: Fade | None = None
    trace: SoakTrace = SoakTrace()

    @property
    def cut_short(self) -> bool:
        return self.duration_s < _WHOLE * self.planned_s

    @property
    def gate(self) -> Literal["passed", "failed", "undecided"] | None:
        """An `ok` result's verdict on `--max-drop`.

        A soak that was cut short can fail, not pass.
        """
        if self.max_drop is None:
            return None
        drop = self.fade.drop if self.fade else None
        if drop is not None and drop > self.max_drop:
            return "failed"
        if self.cut_short:
            return "undecided"
        return "failed" if drop is None else "passed"
