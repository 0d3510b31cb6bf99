// Each NIC's speed with all its partners, which tells a slow NIC from a slow partner.

import { partLink, picked, record } from "./address.js";
import { fleetChart } from "./charts.js";
import { endName, report, sheetName, sheetsOf, titledSection } from "./data.js";
import { abridged, chooser, count, figure, h, middle, refill, table } from "./dom.js";
import { identifier, nicOf } from "./inventory.js";
import { loadLayer } from "./planes.js";
import { badness, peakShare, severity, shaded } from "./scale.js";

/** The median of so many partners is steady, however large the fleet. */
const SAMPLED_PARTNERS = 64;

/** @param {Plane} plane */
function isOneRail({ kind, block }) {
  return kind === "rail" && block === 1;
}

/** The sheets that have each rail apart, each benchmark's most informative first. */
export const nicSheets = [
  ...new Set(report.sheets.filter(({ onNic }) => onNic).map(({ benchmark }) => benchmark)),
]
  .flatMap(sheetsOf)
  .filter(({ planes, tiers }) => tiers.length > 0 && planes.some(isOneRail));

/** The median reading, or else the worst way in which they ended. @param {Sheet} sheet @param {Reading[]} readings */
function medianReading(sheet, readings) {
  const measured = readings.filter(({ value }) => value !== null);
  const step = Math.ceil(measured.length / SAMPLED_PARTNERS);
  const sample = measured.filter((_, at) => at % step === 0);
  const median = middle(sample, (reading) => badness(sheet, reading));
  return median ?? readings.reduce((a, b) => (b.shade > a.shade ? b : a));
}

/** The worst first. @param {Sheet} sheet */
async function portsIn(sheet) {
  const nodes = [...report.nodes.keys()];
  const ofRail = async (/** @type {Plane} */ plane) => {
    const [read, rail] = [await loadLayer(plane, sheet), plane.rail ?? 0];
    return nodes.flatMap((node) => {
      const ways = [nodes.map((to) => read(node, to)), nodes.map((from) => read(from, node))];
      const [sent, received] = ways.map((readings) => medianReading(sheet, readings));
      const tried = ways.flat().filter(({ shade }) => shade > 0);
      const measured = tried.filter(({ value }) => value !== null).length;
      const score = Math.max(severity(sheet, sent), severity(sheet, received));
      const isThere = tried.length > 0 && report.nodes[node].inventory;
      return isThere ? [{ node, rail, sent, received, measured, tried: tried.length, score }] : [];
    });
  };
  const rails = await Promise.all(sheet.planes.filter(isOneRail).map(ofRail));
  return rails.flat().sort((a, b) => b.score - a.score);
}

/** @typedef {Awaited<ReturnType<typeof portsIn>>[0]} PortResult */

/** @param {Sheet} sheet @param {PortResult} result */
function portRow(sheet, { node, rail, sent, received, measured, tried }) {
  const { inventory } = report.nodes[node];
  const port = inventory?.rdma_ports[report.portRails[node].indexOf(rail)];
  const nic = inventory && port && nicOf(inventory, port);
  const slower = (received.value ?? 0) < (sent.value ?? 0) ? received : sent;
  const result = (/** @type {Reading} */ { value, status, shade }) =>
    shade > 0 && shaded(value === null ? status : figure(value), shade);
  return [
    partLink(endName(sheet, { node, rail })),
    result(sent),
    result(received),
    sent.expected && figure(sent.expected.typical),
    sheet.unit,
    peakShare(slower.value, slower.peak),
    `${count(measured)} of ${count(tried)}`,
    !!nic?.new_errors && h("mark", {}, count(nic.new_errors)),
    !!nic?.gigabits_per_second && `${nic.gigabits_per_second} Gbit/s`,
    identifier(port?.guid),
    identifier(port?.firmware),
  ];
}

export class NicsView {
  body = h("div");
  element = titledSection(
    "nics",
    "NICs",
    h(
      "p",
      {},
      "Each NIC has the median of its cells with the other NICs on its rail. The table starts with the worst.",
    ),
    this.body,
  );
  /** @type {Sheet | undefined} */
  sheet;

  /** @param {URLSearchParams} fields */
  restore(fields) {
    return this.show(picked(fields, "nics", nicSheets) ?? nicSheets[0]);
  }

  /** @param {Sheet} sheet */
  async show(sheet) {
    if (sheet === this.sheet) return;
    this.sheet = sheet;
    const ports = await portsIn(sheet);
    if (sheet !== this.sheet) return;
    const choose = async (/** @type {string} */ number) => {
      record("nics", { nics: number }, true);
      await this.show(nicSheets[Number(number)]);
      this.body.querySelector("select")?.focus();
    };
    const dots = (/** @type {"sent" | "received"} */ way) =>
      ports.flatMap(({ node, [way]: { value, shade } }) => (value === null ? [] : [{ node, value, shade }]));
    const options = nicSheets.map((it, number) => [String(number), sheetName(it)]);
    const titles = [
      "NIC",
      "#Sending",
      "#Receiving",
      "#Typical",
      "Unit",
      "#Share of peak",
      "#Measured",
      "#New errors",
      "#Rate",
      "GUID",
      "Firmware",
    ];
    refill(
      this.body,
      h(
        "div",
        { class: "choosers" },
        chooser("RDMA benchmark", options, String(nicSheets.indexOf(sheet)), choose),
      ),
      h(
        "div",
        { class: "halves" },
        fleetChart("Sending", sheet.unit, dots("sent")),
        fleetChart("Receiving", sheet.unit, dots("received")),
      ),
      abridged(
        ports,
        8,
        (shown) =>
          table(
            titles,
            shown.map((it) => portRow(sheet, it)),
          ),
        true,
      ),
    );
  }
}
