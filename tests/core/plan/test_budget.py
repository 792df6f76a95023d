import math
import re

import pytest

from flopwatt import UserError
from flopwatt.core.runner.planning import make_plan
from flopwatt.core.runner.request import Request
from flopwatt.features.run.plan_view import plan_data, plan_time
from flopwatt.schema.run import Selection

SUITE = 'rounds = 2\n{}\n[[case]]\nworkload = "gemm"'


@pytest.mark.parametrize(
    ("what", "asked", "rounds", "budget_s"),
    [
        ("quick", {}, 3, 30),
        ("quick", {"rounds": 3}, 3, None),
        ("quick", {"budget_s": 0}, 3, None),
        ("quick", {"rounds": 2, "budget_s": 150}, 2, 150),
        ("gemm", {}, 5, None),
        (SUITE.format(""), {}, 2, None),
        (SUITE.format(""), {"budget_s": 9}, 2, 9),
        (SUITE.format("budget = 12"), {}, 2, 12),
    ],
)
def test_rounds_are_exact_unless_there_is_a_budget(plan, what, asked, rounds, budget_s):
    made = plan(what, asked, keyword="gemm")
    assert (made.rounds, made.run.settings.budget_s) == (rounds, budget_s)
    assert plan_data(made)["budget_s"] == (budget_s or 0)
    assert re.findall(r"up to (\d+) s more", plan_time(made)) == (
        [str(budget_s)] if budget_s else []
    )


def test_no_more_time_is_announced_where_nothing_is_compared(plan):
    assert "more" not in plan_time(plan(keyword="gemm", backends=("numpy",)))


def test_other_commands_ignore_a_suites_budget(plan):
    request = Request(selection=Selection(keyword="gemm"), energy=False)
    assert make_plan(request).run.settings.budget_s is None


@pytest.mark.parametrize("budget", [-1, math.nan, math.inf, "soon"])
def test_a_bad_budget_is_refused(plan, budget):
    with pytest.raises(UserError, match="budget must be"):
        plan(request={"budget_s": budget})
    with pytest.raises(UserError, match="`budget` cannot be"):
        plan(SUITE.format(f"budget = {budget!r}"))
