// What the nodes are made of.

import { partLink } from "./address.js";
import { endpointName, report, simulatedMark, titledSection } from "./data.js";
import { abridged, commas, counted, definitions, folded, grouped, h, table } from "./dom.js";

/** Such as "7 × a, 1 × b". @param {(string | null)[]} things */
function tally(things) {
  const alike = grouped(things.filter(Boolean), (thing) => thing);
  return [...alike].map(([thing, all]) => `${all.length} × ${thing}`).join(", ");
}

/** @param {Record<string, string>} map */
export function listed(map) {
  return Object.entries(map)
    .map((entry) => entry.join(" "))
    .join(", ");
}

/** @param {Nic} nic */
function nicKind({ rdma, up, gigabits_per_second: speed, new_errors: errors }) {
  const words = [
    speed && `${speed} Gbit/s`,
    rdma ? "RDMA" : "IP",
    !up && "down",
    errors > 0 && "with new errors",
  ];
  return words.filter(Boolean).join(" ");
}

/** @param {Gpu} gpu */
function pcieKind({ pcie }) {
  return pcie && `gen ${pcie.max_generation} x${pcie.width}`;
}

/** @type {Record<string, (inventory: Inventory) => string>} */
const INVENTORY = {
  GPUs: ({ gpus }) => tally(gpus.map(({ model }) => model)),
  "Board part number": ({ gpus }) => tally(gpus.map((gpu) => gpu.board_part_number)),
  VBIOS: ({ gpus }) => tally(gpus.map(({ vbios }) => vbios)),
  PCIe: ({ gpus }) => tally(gpus.map(pcieKind)),
  NICs: ({ nics }) => tally(nics.map(nicKind)),
  "NIC firmware": ({ rdma_ports }) => tally(rdma_ports.map(({ firmware }) => firmware)),
  Host: (host) => `${host.cpus} × ${host.cpu_model}, ${Math.round(host.memory_bytes / 2 ** 30)} GiB`,
  Versions: ({ versions }) => listed(versions),
};

/** @param {FleetNode} node */
function factsOf({ inventory, absent }) {
  return [
    inventory ? (absent ? "absent" : "present") : "never seen",
    ...Object.values(INVENTORY).map((describe) => (inventory ? describe(inventory) : "")),
  ];
}

/** Identical nodes, the largest set first. */
const builds = [...grouped(report.nodes, (node) => JSON.stringify(factsOf(node))).values()].sort(
  (a, b) => b.length - a.length,
);

/** What differs from most nodes is marked. @param {FleetNode} node @returns {[string, import("./dom.js").Child][]} */
export function markedFacts(node) {
  const [usual, titles] = [factsOf(builds[0][0]), ["State", ...Object.keys(INVENTORY)]];
  return factsOf(node).map((fact, at) => [
    titles[at],
    fact !== usual[at] && (fact || node.inventory) ? h("mark", {}, fact || "none") : fact,
  ]);
}

/** @param {string | null | undefined} text */
export function identifier(text) {
  return text && h("code", {}, text);
}

/** The NIC that has a port's speed and counters. @param {Inventory} inventory @param {RdmaPort} port */
export function nicOf({ nics }, port) {
  return nics.find(({ name }) => name === port.name);
}

/** @param {FleetNode[]} nodes @param {(endpoint: Endpoint) => boolean} isWanted */
export function gpuTable(nodes, isWanted = () => true) {
  const all = nodes.flatMap(({ name, inventory }) =>
    (inventory?.gpus ?? []).map((it, gpu) => ({ ...it, node: name, gpu })),
  );
  const row = (/** @type {typeof all[0]} */ it) => [
    partLink(endpointName(it)),
    it.model,
    ...[it.serial, it.uuid, it.board_part_number, it.slot, it.vbios, it.pci_address].map(identifier),
    pcieKind(it),
  ];
  const titles = [
    "GPU",
    "Model",
    "Serial",
    "UUID",
    "Board part number",
    "Slot",
    "VBIOS",
    "PCI address",
    "PCIe",
  ];
  const gpus = all.filter(isWanted);
  return gpus.length > 0 && abridged(gpus, 32, (shown) => table(titles, shown.map(row)));
}

/** @param {FleetNode[]} nodes @param {(endpoint: Endpoint) => boolean} isWanted */
export function portTable(nodes, isWanted = () => true) {
  // A port that is down is no endpoint, but it is the one that a vendor asks about.
  const all = nodes.flatMap(({ name: node, inventory }) => {
    if (!inventory) return [];
    const { nics, rdma_ports: ports } = inventory;
    const others = nics.filter(({ rdma, name }) => rdma && !ports.some((port) => port.name === name));
    return [
      ...ports.map((it) => ({ ...it, node, nic: it.name, state: nicOf(inventory, it), isEndpoint: true })),
      ...others.map((it) => ({ ...it, node, nic: it.name, gpu: null, state: it, isEndpoint: false })),
    ];
  });
  const row = (/** @type {typeof all[0]} */ it) => [
    it.isEndpoint ? partLink(endpointName(it)) : endpointName(it),
    it.gpu !== null && partLink(endpointName({ node: it.node, gpu: it.gpu })),
    it.state && h(it.state.up ? "span" : "mark", {}, nicKind(it.state)),
    ...[it.guid, it.firmware, it.state?.slot, it.pci_address].map(identifier),
  ];
  const ports = all.filter(isWanted);
  const titles = ["NIC", "Beside GPU", "Link", "GUID", "Firmware", "Slot", "PCI address"];
  return ports.length > 0 && abridged(ports, 32, (shown) => table(titles, shown.map(row)));
}

/** A set of identical nodes. After the first, only what differs is said. @param {FleetNode[]} nodes @param {number} rank */
function buildFacts(nodes, rank) {
  const names = () => commas(nodes.map(({ name }) => partLink(name)));
  const facts = markedFacts(nodes[0]).filter(([, fact]) => rank === 0 || fact instanceof Node);
  const isMany = nodes.length > 8;
  return h(
    "div",
    {},
    h("h3", {}, isMany ? counted(nodes.length, "node") : names(), simulatedMark()),
    definitions(facts),
    isMany && folded("Their names", names),
  );
}

export function inventorySection() {
  const has = (/** @type {"gpus" | "rdma_ports"} */ parts) =>
    report.nodes.some((it) => it.inventory?.[parts].length);
  return titledSection(
    "inventory",
    "Inventory",
    h(
      "p",
      { class: "quiet" },
      "Identical nodes are listed together. After the largest set, only what differs from it is given.",
    ),
    abridged(builds, 12, (shown) => h("div", {}, ...shown.map(buildFacts))),
    has("gpus") && folded("The identifiers of every GPU", () => gpuTable(report.nodes)),
    has("rdma_ports") && folded("The identifiers of every NIC", () => portTable(report.nodes)),
  );
}
