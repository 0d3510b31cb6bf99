// A canvas that zooms, pans and has a cursor, by mouse, touch or keys.

import { button, clamp, h } from "./dom.js";
import { FONT, merging, paint } from "./paint.js";
import { legend } from "./scale.js";
import { worstSquare } from "./views.js";

const LARGEST_SQUARE = 96;
const KEYS = "Arrow keys move, Shift moves by ten, + and − zoom, 0 fits, W finds the worst.";
/** @type {Record<string, Square>} */
const ARROWS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

export class Heatmap {
  canvas = h("canvas", {
    class: "heatmap",
    tabindex: 0,
    role: "application",
    "aria-label": `Heatmap. ${KEYS}`,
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

  /** @param {(square: Square | null) => void} onPoint Told of the square under the mouse, or else the cursor. */
  constructor(onPoint) {
    this.onPoint = onPoint;
    const tools = h(
      "div",
      { class: "tools" },
      button("+", () => this.zoomBy(2), { "aria-label": "Zoom in" }),
      button("−", () => this.zoomBy(0.5), { "aria-label": "Zoom out" }),
      button("Fit", () => this.zoomBy(0)),
      button("Worst", () => this.goToWorst()),
      this.hint,
    );
    const help = h("p", { class: "quiet" }, `Drag to pan; double-click or Ctrl and wheel to zoom. ${KEYS}`);
    this.element = h("div", { class: "map" }, tools, this.canvas, legend(), help);
    this.listenToPointer();
    this.canvas.addEventListener("keydown", (event) => this.press(event) && event.preventDefault());
    addEventListener("resize", () => this.layOut());
  }

  /** Keeps its place if the picture has the same shape. @param {Picture} picture */
  show(picture) {
    const [before, { rows, columns }] = [this.picture?.view, picture.view];
    if (before?.rows.length !== rows.length || before.columns.length !== columns.length) {
      [this.zoom, this.cursor] = [1, null];
    }
    this.picture = picture;
    this.layOut();
  }

  layOut() {
    if (!this.picture) return;
    const { rows, columns } = this.picture.view;
    const whole = Math.max(this.element.clientWidth, 200);
    this.pen.font = `bold ${FONT}`;
    const margin = (/** @type {Axis} */ { length, label }) => {
      const widths = Array.from({ length }, (_, index) => this.pen.measureText(label(index)).width);
      return Math.ceil(Math.min(Math.max(...widths) + 10, whole / 4, 140));
    };
    const [left, top] = [margin(rows), margin(columns)];
    let width = Math.min(whole - left - 6, columns.length * LARGEST_SQUARE);
    if (rows === columns) width = Math.min(width, Math.max(320, innerHeight - top - 250));
    const height = rows === columns ? width : Math.min(rows.length * 30, 672);
    Object.assign(this.frame, { left, top, width, height });
    const box = [left + width + 6, top + height + 6];
    [this.canvas.width, this.canvas.height] = box.map((pixels) => Math.round(pixels * devicePixelRatio));
    [this.canvas.style.width, this.canvas.style.height] = box.map((pixels) => `${pixels}px`);
    this.settle();
    this.draw();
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
    this.pen.scale(devicePixelRatio, devicePixelRatio);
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
    this.onPoint(square);
  }

  /** Comes close enough to tell a square from its neighbours. @param {Square} square */
  goTo(square) {
    this.zoomBy(0);
    this.zoomBy(8 / this.frame.size[1]);
    const { size, width, height } = this.frame;
    this.frame.origin = [square[0] - height / size[0] / 2, square[1] - width / size[1] / 2];
    this.select(square);
  }

  goToWorst() {
    const worst = this.picture && worstSquare(this.picture, () => true);
    if (worst) this.goTo(worst.square);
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
    else if (key.toLowerCase() === "w") this.goToWorst();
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
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!grabbed) return this.onPoint(this.squareAt(event) ?? this.cursor);
      const [row, column] = this.pointOf(event);
      travel += Math.hypot(event.movementX, event.movementY);
      frame.origin = [frame.origin[0] + grabbed[0] - row, frame.origin[1] + grabbed[1] - column];
      this.settle();
    });
    canvas.addEventListener("pointerleave", () => this.onPoint(this.cursor));
    canvas.addEventListener(
      "click",
      (event) => travel < 5 && this.select(this.squareAt(event) ?? this.cursor),
    );
    canvas.addEventListener("dblclick", (event) =>
      this.zoomBy(event.shiftKey ? 0.5 : 2, this.pointOf(event)),
    );
    const wheel = (/** @type {WheelEvent} */ event) => {
      // A bare wheel scrolls the page. A touchpad's pinch comes with Ctrl.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoomBy(2 ** (clamp(-event.deltaY, -25, 25) / 50), this.pointOf(event));
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
  }
}
