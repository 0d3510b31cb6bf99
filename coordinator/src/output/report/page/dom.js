// Elements and words. Text is only ever appended as text.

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

/** @param {string[]} titles Those of numbers start with "#". @param {Child[][]} rows */
export function table(titles, rows) {
  const align = titles.map((title) => ({ class: title.startsWith("#") ? "number" : "words" }));
  const head = titles.map((title, i) => h("th", { scope: "col", ...align[i] }, title.replace(/^#/, "")));
  const body = h("tbody");
  for (const row of rows) body.append(h("tr", {}, ...row.map((cell, i) => h("td", align[i], cell))));
  return h(
    "div",
    { class: "scroll", tabindex: 0 },
    h("table", {}, h("thead", {}, h("tr", {}, ...head)), body),
  );
}

/**
 * Shows the first few items, and builds the rest only on request.
 * @template T
 * @param {T[]} items @param {number} few @param {(items: T[]) => Child} build
 */
export function abridged(items, few, build) {
  const box = h("div");
  const all = () => refill(box, build(items));
  refill(
    box,
    build(items.slice(0, few)),
    items.length > few && button(`Show all ${count(items.length)}`, all),
  );
  return box;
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

/** @param {number} value @param {number} low @param {number} high */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}
