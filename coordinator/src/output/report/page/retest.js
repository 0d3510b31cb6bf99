// What became of an earlier run's findings, and which parts were replaced since.

import { simulatedMark, titledSection } from "./data.js";
import { abridged, h, prose, table } from "./dom.js";
import { identifier } from "./inventory.js";
import { findingName, linkIfKnown } from "./subjects.js";

/** @param {Retest} retest */
export function retestTables({ findings, replacements }) {
  const followUp = (/** @type {Retest["findings"][0]} */ { state, finding }) => [
    h("b", { class: `follow-up ${state.replace(" ", "-")}` }, state),
    h("span", {}, `${finding.kind} `, linkIfKnown(findingName(finding))),
    finding.symptom.replaceAll("-", " "),
    prose(finding.summary),
  ];
  const replaced = (/** @type {Replacement} */ { kind, name, was, now }) => [
    h("span", {}, `${kind} `, linkIfKnown(name)),
    identifier(was),
    identifier(now),
  ];
  const titles = ["Now", "Part", "Symptom", "The earlier evidence"];
  return [
    findings.length > 0 && abridged(findings, 40, (shown) => table(titles, shown.map(followUp))),
    replacements.length > 0 && h("h3", {}, "Replaced parts", simulatedMark()),
    replacements.length > 0 &&
      abridged(replacements, 40, (shown) => table(["Part", "It had", "It has now"], shown.map(replaced))),
  ];
}

/** @param {Retest} retest */
export function retestSection(retest) {
  const states = new Set(retest.findings.map(({ state }) => state));
  const why =
    "A finding is not checked if too few of its cells could be measured, or if a wider fault hides it.";
  const element = titledSection(
    "retest",
    `Retest: ${retest.headline}`,
    h("p", {}, `This run measured again what run ${retest.run} blamed or could not measure.`),
    ...retestTables(retest),
    retest.replacements.length === 0 && h("p", { class: "quiet" }, "No serial, UUID or GUID has changed."),
    states.has("not checked") && h("p", { class: "quiet" }, why),
  );
  element.className = states.has("still there") ? "unwell" : states.has("not checked") ? "undecided" : "well";
  return element;
}
