// Reading a plane's bytes, and the cells that were kept whole.

import { endOf, loadBytes, loadCells } from "./data.js";
import { grouped, remembered } from "./dom.js";
import { shadeOf } from "./scale.js";

/** A plane's bytes below its first level. @type {Status[]} */
const GAPS = ["ok", "skipped", "cancelled", "lost", "timeout", "failed"];

/** Whether its rows and its columns are both nodes. @param {Plane} plane */
export function isBetweenNodes({ kind }) {
  return !["inside", "gpus", "hosts"].includes(kind);
}

export const loadLayer = remembered(async (/** @type {Plane} */ plane, /** @type {Sheet} */ sheet) => {
  const bytes = await loadBytes(plane.blob);
  // Rounding must not take a cell past its margin.
  const rounding = Math.log1p(plane.error);
  const widened = (/** @type {Expected} */ it) => ({ ...it, margin: it.margin && it.margin + rounding });
  const classes = plane.references.map((it) => ({ ...it, expected: it.expected && widened(it.expected) }));
  /** @type {Reading[]} */
  const readings = Array.from({ length: classes.length << 8 }, (_, key) => {
    const [byte, { expected, peak, limit }] = [key & 255, classes[key >> 8]];
    const [status, value] = [GAPS[byte] ?? "ok", plane.levels[byte - GAPS.length] ?? null];
    const shade = byte && shadeOf(sheet, status, value, expected);
    return { plane, status, value, expected, peak, limit, shade };
  });
  const { block, columns } = plane;
  const across = isBetweenNodes(plane) ? block : 1;
  /** From a node, to a node or to one of the plane's columns. @param {number} from @param {number} to */
  return (from, to) => {
    const index = ((from / block) | 0) * columns + ((to / across) | 0);
    return readings[(bytes[bytes.length / 2 + index] << 8) | bytes[index]];
  };
});

export const loadDetails = remembered((/** @type {Sheet} */ sheet) => loadCells(sheet.details));

/** Gives a way to find the whole cell that a spot stands for, if it was kept. */
export const loadFinder = remembered(async (/** @type {Sheet} */ sheet) => {
  const nodes = (/** @type {Cell} */ { from, to }) => `${endOf(from).node} ${endOf(to ?? from).node}`;
  const byNodes = grouped(await loadDetails(sheet), nodes);
  const isAt = (/** @type {Endpoint | null} */ endpoint, /** @type {End | null} */ end) =>
    !endpoint || !end || end.rail === null || endOf(endpoint).rail === end.rail;
  return (/** @type {Spot} */ { from, to, reading }) =>
    byNodes
      .get(`${from.node} ${(to ?? from).node}`)
      ?.find((cell) => isAt(cell.from, from) && isAt(cell.to, to) && roundsTo(cell, reading));
});

/** @param {Cell} cell @param {Reading} reading */
export function roundsTo({ status, value }, reading) {
  const gap = Math.abs((value || 1) / (value ? (reading.value ?? 1) : 1) - 1);
  return status === reading.status && gap <= reading.plane.error * 1.01;
}
