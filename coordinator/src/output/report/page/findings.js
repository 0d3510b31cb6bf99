// A finding: its part, its evidence, and the identifiers that a vendor asks for.

import { addressOf, anchor } from "./address.js";
import { retestTable } from "./cells.js";
import { hasGroups, report, sheetsOf } from "./data.js";
import { abridged, counted, figure, folded, h, prose } from "./dom.js";
import { endpointNamed, findingName, isMissing, linkIfKnown, retestsOf } from "./subjects.js";

const ROLES = { "at-fault": "At fault", "link-end": "One end", candidate: "A suspect" };

/** The view of its part or its pair, if it is about just one. @param {Finding} finding */
function partAddress(finding) {
  const { kind, subjects, nodes } = finding;
  if (subjects.length === (kind === "link" ? 2 : 1) && !isMissing(finding) && subjects.every(endpointNamed)) {
    return addressOf("part", { part: subjects[0], to: subjects[1] ?? null });
  }
  return nodes.length === 1 ? addressOf("part", { part: nodes[0] }) : null;
}

/** Where its evidence is, and what that place is called. @param {Finding} finding */
export function destination(finding) {
  const { benchmark, symptom } = finding;
  const number = report.findings.indexOf(finding);
  if (benchmark && symptom !== "absent") {
    if (sheetsOf(benchmark).length > 0) return [benchmark, addressOf("cells", { finding: number })];
    if (hasGroups(benchmark)) return [benchmark, addressOf("groups", { finding: number })];
  }
  const whole = partAddress(finding);
  return whole ? ["", whole] : ["Inventory", addressOf("inventory")];
}

/** @param {FaultyPart} part */
function identifiers({ kind, role, name, identifiers }) {
  const facts = identifiers.map(([label, value]) => h("span", {}, `${label} `, h("code", {}, value)));
  return h(
    "li",
    {},
    h(
      "span",
      {},
      `${ROLES[role]}: ${kind === "gpu" || kind === "nic" ? kind.toUpperCase() : kind} `,
      linkIfKnown(name),
    ),
    ...facts,
  );
}

/** @param {Finding} finding @param {import("./dom.js").Child} name */
export function findingText(finding, name = h("b", { class: "subject" }, findingName(finding))) {
  const { symptom, factor, confirmed, summary, parts, subjects } = finding;
  const what = symptom.replaceAll("-", " ") + (factor ? `, ${figure(factor, 2)}×` : "");
  const all = findingName(finding, subjects.length);
  return h(
    "div",
    {},
    h(
      "p",
      { class: "title" },
      name,
      h("b", {}, what),
      h("span", { class: "quiet" }, confirmed ? "confirmed" : "not confirmed"),
    ),
    h("p", {}, prose(summary)),
    all !== findingName(finding) && h("p", { class: "quiet" }, `The whole list is ${all}.`),
    abridged(parts, 4, (shown) => h("ul", { class: "identifiers" }, ...shown.map(identifiers))),
  );
}

/** @param {Finding} finding */
function findingCard(finding) {
  const [[place, address], again] = [destination(finding), retestsOf(finding)];
  const whole = partAddress(finding);
  const text = findingText(finding, anchor(findingName(finding), address, { class: "subject" }));
  if (again.length > 0) text.append(folded(counted(again.length, "retest"), () => retestTable(again, true)));
  return h(
    "li",
    { class: finding.confirmed ? "finding" : "finding doubtful" },
    h("span", { class: "kind" }, finding.kind),
    text,
    h(
      "div",
      { class: "onward on-screen" },
      place && anchor(`${place} →`, address, { tabindex: "-1" }),
      whole && anchor("All its results →", whole),
    ),
  );
}

/** @param {Finding[]} findings */
export function findingList(findings) {
  return abridged(findings, 40, (shown) => h("ol", {}, ...shown.map(findingCard)));
}
