// A part's values over time, beside the fleet's.

import { axes, fitted, lineKey } from "./axes.js";
import { figure, h, svg, table } from "./dom.js";

/** @typedef {{run: number, time: string, value: number, fleet: number}} Point */
/** @typedef {{title: string, unit: string, better: string, points: Point[]}} Series */
/** @typedef {{run: number, time: string, component: string, before: string, after: string}} Change */
/** @typedef {{part: string, simulated: boolean, series: Series[], changes: Change[]}} PartHistory */

/** To the minute. @param {string | null} time */
export function when(time) {
  return time ? `${time.slice(0, 10)} ${time.slice(11, 16)} UTC` : "never";
}

/** @param {boolean} isSimulated */
export function marked(isSimulated) {
  return isSimulated && h("span", { class: "simulated" }, "SIMULATED");
}

/** @param {Series} series @param {PartHistory} history @param {number} width */
function plot({ title, unit, points }, { changes }, width) {
  const values = points.flatMap(({ value, fleet }) => [value, fleet]);
  const isOneDay = points[0].time.slice(0, 10) === points[points.length - 1].time.slice(0, 10);
  const labels = points.map(({ time }) => (isOneDay ? time.slice(11, 16) : time.slice(0, 10)));
  // The axis spans at least a fifth of the values, so that noise looks flat.
  const floor = Math.min(...values, 0.8 * Math.max(...values));
  const { chart, x, y, top, bottom } = axes(width, unit, labels, values, false, floor);
  chart.setAttribute("aria-label", `${title}, run by run`);
  const trace = (/** @type {"value" | "fleet"} */ key) =>
    svg("path", { class: "line", d: `M${points.map((it, at) => `${x(at)} ${y(it[key])}`).join("L")}` });
  const dots = points.map(({ run, time, value, fleet }, at) => {
    const text = `Run ${run}, ${when(time)}: ${figure(value, 4)}, and the fleet ${figure(fleet, 4)}`;
    return svg(
      "circle",
      { cx: x(at), cy: y(value), r: points.length > 60 ? 2 : 3.5 },
      svg("title", {}, text),
    );
  });
  const marks = points.map(({ run }, at) => {
    const here = changes.filter((it) => at > 0 && points[at - 1].run < it.run && it.run <= run);
    const [left, anchor] = [x(at - 0.5), at > points.length / 2 ? "end" : "start"];
    const label = svg(
      "text",
      { x: left, y: top - 4, "text-anchor": anchor },
      here.map((it) => it.component).join(", "),
    );
    return (
      here.length > 0 && svg("g", {}, svg("path", { class: "change", d: `M${left} ${top}V${bottom}` }), label)
    );
  });
  chart.append(
    svg("g", {}, ...marks),
    svg("g", { class: "series series-2" }, trace("fleet")),
    svg("g", { class: "series series-0" }, trace("value"), ...dots),
  );
  return chart;
}

/** @param {Series} series @param {PartHistory} history */
function seriesFigure(series, history) {
  const keys = [
    lineKey(0, history.part),
    lineKey(2, "The fleet's median"),
    h("li", {}, `${series.better} is better`),
  ];
  return h(
    "figure",
    {},
    h("h3", {}, series.title, marked(history.simulated)),
    fitted((width) => plot(series, history, width)),
    h("ul", { class: "legend" }, ...keys),
  );
}

/** @param {PartHistory} history */
export function historyView(history) {
  const rows = history.changes.map((it) => [
    String(it.run),
    when(it.time),
    it.component,
    it.before,
    it.after,
  ]);
  return h(
    "section",
    { id: "history" },
    h("h2", {}, `History of ${history.part}`, marked(history.simulated)),
    rows.length > 0 && table(["#Run", "Time", "Changed", "From", "To"], rows),
    ...history.series.map((series) => seriesFigure(series, history)),
  );
}
