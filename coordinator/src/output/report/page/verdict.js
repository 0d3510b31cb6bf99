// What is at fault.

import { retestTable } from "./cells.js";
import { report, retests, titledSection } from "./data.js";
import { count, counted, folded, h, percent, prose } from "./dom.js";
import { findingList } from "./findings.js";

export function verdict() {
  const { findings, failure, headline, cautions, notes, retested, pairs, run } = report;
  const isPartial = pairs.between > 0 && pairs.between < pairs.possible;
  const scope = isPartial && headline.startsWith("no findings");
  const title = scope
    ? `no findings in the ${percent(pairs.between, pairs.possible)} of pairs of nodes that were measured`
    : headline;
  const kept = retests.length < retested ? `, of which ${count(retests.length)} are here` : "";
  const element = titledSection(
    "verdict",
    `Verdict: ${title}`,
    failure && h("pre", {}, failure),
    ...cautions.map((caution) => h("p", { class: "caution" }, prose(caution))),
    findingList(findings),
    ...notes.map((note) => h("p", { class: "quiet" }, prose(`Note: ${note}`))),
    retested > 0 && folded(`${counted(retested, "retest")} in all${kept}`, () => retestTable(retests, true)),
  );
  const isHealthy =
    headline === "no findings" &&
    cautions.length === 0 &&
    run.missing_agents === 0 &&
    pairs.between === pairs.possible;
  element.className = findings.length > 0 ? "unwell" : isHealthy ? "well" : "undecided";
  return element;
}
