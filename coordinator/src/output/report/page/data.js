// The report's data, unpacked when it is first needed.

import { h, remembered } from "./dom.js";

const blobs = document.querySelectorAll("script.blob");

/** @param {number} blob */
function unpacked(blob) {
  const text = atob(blobs[blob].textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

/** @param {number} blob */
export async function loadBytes(blob) {
  return new Uint8Array(await unpacked(blob).arrayBuffer());
}

/** @param {number} blob @returns {Promise<Cell[]>} */
export async function loadCells(blob) {
  const lines = (await unpacked(blob).text()).split("\n");
  return lines.slice(0, -1).map((line) => JSON.parse(line));
}

/** @type {RunReport} */
export const report = await unpacked(blobs.length - 1).json();
export const retests = await loadCells(report.retests);
export const places = new Map(report.nodes.map((node, place) => [node.name, place]));

/** The names of a node's RDMA ports. @param {number} node */
export function portsOf(node) {
  return report.ports[node];
}

/** @param {Endpoint} endpoint @returns {End} */
export function endOf({ node, gpu, nic }) {
  const place = places.get(node) ?? 0;
  if (nic) return { node: place, rail: report.portRails[place][portsOf(place).indexOf(nic)] ?? null };
  return { node: place, rail: gpu === null ? null : (report.rails[place][gpu] ?? gpu) };
}

/** @param {Endpoint} endpoint */
export function endpointName({ node, gpu, nic }) {
  if (nic) return `${node}/${nic}`;
  return gpu === null ? node : `${node}:${gpu}`;
}

/** The reverse of `endOf`. @param {Sheet} sheet @param {End} end */
export function endName({ onNic }, { node, rail }) {
  const at = rail === null ? -1 : (onNic ? report.portRails : report.rails)[node].indexOf(rail);
  const nic = onNic ? portsOf(node)[at] : undefined;
  return endpointName({ node: report.nodes[node].name, gpu: at < 0 ? null : at, nic });
}

/** @param {Cell} cell */
export function cellName({ from, to, group }) {
  if (group) return group.name;
  return to ? `${endpointName(from)} → ${endpointName(to)}` : endpointName(from);
}

/** A benchmark's sheets that have a heatmap, the most informative first. */
export const sheetsOf = remembered((/** @type {string | null} */ benchmark) => {
  const isEmpty = (/** @type {Sheet} */ sheet) => Number(sheet.tiers.length === 0);
  const sheets = report.sheets.filter((sheet) => sheet.benchmark === benchmark && sheet.ended > 0);
  return sheets.sort((a, b) => isEmpty(a) - isEmpty(b) || a.rank - b.rank);
});

/** The values that a parameter has in a sheet's benchmark. @param {Sheet} sheet @param {number} at */
export function valuesOf(sheet, at, among = report.sheets.filter(({ ended }) => ended > 0)) {
  const siblings = among.filter(({ benchmark }) => benchmark === sheet.benchmark);
  return [...new Set(siblings.map((other) => other.params[at]?.value))];
}

/** The parameters that set a sheet apart from its benchmark's others. @param {Sheet} sheet @param {Sheet[]} [among] */
export function assignments(sheet, among) {
  const varying = sheet.params.filter((_, at) => valuesOf(sheet, at, among).length > 1);
  return varying.map(({ name, value }) => `${name}=${value}`).join(" ");
}

/** Its benchmark, with the parameters that set it apart. @param {Sheet} sheet @param {Sheet[]} [among] */
export function sheetName(sheet, among) {
  return `${sheet.benchmark} ${assignments(sheet, among)}`.trim();
}

/** Whether a table of groups shows it. @param {string | null} benchmark */
export function hasGroups(benchmark) {
  return report.groups.some((table) => table.benchmark === benchmark);
}

/** A section that a link can lead to. @param {string} id @param {string} title @param {import("./dom.js").Child[]} children */
export function titledSection(id, title, ...children) {
  return h("section", { id, tabindex: -1 }, h("h2", {}, title, simulatedMark()), ...children);
}

export function simulatedMark() {
  return report.run.simulated && h("span", {}, " ", h("span", { class: "simulated" }, "SIMULATED"));
}
