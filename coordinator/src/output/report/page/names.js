// Long node names, made short enough for an axis.

import { report } from "./data.js";

/** Shorter names are kept whole. */
const LONG = 14;
const fullNames = report.nodes.map(({ name }) => name);

/** The whole words at the start, or at the end, that all names share. @param {boolean} atEnd */
function sharedWords(atEnd) {
  if (fullNames.length < 2 || fullNames.every((name) => name.length <= LONG)) return "";
  const [first] = fullNames;
  const cuts = [...first.matchAll(/[-._]/g)].map(({ index }) =>
    atEnd ? first.slice(index) : first.slice(0, index + 1),
  );
  const isCommon = (/** @type {string} */ cut) =>
    fullNames.every((it) => (atEnd ? it.endsWith(cut) : it.startsWith(cut)));
  return cuts.filter(isCommon).sort((a, b) => b.length - a.length)[0] ?? "";
}

const [sharedStart, sharedEnd] = [false, true].map(sharedWords);

/** By node. */
export const shortNames = fullNames.map(
  (name) => name.slice(sharedStart.length, name.length - sharedEnd.length) || name,
);

const dropped = [sharedStart && `start with "${sharedStart}"`, sharedEnd && `end in "${sharedEnd}"`].filter(
  Boolean,
);
/** What the short names lack, if anything. */
export const shortening =
  dropped.length > 0 && `All node names ${dropped.join(" and ")}, which is left out here.`;

/** An endpoint's name with its node's short one. @param {string} name @param {number} node */
export function shortened(name, node) {
  return shortNames[node] + name.slice(fullNames[node].length);
}

/** Drops the middle of a text until it fits. Names differ most at their end. @param {string} text @param {(text: string) => boolean} fits */
export function squeezed(text, fits) {
  let shorter = text;
  for (let kept = text.length - 2; kept > 3 && !fits(shorter); kept--) {
    shorter = `${text.slice(0, Math.floor(kept / 3))}…${text.slice(Math.floor(kept / 3) - kept)}`;
  }
  return shorter;
}
