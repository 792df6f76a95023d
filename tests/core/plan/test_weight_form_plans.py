from flopwatt.features.run.rivals import rivals

CPU = {"devices": ("cpu",), "backends": ("numpy", "torch"), "precisions": ("fp32", "int8")}


def precisions_in_turns(made):
    asked = (group for group in rivals(made) if not group[0].for_roof)
    return [sorted({item.case.precision for item in group}) for group in asked]


def test_the_forms_of_one_shape_take_turns(plan):
    params = {"m": (8, 16), "n": (64,), "k": (64,)}
    assert precisions_in_turns(plan("linear", params=params, **CPU)) == [["fp32", "int8"]] * 2
    assert precisions_in_turns(plan("gemm", params=params, **CPU)) == [["fp32"], ["int8"]] * 2


def test_a_form_too_large_for_turns_leaves_the_others_theirs(plan):
    made = plan("linear", params={"k": (14336,)}, **CPU)
    assert precisions_in_turns(made) == [["fp32"], ["int8"]]
