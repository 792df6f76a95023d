"""The report in real headless Chromium."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright

from flopwatt.features.report.page import to_html, without_shared_ends
from flopwatt.features.report.sections import SECTIONS
from flopwatt.schema.cautions import Caution
from flopwatt.schema.fidelity import FidelityLimits
from flopwatt.schema.run import Git, Machine, Settings
from support import collective_runs
from support.fleets import case_name, fleet, uuid_of
from support.loads import load_of, loaded, overloaded, point
from support.metered import metered
from support.model_runs import version, versions
from support.payoffs import sweep
from support.records import bare, run_of, timed
from support.roofs import measured_run
from support.soaks import fading, soaked
from support.tools import tool
from support.tunings import searched

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
SCRIPT = "</script><script>window.ran=1</script><!--"
LINK = '<a href="#x">a</a>&amp;%{y}'


def runs(name="jax", tag="main"):
    return [
        run_of(
            *(
                metered(b, t * s / 64, size=s)
                for b, t in (("torch", 1), (name, 2))
                for s in (64, 96)
            ),
            metered(
                precision="bf16",
                workload="other",
                warnings=(f"custom: {tag}",),
                roofline_reason=tag,
            ),
            bare("numpy", "wrong", reason=tag),
            id=f"day{day}",
            started=datetime(2026, 12, day, tzinfo=UTC),
            software={"python": f"{tag}{day}"},
            tags={"note": tag},
            machine=Machine(host=tag, hardware="epyc"),
        )
        for day in (1, 2)
    ]


@pytest.fixture(scope="module")
def browser():
    path = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test on any console error or request."""
    page, file = browser.new_page(), tmp_path / "report.html"
    errors, requests = [], []
    page.on("console", lambda m: errors.append(m.text) if m.type in ("error", "warning") else None)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(runs, problems=(), width=1280, height=720, address=""):
        file.write_bytes(to_html(runs, problems))
        page.set_viewport_size({"width": width, "height": height})
        page.goto(file.as_uri() + address)
        return page

    yield open_report
    page.close()
    assert (errors, set(requests)) == ([], {file.as_uri()})


def drawn(page, section):
    figure = page.locator(f"#{section} figure:not([hidden])").first
    figure.evaluate("figure => figure.scrollIntoView({block: 'center'})")
    expect(figure).to_have_attribute("data-drawn", "", timeout=30_000)
    return figure


def test_the_page_says_up_to_which_size_a_form_pays(show):
    run = run_of(*sweep("bf16", {1: 4, 16: 4}), *sweep("int4", {1: 1, 16: 8}))
    expect(show([run]).locator("#pays")).to_contain_text("Pays at m=1")


def test_collectives_have_a_heat_map_and_sizes_in_binary_units(show):
    def each(pair):
        return {"bytes_per_s": 50e9, "link": SCRIPT} if 3 in pair else {}

    run = run_of(*collective_runs.sweep(), *collective_runs.pairs(each=each), metered())
    page = show([run], width=360)
    matrix = page.locator("#collectives .matrix")
    expect(matrix).to_contain_text(f"with every partner, and it alone is on {SCRIPT}")
    assert matrix.locator("td.found").count() == 14
    ticks = drawn(page, "collectives").locator(".xtick").all_text_contents()
    assert ticks == ["1 KiB", "32 KiB", "1 MiB", "32 MiB", "1 GiB"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.select_option("[name=workload]", "all_reduce")
    expect(matrix).to_be_hidden()
    page.select_option("[name=workload]", "gemm")
    expect(page.locator("#collectives")).to_be_hidden()


def test_every_section_is_drawn_when_it_comes_into_view(show):
    page = show(runs())
    ids = page.locator("section").evaluate_all("all => all.map(section => section.id)")
    absent = (
        "fleet",
        "tuning",
        "pays",
        "fidelity",
        "decoding",
        "soak",
        "load",
        "collectives",
        "ranks",
    )
    assert ids == ["health", "answer", *(s.name for s in SECTIONS if s.name not in absent)]
    drawn(page, "throughput")
    assert page.locator("#history svg").count() == 0
    colours = set()
    for section in ("throughput", "latency", "efficiency"):
        figure = drawn(page, section)
        assert figure.locator(".errorbar path").count() == 2
        colours.add(figure.locator(".bars .point path").first.evaluate("bar => bar.style.fill"))
    for section in ("scaling", "distributions", "traces", "history"):
        lines = drawn(page, section).locator("path.js-line")
        assert lines.count() == 2
        colours.add(lines.first.evaluate("line => line.style.stroke"))
    assert len(colours) == 1


def test_the_roofline_has_labelled_roofs_on_logarithmic_axes(show):
    figure = drawn(show([measured_run()]), "roofline")
    labels = [text for text in figure.locator(".textpoint").all_text_contents() if text]
    assert labels == ["20.0 GB/s measured", "100 GFLOP/s measured"]
    assert figure.locator("path.js-line").count() == 2
    assert figure.locator("path.point").count() == 3
    axes = "plot => [plot.layout.xaxis.type, plot.layout.yaxis.type]"
    assert figure.locator(".plot").evaluate(axes) == ["log", "log"]


def test_a_soak_marks_its_throttling_and_where_the_drop_began(show):
    hot, steady = fading(drop=0.25, cause=LINK), fading()
    results = [soaked(steady if n else hot, device=f"cuda:{n}") for n in range(10)]
    figure = drawn(show([run_of(*results, machine=Machine(host=SCRIPT, hardware="h200"))]), "soak")
    assert figure.locator("path.js-line").count() == 10 + 1
    assert figure.locator("path.point").count() == 1
    expect(figure.locator(".legend")).to_contain_text(f"{SCRIPT} torch:cuda:0")
    expect(figure.locator(".legend")).to_contain_text("2 more in grey.")


def test_an_overload_is_marked_above_the_scale_of_latency(show):
    points = point(50.0, 0.01), point(100.0, 0.02), overloaded(400.0)
    load = load_of(*points, target_p99_s=0.033, highest_per_s=100.0)
    figure = drawn(page := show([run_of(loaded(load, backend=SCRIPT))], width=360), "load")
    scale, cross = figure.locator(".subplot.xy"), figure.locator(".subplot.xy2 path.point")
    # p99 and the median at two rates, and the unseen ends of the target's line.
    assert (scale.locator("path.point").count(), cross.count()) == (2 + 2 + 2, 1)
    target = figure.locator(".shape-label-text")
    expect(target).to_have_text("target 33.0 ms")
    assert cross.bounding_box()["y"] < target.bounding_box()["y"]
    expect(figure.locator(".legend")).to_contain_text(f"{SCRIPT}:cpu")
    page.get_by_text("every rate").click()
    expect(page.locator("#load th", has_text="Offered")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_filters_on_a_phone_in_the_dark(show):
    page = show(runs(), width=360)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 25)")
    charts = page.locator("#latency figure:visible")
    expect(charts).to_have_count(3)
    page.select_option("[name=precision]", "bf16")
    expect(charts).to_have_count(1)
    expect(page.locator("#failures")).to_be_hidden()
    page.select_option("[name=workload]", "gemm")
    expect(page.locator("#nothing")).to_be_visible()
    page.select_option("[name=precision]", "")
    expect(page.locator("#answer article:visible")).to_have_count(3)
    page.select_option("[name=target]", label="jax:cpu")
    expect(drawn(page, "latency").locator(".textpoint")).to_have_text(["2.00 jax:cpu"])
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_users_text_stays_text(show):
    page = show(runs(name=LINK, tag=SCRIPT), [SCRIPT])
    for part in ("#runs", "#machines", "#failures", "#problems"):
        expect(page.locator(part)).to_contain_text(SCRIPT)
    expect(page.locator("#answer")).to_contain_text(LINK)
    expect(drawn(page, "latency").locator(".textpoint").last).to_contain_text(LINK)
    figure = drawn(page, "history")
    expect(figure.locator(".legend")).to_contain_text(LINK)
    figure.locator("path.point").last.hover(force=True)
    for text in (LINK, SCRIPT):
        expect(figure.locator(".hovertext")).to_contain_text(text)
    assert page.locator("main a").count() == 0
    assert page.evaluate("window.ran") is None


def test_a_long_section_is_cut_short_until_asked(show):
    page = show([run_of(*(metered(size=size) for size in range(10, 24)))])
    expect(page.locator("#latency figure:visible")).to_have_count(12)
    page.click("#latency .more button")
    expect(page.locator("#latency figure:visible")).to_have_count(14)
    policy = page.locator("meta[http-equiv=Content-Security-Policy]").get_attribute("content")
    assert policy.startswith("default-src 'none'; script-src 'sha256-")


def test_a_fleets_map_tells_findings_and_holes_from_healthy_cards(show):
    *others, last = fleet(cases=3, spread=0.004, slow={(2, 5): 0.3}, missing=((6, 2),))
    skipped = [replace(r, status="skipped", throughput=None, latency_s=None) for r in last.results]
    last = replace(last, tags={"node": f'"{SCRIPT}'}, results=(*skipped[:3], *last.results[3:]))
    page = show([*others, last], width=360)
    cells = page.locator("#fleet .node .cell")
    expect(cells).to_have_count(64)
    skipping, slow, absent = cells.and_(page.locator(".found")).all()
    expect(slow).to_contain_text("S -")
    expect(slow).to_have_css("background-color", "rgb(179, 32, 14)")
    for text in ("gpu0002 cuda:5", uuid_of(2, 5), "Worst: -", case_name(0)[:7]):
        assert text in slow.get_attribute("title")
    expect(absent).to_have_text("×")
    expect(absent).to_have_css("outline-style", "dashed")
    blank = page.locator("#fleet .node .blank")
    expect(blank).to_have_text("! n/a")
    expect(skipping).to_have_text("! n/a")
    assert SCRIPT in blank.get_attribute("title")
    expect(page.locator("#fleet table").first).to_contain_text(uuid_of(2, 5))
    assert page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [360, None]


def test_a_large_fleets_map_is_set_in_columns(show):
    page = show(list(fleet(nodes=120, cases=1, slow={(2, 5): 0.3})))
    expect(page.locator("#fleet .node .cell")).to_have_count(960)
    expect(page.locator("#fleet .node .found")).to_have_text("S")
    assert page.locator("#fleet .nodes").bounding_box()["height"] < 400
    assert page.locator("#machines").bounding_box()["height"] < 400
    machine = page.locator("input[name=machine]")
    machine.fill("gpu0077")
    machine.press("Enter")
    expect(page.locator("#fleet .node:visible .name")).to_have_text("gpu0077")
    expect(page.locator("article:visible")).to_have_count(0)
    page.click("#crowded button")
    assert machine.input_value().startswith("median of")
    expect(page.locator("article:visible")).to_have_count(1)
    expect(page.locator("#fleet .node:visible")).to_have_count(120)


def test_a_fleets_findings_and_shared_rows_follow_the_machine(show):
    absent = bare("jax", "unsupported", reason="no bf16")
    nodes = fleet(nodes=10, cards=1, cases=1, spread=0.004, slow={(2, 0): 0.3, (4, 0): 0.2})
    *others, last = (replace(run, results=(*run.results, absent)) for run in nodes)
    # Two hosts have one tag, so Fleet calls this one `gpu0004 (gpu0009)`.
    last = replace(last, tags={"node": "gpu0004"})
    page = show([*others, last], address="#?machine=gpu0004")
    findings = page.locator("#fleet details.panel").first
    expect(findings.locator("tbody tr:visible")).to_contain_text(["gpu0004"])
    expect(findings.locator("summary")).to_contain_text("1 of 2 rows")
    expect(page.locator("#failures tbody tr:not([hidden])")).to_contain_text("9 machines'")
    page.locator(".heat", has_text="H200").locator("summary").press("Enter")
    figures = page.locator(".heat tr")
    expect(figures).to_contain_text([uuid_of(4, 0), uuid_of(9, 0)])
    expect(page.locator("#unfiltered")).to_be_hidden()
    page.evaluate("location.hash = '#?machine=gpu0003&precision=bf16'")
    expect(figures).to_contain_text(uuid_of(3, 0))
    expect(findings).to_be_hidden()
    expect(page.locator("#unfiltered")).to_be_visible()


def test_steps_are_counted_among_the_series_that_pass(show):
    def night(day):
        results = timed("torch", 0.002 if day < 6 else 0.004), timed("jax")
        new = [timed("numpy")] if day > 8 else []
        return run_of(*results, *new, id=f"d{day}", started=datetime(2026, 12, day, tzinfo=UTC))

    page = show([night(day) for day in range(1, 11)])
    counts = page.locator(".tally:visible")
    expect(counts).to_contain_text(["with a step: 1 of 2.", "under 8 runs: 1 of 3."])
    page.select_option("[name=target]", "jax:cpu")
    expect(counts.first).to_have_text("Series with a step: 0 of 1.")
    page.select_option("[name=target]", "numpy:cpu")
    expect(counts).to_contain_text("under 8 runs: 1 of 1.")
    page.evaluate("location.hash = '#?branch=gone'")
    expect(page.locator("#history")).to_be_hidden()


def test_the_address_keeps_the_filters_and_the_section(show):
    odd = "a&b=c #?%20+ü/  'x'"
    page = show([run_of(timed("torch"), timed(odd), timed(workload="other", case="other()"))])
    target, charts = page.locator("[name=target]"), page.locator("#latency figure:visible")
    target.select_option(f"{odd}:cpu")
    expect(charts).to_have_count(1)
    page.click("nav >> text=Runs")
    expect(page.locator("#runs")).to_be_focused()
    page.reload()
    expect(target).to_have_value(f"{odd}:cpu")
    expect(page.locator("#runs")).to_be_in_viewport()
    page.go_back()
    page.go_back()
    expect(target).to_have_value("")
    expect(charts).to_have_count(2)
    page.go_forward()
    expect(charts).to_have_count(1)
    # A link from another report, for a filter that this one has no use for.
    expect(page.locator("[name=precision]")).to_be_hidden()
    page.evaluate("location.hash = '#%zz?precision=fp4'")
    expect(page.locator("[name=precision]")).to_be_visible()
    expect(page.locator("#nothing")).to_be_visible()
    page.click("#chosen button")
    expect(charts).to_have_count(2)


def test_the_cards_obey_every_filter(show):
    def run(host, branch, day, torch, jax):
        return run_of(
            timed("torch", torch),
            timed("jax", jax),
            id=f"{host}{day}",
            started=datetime(2026, 12, day, tzinfo=UTC),
            machine=Machine(host=host, hardware="epyc"),
            git=Git(commit=str(day) * 40, branch=branch),
        )

    nights = [run("a", "main", day, 0.002, 0.004) for day in (1, 2)]
    nights += [run(LINK, "main", day, 0.008, 0.006) for day in (1, 2)]
    page = show([*nights, run("a", SCRIPT, 3, 0.002, 0.001)], address="#?target=jax:cpu")
    places = page.locator("article li:visible")
    leader = places.first
    expect(places).to_have_text(["torch:cpu 2.00 ms fastest", "jax:cpu 4.00 ms 2.00× slower"])
    page.select_option("[name=target]", "torch:cpu")
    expect(places).to_have_text(["torch:cpu 2.00 ms fastest"])
    page.select_option("[name=target]", "")
    expect(places).to_have_count(2)
    lines = page.locator("#history .legend span", has_not_text="branch").locator("i")
    assert len(set(lines.evaluate_all("all => all.map(dot => dot.style.background)"))) == 4
    page.select_option("[name=branch]", SCRIPT)
    expect(leader).to_have_text("jax:cpu 1.00 ms fastest")
    expect(page.locator("#runs tbody tr:visible")).to_have_count(1)
    page.select_option("[name=machine]", LINK)
    expect(leader).to_have_count(0)
    expect(page.locator("#nothing")).to_be_visible()
    page.select_option("[name=branch]", "")
    expect(leader).to_have_text("jax:cpu 6.00 ms fastest")
    expect(drawn(page, "latency").locator(".textpoint")).to_contain_text(["6.00", "8.00"])


def test_a_machines_latest_faults_stand_above_the_cards(show):
    def run(host, day, *warnings):
        started, machine = datetime(2026, 12, day, tzinfo=UTC), Machine(host=host, hardware=host)
        return run_of(
            timed(warnings=warnings), id=host + str(day), started=started, machine=machine
        )

    page = show([run("a", 1, Caution.ON_BATTERY), run("a", 2), run(SCRIPT, 2, Caution.THERMAL)])
    faults = page.locator("#health p:not(.quiet):visible")
    expect(faults).to_contain_text(["cpu got hot and lowered its clock. Check the fans"])
    expect(faults).to_contain_text(SCRIPT)
    page.select_option("[name=machine]", "a")
    expect(faults).to_have_count(0)
    expect(page.locator("#health p:visible")).to_contain_text("nothing wrong was found")


def test_many_cases_and_targets_are_counted_and_cut_short_on_a_phone(show):
    def seconds(case, target):
        return 1 if target in ({0}, {0}, {1}, {0, 1})[case % 4] else 2 + target

    results = (timed(f"b{t}", seconds(c, t), case=f"c{c}") for c in range(20) for t in range(8))
    page = show([run_of(*results)], width=360)
    cards = page.locator("article:visible")
    expect(page.locator("#wins")).to_have_text(
        "Fastest, of 20 cases: b0:cpu 10 b1:cpu 5 undecided 5"
    )
    expect(cards).to_have_count(18)
    expect(cards.first.locator("li:visible")).to_have_count(6)
    page.click("#answer .more button")
    expect(cards).to_have_count(20)
    page.select_option("[name=target]", "b7:cpu")
    expect(cards.last.locator("li:visible")).to_contain_text(["tied", "b7:cpu 9.00 s 9.00× slower"])
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_every_chart_is_printed_in_light_colours_at_the_width_of_paper(show):
    results = (timed(case=f"case{n}()", warnings=("custom: odd",)) for n in range(13))
    page = show([run_of(*results)], height=200)
    page.emulate_media(color_scheme="dark")
    # This listener runs after the page's own, and sees what the printer gets.
    page.evaluate("""addEventListener("beforeprint", () => {
        window.unfolded = document.querySelector("#warnings details").open;
        window.printed = [...document.querySelectorAll("#latency figure")].map((figure) => {
            const text = figure.querySelector(".textpoint text"), svg = text.closest("svg");
            return [figure.hidden, text.style.fill, svg.clientWidth];
        });
    })""")
    page.pdf()
    assert page.evaluate("printed") == [[False, "rgb(27, 34, 48)", 312]] * 13
    assert page.evaluate("unfolded")
    expect(page.locator("#warnings table")).to_be_hidden()
    expect(page.locator("#latency figure:visible")).to_have_count(12)
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 25)")


def test_on_a_phone_labels_are_whole_and_whiskers_set_no_axis(show):
    names = [f"{'very-long-name-' * 5}{end}" for end in "ab"]
    results = timed(names[0], 0.002), timed(names[1], 0.004, spread=0.5)
    days = [run_of(*results, id=f"d{n}", started=datetime(2026, 12, n, tzinfo=UTC)) for n in (1, 2)]
    page = show(days, width=360)
    figure = drawn(page, "latency")
    labels, plot = figure.locator(".textpoint"), figure.locator(".plot")
    expect(labels).to_contain_text([f"{name}:cpu" for name in names])
    box, bars = plot.bounding_box(), figure.locator(".bars .point path").all()
    for label, bar in zip(labels.all(), bars, strict=True):
        text = label.bounding_box()
        assert text["x"] + text["width"] < box["x"] + box["width"]
        assert text["y"] + text["height"] <= bar.bounding_box()["y"]
    axis_and_cuts = "(p, axis) => [p.layout[axis].range, p.data.at(-1).marker.symbol]"
    assert plot.evaluate(axis_and_cuts, "xaxis") == [[0, 4.6], ["triangle-right"]]
    history = drawn(page, "history").locator(".plot")
    assert history.evaluate(axis_and_cuts, "yaxis") == [[0, 4.6], ["triangle-up"] * 2]

    page.locator("#history figure summary").press("Enter")
    points = page.locator("#history figure tbody").first.locator("tr")
    expect(points).to_contain_text([names[0], "2026-12-01", "2026-12-02"])
    figure.locator("summary").press("Enter")
    rows = figure.locator("tbody tr")
    expect(rows.locator("td:first-of-type")).to_have_text(["2", "4"])
    time = results[1].latency_s
    expect(rows.last).to_contain_text(f"{1e3 * time.low:.5g} to {1e3 * time.high:.5g}")
    page.keyboard.press("Tab")
    expect(figure.get_by_role("region")).to_be_focused()
    page.select_option("[name=target]", f"{names[1]}:cpu")
    expect(rows.locator("th")).to_contain_text([names[1]])
    expect(rows).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["gpu-01", "gpu-02"], ["gpu-01", "gpu-02"]),
        (["hpc-east-g01.example.org", "hpc-east-g12.example.org"], ["…g01…", "…g12…"]),
        (["cluster-node-1", "cluster-node-1-b"], ["…1", "…1-b"]),
        (["ip-10-0-1-17.internal", "ip-10-0-2-17.internal", "login"], None),
    ],
)
def test_long_names_of_nodes_keep_what_tells_them_apart(names, shown):
    assert without_shared_ends(names) == (shown or names)


def test_speed_against_fidelity_keeps_every_order_of_loss_readable(show):
    close = version("torch", "fp16", 0.009, 0.999999, file=SCRIPT)
    limited = Settings(fidelity_limits=FidelityLimits(min_cosine=0.998))
    page = show([run_of(*versions(), close, settings=limited)], address="#?precision=int8")
    expect(page.locator("article")).to_be_visible()
    figure = drawn(page, "fidelity")
    ticks = ["0.9", "0.99", "0.999", "0.9999", "0.99999", "0.999999", "1"]
    assert figure.locator(".ytick").all_text_contents() == ticks
    assert figure.locator("path.point").count() == 6
    assert figure.locator(".shape-label-text").text_content() == "--min-cosine 0.998"
    figure.locator("summary").click()
    expect(figure.locator("tr", has_text=SCRIPT).locator("td").nth(1)).to_have_text("0.999999")


def test_a_search_states_its_answer_and_marks_it_among_the_trials(show):
    run = searched(watts=15)
    best, *others = run.results
    snippet = replace(best.tune.snippet, code=("if x:", f"    y = {SCRIPT!r}"))
    best = replace(best, tune=replace(best.tune, snippet=snippet))
    page = show([replace(run, results=(best, *others))])
    section = page.locator("#tuning")
    expect(section).to_contain_text("1.60× the throughput of the defaults")
    assert f"if x:\n    y = {SCRIPT!r}" in section.locator("pre").first.inner_text()
    assert page.evaluate("window.ran") is None
    assert section.locator("figure").count() == 2
    trace = drawn(page, "tuning").locator(".plot").evaluate("plot => plot.data[0]")
    points = zip(trace["text"], trace["x"], trace["y"], strict=True)
    marked = {text: (x, round(y)) for text, x, y in points if text}
    assert marked == {"best": (40, 200), "tied": (21, 190), "defaults": (8, 125)}
    assert len(trace["x"]) == 27
    # Settings that failed are part of a search, and no fault of the machine.
    assert page.locator("#failures, #answer, #latency").count() == 0
    expect(page.locator("#nothing")).to_be_hidden()
