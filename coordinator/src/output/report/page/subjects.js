// The parts that a name or a finding stands for.

import { partLink } from "./address.js";
import { endOf, places, portsOf, report, retests } from "./data.js";

/** The node, GPU or NIC of this run that has the name. @param {string} name @returns {Endpoint | null} */
export function endpointNamed(name) {
  if (places.has(name)) return { node: name, gpu: null };
  const [, node = "", gpu, nic] = name.match(/^([^/]+?)(?::(\d+)|\/(.+))$/) ?? [];
  const place = places.get(node);
  if (place === undefined) return null;
  if (nic) return portsOf(place).includes(nic) ? { node, gpu: null, nic } : null;
  return Number(gpu) < Math.max(report.rails[place].length, report.railCount)
    ? { node, gpu: Number(gpu) }
    : null;
}

/** @param {string} name */
export function linkIfKnown(name) {
  return endpointNamed(name) ? partLink(name) : name;
}

/** @param {Finding} finding */
export function findingName({ kind, subjects }, most = 8) {
  const more = subjects.length > most ? ` and ${subjects.length - most} more` : "";
  return subjects.slice(0, most).join(kind === "link" ? " ↔ " : ", ") + more;
}

/** Whether it is about something that many nodes share. @param {Finding} finding */
export function isShared({ kind }) {
  return kind === "switch" || kind === "fabric";
}

/** A GPU that the inventory lacks has left its name to the next one. @param {Finding} finding */
export function isMissing({ symptom, benchmark }) {
  return symptom === "absent" && !benchmark;
}

/** A finding's nodes, with the rail where it names one. @param {Finding} finding @returns {Subject} */
export function subjectOf(finding) {
  const { kind, subjects, nodes, rail } = finding;
  const named =
    isShared(finding) || isMissing(finding)
      ? []
      : subjects.flatMap((subject) => endpointNamed(subject) ?? []);
  const known = nodes.flatMap((node) => places.get(node) ?? []);
  const ends = named.length === subjects.length ? named.map(endOf) : known.map((node) => ({ node, rail }));
  return { name: findingName(finding, 2), ends, isLink: kind === "link" && ends.length === 2 };
}

/** Whether two ends are the same, or one is the other's node. @param {End} a @param {End} b */
export function overlaps(a, b) {
  return a.node === b.node && (a.rail === null || b.rail === null || a.rail === b.rail);
}

/** @param {Finding} finding */
export function retestsOf(finding) {
  const { ends, isLink } = subjectOf(finding);
  const isNamed = (/** @type {Endpoint | null} */ endpoint) => {
    const end = endpoint && endOf(endpoint);
    return end && ends.some((it) => overlaps(it, end));
  };
  return retests.filter(
    ({ sheet, from, to, group }) =>
      report.sheets[sheet].benchmark === finding.benchmark &&
      (isLink || (group && group.ranks > 2) ? isNamed(from) && isNamed(to) : isNamed(from) || isNamed(to)),
  );
}
