// A burn-in: each GPU's speed beside its heat, its power and what held it back.

import { partLink } from "./address.js";
import { fleetChart } from "./charts.js";
import { cellName, endOf, report, simulatedMark, titledSection } from "./data.js";
import { abridged, clamp, count, counted, figure, grouped, h, table } from "./dom.js";
import { identifier } from "./inventory.js";
import { loadDetails } from "./planes.js";
import { LOST, SKIPPED, SLOW, severity, shaded, shadeOf } from "./scale.js";

/** The metrics of gpu.burn that have a column, with their titles. */
const BURN_METRICS = Object.entries({
  fall_percent: "Fall from start (%)",
  max_temperature_c: "Hottest (°C)",
  mean_power_w: "Mean power (W)",
  throttled_s: "Throttled (s)",
});

/** The table grows to hold the GPUs in trouble, within these bounds. */
const [FEWEST_BURN_ROWS, MOST_BURN_ROWS] = [8, 64];
const NAMED_NODES = 4;

/** Greater for a GPU that the table shows sooner, and 0 for a healthy one. @param {Cell & Shaded} gpu */
function trouble({ failure, value, shade, metrics }) {
  if (failure === "wrong-value") return 3;
  if (value === null) return 1;
  return shade >= SLOW || metrics.throttled_s > 0 ? 2 : 0;
}

/** One line for the GPUs that say nothing of themselves. @param {Cell[]} gpus */
function untestedLine(gpus) {
  const sentences = [...grouped(gpus, ({ status }) => status)].map(([status, own]) => {
    const nodes = [...new Set(own.map(({ from }) => from.node))];
    const more = nodes.length > NAMED_NODES ? ` and ${count(nodes.length - NAMED_NODES)} more` : "";
    const where = nodes.slice(0, NAMED_NODES).join(", ") + more;
    return `${counted(own.length, "GPU")} ${own.length === 1 ? "was" : "were"} ${status}, on ${where}.`;
  });
  return sentences.length > 0 && h("p", { class: "caution" }, sentences.join(" "));
}

/** @param {Sheet} sheet */
async function burnResults(sheet) {
  const gpus = (await loadDetails(sheet))
    .map((cell) => ({
      ...cell,
      node: endOf(cell.from).node,
      shade: shadeOf(sheet, cell.status, cell.value, cell.expected),
    }))
    .sort((a, b) => trouble(b) - trouble(a) || severity(sheet, b) - severity(sheet, a));
  /** @typedef {typeof gpus[0]} Burnt */
  const isUntested = (/** @type {Burnt} */ { shade }) => shade === LOST || shade === SKIPPED;
  const tested = gpus.filter((gpu) => !isUntested(gpu));
  const rows = clamp(tested.filter(trouble).length, FEWEST_BURN_ROWS, MOST_BURN_ROWS);
  const chart = (
    /** @type {string} */ title,
    /** @type {string} */ unit,
    /** @type {(gpu: Burnt) => number | null} */ read,
  ) =>
    fleetChart(
      title,
      unit,
      gpus.flatMap((gpu) => {
        const value = read(gpu) ?? null;
        return value === null ? [] : [{ node: gpu.node, value, shade: gpu.shade }];
      }),
    );
  const row = (/** @type {Burnt} */ gpu) => [
    partLink(cellName(gpu)),
    shaded(gpu.value === null ? (gpu.failure ?? gpu.status) : figure(gpu.value), gpu.shade),
    ...BURN_METRICS.map(([name]) => name in gpu.metrics && gpu.metrics[name].toFixed(0)),
    gpu.reason ?? gpu.from_gpu_conditions?.throttle_reasons.join(", "),
    identifier(report.nodes[gpu.node].inventory?.gpus[gpu.from.gpu ?? -1]?.serial),
  ];
  const titles = [
    "GPU",
    `#Speed (${sheet.unit})`,
    ...BURN_METRICS.map(([, title]) => `#${title}`),
    "Held back by",
    "Serial",
  ];
  const number = (/** @type {(gpu: Burnt) => boolean} */ is) => count(gpus.filter(is).length);
  const tallies = [
    `${number(({ value }) => value !== null)} ran to the end`,
    `${number(({ value, shade }) => value !== null && shade >= SLOW)} ran slowly`,
    `${number(({ metrics }) => metrics.throttled_s > 0)} throttled`,
    `and ${number(({ failure }) => failure === "wrong-value")} gave a wrong answer`,
  ];
  const sample = `To keep this file small, it has only ${count(sheet.detailed)} of the ${count(sheet.ended)}, with the worst among them.`;
  const params = sheet.params.map(({ name, value }) => `${name}=${value}`).join(" ");
  return h(
    "article",
    {},
    h("h3", {}, `${sheet.benchmark} ${params}`, simulatedMark()),
    h(
      "p",
      {},
      `Of ${counted(gpus.length, "GPU")}, ${tallies.join(", ")}. `,
      sheet.detailed < sheet.ended && sample,
    ),
    untestedLine(gpus.filter(isUntested)),
    h(
      "div",
      { class: "thirds" },
      chart("Speed", sheet.unit, ({ value }) => value),
      chart("Temperature", "°C", ({ metrics }) => metrics.max_temperature_c),
      chart("Power", "W", ({ metrics }) => metrics.mean_power_w),
    ),
    h(
      "p",
      { class: "quiet" },
      "A diamond is a slow GPU. The table starts with the worst. A healthy GPU runs at its power cap.",
    ),
    abridged(tested, rows, (shown) => table(titles, shown.map(row)), true),
  );
}

export async function burnSection() {
  const sheets = report.sheets.filter(({ isBurnIn, ended }) => isBurnIn && ended > 0);
  return (
    sheets.length > 0 && titledSection("burn-in", "Burn-in", ...(await Promise.all(sheets.map(burnResults))))
  );
}
