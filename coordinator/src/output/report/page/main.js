// Puts the page together.

import { hasGroups, report, sheetsOf, simulatedMark } from "./data.js";
import { h, refill } from "./dom.js";
import { Explorer, sheetsFor } from "./explorer.js";
import { GroupTables, InventoryTable, overview, profile, remarks } from "./tables.js";
import { heading, verdict } from "./verdict.js";

/** That of the gravest finding, or else a benchmark between nodes, on GPUs if possible. */
function firstSheet() {
  const found = report.findings.flatMap((finding) => sheetsFor(finding).slice(0, 1));
  const measured = report.sheets.filter(({ tiers }) => tiers.length > 0);
  const having = (/** @type {string[]} */ ...kinds) =>
    measured.filter(({ planes }) => planes.some(({ kind }) => kinds.includes(kind)));
  const ended = report.sheets.filter((sheet) => sheet.ended > 0);
  const [first] = [...found, ...having("rail", "all-rails"), ...having("nodes"), ...measured, ...ended];
  return first && (found[0] ?? sheetsOf(first.benchmark)[0]);
}

const explorer = new Explorer();
const inventory = new InventoryTable();
const groups = new GroupTables();
const opening = firstSheet();
const sections = [
  verdict((finding) => {
    if (sheetsFor(finding).length > 0) explorer.openFinding(finding);
    else if (hasGroups(finding.benchmark)) groups.reveal(finding.benchmark);
    else inventory.reveal(finding.nodes);
  }),
  opening && explorer.element,
  overview((sheet) => explorer.open(sheet).then(() => explorer.reveal())),
  report.groups.length > 0 && groups.element,
  profile(),
  remarks("not-measured", "Not measured", report.unmeasured),
  remarks("left-out", "Left out of groups", report.leftOut),
  remarks("warnings", "Warnings", report.warnings),
  inventory.element,
];
const links = sections.map(
  (section) => section && h("a", { href: `#${section.id}` }, section.id.replace("-", " ")),
);
refill(
  document.body,
  h("nav", {}, h("b", {}, "Fleetmark"), simulatedMark(), ...links),
  h(
    "main",
    {},
    heading(),
    ...sections,
    h("footer", { class: "quiet" }, `Written by Fleetmark ${report.version}.`),
  ),
);
if (opening) await explorer.open(opening);
document.body.dataset.ready = "true";
