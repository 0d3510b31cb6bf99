// The top of the page: what was measured, and what is at fault.

import { retestTable } from "./cells.js";
import { hasGroups, report, retests, simulatedMark } from "./data.js";
import { abridged, button, count, counted, figure, h } from "./dom.js";
import { retestsOf, sheetsFor } from "./explorer.js";

const SHOWN_SUBJECTS = 8;

function coverageBar() {
  const { ok, failed, timeout, lost, skipped, cancelled, planned } = report.run.coverage;
  const open = Math.max(0, planned - ok - failed - timeout - lost - skipped - cancelled);
  const parts = Object.entries({ ok, failed: failed + timeout, lost, skipped: skipped + cancelled + open });
  const bar = h("div", { class: "coverage", "aria-hidden": "true" });
  for (const [name, cells] of parts.filter(([, cells]) => cells > 0)) {
    bar.appendChild(h("span", { class: name })).style.flexGrow = String(cells);
  }
  return bar;
}

export function heading() {
  const { run, nodes, took } = report;
  const gpus = nodes.reduce((sum, node) => sum + (node.inventory?.gpus.length ?? 0), 0);
  const facts = [
    counted(nodes.length, "node"),
    gpus > 0 && counted(gpus, "GPU"),
    run.started && `started ${run.started.slice(0, 16).replace("T", " ")} UTC`,
    took ? `${run.state} after ${took}` : run.state,
  ];
  return h(
    "header",
    {},
    h("h1", {}, `Run ${run.id}${run.label ? `: ${run.label}` : ""}`, simulatedMark()),
    h("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    run.simulated && h("p", {}, "Every number on this page comes from a model. None is a measurement."),
    run.reason && h("p", {}, run.reason),
    coverageBar(),
    h("p", { id: "coverage" }, h("b", {}, `${report.coverage}.`)),
    run.missing_agents > 0 && h("p", {}, `Incomplete: ${counted(run.missing_agents, "agent")} never joined.`),
  );
}

/** @param {Finding} finding @param {(finding: Finding) => void} open */
function findingCard(finding, open) {
  const { kind, subjects, symptom, factor, confirmed, benchmark } = finding;
  const more = subjects.length > SHOWN_SUBJECTS ? ` and ${subjects.length - SHOWN_SUBJECTS} more` : "";
  const name = subjects.slice(0, SHOWN_SUBJECTS).join(kind === "link" ? " ↔ " : ", ") + more;
  const what = symptom.replaceAll("-", " ") + (factor ? `, ${figure(factor, 2)}×` : "");
  const where = sheetsFor(finding).length > 0 || hasGroups(benchmark) ? benchmark : "inventory";
  const again = retestsOf(finding);
  const title = h(
    "p",
    {},
    button(name, () => open(finding), { class: "link subject" }),
    h("b", {}, what),
  );
  title.append(h("span", { class: "quiet" }, confirmed ? "confirmed" : "not confirmed"));
  return h(
    "li",
    { class: confirmed ? "finding" : "finding doubtful" },
    h("span", { class: "kind" }, kind),
    h(
      "div",
      {},
      title,
      h("p", {}, finding.summary),
      again.length > 0 &&
        h("details", {}, h("summary", {}, counted(again.length, "retest")), retestTable(again, true)),
    ),
    button(`${where} →`, () => open(finding), { class: "link", tabindex: "-1" }),
  );
}

/** @param {(finding: Finding) => void} open */
export function verdict(open) {
  const { findings, failure, headline, notes, retested } = report;
  const isHealthy = headline === "no findings" && report.run.missing_agents === 0;
  const cards = (/** @type {Finding[]} */ shown) => h("ol", {}, ...shown.map((f) => findingCard(f, open)));
  const kept = retests.length < retested ? `, of which ${count(retests.length)} are here` : "";
  const title = `${counted(retested, "retest")} in all${kept}`;
  return h(
    "section",
    { id: "verdict", class: findings.length > 0 ? "unwell" : isHealthy ? "well" : "" },
    h("h2", {}, `Verdict: ${headline}`, simulatedMark()),
    failure && h("pre", {}, failure),
    abridged(findings, 12, cards),
    ...notes.map((note) => h("p", { class: "quiet" }, `Note: ${note}`)),
    retested > 0 && h("details", { class: "quiet" }, h("summary", {}, title), retestTable(retests, true)),
  );
}
