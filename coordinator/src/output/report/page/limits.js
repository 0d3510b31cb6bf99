// The plan's limits in words. The colours only compare cells with each other.

import { grouped, h } from "./dom.js";

const REACHES = { node: "inside a node", leaf: "under one leaf", spine: "across leaves" };

/** Such as "at least 47.5 GB/s". @param {Sheet} sheet @param {Limit} limit */
function boundsText({ unit }, { min, max }) {
  const [low, high] = [min, max].map((it) => it !== null && String(Number(it.toPrecision(7))));
  return `${low && high ? `${low} to ${high}` : low ? `at least ${low}` : `at most ${high}`} ${unit}`;
}

/** The coordinator compares them in single precision. @param {number} value @param {Limit} limit */
function isPastLimit(value, { min, max }) {
  const [own, low, high] = [value, min ?? -Infinity, max ?? Infinity].map(Math.fround);
  return own < low || own > high;
}

/** @param {Sheet} sheet @param {number | null} value @param {Limit | null} limit @param {number} error The share by which the value may have been rounded. */
export function limitSentence(sheet, value, limit, error = 0) {
  if (value === null || !limit) return null;
  const what = `the plan's limit of ${boundsText(sheet, limit)}`;
  const answers = [value / (1 + error), value, value * (1 + error)].map((it) => isPastLimit(it, limit));
  if (answers.every(Boolean)) return h("p", {}, h("mark", {}, `It is past ${what}.`));
  if (!answers.includes(true)) return h("p", {}, `It meets ${what}.`);
  return h("p", {}, `Its rounded value is too near ${what} to say whether it meets it.`);
}

/** Those on a picture's cells. @param {Picture} picture */
export function limitCaption({ sheet, view }) {
  // A plane's first reference is that of no cell in particular.
  const limits = view.planes.flatMap(({ references }) => references.slice(1).map(({ limit }) => limit));
  const alike = grouped(limits, (limit) => limit && boundsText(sheet, limit));
  const said = [...alike].flatMap(([text, own]) => {
    const reaches = new Set(own.flatMap((limit) => (limit ? REACHES[limit.reach] : [])));
    return text ? [alike.size > 1 ? `${text} ${[...reaches].join(" or ")}` : text] : [];
  });
  return (
    said.length > 0 &&
    `The plan's limit is ${said.join(", and ")}. Colours compare cells with each other, and not with the limit.`
  );
}
