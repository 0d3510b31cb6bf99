// The page that someone signs. On paper it is the first, and stands alone.

import { report, simulatedMark, titledSection } from "./data.js";
import { button, columnTable, definitions, h, prose } from "./dom.js";

const MOODS = { accepted: "well", "not-accepted": "unwell", incomplete: "undecided" };
/** The results of a limit that a signer need not look into. */
const UNMARKED = ["met", "no such pairs"];

/** @param {string} party */
function signature(party) {
  const lines = ["Name", "Signature", "Date"].map((what) => h("span", {}, what));
  return h("div", { class: "signature" }, h("b", {}, party), ...lines);
}

/** @param {Acceptance} acceptance */
export function acceptanceSection({
  outcome,
  reasons,
  date,
  nodes,
  measured,
  notMeasured,
  withoutLimit,
  limits,
  versions,
}) {
  const { id, label, simulated } = report.run;
  const isCaution = (/** @type {string} */ reason) => report.cautions.includes(reason);
  const element = titledSection(
    "acceptance",
    `Acceptance: ${outcome.replace("-", " ")}`,
    simulated &&
      h(
        "p",
        { class: "caution on-paper" },
        "This run is SIMULATED. Its numbers come from a model, and say nothing of any real cluster.",
      ),
    h("p", {}, reasons.filter((it) => !isCaution(it)).join(" ")),
    // On a screen the verdict has them just below.
    reasons.some(isCaution) &&
      h("p", { class: "caution on-paper small-print" }, prose(reasons.filter(isCaution).join(" "))),
    definitions([
      ["Run", label ? `${id}: ${label}` : String(id)],
      ["Date", date],
      ["Nodes", nodes],
      ["Measured", measured.join(" ")],
      ["Not measured", notMeasured.join(" ") || "Nothing that the plan asks for is missing."],
      ["Without a limit", withoutLimit],
      ["Versions", versions.join(", ")],
    ]),
    h("h3", {}, "Limits", simulatedMark()),
    columnTable(limits),
    h("div", { class: "on-paper signatures" }, signature("For the customer"), signature("For the vendor")),
    button("Print to sign", () => print()),
  );
  for (const result of element.querySelectorAll("td:last-child")) {
    if (!UNMARKED.includes(result.textContent)) result.replaceChildren(h("mark", {}, result.textContent));
  }
  element.className = MOODS[outcome];
  return element;
}
