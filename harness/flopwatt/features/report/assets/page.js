"use strict";
// Shows what passes the filters. Each chart is drawn when it comes near the screen, or is printed.

// More than these make a section endless. Paper has no button for the rest, so it gets more.
const MOST_SHOWN = { charts: 12, cases: 18, paper: 100 };
// Paper cannot unfold a table, so one of up to this many rows is printed even if it is folded.
const MOST_ROWS_UNFOLDED = 30;

const root = document.documentElement;
const printing = () => root.classList.contains("paper");
const sections = [...document.querySelectorAll("section")];
const charts = new Map();
const expanded = new Set();
for (const section of sections) {
  section.querySelectorAll("figure").forEach((figure, i) => charts.set(figure, report.charts[section.id][i]));
  for (const details of section.querySelectorAll(".figures")) {
    details.addEventListener("toggle", () => tabulate(details.parentElement));
  }
  section.querySelector(".more button")?.addEventListener("click", () => {
    expanded.add(section);
    refresh();
  });
}

function chosenSeries(figure) {
  const { kind, workload, precision, series } = charts.get(figure);
  // A model's precisions are there to be compared.
  return series.filter((each) => passes({ ...each, workload, precision: KINDS[kind].versions ? null : precision }));
}

const shownSeries = (figure) => chosenSeries(figure).slice(0, KINDS[charts.get(figure).kind].most);

function fits(item) {
  if (cards.has(item)) return cardFits(item);
  if (charts.has(item)) return chosenSeries(item).length > 0;
  return rowPasses(item.dataset);
}

// `drawing` is a chart's figure or a heat map.
function tabulate(drawing) {
  const details = drawing.querySelector("details"), chart = charts.get(drawing);
  details.querySelector("div")?.remove();
  if (details.open) details.append(chart ? figuresTable(chart, chosenSeries(drawing)) : heatTable(drawing));
}

// So that no count on the page disagrees with the rows that are left.
function recount() {
  const share = (some, all) => `${some.length.toLocaleString("en")} of ${all.length.toLocaleString("en")}`;
  document.querySelectorAll(".tally").forEach((line, i) => {
    const [text, things] = report.tallies[i], left = things.filter(([facts]) => rowPasses(facts));
    line.textContent = `${text}: ${share(left.filter(([, counted]) => counted), left)}.`;
    line.hidden = left.length === 0;
  });
  for (const panel of document.querySelectorAll("details.panel")) {
    const rows = [...panel.querySelectorAll(".item")], left = rows.filter((row) => !row.hidden);
    panel.querySelector("summary span").textContent = left.length < rows.length ? `${share(left, rows)} rows` : "";
  }
  const fleetIgnores = Object.keys(chosen).some((name) => name !== "machine");
  document.getElementById("unfiltered")?.toggleAttribute("hidden", !fleetIgnores);
}

function draw(figure) {
  nearScreen.unobserve(figure);
  plot(figure.querySelector(".plot"), charts.get(figure), shownSeries(figure)).then(() => {
    figure.dataset.drawn = "";
  });
}

const nearScreen = new IntersectionObserver(
  (seen) => seen.forEach(({ target, isIntersecting }) => isIntersecting && !target.hidden && draw(target)),
  { rootMargin: "300px" },
);

// Gives a figure its final size, so that nothing moves when it is drawn.
function prepare(figure, width) {
  const kind = KINDS[charts.get(figure).kind];
  const shown = shownSeries(figure), all = chosenSeries(figure).length;
  figure.querySelector(".plot").style.height = `${kind.height(shown, width)}px`;
  const keys = (kind.legend ? shown.filter((series) => !series.muted) : []).map((series) =>
    element("span", {}, element("i", { style: `background: ${colourOf(series)}` }), nameOf(series)));
  const muted = shown.filter((series) => series.muted).length;
  if (muted) keys.push(`${muted} more in grey.`);
  if (all > shown.length) keys.push(`The first ${shown.length} of ${all}; the figures list them all.`);
  figure.querySelector(".legend").replaceChildren(...keys);
  tabulate(figure);
  delete figure.dataset.drawn;
  nearScreen.observe(figure);
}

function refresh() {
  nearScreen.disconnect();
  for (const section of sections) {
    for (const item of section.querySelectorAll(".item")) item.hidden = !fits(item);
    const boxes = [...section.querySelectorAll(":is(figure, article):not([hidden])")];
    if (section === answer) fitCards(boxes);
    const noun = section === answer ? "cases" : "charts", most = MOST_SHOWN[printing() ? "paper" : noun];
    const rest = expanded.has(section) ? [] : boxes.slice(most);
    for (const box of rest) box.hidden = true;
    const more = section.querySelector(".more");
    if (more) {
      more.hidden = rest.length === 0;
      more.querySelector("span").textContent = `The first ${most} of ${boxes.length.toLocaleString("en")} ${noun}.`;
    }
    for (const panel of section.querySelectorAll(".panel")) panel.hidden = !panel.querySelector(".item:not([hidden])");
    // A remark on charts is no reason to keep their section.
    const content = section.querySelector("figure") ? ":is(figure, [data-machine], [data-machines])" : ".item";
    section.hidden = !section.querySelector(`${content}:not([hidden])`);
    document.querySelector(`nav [data-section="${section.id}"]`)?.toggleAttribute("hidden", section.hidden);
  }
  const figures = document.querySelectorAll("figure:not([hidden])");
  // All charts have one width. Asking each would lay the page out again each time.
  const width = figures[0]?.querySelector(".plot").clientWidth;
  for (const figure of figures) prepare(figure, width);
  document.querySelectorAll(".heat").forEach(tabulate);
  recount();
  explainGaps(figures.length > 0 || document.querySelector("tr[data-target]:not([hidden])") !== null);
}

// The browser prints as soon as this returns, and has not yet switched to its print style. So a
// class gives the page the colours and the chart width that it has on paper.
addEventListener("beforeprint", () => {
  root.classList.add("paper");
  refresh();
  for (const panel of document.querySelectorAll("details.panel:not([open])")) {
    panel.open = panel.querySelectorAll(".item:not([hidden])").length <= MOST_ROWS_UNFOLDED;
    if (panel.open) addEventListener("afterprint", () => (panel.open = false), { once: true });
  }
  document.querySelectorAll("figure:not([hidden])").forEach(draw);
});
addEventListener("afterprint", () => {
  root.classList.remove("paper");
  refresh();
});

const redraw = () => printing() || refresh();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
// A phone's height changes as it scrolls, which is no reason to draw again.
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (drawnWidth !== innerWidth) redraw();
  drawnWidth = innerWidth;
});
followAddress(refresh);
