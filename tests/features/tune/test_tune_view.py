import random
import shlex

import pytest
from msgspec.structs import replace

from flopwatt.features.report.tuning import _answer
from flopwatt.features.tune.view.answer import Findings
from flopwatt.features.tune.view.document import TUNE_VIEW
from flopwatt.features.tune.view.ranking import costs, ranked, unbeaten
from flopwatt.output.markdown import to_markdown
from flopwatt.output.run import whole_document
from flopwatt.output.text import to_text
from flopwatt.schema.cautions import Caution
from flopwatt.schema.fidelity import Fidelity
from flopwatt.schema.load import Load, LoadPoint
from flopwatt.schema.result import Ran
from flopwatt.schema.run import Selection
from flopwatt.schema.tune import Gain, Snippet
from support.tunings import metered, searched, trial, tune_run


def text(run, explain=False, width=80):
    return to_text(whole_document(run, [TUNE_VIEW], explain), width)


def answer(run):
    """On one line, from its heading on."""
    whole = " ".join(text(run).split())
    return whole[whole.index("Best settings" if run.best else "No setting was found") :]


def test_the_table_is_short_and_the_answer_is_last():
    run = searched()
    said = text(run)
    assert "Rough trials, the best 5 of 24" in said and "jax:cpu" not in said
    assert text(run, explain=True).count("jax:cpu") == 8
    assert "batch 64, and 1 other: out_of_memory: no room" in " ".join(said.split())
    assert max(map(len, said.splitlines())) <= 80
    assert answer(run).startswith(
        "Best settings for the most throughput "
        "best onnxruntime:cpu fp32, 2 instances of 1 thread, batch 4 "
        "gives 40.0 ms a call, 200 items/s "
        "gain 1.60× the throughput of the defaults (95% interval: 1.40× to 1.80×) "
        "defaults onnxruntime:cpu fp32, 2 threads, batch 1: 8.00 ms a call, 125 items/s "
        "tied onnxruntime:cpu fp32, 2 instances of 1 thread, batch 2 "
        "searched 30 of 96 settings (3 failed) in 111 s of a budget of 120 s"
    )
    assert said.endswith(
        "taskset -c 0 python your_program.py &\ntaskset -c 1 python your_program.py &\n"
    )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"defaults": 0}, "gain none: the defaults are the best"),
        ({"gain": Gain(ratio=1.1, low=0.9, high=1.3)}, "the defaults may be as good: 1.10×"),
        ({"gain": Gain(ratio=1.1), "gain_reason": "one round"}, "with no interval: one round"),
        ({"gain_reason": "they crashed"}, "gain not known: they crashed"),
        ({"objective": "energy", "gain": Gain(ratio=2, low=1.5, high=3)}, "work per joule"),
    ],
)
def test_a_gain_is_claimed_only_where_it_was_shown(given, words):
    results = trial(5, finalist=True), trial(6, 1, finalist=True)
    assert words in answer(tune_run(*results, **{"defaults": 1} | given))


def test_a_modelled_rate_is_told_from_a_confirmed_one():
    point = LoadPoint(offered_per_s=90, achieved_per_s=90, requests=700, duration_s=8, p99_s=0.031)
    load = Load(rates_per_s=(90,), target_p99_s=0.05, points=(point,))
    tested = trial(5, finalist=True, served_per_s=130, load=load)
    said = answer(tune_run(tested, target_p99_s=0.05, confirmed_per_s=90))
    assert "90.0-150/s within the p99 (modelled)" in said
    assert "met the limit at 90.0/s, with a p99 of 31.0 ms" in said
    untested = tune_run(trial(5, served_per_s=130), target_p99_s=0.05)
    said = answer(replace(untested, complete=False))
    assert "none confirmed it" in said and "rough" in said and "so far" in said


def test_with_no_best_the_nearest_and_a_remedy_are_given():
    run = tune_run(
        trial(70), trial(90, 1), best=None, nearest=0, target_p99_s=0.05, reason="Too slow."
    )
    said = answer(run)
    assert "nearest onnxruntime:cpu fp32, 2 threads, batch 1 gives 70.0 ms a call" in said
    assert "a higher --p99, well above the 70.0 ms of one call" in said
    assert text(run).count("misses the p99") == 2
    broken = tune_run(trial(None, status="crashed", reason="signal 11"), best=None)
    assert "why crashed: signal 11" in answer(broken)


def test_a_rate_that_failed_its_load_test_caps_the_modelled_one():
    point = LoadPoint(offered_per_s=60, achieved_per_s=9, requests=9, duration_s=1, overloaded=True)
    load = Load(target_p99_s=0.05, points=(point,))
    late = trial(5, served_per_s=130, load=load, excluded="late", warnings=(Caution.OTHER_LOAD,))
    said = answer(tune_run(late, best=None, nearest=0, target_p99_s=0.05))
    assert "under 60.0/s within the p99" in said
    assert "try a quiet machine (other-load); or a larger --budget" in said
    # Its calls were quick, but it was held up between them.
    assert "200 items/s, 200/s within" in answer(
        tune_run(trial(5, served_per_s=900), target_p99_s=1)
    )


def test_caveats_and_warnings_follow_their_figure():
    flagged = {"ran": Ran(precision="fp32", emulated=True), "warnings": (Caution.NOISY,)}
    run = tune_run(trial(5, precision="bf16", finalist=True, **flagged), trial(9), defaults=1)
    assert "batch 1 [emulated: fp32, noisy]" in answer(run)
    assert "best, [1], emulated: fp32" in text(run, width=120) and "[1] noisy:" in text(run)


def test_the_unbeaten_are_exactly_those_that_nothing_beats():
    draw = random.Random(0)
    results = [
        metered(trial(draw.uniform(5, 9) * batch**0.7, threads, batch), draw.uniform(20, 90))
        for threads in range(1, 7)
        for batch in range(1, 11)
    ]
    run = tune_run(*results, trial(0.1, 9, excluded="cosine 0.5"))
    every = [each for each in ranked(run, run.tuning) if not each.trial.excluded]
    scores = {each.setting: costs(each, run.tuning) for each in every}
    expected = {
        setting
        for setting, own in scores.items()
        if not any(o != own and all(map(float.__le__, o, own)) for o in scores.values())
    }
    assert {each.setting for each in unbeaten(ranked(run, run.tuning), run.tuning)} == expected
    assert f"throughput and energy, 5 of {len(expected)}" in text(run)


def test_users_text_stays_text_in_the_lines_to_paste():
    name = "a b'; $(touch x) `y`.onnx"
    snippet = Snippet(
        code=("pass",),
        environment={"V": name, "bad; name": "1"},
        machine={"mode": "<b>"},
        file=f"net/{name}",
        converted=True,
    )
    asked = Selection(what=name, samples="~/my samples.npz")
    best = trial(5, batch=4, precision="int8", snippet=snippet, options=snippet.machine)
    run = tune_run(best, selection=asked)
    lines = text(run).splitlines()
    (keep,) = (line for line in lines if line.startswith("flopwatt run"))
    assert shlex.split(keep)[2:7] == [name, "-p", "batch=4", "--samples", "~/my samples.npz"]
    assert "--samples ~/'my samples.npz'" in keep
    assert shlex.split(lines[-2]) == ["export", f"V={name}"]
    made = {}
    exec(next(line for line in lines if line.startswith("path")), made)
    assert made["path"] == f"kept/net/{name}"
    assert "mode=&lt;b&gt;" in to_markdown(whole_document(run, [TUNE_VIEW], False))


@pytest.mark.parametrize("batch", [1, 4])
def test_given_inputs_are_kept_only_at_their_own_batch(batch):
    best = trial(5, batch=batch, precision="int8", snippet=Snippet(file="a/b", converted=True))
    asked = Selection(what="net.onnx", inputs="x.npz", variants=("small.pt2",))
    said = text(tune_run(best, trial(6), defaults=1, selection=asked))
    assert ("--inputs x.npz" in said) == (batch == 1) and f"-p batch={batch}" in said
    assert "--variant small.pt2" in said


def test_fidelity_on_made_up_inputs_is_only_a_hint():
    def said(made_up):
        return answer(tune_run(trial(5, fidelity=Fidelity(cosine=0.995, made_up=made_up))))

    assert "fidelity cosine 0.9950" in said(False) and "hint" not in said(False)
    assert "only a hint" in said(True)


@pytest.mark.parametrize(
    ("rivals", "settings", "words"),
    [
        ([], 1, "not known: there is no other setting"),
        ([], 9, "not known: only the defaults were tried"),
        ([trial(None, 1, status="crashed", reason="11")], 9, "not known: no other setting"),
        ([trial(2, 1, excluded="cosine 0.5")], 9, "was shown to meet the limits"),
        ([trial(6, 1)], 9, "not known: the defaults lead, but no rival was measured again"),
    ],
)
def test_defaults_that_had_no_rival_are_not_called_the_best_found(rivals, settings, words):
    assert words in answer(
        tune_run(trial(5, finalist=True), *rivals, defaults=0, settings=settings)
    )


def test_a_gain_in_served_requests_is_called_modelled():
    results = [trial(5, n, finalist=True, served_per_s=200 / n) for n in (1, 2)]
    run = tune_run(*results, defaults=1, target_p99_s=1, gain=Gain(ratio=2, low=1.5, high=3))
    assert "2.00× the throughput of the defaults, as modelled (95%" in answer(run)
    assert "(not confirmed) best" in answer(run)


def test_the_report_too_says_when_a_setting_may_have_had_no_effect():
    values = [{"watts": "300"}, {"watts": "700"}]
    run = tune_run(*(trial(5, options=each, snippet=Snippet(machine=each)) for each in values))
    rows = _answer(Findings(run, run.tuning), "").rows
    assert "nothing shows that --apply set watts" in dict(row.cells for row in rows)["read back"]
