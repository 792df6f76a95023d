"use strict";
// The chart of speed against fidelity. Its height counts nines, so that 0.9 and 0.9999 both show.
// For KL it counts the zeros after the point.

// `perfect` is 1, or 0 for KL. It has endless nines, so it gets a line of its own above the rest.
function fidelityScale(values, perfect) {
  const nines = (value) => -Math.log10(Math.abs(perfect - value));
  const tick = (count) => (perfect ? (count ? `0.${"9".repeat(count)}` : "0") : String(Number(`1e${-count}`)));
  const lossy = values.filter((value) => value !== perfect).map(nines);
  // Less a little, since the nines of 0.99 come out just off 2.
  const first = lossy.length ? Math.max(perfect ? 0 : -2, Math.floor(Math.min(...lossy) + 1e-9)) : 2;
  const top = Math.max(first, ...lossy.map((count) => Math.ceil(count - 1e-9))) + 1;
  const tickvals = Array.from({ length: top - first + 1 }, (_, i) => first + i);
  const ticktext = tickvals.map((count) => (count === top ? String(perfect) : tick(count)));
  const range = [Math.min(first, ...lossy), top].map((end, i) => end + (i ? 0.12 : -0.12) * (top - first));
  return { height: (value) => (value === perfect ? top : nines(value)), axis: { tickvals, ticktext, range } };
}

function fidelity(chart, shown, theme) {
  const guides = chart.guides ?? [];
  const { height, axis } = fidelityScale([...shown, ...guides].map(({ y }) => y[0]), chart.perfect);
  const times = shown.map(({ x }) => Math.log10(x[0]));
  const [least, most] = [Math.min(...times), Math.max(...times)], room = ROOM * Math.max(most - least, 0.3);
  // A label keeps off the limit's line. Others take turns, since points often lie side by side.
  function isBelow({ y }, i) {
    const gap = guides.length ? height(y[0]) - height(guides[0].y[0]) : Infinity;
    return Math.abs(gap) < 0.1 * (axis.range[1] - axis.range[0]) ? gap < 0 : i % 2;
  }
  const traces = shown.toSorted((a, b) => a.x[0] - b.x[0]).map((series, i) => ({
    type: "scatter", mode: "markers+text", x: series.x, y: series.y.map(height), cliponaxis: false,
    text: [asText(series.text)], textposition: isBelow(series, i) ? "bottom center" : "top center",
    textfont: { color: series.excluded ? theme.quiet : theme.text },
    marker: {
      color: colourOf(series), size: series.marked[0] ? 17 : 10,
      symbol: series.marked[0] ? "star" : series.excluded ? "circle-open" : "circle",
      line: { color: theme.text, width: series.excluded ? 2 : Number(series.marked[0]) },
    },
    hoverinfo: "text",
    hovertext: hoverText([nameOf(series), `${chart.x_title}: ${series.x[0]}`, ...series.hints[0].split("; ")]),
  }));
  const shapes = guides.map(({ y, text }) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: height(y[0]), y1: height(y[0]),
    line: { color: theme.text, width: 1, dash: "dash" },
    label: { text: asText(text), textposition: "end", yanchor: "top", font: { color: theme.text } },
  }));
  return {
    traces, left: 70, xaxis: { range: [least - room, most + room], nticks: 6 },
    yaxis: { ...axis, title: { text: asText(chart.unit), standoff: 12 } }, extra: { shapes },
  };
}
