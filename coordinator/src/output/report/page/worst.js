// The order in which "Worst" steps through a picture.

import { grouped } from "./dom.js";
import { LOST, SHADES, SKIPPED, SLOW, severity } from "./scale.js";

/** Past this many squares of one shade, any will do. */
const COMPARED = 5000;

/** The squares of some shades, the worst first. @param {Picture} picture @param {Square[][]} byShade */
function ranked({ sheet, readings, cells }, byShade) {
  const scored = byShade.flat().map((square) => {
    const [reading] = readings(square);
    // Of faults that are alike, one whose reason was kept says more.
    const hasReason = reading.value === null && cells(square).some(({ status }) => status === reading.status);
    return { square, score: severity(sheet, reading) + Number(hasReason) / 2 };
  });
  return scored.sort((a, b) => b.score - a.score).map(({ square }) => square);
}

/** One square for each node that has many of them, since those have one cause. @param {View} view @param {Square[]} squares */
function oneForEachCause({ rows, columns }, squares) {
  const ends = (/** @type {Square} */ [row, column]) => (rows === columns ? [row, column] : [column]);
  const counts = grouped(squares.flatMap(ends), (end) => end);
  const share = (/** @type {number} */ end) => counts.get(end)?.length ?? 0;
  const cause = (/** @type {Square} */ square) =>
    ends(square).sort((a, b) => share(b) - share(a) || a - b)[0];
  return [...grouped(squares, cause).values()].map(([worst]) => worst);
}

/**
 * First each cause's worst square, failed and slow by turns, and then the other slow squares. If
 * none is slow, the worst of the rest take their place.
 * @param {Picture} picture
 */
export function tour(picture) {
  const { view, shades } = picture;
  /** @type {Square[][]} */
  const byShade = SHADES.map(() => []);
  for (let index = 0; index < shades.length; index++) {
    const alike = byShade[shades[index]];
    if (alike.length < COMPARED)
      alike.push([Math.floor(index / view.columns.length), index % view.columns.length]);
  }
  const marked = ranked(picture, byShade.slice(SLOW, LOST));
  const slow = marked.length > 0 ? marked : ranked(picture, byShade.slice(SKIPPED + 1, SLOW));
  const [faults, causes] = [ranked(picture, byShade.slice(LOST)), marked].map((it) =>
    oneForEachCause(view, it),
  );
  const byTurns = Array.from({ length: Math.max(faults.length, causes.length) }, (_, at) => [
    faults[at],
    causes[at],
  ]);
  const stops = [...new Set([...byTurns.flat().filter(Boolean), ...slow])];
  return stops.length > 0 ? stops : byShade[SKIPPED];
}
