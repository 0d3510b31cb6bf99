// Draws the part of a picture that a frame shows.

import { report } from "./data.js";
import { themed } from "./display.js";
import { clamp, figure, h } from "./dom.js";
import { squeezed } from "./names.js";
import { FAILED, LOST, SHADES, SKIPPED } from "./scale.js";
import { valueAt } from "./views.js";

/** Smaller squares are merged, so that the worst of them can still be seen. */
const LEAST_PIXELS = 3;
const LABEL_PIXELS = 15;
export const FONT = "12px system-ui, sans-serif";
/** From this shade on, a square is so unlike the paper that its figure takes the paper's colour. */
const DEEP = 7;
/** The patterns of the shades that have no value, in a tile of 8 pixels. @type {Record<number, string>} */
const STROKES = { 0: "M3 3.5h1", [SKIPPED]: "M0 8L8 0", [LOST]: "M0 8L8 0", [FAILED]: "M0 8L8 0M0 0L8 8" };

/** @param {Pen} pen @param {number} shade */
function fillOf(pen, shade) {
  const colour = themed(`shade-${shade}`);
  if (!(shade in STROKES)) return colour;
  const tile = h("canvas", { width: 8, height: 8 });
  const own = /** @type {Pen} */ (tile.getContext("2d"));
  own.fillStyle = colour;
  own.fillRect(0, 0, 8, 8);
  [own.strokeStyle, own.globalAlpha] = [themed(shade < DEEP ? "quiet" : "paper"), 0.6];
  own.stroke(new Path2D(STROKES[shade]));
  return pen.createPattern(tile, "repeat") ?? colour;
}

/** How many rows, and how many columns, are drawn as one. @param {Frame} frame */
export function merging({ size }) {
  return size.map((pixels) => Math.ceil(LEAST_PIXELS / pixels));
}

/** The visible rows (side 0) or columns (side 1), and where each starts. @param {View} view @param {Frame} frame @param {0 | 1} side */
function span(view, frame, side) {
  const axis = side ? view.columns : view.rows;
  const [start, room] = side ? [frame.left, frame.width] : [frame.top, frame.height];
  const [origin, size, step] = [frame.origin[side], frame.size[side], merging(frame)[side]];
  return {
    axis,
    size,
    step,
    first: Math.floor(origin / step) * step,
    end: Math.min(axis.length, Math.ceil(origin + room / size)),
    pixel: (/** @type {number} */ index) => Math.round(start + (index - origin) * size),
  };
}

/** @typedef {ReturnType<typeof span>} Span */
/** @typedef {CanvasRenderingContext2D} Pen */

/** @param {Pen} pen @param {Picture} picture @param {Span} rows @param {Span} columns */
function paintSquares(pen, { shades }, rows, columns) {
  const fills = SHADES.map((_, shade) => fillOf(pen, shade));
  const line = new Uint8Array(Math.ceil((columns.end - columns.first) / columns.step));
  // The last bin may be a sliver, and then reaches back over its neighbour.
  const edge = (/** @type {Span} */ s, /** @type {number} */ index) =>
    s.pixel(index >= s.axis.length ? s.axis.length : Math.min(index, s.axis.length - s.step));
  for (let top = rows.first; top < rows.end; top += rows.step) {
    line.fill(0);
    for (let row = top; row < Math.min(top + rows.step, rows.axis.length); row++) {
      for (let column = columns.first; column < columns.end; column++) {
        const shade = shades[row * columns.axis.length + column];
        const bin = ((column - columns.first) / columns.step) | 0;
        if (shade > line[bin]) line[bin] = shade;
      }
    }
    const [y, bottom] = [edge(rows, top), edge(rows, top + rows.step)];
    for (let start = 0, end = 1; start < line.length; start = end++) {
      while (line[end] === line[start]) end++;
      const [x, right] = [start, end].map((bin) => edge(columns, columns.first + bin * columns.step));
      pen.fillStyle = fills[line[start]];
      pen.fillRect(x, y, right - x, bottom - y);
    }
  }
}

/** @param {Pen} pen @param {Picture} picture @param {Span} rows @param {Span} columns */
function paintFigures(pen, picture, rows, columns) {
  if (columns.size < 36 || rows.size < 16) return;
  pen.textAlign = "center";
  const [colours, inks] = [SHADES.map((_, shade) => themed(`shade-${shade}`)), ["ink", "paper"].map(themed)];
  for (let row = rows.first; row < rows.end; row++) {
    for (let column = columns.first; column < columns.end; column++) {
      const [worst] = picture.readings([row, column]);
      if (!worst) continue;
      const text = worst.value === null ? worst.status : figure(valueAt(picture, [row, column]));
      const [x, y] = [columns.pixel(column + 0.5), rows.pixel(row + 0.5)];
      const width = Math.min(pen.measureText(text).width, columns.size - 4);
      pen.fillStyle = colours[worst.shade];
      pen.fillRect(x - width / 2 - 2, y - 8, width + 4, 15);
      pen.fillStyle = inks[Number(worst.shade >= DEEP)];
      pen.fillText(text, x, y, width);
    }
  }
}

/** Gaps between large squares, and lines between switches. @param {Pen} pen @param {Span} along @param {(at: number) => void} rule @param {number} least */
function paintRules(pen, along, rule, least) {
  pen.fillStyle = themed("paper");
  if (least >= 9) for (let index = along.first; index <= along.end; index++) rule(along.pixel(index));
  const topology = (/** @type {number} */ index) => report.nodes[index * along.axis.block].topology;
  const edges = [];
  for (let index = 1; index < along.axis.length; index++) {
    if (topology(index) !== topology(index - 1)) edges.push(index);
  }
  const spacing = (along.axis.length * along.size) / (edges.length + 1);
  [pen.fillStyle, pen.globalAlpha] = [themed("ink"), spacing < 40 ? 0.15 : 0.5];
  if (spacing >= 16) for (const edge of edges) rule(along.pixel(edge));
  pen.globalAlpha = 1;
}

/** @param {Pen} pen @param {Span} along @param {number[]} strong @param {(text: string, at: number) => void} write */
function paintLabels(pen, along, strong, write) {
  /** @type {number[]} */
  const taken = [];
  const label = (/** @type {number} */ index) => {
    const at = along.pixel(index + 0.5);
    if (index < along.first || index >= along.end) return;
    if (taken.some((other) => Math.abs(other - at) < LABEL_PIXELS - 2)) return;
    taken.push(at);
    write(along.axis.label(index), at);
  };
  [pen.fillStyle, pen.font] = [themed("accent"), `bold ${FONT}`];
  strong.forEach(label);
  [pen.fillStyle, pen.font] = [themed("quiet"), FONT];
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(LABEL_PIXELS / along.size)));
  for (let index = Math.ceil(along.first / step) * step; index < along.end; index += step) label(index);
}

/**
 * @param {Pen} pen @param {Picture} picture @param {Frame} frame
 * @param {Square | null} cursor @param {number[]} marked The nodes of a finding.
 */
export function paint(pen, picture, frame, cursor, marked) {
  const { left, top, width, height } = frame;
  const [rows, columns] = [span(picture.view, frame, 0), span(picture.view, frame, 1)];
  const within = (/** @type {[number, number, number, number]} */ box, /** @type {() => void} */ draw) => {
    pen.save();
    pen.beginPath();
    pen.rect(...box);
    pen.clip();
    draw();
    pen.restore();
  };
  [pen.font, pen.textBaseline] = [FONT, "middle"];
  within([left, top, width, height], () => {
    paintSquares(pen, picture, rows, columns);
    const least = Math.min(rows.size, columns.size);
    paintRules(pen, rows, (y) => pen.fillRect(left, y, width, 1), least);
    paintRules(pen, columns, (x) => pen.fillRect(x, top, 1, height), least);
    paintFigures(pen, picture, rows, columns);
  });
  const strong = (/** @type {Span} */ { axis }, /** @type {number} */ side) => [
    ...(cursor ? [cursor[side]] : []),
    ...(axis.block ? marked.map((node) => Math.floor(node / axis.block)) : []),
  ];
  const fit = (/** @type {string} */ text, /** @type {number} */ room) =>
    squeezed(text, (shorter) => pen.measureText(shorter).width <= room);
  within([0, top - 6, left, height + 12], () => {
    pen.textAlign = "right";
    paintLabels(pen, rows, strong(rows, 0), (text, y) => pen.fillText(fit(text, left - 8), left - 6, y));
  });
  within([left - 6, 0, width + 12, top], () => {
    pen.rotate(-Math.PI / 2);
    paintLabels(pen, columns, strong(columns, 1), (text, x) => pen.fillText(fit(text, top - 8), 6 - top, x));
  });
  if (cursor)
    within([left - 6, top - 6, width + 12, height + 12], () => paintCursor(pen, rows, columns, cursor));
}

/** @param {Pen} pen @param {Span} rows @param {Span} columns @param {Square} cursor */
function paintCursor(pen, rows, columns, [row, column]) {
  const [across, down] = [columns, rows].map(({ size }) => clamp(size, 12, Infinity));
  const [x, y] = [columns.pixel(column + 0.5) - across / 2, rows.pixel(row + 0.5) - down / 2];
  [pen.strokeStyle, pen.lineWidth] = [themed("paper"), 4];
  pen.strokeRect(x, y, across, down);
  [pen.strokeStyle, pen.lineWidth] = [themed("accent"), 2];
  pen.strokeRect(x, y, across, down);
}
