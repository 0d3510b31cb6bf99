// Choosing a benchmark, its parameters and a view, and showing that.

import { numbersIn, picked, record } from "./address.js";
import { describeSquare } from "./cells.js";
import { fleetChart } from "./charts.js";
import { linksMeasured } from "./coverage.js";
import { report, sheetsOf, titledSection, valuesOf } from "./data.js";
import { abridged, button, chooser, count, counted, figure, h, refill } from "./dom.js";
import { evidence, plainestFlow } from "./evidence.js";
import { findingText } from "./findings.js";
import { Heatmap } from "./heatmap.js";
import { limitCaption } from "./limits.js";
import { shortening } from "./names.js";
import { isBetweenNodes } from "./planes.js";
import { SLOW, severity } from "./scale.js";
import { isShared, subjectOf } from "./subjects.js";
import { sizeChart } from "./sweeps.js";
import { loadPicture, valueAt, viewsOf } from "./views.js";

/** A matrix between nodes if the run has one: that of the gravest finding, or else one on GPUs. */
export function firstSheet() {
  const ended = report.sheets.filter((sheet) => sheet.ended > 0);
  const blamed = report.findings.filter(({ symptom }) => symptom !== "absent");
  const inOrder = [...blamed.flatMap(({ benchmark }) => sheetsOf(benchmark).slice(0, 1)), ...ended];
  const matrices = inOrder.filter(({ pairs }) => pairs && pairs.between > 0);
  const onRails = matrices.filter(({ planes }) => planes.some(({ kind }) => kind.includes("rail")));
  const [first] = [...onRails, ...matrices, ...inOrder.filter(({ tiers }) => tiers.length > 0), ...ended];
  return first && sheetsOf(first.benchmark)[0];
}

/** The sheet with this value for one parameter that keeps most of the others. @param {Sheet} sheet @param {number} at @param {string} value */
function nearest(sheet, at, value) {
  const kept = (/** @type {Sheet} */ { params }) =>
    params.filter((p, i) => p.value === sheet.params[i]?.value).length;
  const candidates = sheetsOf(sheet.benchmark).filter(({ params }) => params[at]?.value === value);
  return candidates.sort((a, b) => kept(b) - kept(a))[0];
}

/** How to read a picture. @param {Picture} picture */
function explanation(picture) {
  const { sheet, view } = picture;
  const hasLines = view.columns.block > 0 && new Set(report.nodes.map(({ topology }) => topology)).size > 1;
  const isMatrix = view.planes.some(isBetweenNodes);
  const tiers = sheet.tiers.filter(({ tier }) => (tier === "in-node") === (view.key === "inside"));
  const noise = Math.exp(Math.max(0, ...tiers.map(({ margin }) => margin)));
  const sentences = [
    `Values: ${sheet.meaning}.`,
    limitCaption(picture),
    view.explanation,
    hasLines && "Lines separate switches.",
    isMatrix && sheet.pairs && sheet.pairs.between < sheet.pairs.possible && linksMeasured(sheet.pairs),
    noise > 1.06 &&
      `Noise here reaches ${noise.toFixed(2)}×, so a lone cell within that is drawn as typical.`,
    view.columns.block > 0 && shortening,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** What was left out to keep the file small. @param {Picture} picture */
function fidelity({ sheet, view }) {
  const error = Math.max(...view.planes.map((plane) => plane.error));
  const block = Math.max(...view.planes.map((plane) => plane.block));
  const notes = [
    sheet.detailed === sheet.ended
      ? `All ${counted(sheet.ended, "cell")} are here in full.`
      : `To keep this file small, ${count(sheet.detailed)} of ${counted(sheet.ended, "cell")} are here in full: ` +
        `the failed and the worst first, then a sample. The others' values are rounded by up to ${figure(100 * error, 1)}%.`,
    view.planes.some(({ kind }) => kind === "all-rails") && "There was no room to keep the rails apart.",
    block > 1 && `Nodes are merged in blocks of ${block}, which show their worst cell.`,
  ];
  return notes.filter(Boolean).join(" ");
}

/** Each endpoint of a local benchmark. @param {Picture} picture @param {(square: Square) => void} goTo */
function endpointChart(picture, goTo) {
  const { sheet, view } = picture;
  if (!["gpus", "hosts"].includes(view.key)) return null;
  const points = [...picture.shades.keys()].flatMap((index) => {
    /** @type {Square} */
    const square = [Math.floor(index / view.columns.length), index % view.columns.length];
    return picture.readings(square).map((it) => ({ ...it, square, value: valueAt(picture, square) }));
  });
  const dots = points.flatMap(({ square, value, shade }) =>
    value === null ? [] : [{ node: view.from(...square), value, shade }],
  );
  const outliers = points
    .filter(({ shade }) => shade >= SLOW)
    .sort((a, b) => severity(sheet, b) - severity(sheet, a));
  const chip = (/** @type {typeof points[0]} */ { square, value, status }) =>
    button(`${view.name(square)}: ${value === null ? status : figure(value)}`, () => goTo(square));
  const chart = fleetChart("Across the fleet", sheet.unit, dots);
  const chips = abridged(outliers, 16, (shown) => h("div", { class: "tools" }, ...shown.map(chip)), true);
  chart?.append(h("div", { class: "on-screen" }, chips));
  return chart;
}

/** The worst cell of a square, as a part whose curve can be drawn. @param {Picture} picture @param {Square} square @returns {Trace | null} */
function traceOf({ view, readings }, square) {
  const plane = readings(square).find(({ value }) => value !== null)?.plane;
  if (!plane) return null;
  const [node, column, rails] = [view.from(...square), view.to(...square), report.railCount];
  const ends = isBetweenNodes(plane)
    ? [node, column].map((it) => ({ node: it, rail: plane.rail ?? null }))
    : plane.kind === "inside"
      ? [Math.floor(column / rails), column % rails].map((rail) => ({ node, rail }))
      : [{ node, rail: plane.kind === "gpus" ? column : null }];
  const name =
    view.name(square) + (view.planes.length > 1 && plane.rail !== undefined ? `, rail ${plane.rail}` : "");
  return { subject: { name, ends, isLink: ends.length > 1 }, kind: ends.length > 1 ? "sent" : "alone" };
}

export class Explorer {
  banner = h("div", { class: "evidence", hidden: "" });
  choosers = h("div", { class: "choosers" });
  caption = h("p");
  panel = h("aside", { class: "panel", "aria-live": "polite", "aria-label": "The chosen square" });
  footnote = h("p", { class: "quiet", id: "fidelity" });
  endpoints = h("div");
  sizes = h("div", { id: "sizes" });
  heatmap = new Heatmap((isStep) => this.moved(isStep));
  element = titledSection(
    "cells",
    "Cells",
    this.banner,
    this.choosers,
    this.caption,
    h(
      "div",
      { class: "explorer" },
      h("div", {}, this.heatmap.element, this.endpoints),
      h("div", { class: "beside" }, this.sizes, this.panel),
    ),
    this.footnote,
  );
  /** The one whose evidence is shown. @type {Finding | undefined} */
  finding;
  /** The square that the panel is about. */
  described = "";
  /** Counts requests, so that a slow one does not undo a later one. */
  request = 0;

  /** @param {Sheet} opening What it shows until the address says otherwise. */
  constructor(opening) {
    this.opening = opening;
  }

  /** @param {URLSearchParams} fields */
  async restore(fields) {
    const request = this.begin();
    const [wanted, named] = [
      picked(fields, "sheet", report.sheets),
      picked(fields, "finding", report.findings),
    ];
    const finding = named && sheetsOf(named.benchmark).length > 0 ? named : undefined;
    const found = finding && !wanted ? await evidence(finding) : null;
    const sheet = found?.sheet ?? (wanted?.ended ? wanted : this.opening);
    const picture = await this.pictureOf(sheet, found?.view?.key ?? fields.get("view"));
    if (request !== this.request) return;
    this.show(picture, finding);
    const [{ heatmap }, { rows, columns }] = [this, picture.view];
    const [row, column] = numbersIn(fields, "at", 2)?.map(Math.floor) ?? found?.square ?? [rows.length, 0];
    const isChosen = row < rows.length && column < columns.length;
    const frame = numbersIn(fields, "zoom", 3);
    // Coming close to one square would leave some of a switch's nodes out of the picture.
    const isWide = finding && (isShared(finding) || new Set(heatmap.marked).size > 2);
    if (isChosen && !frame && !isWide) heatmap.goTo([row, column]);
    else {
      const [zoom, ...origin] = frame ?? [1, 0, 0];
      heatmap.select(isChosen ? [row, column] : (heatmap.worstSquares()[0] ?? null));
      [heatmap.zoom, heatmap.frame.origin] = [zoom, [origin[0], origin[1]]];
      heatmap.settle();
    }
    await this.describe();
  }

  /** The reader's choice, which keeps the cursor and the finding if it can. @param {Sheet} sheet */
  async open(sheet, viewKey = this.heatmap.picture?.view.key) {
    const request = this.begin();
    const picture = await this.pictureOf(sheet, viewKey);
    if (request !== this.request) return;
    this.show(picture, this.finding?.benchmark === sheet.benchmark ? this.finding : undefined);
    this.heatmap.select(this.heatmap.cursor ?? this.heatmap.worstSquares()[0] ?? null);
    this.moved(true);
  }

  /** @param {Sheet} sheet @param {string | null | undefined} viewKey */
  async pictureOf(sheet, viewKey) {
    const [views, { picture }] = [viewsOf(sheet), this.heatmap];
    const view = views.find(({ key }) => key === viewKey) ?? views[0];
    return picture?.view === view ? picture : loadPicture(sheet, view);
  }

  begin() {
    this.element.ariaBusy = "true";
    return ++this.request;
  }

  /** @param {boolean} isStep */
  moved(isStep) {
    const { picture, cursor, zoom, frame } = this.heatmap;
    if (!picture) return;
    const fields = {
      sheet: report.sheets.indexOf(picture.sheet),
      view: picture.view.key,
      at: cursor && String(cursor),
      zoom: String([zoom, ...frame.origin].map((it) => Number(it.toFixed(2)))),
      finding: this.finding ? report.findings.indexOf(this.finding) : null,
    };
    record("cells", fields, isStep);
    this.describe();
  }

  /** @param {Picture} picture @param {Finding | undefined} finding */
  show(picture, finding) {
    const close = () => {
      this.show(picture, undefined);
      this.moved(true);
    };
    this.finding = finding;
    this.banner.hidden = !finding;
    refill(this.banner, finding && findingText(finding), button("Close", close));
    this.offerChoices(picture);
    refill(this.caption, h("b", {}, picture.sheet.summary), h("br"), explanation(picture));
    this.footnote.textContent = fidelity(picture);
    this.heatmap.marked = finding ? subjectOf(finding).ends.map(({ node }) => node) : [];
    this.heatmap.show(picture);
    const goTo = (/** @type {Square} */ square) => {
      this.heatmap.goTo(square);
      this.moved(true);
    };
    refill(this.endpoints, endpointChart(picture, goTo));
    this.described = "";
  }

  /** @param {Picture} picture */
  offerChoices({ sheet, view }) {
    const selects = () => [...this.choosers.querySelectorAll("select")];
    const focused = selects().find((select) => select === document.activeElement)?.name;
    const benchmarks = new Set(
      report.sheets.filter(({ ended }) => ended > 0).map(({ benchmark }) => benchmark),
    );
    const plain = (/** @type {Iterable<string>} */ values) => [...values].map((value) => [value]);
    const views = viewsOf(sheet).map(({ key, title }) => [key, title]);
    refill(
      this.choosers,
      chooser("Benchmark", plain(benchmarks), sheet.benchmark, (name) => this.open(sheetsOf(name)[0])),
      chooser("View", views, view.key, (key) => this.open(sheet, key)),
      ...sheet.params.map(({ name, value }, at) =>
        chooser(name, plain(valuesOf(sheet, at)), value, (other) => this.open(nearest(sheet, at, other))),
      ),
    );
    selects()
      .find((select) => select.name === focused)
      ?.focus();
  }

  /** The chosen square, and the curve of the finding's part or else of that square. */
  async describe() {
    const [{ picture, cursor }, { finding }] = [this.heatmap, this];
    if (!picture || this.described === String(cursor)) return;
    const described = String(cursor);
    this.described = described;
    refill(this.panel, ...(cursor ? describeSquare(picture, cursor) : ["Choose a square."]));
    const flow = finding && (await plainestFlow(finding, [picture.sheet], picture.view));
    const trace = flow
      ? { subject: subjectOf(finding), kind: flow.kind }
      : cursor && traceOf(picture, cursor);
    const chart = await sizeChart(picture, trace);
    if (picture !== this.heatmap.picture || described !== this.described) return;
    refill(this.sizes, chart);
    this.element.ariaBusy = "false";
  }
}
