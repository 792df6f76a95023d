"use strict";
// The filters, and drawing each chart only when it comes near the screen.

// More than these make a section endless.
const MOST_CHARTS = 12;

const filters = ["workload", "precision", "target"].map((id) => document.getElementById(id));
const sections = [...document.querySelectorAll("section")];
const charts = new Map();
const expanded = new Set();
for (const section of sections) {
  section.querySelectorAll("figure").forEach((figure, i) => {
    charts.set(figure, report.charts[section.id][i]);
  });
  section.querySelector(".more")?.addEventListener("click", () => {
    expanded.add(section);
    refresh();
  });
}

function chosenSeries(figure) {
  const target = filters[2].value;
  return charts.get(figure).series.filter((series) => !target || String(series.target) === target);
}

function fits(item) {
  const allows = ({ id, value }) => !value || (item.dataset[id] ?? value) === value;
  return filters.every(allows) && (!charts.has(item) || chosenSeries(item).length > 0);
}

const nearScreen = new IntersectionObserver(
  (seen) => {
    for (const { target: figure, isIntersecting } of seen) {
      if (!isIntersecting || figure.hidden) continue;
      nearScreen.unobserve(figure);
      const chart = charts.get(figure);
      const shown = chosenSeries(figure).slice(0, KINDS[chart.kind].most);
      plot(figure.querySelector(".plot"), chart, shown).then(() => {
        figure.dataset.drawn = "";
      });
    }
  },
  { rootMargin: "300px" },
);

// Gives a figure its final size, so that nothing moves when it is drawn.
function prepare(figure) {
  const kind = KINDS[charts.get(figure).kind];
  const chosen = chosenSeries(figure), shown = chosen.slice(0, kind.most);
  figure.querySelector(".plot").style.height = `${kind.height(shown.length)}px`;
  const keys = (kind.legend ? shown.filter((series) => !series.muted) : []).map((series) => {
    const key = document.createElement("span"), dot = document.createElement("i");
    dot.style.background = colourOf(series);
    key.append(dot, nameOf(series));
    return key;
  });
  const muted = shown.filter((series) => series.muted).length;
  if (muted) keys.push(`${muted} more in grey.`);
  if (chosen.length > shown.length) {
    keys.push(`The best ${shown.length} of ${chosen.length} targets; the filter has the rest.`);
  }
  figure.querySelector(".legend").replaceChildren(...keys);
  delete figure.dataset.drawn;
  nearScreen.observe(figure);
}

function refresh() {
  nearScreen.disconnect();
  for (const section of sections) {
    for (const item of section.querySelectorAll(".item")) item.hidden = !fits(item);
    const figures = [...section.querySelectorAll("figure:not([hidden])")];
    const limit = expanded.has(section) ? Infinity : MOST_CHARTS;
    figures.forEach((figure, i) => (i < limit ? prepare(figure) : (figure.hidden = true)));
    const more = section.querySelector(".more");
    if (more) {
      more.hidden = figures.length <= limit;
      more.textContent = `Show all ${figures.length} charts`;
    }
    for (const part of [...section.querySelectorAll(".panel"), section]) {
      part.hidden = !part.querySelector(".item:not([hidden])");
    }
    document.querySelector(`nav a[href="#${section.id}"]`)?.toggleAttribute("hidden", section.hidden);
  }
  const results = "figure:not([hidden]), tr[data-target]:not([hidden])";
  document.getElementById("nothing").hidden = document.querySelector(results) !== null;
}

for (const filter of filters) filter.addEventListener("change", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
// A phone's height changes as it scrolls, which is no reason to draw again.
let width = innerWidth;
addEventListener("resize", () => {
  if (width !== innerWidth) refresh();
  width = innerWidth;
});
refresh();
