"""A program written against a release keeps working. Each fixture is one release's interface."""

import re

import pytest

from support.interface import facts
from support.shell import ROOT

RELEASES = sorted((ROOT / "tests/fixtures/interface").glob("*.txt"))


@pytest.fixture(params=RELEASES, ids=lambda file: file.stem)
def released(request):
    return set(request.param.read_text().splitlines())


def test_every_released_name_flag_and_default_remains(released):
    assert {"flopwatt run --rounds value, default None", "Prepared.fetch"} <= released
    now = set(facts())
    # What was required may become optional: every call that gave it still works.
    now |= {re.sub(r", default .*", ", required", fact) for fact in now}
    assert released - now == set()


def test_nothing_released_has_gained_a_required_argument(released):
    required = (fact for fact in facts() if fact.endswith("required") and fact not in released)
    assert [
        fact for fact in required if re.match(r"flopwatt \w+|[\w.]+", fact)[0] in released
    ] == []
