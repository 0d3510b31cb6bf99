// The frame of every chart.

import { onResize } from "./display.js";
import { h, refill, svg } from "./dom.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [220, 52, 24, 192];

/**
 * Axes with a place for each label. The values' axis starts at `floor`, or is logarithmic.
 * @param {number} width @param {string} unit @param {string[]} labels @param {number[]} values @param {boolean} isLog
 */
export function axes(width, unit, labels, values, isLog, floor = 0) {
  const most = values.reduce((a, b) => Math.max(a, b), 1e-9);
  const least = values.reduce((a, b) => (b > 0 ? Math.min(a, b) : a), most);
  const decade = 10 ** Math.floor(Math.log10((most - floor) / 5));
  const step = isLog ? 1 : decade * ([1, 2, 5].find((times) => (most - floor) / (times * decade) <= 5) ?? 10);
  const [low, high] = isLog ? [Math.log10(least), Math.log10(most)] : [floor / step, most / step];
  const [first, last] = [Math.floor(low), Math.floor(high) + 1];
  const y = (/** @type {number} */ value) =>
    BOTTOM -
    ((BOTTOM - TOP) * ((isLog ? Math.log10(Math.max(value, least)) : value / step) - first)) / (last - first);
  const x = (/** @type {number} */ index) => LEFT + ((width - LEFT - 16) * (index + 0.5)) / labels.length;
  const chart = svg("svg", { viewBox: `0 0 ${width} ${HEIGHT}`, class: "chart", role: "img" });
  chart.append(svg("text", { x: 0, y: 10 }, unit));
  for (let tick = first; tick <= last; tick++) {
    const value = Number((isLog ? 10 ** tick : tick * step).toPrecision(6));
    chart.append(svg("path", { class: "grid", d: `M${LEFT} ${y(value)}H${width}` }));
    chart.append(svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, String(value)));
  }
  const room = 12 + 7 * labels.reduce((longest, label) => Math.max(longest, label.length), 0);
  // A label that would stick out at either side is left out.
  for (let index = 0, taken = 0; index < labels.length; index++) {
    if (x(index) - room / 2 < taken || x(index) + room / 2 > width + 6) continue;
    taken = x(index) + room / 2;
    chart.append(svg("text", { x: x(index), y: BOTTOM + 18, "text-anchor": "middle" }, labels[index]));
  }
  return { chart, x, y, top: TOP, bottom: BOTTOM };
}

/** A chart that is drawn for the width that it has, so that its text keeps its size. @param {(width: number) => Element} draw */
export function fitted(draw) {
  const box = h("div", { class: "fitted" });
  onResize(box, (width) => refill(box, draw(width)));
  return box;
}

/** A line's entry in a legend. @param {number | string} series @param {string} name */
export function lineKey(series, name) {
  const sample = { width: 28, height: 8, class: `series series-${series}` };
  return h("li", {}, svg("svg", sample, svg("path", { class: "line", d: "M0 4H28" })), name);
}
