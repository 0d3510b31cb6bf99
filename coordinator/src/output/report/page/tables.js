// The sections that are plain tables and lists.

import { addressOf, anchor } from "./address.js";
import { assignments, report, titledSection } from "./data.js";
import { abridged, count, figure, h, table } from "./dom.js";
import { shadeAt, shaded } from "./scale.js";
import { tiersOf } from "./sweeps.js";

export function overview() {
  const rows = (/** @type {Sheet} */ sheet) => {
    const tiers = tiersOf(sheet);
    const measured = tiers.reduce((sum, tier) => sum + tier.count, 0);
    const lead = [
      anchor(sheet.benchmark, addressOf("cells", { sheet: report.sheets.indexOf(sheet) })),
      assignments(sheet),
      `${count(measured)} of ${count(sheet.ended)}`,
    ];
    if (measured === 0) return [lead];
    return tiers.map(({ name, min, typical, max, factor, shares }, index) => {
      const [best, worst] = sheet.higherIsBetter ? [max, min] : [min, max];
      const marked = shaded(figure(worst, 4), shadeAt(factor ?? Number.POSITIVE_INFINITY));
      return [
        ...(index ? ["", "", ""] : lead),
        name,
        figure(best, 4),
        figure(typical, 4),
        marked,
        sheet.unit,
        shares && [...new Set(shares.map((share) => `${Math.round(100 * share)}%`))].join(" to "),
      ];
    });
  };
  const titles = [
    "Benchmark",
    "Parameters",
    "#Measured",
    "Cells",
    "#Best",
    "#Typical",
    "#Worst",
    "Unit",
    "#Share of peak",
  ];
  const sheets = report.sheets.filter(({ ended }) => ended > 0);
  if (sheets.length === 0) return null;
  const body = abridged(sheets, 24, (shown) => table(titles, shown.flatMap(rows)));
  return titledSection("benchmarks", "Benchmarks", body);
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
  return titledSection(
    "profile",
    "Profile",
    h(
      "p",
      {},
      traced
        ? `These kernels ran on all GPUs, as traced by ${backends.join(", ")}. Times are in us.`
        : "No kernel was traced.",
    ),
    traced && abridged(kernels, 20, (shown) => table(titles, shown.map(row))),
  );
}

/** @param {string} id @param {string} title @param {[string, string][]} groups */
export function remarks(id, title, groups) {
  const entry = (/** @type {string[]} */ [what, example]) => h("li", {}, what, h("pre", {}, example));
  const list = abridged(groups, 8, (shown) => h("ul", { class: "remarks" }, ...shown.map(entry)));
  return groups.length === 0 ? null : titledSection(id, title, list);
}
