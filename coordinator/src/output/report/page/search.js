// Finding a node, a GPU, a NIC, a pair or a finding's subject by its name, or a part by an identifier.

import { addressOf, anchor } from "./address.js";
import { endpointName, report } from "./data.js";
import { count, h, refill } from "./dom.js";
import { destination } from "./findings.js";
import { endpointNamed, isMissing } from "./subjects.js";

const SHOWN_MATCHES = 10;
/** A shorter word is in many serials by chance. */
const LEAST_IDENTIFIER = 5;

/** @typedef {{name: string, kind: string, node: string, identifiers: (string | null)[]}} Entry */
/** @typedef {{name: string, kind: string, address: string}} Match */

/** The nodes come first. @returns {Entry[]} */
function everyPart() {
  const nodes = report.nodes.map(({ name, inventory }) => ({
    name,
    kind: "node",
    node: name,
    identifiers: [
      inventory?.hostname ?? null,
      ...(inventory?.nics ?? [])
        .filter((nic) => !inventory?.rdma_ports.some(({ name }) => name === nic.name))
        .flatMap(({ guid, pci_address }) => [guid, pci_address]),
    ],
  }));
  const parts = report.nodes.flatMap(({ name: node, inventory }) => [
    ...(inventory?.gpus ?? []).map(({ serial, uuid, pci_address }, gpu) => ({
      name: endpointName({ node, gpu }),
      kind: "GPU",
      node,
      identifiers: [serial, uuid, pci_address],
    })),
    ...(inventory?.rdma_ports ?? []).map(({ name: nic, guid, pci_address }) => ({
      name: endpointName({ node, gpu: null, nic }),
      kind: "NIC",
      node,
      identifiers: [guid, pci_address],
    })),
  ]);
  return [...nodes, ...parts];
}

/** The best match first. @param {Entry[]} entries @param {string} word In lower case. */
function matching(entries, word) {
  const has = (/** @type {string | null} */ text) => text?.toLowerCase().includes(word);
  const exact = entries.filter(({ name }) => name.toLowerCase() === word);
  const byName = entries.filter(({ name }) => has(name));
  const byIdentifier = entries.filter(
    ({ identifiers }) => word.length >= LEAST_IDENTIFIER && identifiers.some(has),
  );
  return [...new Set([...exact, ...byName, ...byIdentifier])];
}

/** One word is a part, and two are a pair, or a node and a part in it. @param {Entry[]} entries @param {string[]} words @returns {Match[]} */
function results(entries, words) {
  const [first, second] = words.slice(0, 2).map((word) => matching(entries, word));
  const alone = (/** @type {Entry} */ { name, kind }) => ({
    name,
    kind,
    address: addressOf("part", { part: name }),
  });
  if (words.length === 1) return first.map(alone);
  const [from] = words.length === 2 ? first : [];
  if (!from) return [];
  // Every node has the same PCI addresses.
  const within = second.filter(
    ({ node, name }) => node === from.name && !name.toLowerCase().includes(words[1]),
  );
  if (within.length > 0) return within.map(alone);
  const partners = second.filter((to) => to !== from && to.kind === from.kind);
  return partners.map(({ name }) => ({
    name: `${from.name} ↔ ${name}`,
    kind: "pair",
    address: addressOf("part", { part: from.name, to: name }),
  }));
}

/** Subjects with no view of their own, such as a switch or a port that is down. @param {string} text In lower case. @returns {Match[]} */
function matchingSubjects(text) {
  return report.findings.flatMap((finding) =>
    finding.subjects
      .filter((name) => name.toLowerCase().includes(text) && (isMissing(finding) || !endpointNamed(name)))
      .map((name) => ({ name, kind: `${finding.kind} finding`, address: destination(finding)[1] })),
  );
}

export function searchBox() {
  const label = "Find a node, GPU or pair";
  const input = h("input", {
    type: "search",
    size: 25,
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
  });
  const list = h("div", { class: "matches", hidden: "", "aria-live": "polite" });
  const element = h("div", { class: "find", role: "search" }, input, list);
  /** @type {Entry[] | undefined} */
  let entries;
  const offer = () => {
    entries ??= everyPart();
    // nvidia-smi writes a PCI domain with eight digits, where the inventory has four.
    const text = input.value
      .trim()
      .toLowerCase()
      .replace(/\b0000(?=[\da-f]{4}:)/, "");
    const words = text.split(/<?->|[\s,→↔]/).filter((word) => word && word !== "-" && word !== "to");
    const found = words.length > 0 ? [...results(entries, words), ...matchingSubjects(text)] : [];
    const line = (/** @type {Match} */ { name, kind, address }) =>
      anchor(h("span", {}, name, " ", h("span", { class: "quiet" }, kind)), address);
    const advice = "Type a name, a serial or a PCI address, or two names for a pair.";
    const rest = found.length - SHOWN_MATCHES;
    refill(
      list,
      ...found.slice(0, SHOWN_MATCHES).map(line),
      found.length === 0 &&
        h("p", { class: "quiet" }, words.length > 0 ? `Nothing in this run matches. ${advice}` : advice),
      rest > 0 && h("p", { class: "quiet" }, `${count(rest)} more match. Type more of the name.`),
    );
    list.hidden = false;
  };
  for (const event of ["input", "focus"]) input.addEventListener(event, offer);
  // Some browsers give a link no focus, and the list would close before the click.
  list.addEventListener("mousedown", (event) => event.preventDefault());
  list.addEventListener("click", () => input.blur());
  element.addEventListener("focusout", ({ relatedTarget }) => {
    list.hidden = !(relatedTarget instanceof Node && element.contains(relatedTarget));
  });
  element.addEventListener("keydown", (event) => {
    const stops = [input, ...list.querySelectorAll("a")];
    const here = stops.findIndex((it) => it.matches(":focus"));
    if (event.key === "Enter" && here === 0) stops[1]?.click();
    else if (event.key === "Escape") stops[here]?.blur();
    else if (event.key === "ArrowDown" || event.key === "ArrowUp")
      stops[here + (event.key === "ArrowUp" ? -1 : 1)]?.focus();
    else return;
    event.preventDefault();
  });
  return element;
}
