// The sections below the heatmap.

import { tiersOf } from "./charts.js";
import { assignments, report, simulatedMark } from "./data.js";
import { abridged, button, count, counted, figure, grouped, h, refill, table } from "./dom.js";
import { shadeAt, swatch } from "./scale.js";

/** @param {(sheet: Sheet) => void} open */
export function overview(open) {
  const rows = (/** @type {Sheet} */ sheet) => {
    const tiers = tiersOf(sheet);
    const measured = tiers.reduce((sum, tier) => sum + tier.count, 0);
    const lead = [
      button(sheet.benchmark, () => open(sheet), { class: "link" }),
      assignments(sheet),
      `${count(measured)} of ${count(sheet.ended)}`,
    ];
    if (measured === 0) return [[...lead, "", "", "", "", ""]];
    return tiers.map(({ name, min, typical, max, factor }, index) => {
      const [best, worst] = sheet.higherIsBetter ? [max, min] : [min, max];
      const marked = h(
        "span",
        { class: "marked" },
        figure(worst, 4),
        swatch(shadeAt(factor ?? Number.POSITIVE_INFINITY)),
      );
      return [
        ...(index ? ["", "", ""] : lead),
        name,
        figure(best, 4),
        figure(typical, 4),
        marked,
        sheet.unit,
      ];
    });
  };
  const titles = ["Benchmark", "Parameters", "#Measured", "Cells", "#Best", "#Typical", "#Worst", "Unit"];
  const sheets = report.sheets.filter(({ ended }) => ended > 0);
  if (sheets.length === 0) return null;
  const body = abridged(sheets, 24, (shown) => table(titles, shown.flatMap(rows)));
  return h("section", { id: "benchmarks" }, h("h2", {}, "Benchmarks", simulatedMark()), body);
}

/** A table for each benchmark and kind of group. */
export class GroupTables {
  /** @type {Map<string | null, HTMLElement>} */
  titles = new Map();
  element = h("section", { id: "groups" }, h("h2", {}, "Groups", simulatedMark()));

  constructor() {
    for (const [benchmark, tables] of grouped(report.groups, (sweep) => sweep.benchmark)) {
      const title = h("h3", { tabindex: "-1" }, benchmark, simulatedMark());
      this.titles.set(benchmark, title);
      this.element.append(title, h("p", {}, `Values: ${tables[0].meaning}.`));
      for (const { params, facts, table: columns } of tables) {
        const titles = columns.map(({ title, isNumber }) => (isNumber ? `#${title}` : title));
        const rows = columns[0].cells.map((_, row) => columns.map(({ cells }) => cells[row]));
        this.element.append(
          h("h4", {}, params),
          h("p", { class: "quiet" }, facts.join(" ")),
          table(titles, rows),
        );
      }
    }
  }

  /** @param {string | null} benchmark */
  reveal(benchmark) {
    this.titles.get(benchmark)?.scrollIntoView();
    this.titles.get(benchmark)?.focus({ preventScroll: true });
  }
}

export function profile() {
  if (!report.profile) return null;
  const { kernels, backends } = report.profile;
  const row = (/** @type {Kernel} */ kernel) => [
    h("code", {}, kernel.name),
    count(kernel.count),
    ...[kernel.min_us, kernel.mean_us, kernel.max_us, kernel.total_us].map((us) => us.toFixed(2)),
    h(
      "span",
      { class: "marked" },
      `${(100 * kernel.share).toFixed(1)}%`,
      h("meter", { value: kernel.share }),
    ),
  ];
  const titles = ["Kernel", "#Count", "#Min", "#Mean", "#Max", "#Total", "#Share"];
  const traced = kernels.length > 0;
  return h(
    "section",
    { id: "profile" },
    h("h2", {}, "Profile", simulatedMark()),
    h("p", {}, traced ? `Kernels on all GPUs, in us, by ${backends.join(", ")}.` : "No kernel was traced."),
    traced && abridged(kernels, 20, (shown) => table(titles, shown.map(row))),
  );
}

/** @param {string} id @param {string} title @param {[string, string][]} groups */
export function remarks(id, title, groups) {
  const entry = (/** @type {string[]} */ [what, example]) => h("li", {}, what, h("pre", {}, example));
  const list = abridged(groups, 8, (shown) => h("ul", { class: "remarks" }, ...shown.map(entry)));
  return groups.length === 0 ? null : h("section", { id }, h("h2", {}, title, simulatedMark()), list);
}

/** Such as "7 × a, 1 × b". @param {string[]} things */
function tally(things) {
  return [...grouped(things, (thing) => thing)].map(([thing, all]) => `${all.length} × ${thing}`).join(", ");
}

/** @param {Record<string, string>} map */
function listed(map) {
  return Object.entries(map)
    .map((entry) => entry.join(" "))
    .join(", ");
}

/** @param {Inventory["nics"][0]} nic */
function nicKind({ rdma, up, gigabits_per_second: speed, new_errors: errors }) {
  const words = [
    speed && `${speed} Gb/s`,
    rdma ? "RDMA" : "IP",
    !up && "down",
    errors > 0 && "with new errors",
  ];
  return words.filter(Boolean).join(" ");
}

/** @type {Record<string, (inventory: Inventory) => string>} */
const INVENTORY = {
  GPUs: ({ gpus }) => tally(gpus.map(({ model }) => model)),
  PCIe: ({ gpus }) =>
    tally(gpus.flatMap(({ pcie }) => (pcie ? [`gen ${pcie.max_generation} x${pcie.width}`] : []))),
  NICs: ({ nics }) => tally(nics.map(nicKind)),
  Host: (host) => `${host.cpus} × ${host.cpu_model}, ${Math.round(host.memory_bytes / 2 ** 30)} GiB`,
  Versions: ({ versions }) => listed(versions),
};

/** Nodes that are alike share a row, and what differs from the largest group is marked. */
export class InventoryTable {
  filter = h("input", { type: "search", placeholder: "Node names", "aria-label": "Find nodes" });
  body = h("div");
  element = h(
    "section",
    { id: "inventory" },
    h("h2", {}, "Inventory", simulatedMark()),
    this.filter,
    this.body,
  );

  constructor() {
    const facts = (/** @type {FleetNode} */ { inventory, absent }) => [
      inventory ? (absent ? "absent" : "present") : "never seen",
      ...Object.values(INVENTORY).map((describe) => (inventory ? describe(inventory) : "")),
    ];
    const groups = [...grouped(report.nodes, (node) => JSON.stringify(facts(node))).values()];
    this.groups = groups
      .sort((a, b) => b.length - a.length)
      .map((nodes) => ({ nodes, facts: facts(nodes[0]) }));
    this.filter.addEventListener("input", () => this.fill());
    this.fill();
  }

  /** @param {string[]} names */
  reveal(names) {
    this.filter.value = names.join(" ");
    this.fill();
    this.element.scrollIntoView();
    this.filter.focus({ preventScroll: true });
  }

  fill() {
    const words = this.filter.value
      .toLowerCase()
      .split(/[\s,]+/)
      .filter(Boolean);
    const isWanted = (/** @type {FleetNode} */ { name }) =>
      words.length === 0 || words.some((word) => name.toLowerCase().includes(word));
    const line = (/** @type {FleetNode} */ { name, topology, labels }) => {
      const about = listed({ ...labels, ...(topology && { topology }) });
      return about ? `${name} (${about})` : name;
    };
    const rows = this.groups.flatMap(({ nodes, facts }) => {
      const lines = nodes.filter(isWanted).map(line);
      const names = h("div", { class: "names" }, ...lines.map((text) => h("div", {}, text)));
      const folded =
        lines.length > 4 ? h("details", {}, h("summary", {}, counted(lines.length, "node")), names) : names;
      const cells = facts.map((fact, i) =>
        fact && fact !== this.groups[0].facts[i] ? h("mark", {}, fact) : fact,
      );
      return lines.length > 0 ? [[folded, ...cells]] : [];
    });
    const titles = ["Nodes", "State", ...Object.keys(INVENTORY)];
    const note = h(
      "p",
      { class: "quiet" },
      "Like nodes share a row. What differs from the largest group is marked.",
    );
    refill(
      this.body,
      abridged(rows, 20, (shown) => table(titles, shown)),
      note,
    );
  }
}
