// Puts the page together.

import { acceptanceSection } from "./acceptance.js";
import { addressOf, anchor, follow } from "./address.js";
import { burnSection } from "./burn.js";
import { heading } from "./coverage.js";
import { report, simulatedMark } from "./data.js";
import { isPrinting, onResize, onRestyle } from "./display.js";
import { h, refill } from "./dom.js";
import { Explorer, firstSheet } from "./explorer.js";
import { GroupsView } from "./groups.js";
import { inventorySection } from "./inventory.js";
import { NicsView, nicSheets } from "./nics.js";
import { partView } from "./part.js";
import { retestSection } from "./retest.js";
import { searchBox } from "./search.js";
import { overview, profile, remarks } from "./tables.js";
import { verdict } from "./verdict.js";

const opening = firstSheet();
const explorer = opening ? new Explorer(opening) : null;
const groupsView = report.groups.length > 0 ? new GroupsView() : null;
const nicsView = nicSheets.length > 0 ? new NicsView() : null;
const signed = report.acceptance && acceptanceSection(report.acceptance);
const sections = [
  signed,
  report.retest && retestSection(report.retest),
  verdict(),
  explorer?.element,
  groupsView?.element,
  nicsView?.element,
  await burnSection(),
  overview(),
  profile(),
  remarks("not-measured", "Not measured", report.unmeasured),
  remarks("left-out", "Left out of groups", report.leftOut),
  remarks("warnings", "Warnings", report.warnings),
  inventorySection(),
].flatMap((section) => section || []);
const links = sections.map((section) => {
  const [title] = (section.querySelector("h2")?.firstChild?.textContent ?? "").split(":");
  return anchor(title, addressOf(section.id));
});
const wholeRun = h("div", {}, heading(), ...sections);
if (signed) {
  // On paper, the page to sign comes before the heading.
  onRestyle(signed, () =>
    isPrinting() ? wholeRun.prepend(signed) : wholeRun.querySelector("header")?.after(signed),
  );
}
const nav = h("nav", {}, h("b", {}, "Fleetmark"), simulatedMark(), ...links, searchBox());
// Its links may wrap, and a section must not come to rest under them.
onResize(nav, () => document.documentElement.style.setProperty("--nav-height", `${nav.offsetHeight}px`));
const onePart = h("div");
refill(
  document.body,
  nav,
  h(
    "main",
    {},
    wholeRun,
    onePart,
    h("footer", { class: "quiet" }, `Written by Fleetmark ${report.version}.`),
  ),
);

document.body.classList.toggle("simulated-run", report.run.simulated);

await follow(async (id, fields) => {
  const address = location.hash;
  const part = id === "part" ? await partView(fields) : null;
  if (address !== location.hash) return null;
  wholeRun.hidden = part !== null;
  refill(onePart, part);
  if (part) return part;
  const collective = groupsView?.restore(fields);
  await Promise.all([explorer?.restore(fields), nicsView?.restore(fields)]);
  return (id === "groups" && collective) || (sections.find((section) => section.id === id) ?? null);
});
document.body.dataset.ready = "true";
