"""A run file that `tune` really wrote."""

from pathlib import Path

from support.commands import Commands

FILE = Path(__file__).parents[2] / "fixtures" / "tune" / "net.json"


def test_its_answer_is_shown_as_text_and_as_json(capsys):
    cli = Commands(capsys)
    status, out, _ = cli("show", FILE)
    text = " ".join(out.split())
    assert status == 0
    assert "best onnxruntime:cpu int8 (dynamic), 2 instances of 1 thread, batch 8" in text
    assert "met the limit at 5,147/s" in text
    _, data = cli.json("show", FILE)
    assert (data["best"]["batch"], data["best"]["options"]) == (8, {"conversion": "dynamic"})
    assert data["tuning"]["nearest"] is None
