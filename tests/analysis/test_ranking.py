from flopwatt.analysis.ranking import by_case
from support.records import timed


def test_groups_keep_their_order_and_part_kinds():
    a, b, c, d = (
        timed(case="z"),
        timed(case="y"),
        timed("jax", case="z"),
        timed(case="z", kind="soak"),
    )
    assert by_case([a, b, c, d]) == [[a, c], [b], [d]]
