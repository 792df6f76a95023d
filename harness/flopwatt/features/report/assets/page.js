"use strict";
// Shows what passes the filters. Each chart is drawn when it comes near the screen, or is printed.

// More than these make a section endless. Paper has no button for the rest, so it gets more.
const MOST_CHARTS = { screen: 12, paper: 100 };

const root = document.documentElement;
const printing = () => root.classList.contains("paper");
const sections = [...document.querySelectorAll("section")];
const charts = new Map();
const expanded = new Set();
for (const section of sections) {
  section.querySelectorAll("figure").forEach((figure, i) => {
    charts.set(figure, report.charts[section.id][i]);
    figure.querySelector("details").addEventListener("toggle", () => tabulate(figure));
  });
  section.querySelector(".more button")?.addEventListener("click", () => {
    expanded.add(section);
    refresh();
  });
}

function chosenSeries(figure) {
  const { workload, precision, series } = charts.get(figure);
  return series.filter((each) => passes({ ...each, workload, precision, target: report.targets[each.target].name }));
}

const shownSeries = (figure) => chosenSeries(figure).slice(0, KINDS[charts.get(figure).kind].most);

function fits(item) {
  if (cards.has(item)) return cardFits(item);
  if (charts.has(item)) return chosenSeries(item).length > 0;
  return passes({ ...item.dataset, target: report.targets[item.dataset.target]?.name });
}

function tabulate(figure) {
  const details = figure.querySelector("details");
  details.querySelector("div")?.remove();
  if (details.open) details.append(figuresTable(charts.get(figure), chosenSeries(figure)));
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
  const most = printing() ? MOST_CHARTS.paper : MOST_CHARTS.screen;
  for (const section of sections) {
    for (const item of section.querySelectorAll(".item")) item.hidden = !fits(item);
    const figures = [...section.querySelectorAll("figure:not([hidden])")];
    const rest = expanded.has(section) ? [] : figures.slice(most);
    for (const figure of rest) figure.hidden = true;
    const more = section.querySelector(".more");
    if (more) {
      more.hidden = rest.length === 0;
      more.querySelector("span").textContent = `The first ${most} of ${figures.length} charts.`;
    }
    for (const part of [...section.querySelectorAll(".panel"), section]) {
      part.hidden = !part.querySelector(".item:not([hidden])");
    }
    document.querySelector(`nav [data-section="${section.id}"]`)?.toggleAttribute("hidden", section.hidden);
  }
  const figures = document.querySelectorAll("figure:not([hidden])");
  // All charts have one width. Asking each would lay the page out again each time.
  const width = figures[0]?.querySelector(".plot").clientWidth;
  for (const figure of figures) prepare(figure, width);
  explainGaps(figures.length > 0 || document.querySelector("tr[data-target]:not([hidden])") !== null);
}

// The browser prints as soon as this returns, and has not yet switched to its print style. So a
// class gives the page the colours and the chart width that it has on paper.
addEventListener("beforeprint", () => {
  root.classList.add("paper");
  refresh();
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
