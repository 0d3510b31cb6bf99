// The top of the page: the run, and how much of the fleet it has measured.

import { report, simulatedMark } from "./data.js";
import { count, counted, grouped, h, percent } from "./dom.js";

const isUnfinished = ["queued", "running"].includes(report.run.state);

/** @param {Record<string, number>} parts By class. */
function bar(parts) {
  const element = h("div", { class: "coverage", "aria-hidden": "true" });
  for (const [name, cells] of Object.entries(parts).filter(([, cells]) => cells > 0)) {
    element.appendChild(h("span", { class: name })).style.flexGrow = String(cells);
  }
  return element;
}

/** @param {PairCoverage} pairs */
export function linksMeasured({ between, possible }) {
  const verb = isUnfinished ? "have been measured so far" : "were measured";
  if (possible === 0) return "This run has one node, so it tested no link between nodes.";
  if (between === 0 && report.groups.length > 0) return "Only groups were measured, and no link on its own.";
  if (between === 0) return `No links between nodes ${verb}.`;
  const share = `${percent(between, possible)} of the pairs of nodes`;
  const opening = isUnfinished ? "So far, the run has measured" : "The run measured";
  return `${opening} links between ${share}: ${count(between)} of ${count(possible)}.`;
}

/** The benchmarks that have measured fewer pairs of nodes than the one that has the most. */
function laggards() {
  const byBenchmark = grouped(
    report.sheets.filter(({ isPair }) => isPair),
    ({ benchmark }) => benchmark,
  );
  const shares = [...byBenchmark].flatMap(([name, sheets]) => {
    const most = Math.max(...sheets.map(({ pairs }) => pairs?.between ?? 0));
    return most < report.pairs.between ? [`${name} has ${percent(most, report.pairs.possible)}`] : [];
  });
  return shares.length > 0 && ` Not every benchmark has that many: ${shares.join(", ")}.`;
}

export function heading() {
  const { run, nodes, took, pairs } = report;
  const gpus = nodes.reduce((sum, node) => sum + (node.inventory?.gpus.length ?? 0), 0);
  const facts = [
    counted(nodes.length, "node"),
    gpus > 0 && counted(gpus, "GPU"),
    run.started && `started ${run.started.slice(0, 16).replace("T", " ")} UTC`,
    took ? `${run.state} after ${took}` : run.state,
  ];
  const { ok, failed, timeout, lost, planned } = run.coverage;
  const cells = { ok, failed: failed + timeout, lost, open: planned - ok - failed - timeout - lost };
  return h(
    "header",
    {},
    h("h1", {}, `Run ${run.id}${run.label ? `: ${run.label}` : ""}`, simulatedMark()),
    h("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    run.simulated && h("p", {}, "Every number on this page comes from a model. None is a measurement."),
    isUnfinished &&
      h("p", { class: "caution" }, "This run has not ended. The page shows only what it has so far."),
    run.reason && h("p", {}, run.reason),
    run.missing_agents > 0 &&
      h(
        "p",
        { class: "caution" },
        `This run is incomplete, since ${counted(run.missing_agents, "agent")} never joined.`,
      ),
    h(
      "div",
      { class: "halves" },
      h("div", { id: "coverage" }, bar(cells), h("p", {}, h("b", {}, `${report.coverage}.`))),
      h(
        "div",
        { id: "links" },
        bar({ ok: pairs.between, open: Math.max(pairs.possible, 1) - pairs.between }),
        h("p", {}, h("b", {}, linksMeasured(pairs)), laggards()),
      ),
    ),
  );
}
