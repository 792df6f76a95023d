"""A figure that rests on made-up inputs says so wherever it is shown."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from flopwatt.schema.files import encode_run
from flopwatt.schema.result import Ran
from support import fleets, loads, soaks
from support.saved import measured

LABEL = "made-up inputs: x_lens=50"


def save(result, made_up):
    result = replace(result, ran=replace(result.ran or Ran(), made_up=made_up))
    for index, run in enumerate(fleets.fleet(nodes=2, cards=1, cases=1)):
        Path(f"{index}.json").write_bytes(encode_run(replace(run, results=(result,))))


@pytest.mark.parametrize(
    ("result", "command", "words"),
    [
        (measured, "show 0.json", LABEL),
        (soaks.soaked, "show 0.json", LABEL),
        (loads.loaded, "show 0.json", LABEL),
        (measured, "diff 0.json 1.json", LABEL),
        (measured, "compare 0.json 1.json", "m: made-up inputs"),
        (measured, "outliers 0.json 1.json", LABEL),
        (measured, "outliers 0.json 1.json --format json", LABEL),
        (measured, "export 0.json --format csv", "made_up.x_lens"),
        (measured, "report 0.json -o page.html", LABEL),
    ],
)
@pytest.mark.parametrize("made_up", [{"x_lens": "50"}, {}])
def test_every_view_names_them(cli, result, command, words, made_up):
    save(result(), made_up)
    _, out, _ = cli(*command.split())
    out += "".join(page.read_text() for page in Path().glob("*.html"))
    assert (words in " ".join(out.split())) == bool(made_up)
