import subprocess

import pytest

from flopwatt.features.tune.applied.options import SettingOptions, refuse_clashes
from flopwatt.schema.errors import UserError


def axes(setting="watts=300,700", apply="echo {}", undo="echo 700"):
    def listed(value):
        return [value] if isinstance(value, str) else value

    return SettingOptions(setting=listed(setting), apply=listed(apply), undo=listed(undo)).axes()


def test_a_value_is_one_argument_or_part_of_one():
    [axis] = axes("x=a b; rm $HOME, {}", "echo --set={} '>' {}")
    assert axis.values == ("a b; rm $HOME", "{}")
    assert axis.command("a b; c") == ("echo", "--set=a b; c", ">", "a b; c")
    assert "echo" not in repr(axis)


def test_words_are_split_as_a_shell_splits_them():
    words = r"""  "a \$1 \` \" \n \\" '\$ "' b\ c \$ "" {}"""
    printed = subprocess.run(["sh", "-c", f"printf '%s\\n' {words}"], capture_output=True).stdout
    [axis] = axes(apply=f"echo {words}")
    assert list(axis.apply[1:]) == printed.decode().splitlines()


@pytest.mark.parametrize(
    ("undo", "note"),
    [("echo 300", "watts=300, which --undo sets"), ("echo reset", "watts=700, the last value")],
)
def test_the_defaults_have_the_value_that_undo_sets_or_else_the_last(undo, note):
    [axis] = axes(undo=undo)
    assert note in axis.notes[0]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"undo": None}, "needs one --undo"),
        ({"apply": None}, "needs one --apply"),
        ({"apply": ["echo {}"] * 2}, "2 for 1"),
        ({"setting": None}, "--apply needs a --setting"),
        ({"setting": None, "apply": None}, "--undo needs a --setting"),
        ({"setting": "300,700"}, "Cannot read --setting"),
        ({"setting": "watts=,"}, "--setting watts has no value"),
        ({"setting": "torch.mode=1"}, "cannot name"),
        ({"setting": "watts=1\x1b"}, "control character"),
        ({"setting": "Threads=1,2"}, "name of an option"),
        ({"setting": ["a=1", "A=2"], "apply": ["echo {}"] * 2, "undo": ["true"] * 2}, "one name"),
        ({"apply": "echo 300"}, "has no {}"),
        ({"apply": "{} 1"}, "not an executable"),
        ({"apply": "echo '{}"}, "open quote"),
        ({"apply": "echo {}>limit"}, "'>', but runs with no shell"),
        ({"apply": "echo {} | tee limit"}, "'|'"),
        ({"apply": "cp {} ~/limit"}, "'~'"),
        ({"undo": "true && true"}, "--undo has '&'"),
        ({"undo": "echo $USUAL"}, "'$'"),
        ({"undo": "echo {}"}, "gets no value"),
        ({"undo": " "}, "--undo is empty"),
        ({"undo": "no-such-tool 700"}, "no-such-tool is not an executable"),
        ({"undo": "PASSWORD=secret true"}, "its first word is not"),
        ({"setting": "x=a;b", "apply": "sh -c 'echo {} > f'"}, "as code"),
    ],
)
def test_a_missing_or_malformed_piece_is_refused(given, cause):
    with pytest.raises(UserError) as refusal:
        axes(**given)
    assert cause in refusal.value.cause


def test_a_name_may_not_be_that_of_a_backends_option():
    refuse_clashes(axes(), ["mode"])
    with pytest.raises(UserError, match="machine_mode"):
        refuse_clashes(axes("mode=0,1"), ["mode"])
