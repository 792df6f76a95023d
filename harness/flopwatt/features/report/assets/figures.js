"use strict";
// A chart's figures as a table. It is made from the chart's data when it is opened, so it adds
// nothing to the file.

function figuresTable(chart, chosen) {
  const points = chosen.flatMap((series) => series.y.map((_, i) => [series, i]));
  const interval = (s, i) => s.low?.[i] && s.high?.[i] && `${s.low[i]} to ${s.high[i]}`;
  const number = (value) => value && Number(value.toPrecision(5));
  const columns = [
    ["Target", nameOf],
    [chart.x_title, (s, i) => s.x?.[i]],
    [chart.unit, (s, i) => (s.overloaded?.[i] ? "overloaded" : s.failed?.[i] ? "failed" : number(s.y[i]))],
    ["95% interval", interval],
    [`Median, ${chart.unit}`, (s, i) => s.median?.[i]],
    ["Notes", (s, i) => s.hints?.[i]],
  ]
    .map(([name, read]) => [name, points.map((point) => String(read(...point) ?? ""))])
    .filter(([, cells]) => cells.some(Boolean));
  const head = columns.map(([name]) => element("th", { scope: "col" }, name));
  const body = element("tbody");
  for (const row of points.keys()) {
    const [name, ...rest] = columns.map(([, cells]) => cells[row]);
    const cells = rest.map((text) => element("td", { className: text.length > 24 ? "long" : "" }, text));
    body.append(element("tr", {}, element("th", { scope: "row" }, name), ...cells));
  }
  const guides = (chart.guides ?? []).map((guide) => guide.text).join("; ");
  const table = element("table", { ariaLabel: chart.title },
    guides && element("caption", {}, `Lines: ${guides}`), element("thead", {}, element("tr", {}, ...head)), body);
  // It takes the focus, so that the arrow keys scroll it.
  return element("div", { tabIndex: 0, role: "region", ariaLabel: `Figures of ${chart.title}` }, table);
}
