// The live page: the fleet's status and its runs, a part's history, or one run as it fills in.

import { abridged, button, commas, count, counted, h, prose, refill, table } from "./dom.js";
import { historyView, marked, when } from "./history.js";

/**
 * @typedef {{kind: string, subjects: string[], symptom: string, confirmed: boolean, summary: string, nodes: string[],
 *   state: string, since: string, last_run: number, acknowledged_until: string | null, reason: string | null}} Part
 * @typedef {{name: string, measured: string | null, stale: boolean}} NodeStatus
 * @typedef {{simulated: boolean, damaged: number, notes: string[], parts: Part[], nodes: NodeStatus[]}} FleetStatus
 * @typedef {{id: number, state: string, simulated: boolean, label: string | null, submitted: string | null,
 *   findings: number, coverage: {planned: number, ok: number}}} ListedRun
 */

const POLL_MS = 2000;
const token = new URLSearchParams(location.search).get("token") ?? "";
const content = h("div");
const trouble = h("p", { id: "trouble", role: "alert" });
/** What the content was made from. It is left alone until that changes. */
let shown = "";

/** Its `at` is the address within a run's report. */
function viewFields() {
  return new URLSearchParams(location.hash.slice(1));
}

/** @param {string} path */
async function get(path) {
  const response = await fetch(path, { headers: { authorization: `Bearer ${token}` } });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {"part" | "run"} kind @param {string | number} name */
function link(kind, name) {
  return h("a", { href: `#${new URLSearchParams({ [kind]: String(name) })}` }, String(name));
}

/** @param {Part} part */
function partRow(part) {
  const isOnANode = (/** @type {string} */ subject) => part.nodes.includes(subject.split(/[:/]/)[0]);
  const subjects = part.subjects.slice(0, 8).map((it) => (isOnANode(it) ? link("part", it) : it));
  const isQuiet = part.state === "acknowledged";
  return [
    h("b", { class: `state-${part.state}` }, part.state),
    h("span", {}, `${part.kind} `, commas(subjects)),
    `${part.symptom.replaceAll("-", " ")}${part.confirmed ? "" : ", not confirmed"}`,
    when(part.since),
    link("run", part.last_run),
    isQuiet ? `Until ${when(part.acknowledged_until)}: ${part.reason}` : prose(part.summary),
  ];
}

/** @param {FleetStatus} status */
function statusView({ simulated, damaged, notes, parts, nodes }) {
  const open = parts.filter(({ state }) => state === "new" || state === "known").length;
  const stale = nodes.filter((node) => node.stale);
  const isUnknown = parts.length === 0 && nodes.every((node) => !node.measured);
  const headline = isUnknown ? "Nothing has been measured" : `${counted(open, "part")} to look at`;
  const titles = ["State", "Part", "Symptom", "Since", "#Run", "Evidence"];
  const staleRow = (/** @type {NodeStatus} */ node) => [link("part", node.name), when(node.measured)];
  return h(
    "section",
    { id: "status" },
    h("h2", {}, headline, marked(simulated)),
    parts.length > 0 && abridged(parts, 40, (some) => table(titles, some.map(partRow))),
    h("p", {}, `Measured lately: ${count(nodes.length - stale.length)} of ${counted(nodes.length, "node")}.`),
    stale.length > 0 && abridged(stale, 10, (some) => table(["Node", "Last measured"], some.map(staleRow))),
    damaged > 0 && h("p", { class: "state-new" }, "The history is damaged, so a fault may be missing here."),
    ...notes.map((note) => h("p", { class: "quiet" }, `Note: ${note}`)),
  );
}

/** @param {ListedRun[]} runs */
function runsView(runs) {
  const row = (/** @type {ListedRun} */ run) => [
    link("run", run.id),
    h("span", {}, run.state, marked(run.simulated)),
    when(run.submitted),
    `${count(run.coverage.ok)} of ${count(run.coverage.planned)}`,
    run.findings > 0 ? String(run.findings) : "",
    run.label,
  ];
  const titles = ["#Run", "State", "Submitted", "#Cells measured", "#Findings", "Label"];
  const list = abridged([...runs].reverse(), 20, (some) => table(titles, some.map(row)));
  return h("section", { id: "runs" }, h("h2", {}, "Runs"), runs.length > 0 ? list : "No runs yet.");
}

/** The new report takes the old one's place only once it is drawn. @param {number} id */
async function showReport(id) {
  const old = content.querySelector("iframe");
  const source = `/runs/${id}?${new URLSearchParams({ token })}#${viewFields().get("at") ?? ""}`;
  const frame = h("iframe", { src: source, title: `Run ${id}`, class: old ? "loading" : "" });
  const loaded = new Promise((done) => frame.addEventListener("load", done));
  if (old) content.append(frame);
  else refill(content, frame);
  await loaded;
  for (let tries = 0; tries < 100 && !frame.contentDocument?.body?.dataset.ready; tries++) {
    await new Promise((done) => setTimeout(done, 50));
  }
  const inner = frame.contentWindow;
  if (old) inner?.scrollTo(0, old.contentWindow?.scrollY ?? 0);
  const keepAddress = () => {
    address = `#${new URLSearchParams({ run: String(id), at: inner?.location.hash.slice(1) ?? "" })}`;
    history.replaceState(null, "", address);
  };
  for (const event of ["addresschange", "popstate"]) inner?.addEventListener(event, keepAddress);
  frame.className = "";
  old?.remove();
}

/** The data of the view that the address names, and what draws it. @returns {Promise<[unknown, () => unknown]>} */
async function load() {
  const view = viewFields();
  const [part, id] = [view.get("part"), Number(view.get("run"))];
  if (part) {
    const history = await get(`/history?${new URLSearchParams({ part })}`);
    return [history, () => refill(content, historyView(history))];
  }
  /** @type {ListedRun[]} */
  const runs = (await get("/runs")).runs;
  if (id) {
    const run = runs.find((it) => it.id === id);
    if (!run) throw new Error(`there is no run ${id}, so it has been deleted`);
    return [run, () => showReport(id)];
  }
  const status = await get("/status");
  return [[status, runs], () => refill(content, statusView(status), runsView(runs))];
}

let wake = () => {};
let address = location.hash;
const search = h("input", { placeholder: "n07 or n07:3", "aria-label": "A node, a GPU or a NIC" });
const openHistory = () => location.assign(link("part", search.value.trim()).href);
search.addEventListener("keydown", (event) => event.key === "Enter" && openHistory());
addEventListener("hashchange", () => wake());
refill(
  document.body,
  h(
    "nav",
    {},
    h("b", {}, "Fleetmark"),
    h("a", { href: "#" }, "Status and runs"),
    h("span", { class: "find" }, search, button("History", openHistory)),
  ),
  h("main", {}, trouble, content),
);
for (;;) {
  if (address !== location.hash) {
    [address, shown] = [location.hash, ""];
    refill(content);
  }
  const started = performance.now();
  try {
    const [data, draw] = await load();
    if (address === location.hash && shown !== JSON.stringify(data)) await draw();
    shown = JSON.stringify(data);
    refill(trouble);
  } catch (error) {
    const cause =
      error instanceof TypeError
        ? "`coordinator dashboard` does not answer"
        : /** @type {Error} */ (error).message;
    refill(trouble, shown ? `This page is out of date: ${cause}` : `This cannot be shown: ${cause}`);
  }
  // A large run's report is asked for less often, so that it does not keep the coordinator busy.
  await new Promise((done) => {
    wake = () => done(null);
    setTimeout(done, address === location.hash ? Math.max(POLL_MS, 3 * (performance.now() - started)) : 0);
  });
}
