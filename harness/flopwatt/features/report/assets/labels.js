"use strict";
// The report's data, and how its names and numbers are written.

const report = JSON.parse(document.getElementById("data").textContent);

// plotly reads a subset of HTML in every label and hover.
const asText = (text) =>
  String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const colourOf = (series) => series.colour ?? report.targets[series.like ?? series.target].colour;
const nameOf = (series) =>
  (series.name ?? report.targets[series.target].name) + (series.caveats ? ` [${series.caveats}]` : "");
const rounded = (value) => Number(value.toPrecision(3));

// Strings among the children become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `12px ${getComputedStyle(document.body).fontFamily}`;

// plotly cuts a long label off, and its end is often all that tells it from the next. So break it
// into lines of at most `width` pixels: after a space or a separator, or else anywhere.
function wrapped(text, width) {
  const fits = (line) => ruler.measureText(line.trimEnd()).width <= width;
  if (fits(text)) return [text];
  const lines = [""];
  for (const word of text.split(/(?<=[ ,/-])/)) {
    for (const part of fits(word) ? [word] : word) {
      if (fits(lines.at(-1) + part)) lines[lines.length - 1] += part;
      else lines.push(part);
    }
  }
  return lines;
}
