from msgspec.structs import replace

from flopwatt.features.report import fleet as section
from flopwatt.features.report.history import history
from flopwatt.features.report.runs import ReportRuns
from flopwatt.features.report.tables import failures
from support.fleets import fleet


def test_one_node_or_one_of_each_model_is_no_fleet():
    one = list(fleet(nodes=1, cases=1, soak=True))
    other = fleet(nodes=1, cases=1, first=1, model="NVIDIA L4")
    assert not any(section.fleet(ReportRuns(one)))
    assert not any(section.fleet(ReportRuns([*one, *other])))


def test_each_model_has_a_map_with_its_nodes_in_natural_order():
    runs = [*fleet(nodes=3, cases=1), *fleet(nodes=2, cases=1, first=3, model="NVIDIA L4")]
    names = ["n10", "n9", "n100", "b", "a"]
    named = [replace(run, tags={"node": name}) for run, name in zip(runs, names, strict=True)]
    maps = section.fleet(ReportRuns(named)).maps
    assert sorted(list(each.nodes) for each in maps) == [["a", "b"], ["n9", "n10", "n100"]]


def test_a_node_has_a_hole_for_each_card_that_it_lost():
    lost = ((1, 0), (1, 5), *((2, card) for card in range(8)))
    (drawn,) = section.fleet(ReportRuns(fleet(cases=1, missing=lost))).maps
    holes = [[cell.shade for cell in cells].count("absent") for cells in drawn.nodes.values()]
    assert holes == [0, 2, 8, 0, 0, 0, 0, 0]


def test_twin_nodes_neither_hide_a_failure_nor_make_a_history():
    view = ReportRuns(fleet(cases=2, failing={(1, 3): "wrong"}))
    (row,) = failures(view).tables[0].rows
    assert row.cells[1:3] == ("gpu0001 torch:cuda:3", "wrong")
    assert history(view).charts == []
