// All that a run knows of one node, GPU, NIC or pair.

import { addressOf, anchor, partLink } from "./address.js";
import {
  endName,
  endOf,
  endpointName,
  places,
  report,
  sheetName,
  simulatedMark,
  titledSection,
} from "./data.js";
import { abridged, commas, count, definitions, figure, greatest, h, table } from "./dom.js";
import { findingList } from "./findings.js";
import { flowsOf, spotAddress } from "./flows.js";
import { groupRows } from "./groups.js";
import { gpuTable, listed, markedFacts, portTable } from "./inventory.js";
import { shortened, shortening } from "./names.js";
import { isBetweenNodes, loadFinder } from "./planes.js";
import { retestTables } from "./retest.js";
import { badness, peakShare, shaded } from "./scale.js";
import { endpointNamed, overlaps, subjectOf } from "./subjects.js";

/** @param {string} text */
function subtitle(text) {
  return h("h3", {}, text, simulatedMark());
}

/** @param {Flow} flow @param {Subject} subject */
async function flowRow({ sheet, kind, spots, measured, median }, { isLink }) {
  const find = await loadFinder(sheet);
  const result = (/** @type {Spot | undefined} */ spot) => {
    if (!spot) return "";
    const [{ value, status, shade }, exact] = [spot.reading, find(spot)?.value ?? null];
    const text = value === null ? status : exact === null ? `≈ ${figure(value)}` : figure(exact);
    return shaded(anchor(text, spotAddress(sheet, spot)), shade);
  };
  // Of cells in one shade, the plain values decide, so that the worst never reads as better than the median.
  const tried = measured.length > 0 ? measured : spots;
  const deepest = greatest(tried, ({ reading }) => reading.shade)?.reading.shade;
  const worst = greatest(
    tried.filter(({ reading }) => reading.shade === deepest),
    ({ reading }) => badness(sheet, reading),
  );
  const name = [worst?.from, worst?.to]
    .flatMap((end) => (end ? [shortened(endName(sheet, end), end.node)] : []))
    .join(" → ");
  const ways = isLink ? ["Forward", "Back"] : ["Sending", "Receiving"];
  const gap = greatest(spots, ({ reading }) => (reading.value === null ? reading.shade : 0));
  const share = `${count(measured.length)} of ${count(spots.length)}`;
  return [
    sheetName(sheet),
    { sent: ways[0], received: ways[1], inside: "Inside the node", alone: "Alone" }[kind],
    gap?.reading.value === null ? shaded(anchor(share, spotAddress(sheet, gap)), gap.reading.shade) : share,
    result(median),
    median?.reading.expected && figure(median.reading.expected.typical),
    result(worst),
    sheet.unit,
    median && peakShare(median.reading.value, median.reading.peak),
    name,
  ];
}

/** @param {Subject} subject @param {boolean} isNic */
async function resultsTable(subject, isNic) {
  const all = await Promise.all(report.sheets.map((sheet) => flowsOf(sheet, subject)));
  // What a NIC's GPU does alone, or over NVLink, says nothing of the NIC.
  const flows = all
    .flat()
    .filter(({ sheet, spots }) => !isNic || sheet.onNic || isBetweenNodes(spots[0].reading.plane));
  const rows = await Promise.all(flows.map((flow) => flowRow(flow, subject)));
  const titles = [
    "Benchmark",
    "Cells",
    "#Measured",
    "#Median",
    "#Typical",
    "#Worst",
    "Unit",
    "#Share of peak",
    "Worst cell",
  ];
  const isMerged = flows.some(({ spots }) =>
    spots.some(
      ({ reading: { plane } }) =>
        plane.block > 1 || plane.kind === "all-rails" || plane.kind === "cross-rail",
    ),
  );
  const merged = "Where the heatmap merges rails or nodes, only the worst of the merged cells counts here.";
  return [
    rows.length > 0 && abridged(rows, 60, (shown) => table(titles, shown)),
    rows.length > 0 && shortening && h("p", { class: "quiet" }, shortening),
    isMerged && h("p", { class: "quiet" }, merged),
  ];
}

/** @param {Endpoint} endpoint */
function inventoryOf(endpoint) {
  const node = report.nodes[places.get(endpoint.node) ?? 0];
  const beside = endpoint.gpu ?? node.inventory?.rdma_ports.find(({ name }) => name === endpoint.nic)?.gpu;
  const isNode = endpoint.gpu === null && !endpoint.nic;
  const isOwn = (/** @type {Endpoint} */ { gpu, nic }) =>
    isNode || (gpu !== null && gpu === beside) || (!!nic && nic === endpoint.nic);
  return h(
    "div",
    {},
    subtitle(`Inventory of ${endpointName(endpoint)}`),
    definitions([
      ["Node", !isNode && partLink(node.name)],
      ["Host name", node.inventory?.hostname !== node.name && node.inventory?.hostname],
      ["Topology", node.topology],
      ["Labels", listed(node.labels)],
      ...(isNode ? markedFacts(node) : []),
    ]),
    gpuTable([node], isOwn),
    portTable([node], isOwn),
  );
}

/** What a retest says of a part. @param {(finding: Finding) => boolean} isAbout @param {Endpoint[]} endpoints */
function earlierFindings(isAbout, endpoints) {
  const { retest } = report;
  if (!retest) return [];
  const findings = retest.findings.filter(({ finding }) => isAbout(finding));
  const replacements = retest.replacements.filter(({ name }) => {
    const replaced = endpointNamed(name);
    return replaced && endpoints.some((it) => overlaps(endOf(it), endOf(replaced)));
  });
  return [
    findings.length > 0 && subtitle(`Findings of run ${retest.run}`),
    ...retestTables({ ...retest, findings, replacements }),
  ];
}

/** @param {URLSearchParams} fields */
export async function partView(fields) {
  const names = ["part", "to"].flatMap((field) => fields.get(field) ?? []);
  const endpoints = names.flatMap((name) => endpointNamed(name) ?? []);
  const back = h("p", { class: "on-screen" }, anchor("← The whole run", addressOf("")));
  if (endpoints.length < Math.max(names.length, 1)) {
    return titledSection(
      "part",
      "No such part",
      h("p", {}, "The address names a part that this run does not have."),
      back,
    );
  }
  const isLink = endpoints.length > 1;
  const subject = { name: endpoints.map(endpointName).join(" ↔ "), ends: endpoints.map(endOf), isLink };
  const isAbout = (/** @type {Finding} */ finding) => {
    const named = subjectOf(finding);
    const isNamed = (/** @type {End} */ end) => named.ends.some((it) => overlaps(it, end));
    return isLink && named.isLink ? subject.ends.every(isNamed) : subject.ends.some(isNamed);
  };
  const findings = report.findings.filter(isAbout);
  const [{ gpu, nic }] = endpoints;
  const kind = isLink ? "Pair" : nic ? "NIC" : gpu === null ? "Node" : "GPU";
  const results = [...(await resultsTable(subject, !!nic)), groupRows(subject)];
  return titledSection(
    "part",
    `${kind} ${subject.name} in run ${report.run.id}`,
    back,
    isLink && h("p", { class: "on-screen" }, "Its ends are ", commas(names.map(partLink)), "."),
    subtitle("Findings"),
    findings.length > 0
      ? findingList(findings)
      : h("p", {}, report.failure === "" ? "No finding names it." : "This run has no verdict."),
    ...earlierFindings(isAbout, endpoints),
    subtitle("Results"),
    ...(results.some(Boolean) ? results : [h("p", {}, "This run has not measured it.")]),
    ...endpoints.map(inventoryOf),
  );
}
