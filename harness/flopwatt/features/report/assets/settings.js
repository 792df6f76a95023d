"use strict";
// The chart of a search for settings: a point for each trial, and a word beside those of the answer.

// A point with several roles looks like its first. Labels go to different sides, since ties lie close.
const ROLES = {
  best: { symbol: "star", size: 17, side: "top center" },
  nearest: { symbol: "star-open", size: 17, side: "top center" },
  tied: { symbol: "diamond", size: 11, side: "bottom center" },
  defaults: { symbol: "square", size: 11, side: "middle right" },
  excluded: { symbol: "circle-open", size: 7 },
};

function settings(chart, shown, theme) {
  const points = shown.flatMap((series) => series.y.map((y, i) => {
    const role = series.roles[i], look = ROLES[role.split(",")[0]] ?? { symbol: "circle", size: 7 };
    const text = look.side ? role : "";
    return { ...look, x: series.x[i], y, text, color: colourOf(series), hover: hover(chart, series, i) };
  }));
  // The largest last, so that the answer lies on top.
  points.sort((a, b) => a.size - b.size);
  const all = (name) => points.map((point) => point[name]);
  const trace = {
    type: "scatter", mode: "markers+text", x: all("x"), y: all("y"), cliponaxis: false,
    text: all("text"), textposition: all("side").map((side) => side ?? "top center"), textfont: { color: theme.text },
    marker: {
      color: all("color"), symbol: all("symbol"), size: all("size"), opacity: 1,
      line: { color: theme.text, width: points.map(({ side, symbol }) => Number(Boolean(side) || symbol.endsWith("open"))) },
    },
    hoverinfo: "text", hovertext: all("hover"),
  };
  function axis(name, scale) {
    const [least, most] = [Math.min(...all(name)), Math.max(...all(name))];
    if (scale !== "log") return { range: [0, (1 + ROOM) * most] };
    const room = ROOM * Math.log10(most / least);
    return { range: [Math.log10(least) - room, Math.log10(most) + room], dtick: most > 300 * least ? 1 : "D2" };
  }
  const yaxis = { type: chart.y_scale, ...axis("y", chart.y_scale), title: { text: asText(chart.unit) } };
  return { traces: [trace], xaxis: axis("x", chart.x_scale), yaxis, left: 58 };
}
