import { $, draw, duration, el, speed } from "./dom.js";

const BARS = 40;
const CHARTS = [
  ["Output speed", "tokens_per_second", speed],
  ["Time to first token", "first_token_seconds", duration],
  ["Whole request", "seconds", duration],
];

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function chart(title, values, format) {
  const sorted = values.toSorted((a, b) => a - b);
  const top = sorted.at(-1);
  const svg = shape("svg", { class: "chart", viewBox: `0 0 ${BARS} 1`, preserveAspectRatio: "none", "aria-hidden": true });
  values.forEach((value, age) => {
    const height = Math.max(value / top, 0.03);
    svg.append(shape("rect", { x: BARS - 1 - age, y: 1 - height, width: 0.7, height }));
  });
  const note = values.length ? `median of ${values.length} · highest ${format(top)}` : "no requests yet";
  const figure = el("span.figure", format(sorted[sorted.length >> 1]));
  return el("div.card", el("h2", title), el("p", figure, " ", el("span.dim", note)), svg);
}

export function showCharts(requests) {
  const answered = requests.filter((request) => request.outcome === "ok");
  const series = (field) => answered.map((request) => request[field]).filter(Boolean).slice(0, BARS);
  draw($("charts"), answered[0]?.id ?? "", () => CHARTS.map(([title, field, format]) => chart(title, series(field), format)));
}
