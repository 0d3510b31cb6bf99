// Collectives: their speed against size, each group beside its peers, and the terminal's table.

import { addressOf, anchor, picked, record } from "./address.js";
import { curveChart } from "./charts.js";
import { report, sheetName, simulatedMark, titledSection } from "./data.js";
import {
  abridged,
  chooser,
  columnTable,
  count,
  counted,
  figure,
  greatest,
  grouped,
  h,
  refill,
  table,
} from "./dom.js";
import { findingText } from "./findings.js";
import { SLOW, severity, shaded, shadeOf } from "./scale.js";
import { overlaps, subjectOf } from "./subjects.js";
import { sweepOf } from "./sweeps.js";

/** More shapes than these would crowd a chart. */
const DRAWN_SHAPES = 3;
const { members, peers } = report.collectives;
const peersOf = grouped(peers, ({ sheet }) => report.sheets[sheet]);

/** The worst first. @param {Sheet} sheet */
function groupsIn(sheet) {
  const all = (peersOf.get(sheet) ?? []).flatMap(({ cells, expected }) =>
    cells.map(([number, value, gap]) => {
      const status = gap ?? "ok";
      return {
        sheet,
        group: members[number],
        value,
        status,
        expected,
        shade: shadeOf(sheet, status, value, expected),
      };
    }),
  );
  return all.sort((a, b) => severity(sheet, b) - severity(sheet, a));
}

/** @typedef {ReturnType<typeof groupsIn>[0]} GroupResult */

/** @param {Members} group @param {End} end */
function hasMember({ nodes, rail }, end) {
  return nodes.some((node) => overlaps({ node, rail }, end));
}

/** @param {GroupResult} result */
function groupFigure({ value, status, shade, expected }) {
  if (value === null) return shaded(status, shade);
  // A lone group has no peers, so no shade may call it typical.
  return expected ? shaded(figure(value, 4), shade) : figure(value, 4);
}

/** The results of the groups that a part is in. @param {Subject} subject */
export function groupRows({ ends }) {
  const own = [...peersOf.keys()]
    .flatMap(groupsIn)
    .filter(({ group }) => ends.every((end) => hasMember(group, end)));
  const row = (/** @type {GroupResult} */ it) => [
    anchor(collectiveName(it.sheet), addressOf("groups", { group: report.sheets.indexOf(it.sheet) })),
    it.group.name,
    groupFigure(it),
    it.expected && figure(it.expected.typical, 4),
    it.sheet.unit,
  ];
  const titles = ["Benchmark", "Group", "#Value", "#Typical", "Unit"];
  return own.length > 0 && abridged(own, 24, (shown) => table(titles, shown.map(row)));
}

/** @param {Sheet} sheet */
function collectiveName(sheet) {
  return sheetName(sheet, [...peersOf.keys()]);
}

/** A bar for each group. @param {Sheet} sheet @param {GroupResult[]} results */
function bars(sheet, results) {
  const most = results.reduce((max, { value }) => Math.max(max, value ?? 0), 1e-9);
  const bar = (/** @type {GroupResult} */ it) => {
    const fill = h("span", { class: it.shade >= SLOW ? `shade-${it.shade}` : "" });
    fill.style.width = `${(100 * (it.value ?? 0)) / most}%`;
    const text = it.value === null ? it.status : `${figure(it.value, 4)} ${sheet.unit}`;
    return h(
      "li",
      {},
      h("span", {}, it.group.name),
      h("span", { class: "bar" }, fill),
      h("b", { class: "number" }, text),
    );
  };
  const ended = (peersOf.get(sheet) ?? []).reduce((sum, it) => sum + it.ended, 0);
  const cut = `To keep this file small, only the worst ${count(results.length)} of ${counted(ended, "group")} are here.`;
  return h(
    "div",
    {},
    abridged(results, 8, (shown) => h("ol", { class: "bars" }, ...shown.map(bar)), true),
    results.length < ended && h("p", { class: "quiet" }, cut),
  );
}

/** @param {Sheet} sheet @param {NonNullable<ReturnType<typeof sweepOf>>} sweep @param {Members | undefined} marked */
function groupCurves(sheet, { parameter, sheets, sizes }, marked) {
  const all = sheets.flatMap((it, size) => (peersOf.get(it) ?? []).map((own) => ({ ...own, size })));
  const shapes = [
    ...grouped(all, ({ ranks, nodes }) => `${counted(ranks, "rank")} on ${counted(nodes, "node")}`),
  ];
  /** @type {Curve[]} */
  const curves = shapes
    .sort((a, b) => b[1][0].ended - a[1][0].ended)
    .slice(0, DRAWN_SHAPES)
    .map(([name, line]) => ({
      name,
      points: line.flatMap(({ size, expected, range }) =>
        range ? [{ size, value: expected?.typical ?? range[0], band: range }] : [],
      ),
    }));
  const points = all.flatMap(({ size, cells }) =>
    cells.flatMap(([number, value]) =>
      members[number] === marked && value !== null ? [{ size, value }] : [],
    ),
  );
  if (marked) curves.push({ name: marked.name, points, series: "part" });
  const caption = all.some(({ ended }) => ended > 1)
    ? "A line with a band is the typical group, and the band holds all groups."
    : "";
  return curveChart(`Against ${parameter}`, sheet, sizes, curves, caption);
}

/** One benchmark and kind of group. */
class Collective {
  charts = h("div", { class: "halves" });

  /** @param {GroupTable} own */
  constructor({ benchmark, params, meaning, facts, table: columns }) {
    const others = (/** @type {Sheet} */ sheet) =>
      sheet.params.flatMap(({ name, value, isSize }) => (isSize ? [] : [`${name}=${value}`])).join(" ");
    this.sheets = [...peersOf.keys()]
      .filter((sheet) => sheet.benchmark === benchmark && others(sheet) === params)
      .sort((a, b) => a.rank - b.rank);
    this.element = h(
      "article",
      { tabindex: -1 },
      h("h3", {}, `${benchmark} ${params}`, simulatedMark()),
      h("p", { class: "quiet" }, `Values: ${meaning}. ${facts.join(" ")}`),
      this.charts,
      columnTable(columns),
    );
  }

  /** @param {Sheet} sheet @param {Subject | undefined} subject That of a finding. */
  show(sheet, subject) {
    const [results, sweep] = [groupsIn(sheet), sweepOf(sheet, this.sheets)];
    const slow = results.filter(({ shade, value }) => shade >= SLOW && value !== null);
    const marked = slow.find(({ group }) => subject?.ends.some((end) => hasMember(group, end))) ?? slow.at(0);
    const choose = (/** @type {string} */ size) => {
      const other = sweep?.sheets[sweep.sizes.indexOf(size)] ?? sheet;
      this.show(other, subject);
      this.charts.querySelector("select")?.focus();
      record("groups", { group: report.sheets.indexOf(other) }, true);
    };
    const sizes =
      sweep &&
      chooser(
        sweep.parameter,
        sweep.sizes.map((it) => [it]),
        sweep.sizes[sweep.sheets.indexOf(sheet)],
        choose,
      );
    const title = h("h3", {}, "Each group, the worst first", simulatedMark());
    refill(
      this.charts,
      sweep && groupCurves(sheet, sweep, marked?.group),
      results.length > 1 &&
        h("figure", {}, title, h("div", { class: "choosers" }, sizes), bars(sheet, results)),
    );
  }
}

export class GroupsView {
  banner = h("div", { class: "evidence", hidden: "" });
  collectives = report.groups.map((own) => new Collective(own));
  element = titledSection("groups", "Groups", ...this.collectives.map(({ element }) => element));

  /** Gives the collective that the address names. @param {URLSearchParams} fields */
  restore(fields) {
    const named = picked(fields, "finding", report.findings);
    const candidates = [...peersOf.keys()].filter(({ benchmark }) => benchmark === named?.benchmark);
    const finding = candidates.length > 0 ? named : undefined;
    const subject = finding && subjectOf(finding);
    // The step of the scale decides, and among equals the most informative size.
    const plainness = (/** @type {Sheet} */ sheet) =>
      groupsIn(sheet).find(({ group }) => subject?.ends.some((end) => hasMember(group, end)))?.shade ?? 0;
    const wanted =
      picked(fields, "group", report.sheets) ??
      greatest(
        candidates.sort((a, b) => a.rank - b.rank),
        plainness,
      );
    const chosen = this.collectives.find(({ sheets }) => wanted && sheets.includes(wanted));
    for (const it of this.collectives.filter(({ sheets }) => sheets.length > 0)) {
      it.show(it === chosen && wanted ? wanted : it.sheets[0], subject);
    }
    this.banner.hidden = !finding;
    refill(this.banner, finding && findingText(finding));
    chosen?.element.prepend(this.banner);
    return chosen?.element;
  }
}
