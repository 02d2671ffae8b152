// What the charts share: scales, axes, and drawing at the width that the page gives.

import { fill, h, svg } from "../lib/dom.js";
import { number } from "../lib/format.js";

export const CHARACTER = 6.7;
export const text = (kind, x, y, content, anchor = "middle") =>
  svg(`text.${kind}`, { x, y, "text-anchor": anchor, "dominant-baseline": "central" }, content);
export const line = (kind, x1, y1, x2, y2) => svg(`line.${kind}`, { x1, y1, x2, y2 });
export const extent = (values) =>
  values.reduce(([low, high], v) => [Math.min(low, v), Math.max(high, v)], [Infinity, -Infinity]);

/** `draw(width)` gives the marks. They are drawn again on a resize, so that text keeps its size. */
export function chart(label, height, draw, { leastWidth = 0 } = {}) {
  const picture = svg("svg", { role: "img", "aria-label": label, height, width: 0 });
  const holder = h("div.chart", picture);
  let drawn;
  new ResizeObserver(() => {
    const width = Math.max(holder.clientWidth, leastWidth);
    if (!holder.clientWidth || width === drawn) return;
    picture.setAttribute("width", (drawn = width));
    fill(picture, draw(width));
  }).observe(holder);
  if (leastWidth) picture.setAttribute("width", leastWidth);
  return holder;
}

function stepOf(span, most, whole) {
  const power = 10 ** Math.floor(Math.log10(span / most));
  const step = [1, 2, 5, 10].map((m) => m * power).find((size) => span / size <= most);
  return whole ? Math.max(1, step) : step;
}

/** An axis is {domain, title, format, whole, log, exact}. Unless `exact`, it is widened to round ends. */
export function scale({ domain, whole, log, exact, format = (v) => number(v, 6) }, from, to, most) {
  const warp = log ? Math.log10 : (value) => value;
  let [low, high] = domain.map(warp);
  if (!(high > low)) high = low + 1;
  const step = stepOf(high - low, Math.min(12, Math.max(2, most)), whole || log);
  if (!exact) [low, high] = [Math.floor(low / step + 1e-9) * step, Math.ceil(high / step - 1e-9) * step];
  const place = (value) => from + ((warp(value) - low) / (high - low)) * (to - from);
  place.ticks = [];
  for (let index = Math.ceil(low / step - 1e-9); index * step <= high + step * 1e-9; index++) {
    const value = log ? 10 ** (index * step) : Number((index * step).toPrecision(12));
    place.ticks.push({ at: place(value), label: format(value) });
  }
  return place;
}

/** A chart with two numeric axes. `draw(x, y, box)` gets their scales. */
export function plot({ label, height = 200, x: across, y: up }, draw) {
  return chart(label, height, (width) => {
    const box = { top: 26, bottom: height - 38, right: width - 14 };
    const y = scale(up, box.bottom, box.top, (box.bottom - box.top) / 32);
    box.left = 12 + CHARACTER * Math.max(...y.ticks.map((tick) => tick.label.length));
    const x = scale(across, box.left + 6, box.right - 6, (box.right - box.left) / 45);
    return [
      y.ticks.map(({ at, label }) => [
        line("grid", box.left, at, box.right, at),
        text("", box.left - 7, at, label, "end"),
      ]),
      bottomAxis(x, box, across.title),
      text("title", 0, 8, up.title, "start"),
      draw(x, y, box),
    ];
  });
}

export const bottomAxis = (x, { left, right, bottom }, title) => [
  line("axis", left, bottom, right, bottom),
  x.ticks.map(({ at, label }) => [
    line("axis", at, bottom, at, bottom + 4),
    text("", at, bottom + 13, label),
  ]),
  text("title", (left + right) / 2, bottom + 30, title),
];

/** Each entry is [class, text]. */
export const legend = (entries) =>
  h(
    "div.legend",
    entries.map(([kind, name]) => h("span", h(`i.${kind}`), name)),
  );

export const figure = (caption, ...content) => h("figure", content, caption && h("figcaption", caption));
