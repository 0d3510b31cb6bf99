// Colours are fixed ratios to the typical value, so one means the same in every run. They darken
// as they worsen, and what has no value has a pattern, so nothing rests on hue.

import { report } from "./data.js";
import { figure, h } from "./dom.js";

/** The greater of two is the one to show. */
export const SHADES = [
  { label: "no cell", colour: "#ffffff", ink: "#1b2430" },
  { label: "skipped", colour: "#f1f1f1", ink: "#9a9a9a", strokes: "/" },
  { label: "better", colour: "#a8cbe8", ink: "#1b2430" },
  { label: "typical", colour: "#dfe9f1", ink: "#1b2430" },
  { label: "1.05×", colour: "#e9e6d2", ink: "#1b2430" },
  { label: "1.15×", colour: "#f7c548", ink: "#1b2430" },
  { label: "1.4×", colour: "#ec8420", ink: "#1b2430" },
  { label: "2×", colour: "#bd3f14", ink: "#ffffff" },
  { label: "4× worse", colour: "#701326", ink: "#ffffff" },
  { label: "lost", colour: "#7d8591", ink: "#ffffff", strokes: "/" },
  { label: "failed or timed out", colour: "#14101f", ink: "#a99cf0", strokes: "x" },
];
const [SKIPPED, BETTER, WORST, FAILED] = [1, 2, 8, 10];
/** The first shade that stands out, and the first that is a fault. */
export const [SLOW, LOST] = [5, 9];

/** @param {Sheet} sheet @param {number} value @param {number | null} typical */
export function timesWorse(sheet, value, typical) {
  if (typical === null) return 1;
  return sheet.higherIsBetter ? typical / value : value / typical;
}

/** For a value that is so many times worse than typical. @param {number} factor */
export function shadeAt(factor) {
  return BETTER + report.thresholds.slice(1).filter((threshold) => factor >= threshold).length;
}

/** @param {Sheet} sheet @param {Status} status @param {number | null} value @param {number | null} typical */
export function shadeOf(sheet, status, value, typical) {
  if (value !== null) return shadeAt(timesWorse(sheet, value, typical));
  if (status === "skipped" || status === "cancelled") return SKIPPED;
  return status === "lost" ? LOST : FAILED;
}

/** @param {Sheet} sheet @param {number} value @param {number | null} typical */
export function comparison(sheet, value, typical) {
  if (typical === null) return "No other cell is comparable.";
  const worse = timesWorse(sheet, value, typical);
  const like = `typical (${figure(typical)})`;
  if (!(value > 1e-18)) return `against ${like}`;
  if (worse >= 1.05) return `${figure(worse)}× worse than ${like}`;
  return worse < 1 / 1.05 ? `${figure(1 / worse)}× better than ${like}` : `about ${like}`;
}

/** A shade's square, which tiles. @param {number} shade */
export function tile(shade, side = 8) {
  const { colour, ink, strokes } = SHADES[shade];
  const canvas = h("canvas", { width: side, height: side, class: "swatch", "aria-hidden": "true" });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.fillStyle = colour;
  pen.fillRect(0, 0, side, side);
  pen.strokeStyle = ink;
  pen.globalAlpha = 0.7;
  if (strokes) pen.stroke(new Path2D(`M0 ${side}L${side} 0${strokes === "x" ? `M0 0L${side} ${side}` : ""}`));
  return canvas;
}

/** @param {number} shade */
export function swatch(shade) {
  return tile(shade, 14);
}

export function legend() {
  const order = [2, 3, 4, 5, 6, 7, WORST, FAILED, LOST, SKIPPED, 0];
  const entries = order.map((shade) => h("li", {}, swatch(shade), SHADES[shade].label));
  return h("ul", { class: "legend", "aria-label": "Legend" }, ...entries);
}
