// The address holds what is shown, as in "#cells?sheet=2&at=12,40". It comes from anyone, so its
// values only ever choose among what the report has.

import { h } from "./dom.js";

/** The fields of the view of one part, which no other section shares. */
const PART_FIELDS = ["part", "to"];

/** @param {string} section @param {Fields} fields */
export function addressOf(section, fields = {}) {
  const given = Object.entries(fields).flatMap(([name, value]) =>
    value === null ? [] : [[name, String(value)]],
  );
  const query = String(new URLSearchParams(given)).replace(/%(2C|2F|3A)/g, decodeURIComponent);
  return `#${section}${query && "?"}${query}`;
}

/** @param {string} address */
function parsed(address) {
  const [section, ...query] = address.slice(1).split("?");
  return { section, fields: new URLSearchParams(query.join("?")) };
}

/** @param {import("./dom.js").Child} label @param {string} address @param {Record<string, string>} attributes */
export function anchor(label, address, attributes = {}) {
  return h("a", { href: address, ...attributes }, label);
}

/** A link to a node, a GPU or a NIC. @param {string} name */
export function partLink(name) {
  return anchor(name, addressOf("part", { part: name }));
}

/** The item whose number a field has. @template T @param {URLSearchParams} fields @param {string} name @param {T[]} items */
export function picked(fields, name, items) {
  const text = fields.get(name) ?? "";
  return /^\d+$/.test(text) ? items.at(Number(text)) : undefined;
}

/** So many numbers that are not negative, or else null. @param {URLSearchParams} fields @param {string} name @param {number} length */
export function numbersIn(fields, name, length) {
  const numbers = fields.get(name)?.split(",").map(Number.parseFloat);
  return numbers?.length === length && numbers.every((it) => it >= 0 && it < 1e9) ? numbers : null;
}

/** @param {string} address @param {boolean} isStep Whether Back undoes it. */
function write(address, isStep) {
  if (address === location.hash) return;
  if (isStep) {
    history.replaceState({ top: scrollY }, "");
    history.pushState(null, "", address);
  } else history.replaceState(history.state, "", address);
  // The dashboard keeps the address of the report that it frames.
  dispatchEvent(new Event("addresschange"));
}

/** Notes what a section now shows. @param {string} section @param {Fields} changes @param {boolean} isStep */
export function record(section, changes, isStep) {
  write(addressOf(section, { ...Object.fromEntries(parsed(location.hash).fields), ...changes }), isStep);
}

/** Shows the address now, and again after every link, Back and Forward. @param {(section: string, fields: URLSearchParams) => Promise<HTMLElement | null>} show */
export function follow(show) {
  let request = 0;
  const arrive = async (/** @type {number | undefined} */ top) => {
    const [own, { section, fields }] = [++request, parsed(location.hash)];
    document.body.ariaBusy = "true";
    const target = await show(section, fields);
    // By the second frame from now, the charts have their sizes.
    for (const _ of document.hidden ? [] : [1, 2]) await new Promise(requestAnimationFrame);
    if (own !== request) return;
    if (target && top === undefined) target.scrollIntoView();
    else scrollTo(0, top ?? 0);
    /** @type {HTMLElement | null | undefined} */
    const focus = target?.querySelector(".heatmap") ?? target;
    focus?.focus({ preventScroll: true });
    document.body.ariaBusy = "false";
  };
  history.scrollRestoration = "manual";
  addEventListener("popstate", () => arrive(history.state?.top));
  addEventListener("click", (event) => {
    const address = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
    if (!address || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    // A link to a section keeps what has been chosen in all of them.
    const kept = [...parsed(location.hash).fields].filter(([name]) => !PART_FIELDS.includes(name));
    write(address.includes("?") ? address : addressOf(address.slice(1), Object.fromEntries(kept)), true);
    arrive(undefined);
  });
  return arrive(undefined);
}
