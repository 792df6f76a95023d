"use strict";
// A chart's figures as a table. It is made from the chart's data when it is opened, so it adds
// nothing to the file.

function columnsOf(chart, chosen) {
  // Rounding would turn a fidelity of 0.999999 into 1.
  const number = (value) => (chart.kind === "fidelity" ? value : value && Number(value.toPrecision(5)));
  const columns = [
    [chart.x_title, (s, i) => s.x?.[i]],
    [chart.unit, (s, i) => (s.overloaded?.[i] ? "overloaded" : s.failed?.[i] ? "failed" : number(s.y[i]))],
    ["95% interval", (s, i) => (s.low?.[i] && s.high?.[i] ? `${s.low[i]} to ${s.high[i]}` : "")],
    [`Median, ${chart.unit}`, (s, i) => s.median?.[i]],
    ["Notes", (s, i) => s.hints?.[i]],
  ];
  return columns
    .map(([name, read]) => ({ name, text: (series, i) => String(read(series, i) ?? "") }))
    .filter(({ text }) => chosen.some((series) => series.y.some((_, i) => text(series, i))));
}

// A bar or a single point is one row, which starts with its name. A line's name stands once, above its rows.
function figuresTable(chart, chosen) {
  const columns = columnsOf(chart, chosen), bars = ["bars", "fidelity"].includes(chart.kind);
  const row = (...cells) => element("tr", {}, ...cells);
  const bodies = chosen.map((series) => {
    const rows = series.y.map((_, i) => row(...columns.map(({ text }) => element("td", {}, text(series, i)))));
    const name = element("span", {}, nameOf(series));
    if (bars) rows[0].prepend(element("th", { scope: "row" }, name));
    else rows.unshift(row(element("th", { scope: "rowgroup", colSpan: columns.length }, name)));
    return element("tbody", {}, ...rows);
  });
  const names = [...(bars ? ["Target"] : []), ...columns.map(({ name }) => name)];
  const head = element("thead", {}, row(...names.map((name) => element("th", { scope: "col" }, name))));
  const table = element("table", {}, head, ...bodies);
  if (chart.guides?.length) table.createCaption().append(chart.guides.map(({ text }) => text).join("; "));
  return scrolling(table, chart.title);
}

// A heat map's hovers, which neither a keyboard nor a finger reaches.
function heatTable(map) {
  const rows = [...map.querySelectorAll(".node:not([hidden]) .cell")].map((cell) => {
    const [device, ...facts] = cell.title.split("\n");
    return element("tr", {}, element("th", { scope: "row" }, device), element("td", {}, facts.join("; ")));
  });
  return scrolling(element("table", {}, element("tbody", {}, ...rows)), map.querySelector("h3").textContent);
}

// It takes the focus, so that the arrow keys scroll it.
const scrolling = (table, title) =>
  element("div", { tabIndex: 0, role: "region", ariaLabel: `Figures of ${title}` }, table);
