// A canvas that zooms, pans and has a cursor, by mouse, touch or keys.

import { isPrinting, onResize } from "./display.js";
import { button, clamp, count, figure, h, refill } from "./dom.js";
import { FONT, merging, paint } from "./paint.js";
import { legend } from "./scale.js";
import { valueAt } from "./views.js";
import { tour } from "./worst.js";

const LARGEST_SQUARE = 96;
const HELP =
  "Click a square to choose it, drag to pan, and double-click to zoom. With keys, the arrows move, + and − zoom, " +
  "0 fits, and W goes to the next worst square.";
/** A wheel or a held key moves many times a second, and browsers limit how often an address changes. */
const QUIET_MS = 200;
/** @type {Record<string, Square>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

function density() {
  return isPrinting() ? 3 : devicePixelRatio;
}

export class Heatmap {
  canvas = h("canvas", {
    class: "heatmap",
    tabindex: 0,
    role: "application",
    "aria-label": `Heatmap. ${HELP}`,
  });
  pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  hint = h("span", { class: "quiet" });
  /** @type {Picture | null} */
  picture = null;
  /** @type {Square | null} */
  cursor = null;
  /** @type {number[]} */
  marked = [];
  /** @type {Frame} */
  frame = { left: 0, top: 0, width: 1, height: 1, origin: [0, 0], size: [1, 1] };
  zoom = 1;
  isDue = false;

  /** Where "Worst" leads, once it has been asked. @type {Square[] | null} */
  stops = null;
  tooltip = h("div", { class: "tooltip", hidden: "" });
  progress = h("span", { class: "quiet", id: "progress", "aria-live": "polite" });
  timer = 0;

  /** @param {(isStep: boolean) => void} onMove Told when the reader has moved the cursor or the frame. */
  constructor(onMove) {
    this.onMove = onMove;
    const act =
      (/** @type {() => void} */ action, isStep = false) =>
      () => {
        action();
        onMove(isStep);
      };
    const tools = h(
      "div",
      { class: "tools" },
      button(
        "+",
        act(() => this.zoomBy(2)),
        { "aria-label": "Zoom in" },
      ),
      button(
        "−",
        act(() => this.zoomBy(0.5)),
        { "aria-label": "Zoom out" },
      ),
      button(
        "Fit",
        act(() => this.zoomBy(0)),
      ),
      button(
        "Worst",
        act(() => this.step(1), true),
        { title: "Press again for the next worst square." },
      ),
      button(
        "Previous",
        act(() => this.step(-1), true),
        { title: "Go back to the one before." },
      ),
      this.progress,
      this.hint,
    );
    const help = h("p", { class: "quiet on-screen" }, HELP);
    const map = h("div", { class: "map" }, this.canvas, this.tooltip);
    this.element = h("div", {}, tools, map, legend(), help);
    this.listenToPointer();
    this.canvas.addEventListener("keydown", (event) => {
      if (!this.press(event)) return;
      event.preventDefault();
      if (event.repeat) this.moveSoon();
      else onMove(false);
    });
    this.fit = onResize(this.element, (width) => this.layOut(width));
  }

  moveSoon() {
    clearTimeout(this.timer);
    this.timer = window.setTimeout(() => this.onMove(false), QUIET_MS);
  }

  /** Keeps its place if the picture has the same shape. @param {Picture} picture */
  show(picture) {
    const [before, { rows, columns }] = [this.picture?.view, picture.view];
    if (before?.rows.length !== rows.length || before.columns.length !== columns.length) {
      [this.zoom, this.cursor] = [1, null];
    }
    clearTimeout(this.timer);
    if (picture !== this.picture) [this.picture, this.stops] = [picture, null];
    this.fit();
  }

  /** @param {number} whole The width that there is. */
  layOut(whole) {
    if (!this.picture) return;
    const { rows, columns } = this.picture.view;
    this.pen.font = `bold ${FONT}`;
    const margin = (/** @type {Axis} */ { length, label }) => {
      const widths = Array.from({ length }, (_, index) => this.pen.measureText(label(index)).width);
      return Math.ceil(Math.min(Math.max(...widths) + 10, whole / 3, 220));
    };
    const [left, top] = [margin(rows), margin(columns)];
    let width = Math.min(whole - left - 6, columns.length * LARGEST_SQUARE);
    if (rows === columns) width = Math.min(width, isPrinting() ? 480 : Math.max(360, this.roomBelow() - top));
    const height = rows === columns ? width : Math.min(rows.length * 30, 672);
    Object.assign(this.frame, { left, top, width, height });
    const box = [left + width + 6, top + height + 6];
    [this.canvas.width, this.canvas.height] = box.map((pixels) => Math.round(pixels * density()));
    this.canvas.style.width = `${box[0]}px`;
    this.settle();
    this.draw();
  }

  /** The height that is in sight below the tools, once a link has led to the section. */
  roomBelow() {
    const [own, section] = [this.canvas, this.canvas.closest("section")].map(
      (it) => it?.getBoundingClientRect().top ?? 0,
    );
    return innerHeight - (own - section) - 70;
  }

  /** Brings the zoom and the origin within bounds, and asks for a drawing. */
  settle() {
    if (!this.picture) return;
    const { frame } = this;
    const { rows, columns } = this.picture.view;
    const across = frame.width / columns.length;
    this.zoom = clamp(this.zoom, 1, LARGEST_SQUARE / across);
    frame.size = [(frame.height / rows.length) * (rows === columns ? this.zoom : 1), across * this.zoom];
    frame.origin = [
      clamp(frame.origin[0], 0, rows.length - frame.height / frame.size[0]),
      clamp(frame.origin[1], 0, columns.length - frame.width / frame.size[1]),
    ];
    this.canvas.classList.toggle("zoomed", this.zoom > 1);
    const [down, along] = merging(frame);
    this.hint.textContent = down * along > 1 ? `Each spot is the worst of ${down} × ${along} squares.` : "";
    if (!this.isDue) requestAnimationFrame(() => this.draw());
    this.isDue = true;
  }

  draw() {
    this.isDue = false;
    this.pen.reset();
    this.pen.scale(density(), density());
    if (this.picture) paint(this.pen, this.picture, this.frame, this.cursor, this.marked);
  }

  /** @param {number} factor @param {Square} [fixed] The point that stays where it is, in squares. */
  zoomBy(factor, fixed) {
    const { origin, size, width, height } = this.frame;
    const middle = [origin[0] + height / size[0] / 2, origin[1] + width / size[1] / 2];
    const point = fixed ?? this.cursor?.map((index) => index + 0.5) ?? middle;
    this.zoom *= factor;
    this.settle();
    const moved = (/** @type {number} */ side) =>
      point[side] - ((point[side] - origin[side]) * size[side]) / this.frame.size[side];
    this.frame.origin = [moved(0), moved(1)];
    this.settle();
  }

  /** Moves the cursor, and the frame if it has to. @param {Square | null} square */
  select(square) {
    this.cursor = square;
    const { origin, size, width, height } = this.frame;
    square?.forEach((index, side) => {
      origin[side] = clamp(origin[side], index + 1 - [height, width][side] / size[side], index);
    });
    this.settle();
    this.progress.textContent = "";
  }

  /** Comes close enough to tell a square from its neighbours. @param {Square} square */
  goTo(square) {
    this.zoomBy(0);
    this.zoomBy(8 / this.frame.size[1]);
    const { size, width, height } = this.frame;
    this.frame.origin = [square[0] - height / size[0] / 2, square[1] - width / size[1] / 2];
    this.select(square);
  }

  worstSquares() {
    this.stops ??= this.picture ? tour(this.picture) : [];
    return this.stops;
  }

  /** Along the worst squares, from the cursor if that is on one. @param {1 | -1} direction */
  step(direction) {
    const stops = this.worstSquares();
    if (stops.length === 0) return;
    const here = this.progress.textContent ? stops.findIndex((it) => String(it) === String(this.cursor)) : -1;
    const isOnFirst = String(stops[0]) === String(this.cursor);
    const next = here < 0 && !isOnFirst ? 0 : (Math.max(here, 0) + direction + stops.length) % stops.length;
    this.goTo(stops[next]);
    this.progress.textContent = `${count(next + 1)} of ${count(stops.length)}`;
  }

  /** Names the square under the mouse, and leaves what has been chosen alone. @param {PointerEvent} event */
  point(event) {
    const [{ picture, tooltip, canvas }, square] = [this, this.squareAt(event)];
    tooltip.hidden = !square;
    if (!picture || !square) return;
    const value = valueAt(picture, square);
    const status = picture.readings(square)[0]?.status ?? "not measured";
    refill(
      tooltip,
      picture.view.name(square),
      h("b", {}, value === null ? status : `${figure(value)} ${picture.sheet.unit}`),
    );
    tooltip.style.left = `${clamp(event.offsetX + 14, 0, Math.max(canvas.clientWidth, 300) - tooltip.offsetWidth)}px`;
    tooltip.style.top = `${event.offsetY + 18}px`;
  }

  /** Whether the key meant anything. @param {KeyboardEvent} event */
  press({ key, shiftKey, ctrlKey, metaKey, altKey }) {
    if (!this.picture || ctrlKey || metaKey || altKey) return false;
    const { rows, columns } = this.picture.view;
    if (key in ARROWS) {
      const [row, column] = this.cursor ?? [0, 0];
      const [down, right] = ARROWS[key].map((step) => step * (shiftKey ? 10 : 1));
      this.select([clamp(row + down, 0, rows.length - 1), clamp(column + right, 0, columns.length - 1)]);
    } else if (key === "+" || key === "=") this.zoomBy(2);
    else if (key === "-") this.zoomBy(0.5);
    else if (key === "0") this.zoomBy(0);
    else if (key.toLowerCase() === "w") this.step(shiftKey ? -1 : 1);
    else return false;
    return true;
  }

  /** In squares. @param {MouseEvent} event @returns {Square} */
  pointOf({ offsetX, offsetY }) {
    const { left, top, origin, size } = this.frame;
    return [origin[0] + (offsetY - top) / size[0], origin[1] + (offsetX - left) / size[1]];
  }

  /** Of the squares that are drawn as one there, the worst. @param {MouseEvent} event */
  squareAt(event) {
    if (!this.picture || event.offsetX < this.frame.left || event.offsetY < this.frame.top) return null;
    const { view, shades } = this.picture;
    const steps = merging(this.frame);
    const [top, left] = this.pointOf(event).map((at, side) => Math.floor(at / steps[side]) * steps[side]);
    /** @type {Square | null} */
    let worst = null;
    let worstShade = -1;
    for (let row = top; row < Math.min(top + steps[0], view.rows.length); row++) {
      for (let column = left; column < Math.min(left + steps[1], view.columns.length); column++) {
        const shade = shades[row * view.columns.length + column];
        if (shade > worstShade) [worst, worstShade] = [[row, column], shade];
      }
    }
    return worst;
  }

  listenToPointer() {
    const { canvas, frame } = this;
    /** @type {Square | null} */
    let grabbed = null;
    let travel = 0;
    canvas.addEventListener("pointerdown", (event) => {
      [grabbed, travel] = [this.pointOf(event), 0];
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("lostpointercapture", () => {
      grabbed = null;
      if (travel >= 5) this.onMove(false);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!grabbed) return this.point(event);
      this.tooltip.hidden = true;
      const [row, column] = this.pointOf(event);
      travel += Math.hypot(event.movementX, event.movementY);
      frame.origin = [frame.origin[0] + grabbed[0] - row, frame.origin[1] + grabbed[1] - column];
      this.settle();
    });
    canvas.addEventListener("pointerleave", () => {
      this.tooltip.hidden = true;
    });
    canvas.addEventListener("click", (event) => {
      if (travel >= 5) return;
      this.select(this.squareAt(event) ?? this.cursor);
      this.onMove(true);
    });
    canvas.addEventListener("dblclick", (event) => {
      this.zoomBy(event.shiftKey ? 0.5 : 2, this.pointOf(event));
      this.onMove(false);
    });
    const wheel = (/** @type {WheelEvent} */ event) => {
      // A bare wheel scrolls the page. A touchpad's pinch comes with Ctrl.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomBy(2 ** (clamp(-event.deltaY, -25, 25) / 50), this.pointOf(event));
      this.moveSoon();
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
  }
}
