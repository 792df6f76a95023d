"use strict";
// From a chart's record to plotly's traces and layout.

// In pixels: a line of text, a bar with the space below it, and a hover that fits on a phone.
const TEXT_LINE = 16, BAR_ROW = 24, HOVER_WIDTH = 220;
// An axis reaches this far past the figures, as a share of their span. A whisker has no say in
// it, since one wide interval would flatten every figure.
const ROOM = 0.15;

function hover(chart, series, i) {
  if (series.y[i] === null) return "";
  const low = series.low?.[i], high = series.high?.[i];
  const interval = low && high ? ` (${rounded(low)} to ${rounded(high)})` : "";
  const lines = [
    nameOf(series),
    `${rounded(series.y[i])} ${chart.unit}${interval}`,
    series.x && `${chart.x_title}: ${series.x[i]}`,
    ...(series.hints?.[i]?.split("; ") ?? []),
  ];
  return hoverText(lines);
}

const hoverText = (lines) =>
  lines.filter(Boolean).flatMap((line) => wrapped(line, HOVER_WIDTH)).map(asText).join("<br>");

function whiskers(values, lows, highs, color) {
  return {
    type: "data", symmetric: false, thickness: 1.2, width: 3, color,
    array: values.map((value, i) => (highs[i] ? highs[i] - value : null)),
    arrayminus: values.map((value, i) => (lows[i] ? value - lows[i] : null)),
  };
}

// An arrowhead for each whisker that runs past the end of its axis.
function arrowheads(cuts) {
  const all = (name) => cuts.map((cut) => cut[name]);
  const trace = {
    type: "scatter", mode: "markers", x: all("x"), y: all("y"), cliponaxis: false,
    marker: { symbol: all("symbol"), color: all("color"), size: 8 },
    hoverinfo: "text", hovertext: all("text"),
  };
  return cuts.length > 0 ? [trace] : [];
}

// Each bar has its label above it, where a phone has room. Gives the label's lines, and how far
// down the row starts and ends.
function barRows(shown, width) {
  let end = 0;
  return shown.map((series) => {
    const label = wrapped(`${series.text}  ${nameOf(series)}`, width - 28), start = end;
    end += TEXT_LINE * label.length + BAR_ROW;
    return { label, start, end };
  });
}

function bars(chart, shown, theme, width) {
  const first = (column) => shown.map((series) => series[column][0]);
  const rows = barRows(shown, width), y = rows.map((row) => row.end - 16);
  const end = (1 + ROOM) * Math.max(...first("y"));
  const hovertext = shown.map((series) => hover(chart, series, 0));
  const cuts = first("high").flatMap((high, i) =>
    high > end ? { x: end, y: y[i], symbol: "triangle-right", color: theme.text, text: hovertext[i] } : []);
  const traces = [
    {
      type: "bar", orientation: "h", x: first("y"), y, width: 12,
      marker: { color: shown.map(colourOf), opacity: shown.map((series) => (series.off_main ? 0.4 : 1)) },
      error_x: whiskers(first("y"), first("low"), first("high"), theme.text),
      hoverinfo: "text", hovertext,
    },
    {
      type: "scatter", mode: "text", x: rows.map(() => 0), y: rows.map((row) => row.start),
      text: rows.map((row) => row.label.map(asText).join("<br>").replace(/\S+/, "<b>$&</b>")),
      textposition: "bottom right", textfont: { color: theme.text }, hoverinfo: "skip", cliponaxis: false,
    },
    ...arrowheads(cuts),
  ];
  const yaxis = { visible: false, range: [rows.at(-1).end, 0] };
  return { traces, xaxis: { range: [0, end] }, yaxis, left: 6 };
}

// The range of the y axis that the figures need, and the whiskers that it cuts.
function heights(chart, shown) {
  const values = shown.flatMap((series) => series.y).filter(Boolean);
  const least = values.reduce((a, b) => Math.min(a, b), Infinity);
  const most = values.reduce((a, b) => Math.max(a, b), 0);
  const log = chart.y_scale === "log", room = Math.max(most / least, 2) ** ROOM;
  const [bottom, top] = log ? [least / room, most * room] : [0, (1 + ROOM) * most];
  const cuts = shown.flatMap((series) => series.x.flatMap((x, i) => {
    const cut = (y, symbol) => ({ x, y, symbol, color: colourOf(series), text: hover(chart, series, i) });
    const low = series.low?.[i], high = series.high?.[i];
    return [high > top && cut(top, "triangle-up"), low && low < bottom && cut(bottom, "triangle-down")];
  }));
  return { range: log ? [bottom, top].map(Math.log10) : [bottom, top], cuts: cuts.filter(Boolean) };
}

function lines(chart, shown, theme, mode) {
  const traces = shown.map((series) => ({
    type: "scatter", mode, x: series.x, y: series.y,
    line: { color: colourOf(series), width: 1.8 },
    marker: {
      color: colourOf(series),
      size: series.marked?.map((marked) => (marked ? 10 : 5)) ?? 6,
      symbol: series.marked?.map((marked) => (marked ? "diamond" : "circle")),
      line: { color: theme.text, width: series.marked?.map(Number) ?? 0 },
      opacity: 1,
    },
    ...(series.low && {
      error_y: { ...whiskers(series.y, series.low, series.high, colourOf(series) + "80"), width: 0 },
    }),
    hoverinfo: "text", hovertext: series.y.map((_, i) => hover(chart, series, i)),
  }));
  const swept = [...new Set(shown.flatMap((series) => series.x))];
  const ticked = mode !== "lines" && chart.x_scale !== "date" && swept.length <= 10;
  const yaxis = { type: chart.y_scale, rangemode: "tozero", title: { text: asText(chart.unit) } };
  if (shown.some((series) => series.high?.some(Boolean))) {
    const { range, cuts } = heights(chart, shown);
    yaxis.range = range;
    traces.push(...arrowheads(cuts));
  }
  return { traces, xaxis: ticked ? { tickvals: swept } : {}, yaxis, left: 58 };
}

// The slope is named at its foot and the flat above its end, where few results lie.
function roofline(chart, shown, theme) {
  const drawn = lines(chart, shown, theme, "markers");
  for (const trace of drawn.traces) trace.marker.size = 8;
  const roofs = chart.guides.map(({ x, y, text }) => {
    const flat = y[0] === y[1];
    return {
      type: "scatter", mode: "lines+text", x, y, hoverinfo: "skip", cliponaxis: false,
      line: { color: theme.text, width: 1.5 }, textfont: { color: theme.text },
      text: flat ? ["", asText(text)] : [asText(text), ""],
      textposition: flat ? "top left" : "bottom right",
    };
  });
  const all = (axis) => [...roofs, ...drawn.traces].flatMap((trace) => trace[axis]).map(Math.log10);
  const [low, high] = [Math.min(...all("y")), Math.max(...all("y"))];
  const room = 0.12 * (high - low);
  const range = [Math.min(...all("x")), Math.max(...all("x"))];
  return {
    traces: [...roofs, ...drawn.traces], left: drawn.left,
    // Over more than two decades, ticks between the powers of ten would overlap on a phone.
    xaxis: { range, ...(range[1] - range[0] > 2 ? { dtick: 1 } : { nticks: 6 }) },
    yaxis: { ...drawn.yaxis, range: [low - room, high + room], nticks: 6 },
  };
}

// Worst last, so that it lies on top. A point's reading covers the time since the one before it.
function soak(chart, shown, theme) {
  const traces = shown.toReversed().flatMap((series) => {
    const color = series.muted ? `${theme.quiet}55` : colourOf(series);
    const line = {
      type: "scatter", mode: "lines", x: series.x, y: series.y,
      line: { color, width: series.muted ? 1 : 1.6 },
      hoverinfo: "text", hovertext: series.y.map((_, i) => hover(chart, series, i)),
    };
    const band = series.hints && {
      type: "scatter", mode: "lines", x: series.x, hoverinfo: "skip",
      y: series.y.map((y, i) => (series.hints[i] || series.hints[i + 1] ? y : null)),
      line: { color: `${color}38`, width: 9 },
    };
    const at = series.marked?.indexOf(true) ?? -1;
    const began = at >= 0 && {
      type: "scatter", mode: "markers", x: [series.x[at]], y: [series.y[at]], cliponaxis: false,
      marker: { color, symbol: "diamond", size: 10, line: { color: theme.text, width: 1 } },
      hoverinfo: "text", hovertext: `${hover(chart, series, at)}<br>the drop began`,
    };
    return [band, line, began].filter(Boolean);
  });
  const yaxis = { rangemode: "tozero", title: { text: asText(chart.unit) } };
  return { traces, xaxis: chart.x_scale === "log" ? { dtick: 1 } : {}, yaxis, left: 58 };
}

// The points where `field` is true have no figure. They get a strip of their own above the scale,
// where they cannot be read as a latency. `describe` gives the lines of a hover.
function crossStrip(shown, field, title, describe) {
  const crosses = shown.filter((series) => series[field]?.includes(true)).map((series) => {
    const at = [...series.x.keys()].filter((i) => series[field][i]);
    return {
      type: "scatter", mode: "markers", x: at.map((i) => series.x[i]), y: at.map(() => 0), yaxis: "y2",
      marker: { color: colourOf(series), symbol: "x", size: 9 }, hoverinfo: "text",
      hovertext: at.map((i) => hoverText(describe(series, i))),
    };
  });
  const strip = crosses.length > 0 && {
    yaxis2: {
      domain: [0.92, 1], range: [-1, 1], tickvals: [0], ticktext: [title],
      showgrid: false, zeroline: false, fixedrange: true,
    },
  };
  return { crosses, strip };
}

function timeline(chart, shown, theme) {
  const { traces, yaxis, ...rest } = lines(chart, shown, theme, "lines+markers");
  const { crosses, strip } = crossStrip(shown, "failed", "failed",
    (series, i) => [nameOf(series), `${chart.x_title}: ${series.x[i]}`, ...series.hints[i].split("; ")]);
  return { ...rest, traces: [...traces, ...crosses], yaxis: { ...yaxis, domain: [0, strip ? 0.88 : 1] }, extra: strip };
}

function load(chart, shown, theme) {
  const { traces, yaxis, left } = lines(chart, shown, theme, "lines+markers");
  const medians = shown.filter((series) => series.median).map((series) => ({
    type: "scatter", mode: "lines+markers", x: series.x, y: series.median,
    line: { color: colourOf(series), width: 1.2, dash: "dot" }, marker: { size: 3 },
    hoverinfo: "text",
    hovertext: series.x.map((_, i) =>
      hover({ ...chart, unit: `${chart.unit} median` }, { ...series, y: series.median }, i)),
  }));
  const { crosses, strip } = crossStrip(shown.filter((series) => series.median), "overloaded", "overload",
    (series, i) => [nameOf(series), `overloaded at ${series.x[i]} a second`]);
  // Across the whole width, even where there is one rate. The trace keeps it within the scale.
  const guides = chart.guides ?? [];
  const reach = guides.map(({ x, y }) => ({
    type: "scatter", mode: "markers", x, y, marker: { opacity: 0 }, hoverinfo: "skip",
  }));
  const shapes = guides.map(({ y, text }) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: y[0], y1: y[1],
    line: { color: theme.text, width: 1, dash: "dash" },
    label: { text: asText(text), textposition: "start", yanchor: "bottom", font: { color: theme.text } },
  }));
  const ticks = (scale) => (scale === "log" ? { nticks: 6 } : { rangemode: "tozero" });
  return {
    traces: [...reach, ...medians, ...traces, ...crosses], left: left + 6,
    xaxis: ticks(chart.x_scale),
    yaxis: { ...yaxis, ...ticks(chart.y_scale), domain: [0, strip ? 0.88 : 0.96] },
    extra: { shapes, ...strip },
  };
}

// Each point has its batch beside it, which is the first of its hints.
function batches(chart, shown, theme) {
  const drawn = lines(chart, shown, theme, "lines+markers+text");
  shown.forEach((series, i) => Object.assign(drawn.traces[i], {
    text: series.hints.map((hint) => hint.match(/\d+/)[0]), textposition: "top right",
    textfont: { color: colourOf(series) }, cliponaxis: false,
  }));
  return { ...drawn, xaxis: { rangemode: "tozero" } };
}

// Ticks at whole binary units, as sizes are given, and few enough for a phone.
function sizes(chart, shown, theme) {
  const powers = shown.flatMap((series) => series.x).map(Math.log2);
  const [first, last] = [Math.round(Math.min(...powers)), Math.round(Math.max(...powers))];
  const step = Math.max(1, Math.ceil((last - first) / 4));
  const ticks = Array.from({ length: Math.floor((last - first) / step) + 1 }, (_, i) => first + i * step);
  const ticktext = ticks.map((n) => `${2 ** (n % 10)} ${["B", "KiB", "MiB", "GiB", "TiB"][Math.floor(n / 10)]}`);
  const drawn = lines(chart, shown, theme, "lines+markers");
  if (chart.y_scale === "log") drawn.yaxis.nticks = 6;
  return { ...drawn, xaxis: { tickvals: ticks.map((n) => 2 ** n), ticktext } };
}

// `most` is how many series stay readable. `versions` says that it has a model in several precisions.
const LINES = { height: () => 270, legend: true, most: 10 };
const KINDS = {
  bars: { draw: bars, height: (...all) => 50 + barRows(...all).at(-1).end, legend: false, most: 20 },
  lines: { ...LINES, draw: (chart, shown, theme) => lines(chart, shown, theme, "lines") },
  points: { ...LINES, draw: (chart, shown, theme) => lines(chart, shown, theme, "lines+markers") },
  sizes: { ...LINES, draw: sizes },
  history: { ...LINES, draw: timeline },
  soak: { ...LINES, draw: soak, most: Infinity },
  load: { ...LINES, height: () => 320, draw: load },
  fidelity: { ...LINES, height: () => 340, draw: fidelity, most: 30, versions: true },
  settings: { ...LINES, height: () => 340, draw: settings, most: 30, versions: true },
  depths: { ...LINES, draw: (chart, shown, theme) => lines(chart, shown, theme, "lines+markers"), versions: true },
  batches: { ...LINES, height: () => 320, draw: batches, versions: true },
  roofline: { ...LINES, height: () => 320, draw: roofline },
};

function plot(place, chart, shown) {
  const style = getComputedStyle(document.body);
  const theme = Object.fromEntries(
    ["text", "quiet", "line", "card"].map((name) => [name, style.getPropertyValue(`--${name}`).trim()]),
  );
  const { traces, xaxis, yaxis, left, extra } = KINDS[chart.kind].draw(chart, shown, theme, place.clientWidth);
  // Fixed, so that a finger on a chart scrolls the page.
  const axis = {
    gridcolor: theme.line, zeroline: false, fixedrange: true, automargin: true,
    minorloglabels: "complete",
  };
  const layout = {
    width: place.clientWidth, height: place.clientHeight,
    margin: { l: left, r: 10, t: 8, b: 42 },
    paper_bgcolor: theme.card, plot_bgcolor: theme.card,
    font: { family: style.fontFamily, size: 12, color: theme.quiet },
    showlegend: false, dragmode: false, hovermode: "closest",
    hoverlabel: { bgcolor: theme.card, font: { family: style.fontFamily, size: 12, color: theme.text }, align: "left" },
    xaxis: {
      ...axis, type: chart.x_scale, ...xaxis,
      title: { text: asText(chart.x_title), standoff: 6, font: { size: 12 } },
    },
    yaxis: { ...axis, ticklabelstandoff: 8, ...yaxis },
    ...extra,
  };
  return Plotly.react(place, traces, layout, { displayModeBar: false, typesetMath: false });
}
