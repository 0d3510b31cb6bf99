// What one part, or one pair, has measured in a sheet.

import { addressOf } from "./address.js";
import { report } from "./data.js";
import { grouped, middle } from "./dom.js";
import { isBetweenNodes, loadLayer } from "./planes.js";
import { badness, timesWorse } from "./scale.js";
import { viewsOf } from "./views.js";

/** A switch or a fabric is judged by so many of its nodes. */
const SAMPLED_ENDS = 8;
const RAILS = [...Array(report.railCount).keys()];

/** @typedef {[kind: Flow["kind"], from: End, to: End | null, column: number]} Route */

/** @param {Plane} plane @param {Subject} subject @param {End} end @returns {Route[]} */
function routesBetween(plane, { ends, isLink }, end) {
  const rails = (isLink ? ends : [end]).flatMap(({ rail }) => rail ?? []);
  const crosses = new Set(rails).size > 1;
  const isOn = plane.kind === "all-rails" || plane.rail === rails[0];
  if (rails.length > 0 && !(crosses ? plane.kind === "cross-rail" : isOn)) return [];
  const own = new Set(ends.map(({ node }) => node));
  const others = [...report.nodes.keys()].filter(
    (node) => node % plane.block === 0 && (!own.has(node) || own.size === report.nodes.length),
  );
  const rail = plane.rail ?? null;
  const partners = isLink ? [ends[1].node] : others;
  return partners
    .filter((node) => node !== end.node)
    .flatMap((node) => [
      ["sent", { node: end.node, rail }, { node, rail }, node],
      ["received", { node, rail }, { node: end.node, rail }, end.node],
    ]);
}

/** @param {Plane} plane @param {Subject} subject @param {End} end @returns {Route[]} */
function routes(plane, subject, end) {
  if (isBetweenNodes(plane)) return routesBetween(plane, subject, end);
  const [{ node }, other] = [end, subject.isLink ? subject.ends[1] : null];
  const isOwn = (/** @type {number} */ rail) => end.rail === null || end.rail === rail;
  if (plane.kind === "hosts") return other || end.rail !== null ? [] : [["alone", end, null, 0]];
  if (plane.kind === "gpus") {
    return other ? [] : RAILS.filter(isOwn).map((rail) => ["alone", { node, rail }, null, rail]);
  }
  if (other && other.node !== node) return [];
  const isWanted = (/** @type {number} */ a, /** @type {number} */ b) => isOwn(a) && (other?.rail ?? b) === b;
  return RAILS.flatMap((a) =>
    RAILS.filter((b) => isWanted(a, b) || isWanted(b, a)).map(
      /** @returns {Route} */
      (b) => [
        other ? (isWanted(a, b) ? "sent" : "received") : "inside",
        { node, rail: a },
        { node, rail: b },
        a * RAILS.length + b,
      ],
    ),
  );
}

/** Sending and receiving are apart, since they can fail apart. @param {Sheet} sheet @param {Subject} subject @returns {Promise<Flow[]>} */
export async function flowsOf(sheet, subject) {
  const step = Math.ceil(subject.ends.length / SAMPLED_ENDS);
  const ends = subject.ends.filter((_, at) => (subject.isLink ? at === 0 : at % step === 0));
  const ofPlane = async (/** @type {Plane} */ plane) => {
    const wanted = ends.flatMap((end) => routes(plane, subject, end));
    if (wanted.length === 0) return [];
    const read = await loadLayer(plane, sheet);
    return wanted.map(([kind, from, to, column]) => ({ kind, from, to, reading: read(from.node, column) }));
  };
  const spots = (await Promise.all(sheet.planes.map(ofPlane)))
    .flat()
    .filter(({ reading }) => reading.shade > 0);
  return [...grouped(spots, ({ kind }) => kind)].map(([kind, own]) => {
    const measured = own.filter(({ reading }) => reading.value !== null);
    const median = middle(measured, ({ reading }) => badness(sheet, reading));
    const factors = measured.map(({ reading }) => timesWorse(sheet, reading.value ?? 0, reading.expected));
    return { sheet, kind, spots: own, measured, median, factor: middle(factors, (it) => it) ?? 0 };
  });
}

/** The view that has a spot, and its square there. @param {Sheet} sheet @param {Spot} spot */
export function locate(sheet, { from, to, reading: { plane } }, withAllRails = false) {
  const views = viewsOf(sheet).filter(({ planes }) => planes.includes(plane));
  const view = views[withAllRails || plane.kind === "cross-rail" ? 0 : views.length - 1];
  return { view, square: view.place(from, to) };
}

/** @param {Sheet} sheet @param {Spot} spot */
export function spotAddress(sheet, spot) {
  const { view, square } = locate(sheet, spot);
  return addressOf("cells", {
    sheet: report.sheets.indexOf(sheet),
    view: view.key,
    at: square && String(square),
  });
}
