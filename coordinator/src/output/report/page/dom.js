// Elements and words. Text is only ever appended as text.

import { isPrinting, onResize, onRestyle } from "./display.js";

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Element} element @param {Child[]} children */
export function refill(element, ...children) {
  element.replaceChildren();
  filled(element, {}, children);
}

/** @param {string} label @param {() => unknown} action @param {Record<string, string>} attributes */
export function button(label, action, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

/** @param {string} label @param {string[][]} options Values and titles. @param {string} chosen @param {(value: string) => void} choose */
export function chooser(label, options, chosen, choose) {
  if (options.length < 2) return h("div", {}, h("span", {}, label), h("p", {}, options[0]?.at(-1)));
  const select = h(
    "select",
    { name: label },
    ...options.map(([value, title]) => h("option", { value }, title ?? value)),
  );
  select.value = chosen;
  select.addEventListener("change", () => choose(select.value));
  return h("label", {}, h("span", {}, label), select);
}

/** A column that is empty throughout is left out. @param {string[]} titles Those of numbers start with "#". @param {Child[][]} rows */
export function table(titles, rows) {
  const columns = titles
    .map((title, at) => ({
      at,
      title: title.replace(/^#/, ""),
      kind: title.startsWith("#") ? "number" : "words",
    }))
    .filter(({ at }) => rows.some((row) => row[at]));
  const head = columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title));
  const body = h("tbody");
  for (const row of rows) {
    // Where the table is too wide for the window, each cell says its own title.
    const cells = columns.map(({ at, title, kind }) =>
      h("td", { class: kind, "data-title": title }, row[at]),
    );
    for (const cell of cells) cell.classList.toggle("long", /\S{21}|.{60}/.test(cell.textContent ?? ""));
    body.append(h("tr", {}, ...cells));
  }
  const box = h("div", { class: "table" }, h("table", {}, h("thead", {}, h("tr", {}, ...head)), body));
  onResize(box, () => {
    box.classList.remove("stacked");
    box.classList.toggle("stacked", !isPrinting() && box.scrollWidth > box.clientWidth);
  });
  return box;
}

/** @param {Columns} columns */
export function columnTable(columns) {
  const titles = columns.map(({ title, isNumber }) => (isNumber ? `#${title}` : title));
  return table(
    titles,
    columns[0].cells.map((_, row) => columns.map(({ cells }) => cells[row])),
  );
}

/** @param {[string, Child][]} facts Those with nothing to say are left out. */
export function definitions(facts) {
  return h(
    "dl",
    {},
    ...facts.flatMap(([name, text]) => (text ? [h("dt", {}, name), h("dd", {}, text)] : [])),
  );
}

/**
 * Shows the first few items, and builds the rest on request, or for paper. Of a ranking, paper
 * has only what the screen has, and says so.
 * @template T
 * @param {T[]} items @param {number} few @param {(items: T[]) => Child} build
 */
export function abridged(items, few, build, isRanking = false) {
  const box = h("div");
  let isWhole = items.length <= few || (isPrinting() && !isRanking);
  const showAll = () => {
    isWhole = true;
    refill(box, build(items));
  };
  refill(
    box,
    build(isWhole ? items : items.slice(0, few)),
    !isWhole && button(`Show all ${count(items.length)}`, showAll),
    !isWhole && h("p", { class: "quiet on-paper" }, `These are the first ${few} of ${count(items.length)}.`),
  );
  if (!isRanking) onRestyle(box, () => isPrinting() && !isWhole && showAll());
  return box;
}

/** Its content is built when it is first opened. @param {string} title @param {() => Child} build */
export function folded(title, build) {
  const element = h("details", { class: "folded" }, h("summary", {}, title));
  element.addEventListener("toggle", () => filled(element, {}, [build()]), { once: true });
  return element;
}

/** A message of the program, whose commands are in backticks. @param {string} text */
export function prose(text) {
  return h(
    "span",
    {},
    ...text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? h("code", {}, piece) : piece)),
  );
}

/** @param {Child[]} items */
export function commas(items) {
  return h("span", {}, ...items.flatMap((item, at) => (at > 0 ? [", ", item] : [item])));
}

/**
 * Computes once for each first argument.
 * @template K, V @template {unknown[]} R
 * @param {(key: K, ...rest: R) => V} compute
 */
export function remembered(compute) {
  /** @type {Map<K, V>} */
  const known = new Map();
  return (/** @type {K} */ key, /** @type {R} */ ...rest) => {
    if (!known.has(key)) known.set(key, compute(key, ...rest));
    return /** @type {V} */ (known.get(key));
  };
}

/** Of equals, the first. @template T @param {T[]} items @param {(item: T) => number} score */
export function greatest(items, score) {
  const scores = items.map(score);
  return items.at(scores.reduce((best, it, at) => (it > scores[best] ? at : best), 0));
}

/** Of two in the middle, the greater. @template T @param {T[]} items @param {(item: T) => number} score */
export function middle(items, score) {
  return [...items].sort((a, b) => score(a) - score(b)).at(items.length >> 1);
}

/**
 * @template T, K
 * @param {Iterable<T>} items @param {(item: T) => K} key
 */
export function grouped(items, key) {
  /** @type {Map<K, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const name = key(item);
    const group = groups.get(name);
    if (group) group.push(item);
    else groups.set(name, [item]);
  }
  return groups;
}

/** @param {number} number */
export function count(number) {
  return number.toLocaleString("en-US");
}

/** @param {number} number @param {string} noun */
export function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number | null} value */
export function figure(value, digits = 3) {
  if (value === null) return "–";
  // A plane holds logarithms, so its zero is only very small.
  if (Math.abs(value) < 1e-18) return "0";
  const rounded = value.toPrecision(digits);
  return rounded.includes("e+") && value < 1e9 ? count(Math.round(value)) : rounded;
}

/** Only all is 100%, and only nothing is 0%. @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = part < whole && part > 0 ? clamp((100 * part) / whole, 0.1, 99.9) : 100 * Math.min(part, 1);
  return `${Number(share.toFixed(1))}%`;
}

/** @param {number} value @param {number} low @param {number} high */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}
