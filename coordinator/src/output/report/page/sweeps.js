// A benchmark's values against size: the fleet's, and one part's.

import { curveChart } from "./charts.js";
import { sheetsOf } from "./data.js";
import { grouped } from "./dom.js";
import { flowsOf } from "./flows.js";

/** @param {Sheet} sheet */
export function tiersOf(sheet) {
  return sheet.tiers.map(({ tier, place, typical, range }) => {
    const name = place[0].toUpperCase() + place.slice(1);
    return { ...range, tier, place, name, typical: typical ?? range.min };
  });
}

/** Those of the candidates that differ from a sheet only in size, the smallest first. @param {Sheet} sheet @param {Sheet[]} candidates */
export function sweepOf(sheet, candidates) {
  const along = (/** @type {number} */ at) =>
    candidates.filter((other) =>
      other.params.every(({ value }, index) => index === at || value === sheet.params[index]?.value),
    );
  const at = sheet.params.findIndex(({ bytes }, index) => bytes !== null && along(index).length > 1);
  if (at < 0) return null;
  const sheets = along(at).sort((a, b) => (a.params[at].bytes ?? 0) - (b.params[at].bytes ?? 0));
  return { parameter: sheet.params[at].name, sheets, sizes: sheets.map(({ params }) => params[at].value) };
}

/** A part has a curve for each direction. @param {Sheet[]} sheets @param {Trace} trace @returns {Promise<Curve[]>} */
async function partCurves(sheets, { subject, kind }) {
  const flows = await Promise.all(sheets.map((sheet) => flowsOf(sheet, subject)));
  const points = (/** @type {Flow["kind"]} */ wanted) =>
    flows.flatMap((own, size) => {
      const value = own.find((flow) => flow.kind === wanted)?.median?.reading.value ?? null;
      return value === null ? [] : [{ size, value }];
    });
  if (subject.isLink || kind === "inside" || kind === "alone") {
    return [{ name: subject.name, points: points(kind), series: "part" }];
  }
  return [
    { name: `${subject.name} sending`, points: points("sent"), series: "part" },
    { name: `${subject.name} receiving`, points: points("received"), series: "back" },
  ];
}

/** @param {Picture} picture @param {Trace | null} trace */
export async function sizeChart({ sheet, view }, trace) {
  const sweep = sweepOf(sheet, sheetsOf(sheet.benchmark));
  if (!sweep) return null;
  // On one axis with the links inside a node, the network would lie flat.
  const tiers = sweep.sheets
    .flatMap((other, size) => tiersOf(other).map((tier) => ({ ...tier, size })))
    .filter(({ tier }) => (tier === "in-node") === (view.key === "inside"));
  /** @type {Curve[]} */
  const curves = [...grouped(tiers, ({ place }) => place)].map(([place, line]) => ({
    name: place === "alone" ? "The fleet" : `The fleet, ${place}`,
    points: line.map(({ size, typical, min, max }) => ({ size, value: typical, band: [min, max] })),
  }));
  if (trace) curves.push(...(await partCurves(sweep.sheets, trace)));
  const caption =
    "The fleet's line is its typical cell, and the band holds all its cells. A part's line is its median cell.";
  return curveChart(`Against ${sweep.parameter}`, sheet, sweep.sizes, curves, caption);
}
