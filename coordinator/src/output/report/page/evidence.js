// Where a finding shows best: its set of parameters, its view and its square.

import { places, report, sheetsOf } from "./data.js";
import { greatest } from "./dom.js";
import { flowsOf, locate } from "./flows.js";
import { isBetweenNodes, loadFinder } from "./planes.js";
import { FAILED, severity } from "./scale.js";
import { isShared, subjectOf } from "./subjects.js";

/**
 * A later sheet is less informative, so it must show a fault more plainly than noise could.
 * @param {number} score
 */
const toBeat = (score) => Math.max(1.05 * score, score ** 1.25);
/** If a part is slow everywhere, the matrix between nodes says the most. */
const INSIDE = 0.9;

/** Grows with how plainly a flow shows a finding. @param {Finding} finding @param {Flow} flow */
function plainness({ symptom }, { kind, spots, factor }) {
  if (symptom !== "failing" && symptom !== "corrupt") return kind === "inside" ? factor * INSIDE : factor;
  return spots.filter(({ reading }) => reading.shade === FAILED).length;
}

/** A slow node also meets the other faulty ones, whose cells say nothing of it. @param {Finding} finding @param {Flow} flow */
function aptSpots(finding, { spots, measured }) {
  const own = new Set(isShared(finding) ? [] : finding.nodes);
  const suspects = report.findings.filter((other) => !isShared(other)).flatMap(({ nodes }) => nodes);
  const others = new Set(suspects.filter((name) => !own.has(name)).map((name) => places.get(name)));
  const isFailure = ["failing", "corrupt"].includes(finding.symptom);
  const telling = isFailure || measured.length === 0 ? spots : measured;
  const apart = telling.filter(({ from, to }) => !others.has(from.node) && !others.has((to ?? from).node));
  return apart.length > 0 ? apart : telling;
}

/** The part's cells that show a finding best, in these sheets. @param {Finding} finding @param {Sheet[]} sheets @param {View} [view] Only those of its kind. */
export async function plainestFlow(finding, sheets, view) {
  const subject = subjectOf(finding);
  const score = (/** @type {Flow} */ flow) => plainness(finding, flow);
  /** @type {Flow | undefined} */
  let best;
  for (const sheet of sheets) {
    const isInView = (/** @type {Flow} */ { spots }) =>
      !view || isBetweenNodes(view.planes[0]) === isBetweenNodes(spots[0].reading.plane);
    const flow = greatest((await flowsOf(sheet, subject)).filter(isInView), score);
    if (flow && (!best || score(flow) > toBeat(score(best)))) best = flow;
  }
  return best;
}

/** @param {Finding} finding @returns {Promise<{sheet: Sheet, view?: View, square?: Square | null}>} */
export async function evidence(finding) {
  const sheets = sheetsOf(finding.benchmark);
  const flow = await plainestFlow(finding, sheets);
  if (!flow) return { sheet: sheets[0] };
  const [{ sheet }, find] = [flow, await loadFinder(flow.sheet)];
  // Of faults that are alike, one whose reason was kept says more.
  const score = (/** @type {Spot} */ spot) =>
    severity(sheet, spot.reading) + (spot.reading.value === null && find(spot) ? 0.5 : 0);
  const spot = greatest(aptSpots(finding, flow), score) ?? flow.spots[0];
  const hasNoRail = subjectOf(finding).ends.some(({ rail }) => rail === null);
  return { sheet, ...locate(sheet, spot, hasNoRail) };
}
