import io
from contextlib import redirect_stderr

from flopwatt.backends.base import CPU
from flopwatt.core.plan.records import Case, Item, Target
from flopwatt.features.run.forecast import RunProgress
from flopwatt.features.run.progress_view import show_progress
from flopwatt.schema.result import Ran, Work
from support.records import CASE, bare, timed

ITEM = Item(
    case=Case(
        id=CASE,
        workload="gemm",
        params={},
        precision="fp32",
        fingerprint="",
        work=Work(),
        memory_bytes=0,
    ),
    target=Target(backend="torch", device=CPU),
)
STEPS = [
    (0, 1, None),
    (1, 1, timed(median=0.005, ran=Ran(precision="fp64"))),
    (2, 2, timed(median=0.006)),
    (3, 3, bare(status="crashed", reason="[/bold]\x07")),
]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def play(stream):
    with redirect_stderr(stream), show_progress() as report:
        for done, number, result in STEPS:
            where = {"done": done, "total": 3, "round": number, "rounds": 3}
            report(RunProgress(**where, seconds_left=40, item=ITEM, result=result))
    return stream.getvalue()


def test_a_log_gets_one_plain_line_for_each_measurement(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert play(io.StringIO()).splitlines() == [
        f"[1/3] {CASE}  torch:cpu  5.00 ms, emulated: fp64  (40 s left)",
        f"[2/3] {CASE}  torch:cpu  6.00 ms  (40 s left)",
        f"[3/3] {CASE}  torch:cpu  crashed: [/bold]\\x07",
    ]


def test_a_terminal_gets_a_bar_the_first_round_and_failures(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    shown = play(Terminal())
    assert "round 3/3, 40 s left" in shown
    assert "5.00 ms, emulated: fp64" in shown
    assert "6.00 ms" not in shown
    assert "crashed: [/bold]\\x07" in shown


def test_a_log_says_how_much_more_a_budget_may_take():
    with redirect_stderr(io.StringIO()) as stream, show_progress() as report:
        for number, budget_left_s in ((3, 30), (4, 20.5)):
            where = {"done": 1, "total": 3, "round": number, "rounds": 3, "seconds_left": 9}
            report(RunProgress(**where, budget_left_s=budget_left_s, item=ITEM, result=timed()))
    planned, extra = stream.getvalue().splitlines()
    assert planned.endswith("(9 s left, and up to 30 s more)")
    assert extra.endswith("(extra round 4, up to 21 s more)")
