// What is known of one square.

import { addressOf, anchor, partLink } from "./address.js";
import { assignments, cellName, endOf, endpointName, report, simulatedMark } from "./data.js";
import { abridged, commas, count, definitions, figure, h, svg, table } from "./dom.js";
import { limitSentence } from "./limits.js";
import { roundsTo } from "./planes.js";
import { comparison, peakShare, shadeOf, swatch } from "./scale.js";

/** @param {Cell} cell */
function outcome({ sheet, value, status, failure }) {
  if (value !== null) return `${figure(value, 4)} ${report.sheets[sheet].unit}`;
  return failure ? `${status} (${failure})` : status;
}

/** From the least sample to the greatest, with the median, the mean and the 99th percentile. @param {Cell} cell */
function distribution({ stats }) {
  if (!stats || stats.min === null || stats.max === null) return null;
  const { min, max } = stats;
  const x = (/** @type {number | null} */ value) => 6 + (288 * ((value ?? min) - min)) / (max - min || 1);
  const picture = svg(
    "svg",
    {
      viewBox: "0 0 300 20",
      class: "distribution",
      role: "img",
      "aria-label": "Distribution of the samples",
    },
    svg("path", { class: "whisker", d: `M${x(min)} 4v12m0 -6H${x(max)}m0 -6v12` }),
    svg("path", { class: "tail", d: `M${x(stats.p50)} 10H${x(stats.p99)}` }),
    svg("path", { class: "median", d: `M${x(stats.p50)} 1v18` }),
    svg("circle", { class: "mean", cx: x(stats.mean), cy: 10, r: 3 }),
  );
  const figures = [min, stats.p50, stats.mean, stats.p99, max].map((value) => figure(value, 4));
  return h("div", {}, picture, table(["#min", "#median", "#mean", "#p99", "#max"], [figures]));
}

/** @param {string | null} nic @param {string | null} address @param {Conditions | null} gpu */
function endFacts(nic, address, gpu) {
  const facts = [
    nic,
    address,
    gpu?.sm_clock_mhz && `${gpu.sm_clock_mhz} MHz`,
    gpu?.pcie && `PCIe ${gpu.pcie.generation} x${gpu.pcie.width}`,
    gpu?.throttle_reasons.length && `throttled: ${gpu.throttle_reasons.join(", ")}`,
    gpu?.ecc_uncorrected && `${gpu.ecc_uncorrected} uncorrected ECC errors`,
  ];
  return facts.filter(Boolean).join(", ");
}

/** @param {Cell} cell */
function cellFacts(cell) {
  /** @type {[string, import("./dom.js").Child][]} */
  const facts = [
    ["Samples", cell.stats && `${count(cell.stats.count ?? 0)}, deviation ${figure(cell.stats.stddev)}`],
    ["Path", cell.path],
    [cell.to ? "From" : "On", endFacts(cell.from_nic, cell.from_address, cell.from_gpu_conditions)],
    ["To", endFacts(cell.to_nic, cell.to_address, cell.to_gpu_conditions)],
    ["Atomics by", cell.atomics_by],
    ["World", cell.world_size ? `${cell.world_size} PEs` : null],
    ["Timer", cell.timer],
    ["Shared", cell.shared ? "several agents use this GPU" : null],
  ];
  for (const [name, value] of Object.entries(cell.metrics)) facts.push([name, figure(value, 4)]);
  for (const warning of cell.warnings) facts.push(["Warning", warning]);
  const [part, to] = [cell.from, cell.to].map((end) => end && endpointName(end));
  const links = [
    part && partLink(part),
    to && partLink(to),
    to && anchor("this pair", addressOf("part", { part, to })),
  ];
  return definitions([...facts, ["All results of", commas(links.filter(Boolean))]]);
}

/** @param {number | null} value @param {Peak | null} peak */
function peakSentence(value, peak) {
  const share = peakShare(value, peak);
  return (
    share &&
    peak &&
    h("p", {}, "It is ", share, ` of the hardware's peak of ${figure(peak.value)} GB/s (${peak.name}).`)
  );
}

/** @param {Sheet} sheet @param {Cell} cell */
function wholeCell(sheet, cell) {
  const shade = shadeOf(sheet, cell.status, cell.value, cell.expected);
  const element = h(
    "details",
    {},
    h("summary", {}, swatch(shade), h("span", { class: "name" }, cellName(cell)), h("b", {}, outcome(cell))),
    limitSentence(sheet, cell.value, cell.limit),
    cell.value !== null && h("p", {}, comparison(sheet, cell.value, cell.expected)),
    peakSentence(cell.value, cell.peak),
    cell.reason && h("pre", {}, cell.reason),
    distribution(cell),
    cellFacts(cell),
  );
  return { shade, value: cell.value, element };
}

/** @param {Sheet} sheet @param {Reading} reading */
function roundedCell(sheet, { plane, status, value, expected, peak, limit, shade }) {
  const name = plane.rail === undefined ? "Worst cell" : `Rail ${plane.rail}`;
  const text = value === null ? status : `≈ ${figure(value)} ${sheet.unit}`;
  const element = h(
    "details",
    {},
    h("summary", {}, swatch(shade), h("span", { class: "name" }, name), h("b", {}, text)),
    limitSentence(sheet, value, limit, plane.error),
    value !== null && h("p", {}, comparison(sheet, value, expected)),
    peakSentence(value, peak),
    h(
      "p",
      { class: "quiet" },
      "The rest of this cell is not in the report. You can get it with coordinator show --format json.",
    ),
  );
  return { shade, value, element };
}

/** @param {Cell[]} cells @param {boolean} withBenchmark */
export function retestTable(cells, withBenchmark) {
  const row = (/** @type {Cell} */ cell) => {
    const sheet = report.sheets[cell.sheet];
    // A subgroup's other parameters are those of the group that it was taken from.
    const sizes = sheet.params.flatMap(({ name, value, bytes }) => (bytes ? [`${name}=${value}`] : []));
    const params = cell.group ? sizes.join(" ") : assignments(sheet);
    const what = withBenchmark ? [`${sheet.benchmark} ${params}`] : [];
    return [
      String(cell.turn),
      ...what,
      cellName(cell),
      h("span", { title: cell.reason ?? "" }, outcome(cell)),
    ];
  };
  const titles = ["Turn", ...(withBenchmark ? ["Benchmark"] : []), "Cell", "#Result"];
  return abridged(cells, 12, (shown) => table(titles, shown.map(row)), true);
}

/** @param {Plane} plane @param {Cell} cell */
function isIn({ kind, rail }, { from, to }) {
  const [here, there] = [from, to ?? from].map((endpoint) => endOf(endpoint).rail);
  if (kind === "rail") return here === rail && there === rail;
  if (kind === "all-rails") return here === there;
  return kind !== "cross-rail" || here !== there;
}

/** @param {Picture} picture @param {Square} square */
export function describeSquare({ sheet, view, readings, cells }, square) {
  const again = cells(square).filter((cell) => cell.turn > 0);
  const entries = readings(square).flatMap((reading) => {
    const whole = cells(square).filter((cell) => cell.turn === 0 && isIn(reading.plane, cell));
    const kept = whole.map((cell) => wholeCell(sheet, cell));
    return sheet.detailed === sheet.ended || whole.some((cell) => roundsTo(cell, reading))
      ? kept
      : [...kept, roundedCell(sheet, reading)];
  });
  const sign = sheet.higherIsBetter ? -1 : 1;
  entries.sort((a, b) => b.shade - a.shade || sign * ((b.value ?? 0) - (a.value ?? 0)));
  if (entries.length > 0) entries[0].element.open = true;
  return [
    h("h3", {}, view.name(square), simulatedMark()),
    entries.length === 0 && h("p", { class: "quiet" }, "The run has no cell here."),
    abridged(entries, 16, (shown) => h("div", {}, ...shown.map(({ element }) => element)), true),
    again.length > 0 && h("div", {}, h("h4", {}, "Retests"), retestTable(again, false)),
  ];
}
