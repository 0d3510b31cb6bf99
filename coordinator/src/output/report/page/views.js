// The pictures that a sheet's planes can be laid out as.

import { endName, endOf, report, retests } from "./data.js";
import { grouped, remembered } from "./dom.js";
import { shortNames } from "./names.js";
import { loadDetails, loadLayer, roundsTo } from "./planes.js";
import { severity } from "./scale.js";

const gpuCount = report.railCount;

/** @param {Plane[]} planes @returns {Axis} */
function nodeAxis(planes) {
  const block = Math.min(...planes.map((plane) => plane.block));
  const label = (/** @type {number} */ index) => shortNames[index * block] + (block > 1 ? "…" : "");
  return { length: Math.ceil(report.nodes.length / block), label, block };
}

/** @param {string[]} labels @returns {Axis} */
function listAxis(labels) {
  return { length: labels.length, label: (index) => labels[index], block: 0 };
}

/** @param {Sheet} sheet @param {Axis} axis @param {number} index @param {number | null} rail */
function partName(sheet, axis, index, rail) {
  return (
    endName(sheet, { node: index * axis.block, rail }) + (axis.block > 1 ? " and the rest of its block" : "")
  );
}

/**
 * @param {Sheet} sheet @param {string} key @param {string} title @param {Plane[]} planes
 * @param {(from: End, to: End) => boolean} holds
 * @returns {View}
 */
function betweenNodes(sheet, key, title, planes, holds) {
  const axis = nodeAxis(planes);
  const { block } = axis;
  const rail = planes.length === 1 ? (planes[0].rail ?? null) : null;
  const part = sheet.onNic ? "NIC" : "GPU";
  const end = (/** @type {number} */ at) => partName(sheet, axis, at, rail);
  const merges = planes.length > 1 || ["all-rails", "cross-rail"].includes(planes[0].kind);
  return {
    key,
    title,
    explanation: `A row sends to a column.${merges ? ` A square is the worst of its ${part} pairs.` : ""}`,
    planes,
    rows: axis,
    columns: axis,
    name: ([row, column]) => `${end(row)} → ${end(column)}`,
    from: (row) => row * block,
    to: (_, column) => column * block,
    place: (from, to) =>
      to && to.node !== from.node && holds(from, to)
        ? [Math.floor(from.node / block), Math.floor(to.node / block)]
        : null,
  };
}

/** @param {Sheet} sheet @param {Plane} plane @returns {View} */
function insideNodes(sheet, plane) {
  const part = sheet.onNic ? "NIC" : "GPU";
  const common = { key: "inside", title: "Inside each node", planes: [plane] };
  const nodes = nodeAxis([plane]);
  const rails = [...Array(gpuCount).keys()];
  if (report.nodes.length === 1) {
    const axis = listAxis(rails.map((rail) => `${part} ${rail}`));
    return {
      ...common,
      explanation: "A row sends to a column.",
      rows: axis,
      columns: axis,
      name: (square) => square.map((rail) => partName(sheet, nodes, 0, rail)).join(" → "),
      from: () => 0,
      to: (row, column) => row * gpuCount + column,
      place: (from, to) => to && [from.rail ?? 0, to.rail ?? 0],
    };
  }
  const pairs = rails.flatMap((from) => rails.filter((to) => to !== from).map((to) => [from, to]));
  return {
    ...common,
    explanation: `Each pair of ${part}s has a row, and each node has a column.`,
    rows: listAxis(pairs.map(([from, to]) => `${part} ${from} → ${to}`)),
    columns: nodes,
    name: ([row, column]) => pairs[row].map((rail) => partName(sheet, nodes, column, rail)).join(" → "),
    from: (_, column) => column * plane.block,
    to: (row) => pairs[row][0] * gpuCount + pairs[row][1],
    place: (from, to) => {
      if (to?.node !== from.node) return null;
      const row = pairs.findIndex((pair) => pair[0] === from.rail && pair[1] === to.rail);
      return row < 0 ? null : [row, Math.floor(from.node / plane.block)];
    },
  };
}

/** @param {Sheet} sheet @param {Plane} plane @returns {View} */
function alone(sheet, plane) {
  const nodes = nodeAxis([plane]);
  const onGpu = plane.kind === "gpus";
  return {
    key: plane.kind,
    title: onGpu ? "Each GPU" : "Each node",
    explanation: "Each node has a column.",
    planes: [plane],
    rows: listAxis(onGpu ? Array.from({ length: gpuCount }, (_, rail) => `GPU ${rail}`) : ["host"]),
    columns: nodes,
    name: ([row, column]) => partName(sheet, nodes, column, onGpu ? row : null),
    from: (_, column) => column * plane.block,
    to: (row) => row,
    place: (from, to) =>
      to || onGpu !== (from.rail !== null) ? null : [from.rail ?? 0, Math.floor(from.node / plane.block)],
  };
}

/** The one that says the most comes first. */
export const viewsOf = remembered((/** @type {Sheet} */ sheet) => {
  const of = (/** @type {string[]} */ ...kinds) => sheet.planes.filter(({ kind }) => kinds.includes(kind));
  const network = of("nodes", "rail", "all-rails", "cross-rail");
  const parts = network.length > 1 ? of("rail", "cross-rail") : [];
  const part = (/** @type {Plane} */ plane) =>
    plane.rail === undefined
      ? betweenNodes(sheet, "cross-rail", "Across rails", [plane], (from, to) => from.rail !== to.rail)
      : betweenNodes(sheet, `rail ${plane.rail}`, `Rail ${plane.rail}`, [plane], (from, to) =>
          [from, to].every((end) => end.rail === plane.rail),
        );
  const title = of("rail", "all-rails").length > 0 ? "Between nodes, all rails" : "Between nodes";
  const whole = network.length > 0 ? [betweenNodes(sheet, "network", title, network, () => true)] : [];
  return [
    ...whole,
    ...parts.map(part),
    ...of("inside").map((plane) => insideNodes(sheet, plane)),
    ...of("gpus", "hosts").map((plane) => alone(sheet, plane)),
  ];
});

/** @param {Sheet} sheet @param {View} view @returns {Promise<Picture>} */
export async function loadPicture(sheet, view) {
  const layers = await Promise.all(view.planes.map((plane) => loadLayer(plane, sheet)));
  const width = view.columns.length;
  const shades = new Uint8Array(view.rows.length * width);
  for (const layer of layers) {
    for (let row = 0, index = 0; row < view.rows.length; row++) {
      for (let column = 0; column < width; column++, index++) {
        const { shade } = layer(view.from(row, column), view.to(row, column));
        if (shade > shades[index]) shades[index] = shade;
      }
    }
  }
  const again = retests.filter((cell) => report.sheets[cell.sheet] === sheet);
  const cells = grouped([...(await loadDetails(sheet)), ...again], ({ from, to }) =>
    String(view.place(endOf(from), to && endOf(to))),
  );
  return {
    sheet,
    view,
    shades,
    cells: (square) => cells.get(String(square)) ?? [],
    readings: (square) =>
      layers
        .map((layer) => layer(view.from(...square), view.to(...square)))
        .filter((reading) => reading.shade > 0)
        .sort((a, b) => severity(sheet, b) - severity(sheet, a)),
  };
}

/** The exact value, where the square's worst cell was kept whole. @param {Picture} picture @param {Square} square */
export function valueAt({ readings, cells }, square) {
  const [worst] = readings(square);
  if (!worst || worst.value === null) return null;
  return cells(square).find((cell) => cell.turn === 0 && roundsTo(cell, worst))?.value ?? worst.value;
}
