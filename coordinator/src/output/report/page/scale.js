// Colours are fixed ratios to the typical value, so one means the same in every run. They stand out
// more as they worsen, and what has no value has a pattern, so nothing rests on hue.

import { report } from "./data.js";
import { figure, h } from "./dom.js";

/** The greater of two is the one to show. Each has its colour in the style sheet. */
export const SHADES = [
  "not measured",
  "skipped",
  "better",
  "typical",
  "1.05×",
  "1.15×",
  "1.4×",
  "2×",
  "4× worse",
  "lost",
  "failed or timed out",
];
export const [SKIPPED, BETTER, SLOW, WORST, LOST, FAILED] = [1, 2, 5, 8, 9, 10];

/** @param {Sheet} sheet @param {number} value @param {Expected | null} expected */
export function timesWorse(sheet, value, expected) {
  if (!expected) return 1;
  return sheet.higherIsBetter ? expected.typical / value : value / expected.typical;
}

/** As `Expected::factor`: what noise explains shrinks to less than the first step. @param {Sheet} sheet @param {number} value @param {Expected | null} expected */
function shownFactor(sheet, value, expected) {
  const [factor, margin] = [timesWorse(sheet, value, expected), expected?.margin ?? 0];
  return Math.abs(Math.log(factor)) < margin ? factor ** Math.min(report.negligible / margin, 1) : factor;
}

/** For a value that is shown as so many times worse than typical. @param {number} factor */
export function shadeAt(factor) {
  return BETTER + report.thresholds.slice(1).filter((threshold) => factor >= threshold).length;
}

/** @param {Sheet} sheet @param {Status} status @param {number | null} value @param {Expected | null} expected */
export function shadeOf(sheet, status, value, expected) {
  if (value !== null) return shadeAt(shownFactor(sheet, value, expected));
  if (status === "skipped" || status === "cancelled") return SKIPPED;
  return status === "lost" ? LOST : FAILED;
}

/** Greater for the worse value, whatever is typical of each. @param {Sheet} sheet @param {Shaded} reading */
export function badness({ higherIsBetter }, { value }) {
  return (value ?? 0) * (higherIsBetter ? -1 : 1);
}

/** Greater for the worse of two. @param {Sheet} sheet @param {Shaded} reading */
export function severity(sheet, { shade, value, expected }) {
  const worse = value === null ? 0 : timesWorse(sheet, value, expected) || 0;
  return shade + 1 - 1 / (1 + Math.min(worse, 1e9));
}

/** @param {Sheet} sheet @param {number} value @param {Expected | null} expected */
export function comparison(sheet, value, expected) {
  if (!expected) return "No other cell is comparable.";
  const worse = timesWorse(sheet, value, expected);
  const typical = `typical (${figure(expected.typical)} ${sheet.unit})`;
  if (!(value > 1e-18)) return `That is far from ${typical}.`;
  if (Math.abs(Math.log(worse)) < report.negligible) return `That is about ${typical}.`;
  const how = worse > 1 ? `${figure(worse)}× worse` : `${figure(1 / worse)}× better`;
  const isNoise = Math.abs(Math.log(worse)) < expected.margin;
  return `That is ${how} than ${typical}${isNoise ? ", which this fleet's noise explains" : ""}.`;
}

/** Such as "88%". @param {number | null} value @param {Peak | null} peak */
export function peakShare(value, peak) {
  if (value === null || !peak) return null;
  return h(
    "span",
    { title: `${figure(peak.value)} GB/s (${peak.name})` },
    `${Math.round((100 * value) / peak.value)}%`,
  );
}

/** @param {number} shade */
export function swatch(shade) {
  return h("span", { class: `swatch shade-${shade}`, "aria-hidden": "true" });
}

/** A figure with its shade beside it. @param {import("./dom.js").Child} text @param {number} shade */
export function shaded(text, shade) {
  return h("span", { class: "marked" }, text, swatch(shade));
}

export function legend() {
  const order = [BETTER, 3, 4, SLOW, 6, 7, WORST, FAILED, LOST, SKIPPED, 0];
  const entries = order.map((shade) => h("li", {}, swatch(shade), SHADES[shade]));
  return h("ul", { class: "legend", "aria-label": "Legend" }, ...entries);
}
