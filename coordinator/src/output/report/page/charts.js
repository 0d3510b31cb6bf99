// The two kinds of chart: a dot for each part across the fleet, and values against size.

import { axes, fitted, lineKey } from "./axes.js";
import { simulatedMark } from "./data.js";
import { figure, grouped, h, svg } from "./dom.js";
import { shortNames, squeezed } from "./names.js";
import { SLOW } from "./scale.js";

/** @param {string} title @param {import("./dom.js").Child[]} children */
function titledFigure(title, ...children) {
  return h("figure", {}, h("h3", {}, title, simulatedMark()), ...children);
}

/** Those that stand out are diamonds, in their shade. @param {string} title @param {string} unit @param {Dot[]} dots */
export function fleetChart(title, unit, dots) {
  if (dots.length === 0) return null;
  const labels = shortNames.map((name) => squeezed(name, (text) => text.length <= 24));
  const draw = (/** @type {number} */ width) => {
    const { chart, x, y } = axes(
      width,
      unit,
      labels,
      dots.map(({ value }) => value),
      false,
    );
    chart.setAttribute("aria-label", `${title}, by node`);
    const at = (/** @type {Dot} */ { node, value }) => `M${x(node)} ${y(Math.max(value, 0))}`;
    const usual = dots.filter(({ shade }) => shade < SLOW);
    chart.append(svg("path", { class: "dots", d: usual.map((dot) => `${at(dot)}h0`).join("") }));
    for (const [shade, alike] of grouped(dots, (dot) => dot.shade)) {
      const d = shade >= SLOW && alike.map((dot) => `${at(dot)}m0 -6l6 6l-6 6l-6 -6z`).join("");
      if (d) chart.append(svg("path", { class: `outliers shade-${shade}`, d }));
    }
    return chart;
  };
  return titledFigure(title, fitted(draw));
}

/** @param {string} title @param {Sheet} sheet @param {string[]} sizes @param {Curve[]} curves @param {string} caption */
export function curveChart(title, { unit, higherIsBetter }, sizes, curves, caption) {
  const drawn = curves.filter(({ points }) => points.length > 0);
  const all = drawn.flatMap(({ points }) => points);
  if (all.length === 0) return null;
  const values = all.map(({ value }) => value);
  const isLog = !higherIsBetter && Math.max(...values) > 20 * Math.min(...values);
  const seriesOf = (/** @type {Curve} */ curve) => curve.series ?? drawn.indexOf(curve) % 4;
  const draw = (/** @type {number} */ width) => {
    const { chart, x, y } = axes(
      width,
      unit,
      sizes,
      [...values, ...all.flatMap(({ band }) => band ?? [])],
      isLog,
    );
    chart.setAttribute("aria-label", title);
    for (const curve of drawn) {
      const { name, points } = curve;
      const edge = (/** @type {number} */ side) =>
        points.map((it) => `${x(it.size)} ${y(it.band?.[side] ?? it.value)}`);
      const band = svg("path", { class: "band", d: `M${[...edge(0), ...edge(1).reverse()].join("L")}z` });
      const line = svg("path", {
        class: "line",
        d: `M${points.map((it) => `${x(it.size)} ${y(it.value)}`).join("L")}`,
      });
      const dots = points.map(({ size, value }) =>
        svg(
          "circle",
          { cx: x(size), cy: y(value), r: 3.5 },
          svg("title", {}, `${name}, ${sizes[size]}: ${figure(value)} ${unit}`),
        ),
      );
      chart.append(svg("g", { class: `series series-${seriesOf(curve)}` }, band, line, ...dots));
    }
    return chart;
  };
  const keys = drawn.map((curve) => lineKey(seriesOf(curve), curve.name));
  return titledFigure(
    title,
    fitted(draw),
    h("ul", { class: "legend" }, ...keys),
    h("p", { class: "quiet" }, caption),
  );
}
