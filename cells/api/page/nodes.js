// The nodes, those in trouble first, and the lines above every view that say what is wrong in the cluster.

import { address, link } from "./address.js";
import { count, el, matches, note, some } from "./dom.js";
import { table } from "./tables.js";

export const nodes = {
  name: "Nodes",
  finds: "a node",
  needs: () => ({}),
  draw({ cluster }, at) {
    const behind = new Set(cluster.behind);
    const reporting = cluster.nodes.map((node) => {
      const leads = cluster.leader?.name === node.name, notes = notesOn(node, behind);
      return { name: node.name, trouble: notes.length > 0 ? 1 : 0, cells: [notes.length > 0 ? notes : note("good", "Up to date"), leads && "leader", node.version, node.agent, node.delivery, node.policies] };
    });
    const silent = cluster.silent.map((name) => ({ name, trouble: 2, cells: [note("bad", "Its operator does not report")] }));
    const drained = (cluster.drained ?? []).map((name) => ({ name, trouble: 0, cells: [note("quiet", "Drained: it runs nothing")] }));
    const rows = [...reporting, ...silent, ...drained].filter((row) => matches(at.q, row.name)).sort((a, b) => b.trouble - a.trouble);
    return el("div", { id: "node-rows" },
      (cluster.leader?.findings ?? []).map((finding) => note("bad", "The leader finds: ", finding)), held(cluster.leader?.holds, "The leader holds"),
      table(["Node", "State", "Role", "netreap", "Cilium", "Delivery", "Policies"], rows, (row) => [row.name, ...row.cells]));
  },
};

const held = (holds, words) => (holds ?? []).map((h) => note("warn", `${words} the removal of ${h.count} of ${h.of} ${h.kind}`));

// notesOn lists a node's faults, and then the rest of its error, which begins with the first of them.
function notesOn(node, behind) {
  const faults = (node.faults ?? []).map((f) => `${f.subject}: ${f.cause}; ${f.remedy}`);
  const unlisted = (node.faultCount ?? 0) - faults.length, rest = (node.error ?? "").slice(faults[0]?.length).trim();
  return [
    ...[...faults, unlisted > 0 && `And ${count(unlisted, "more fault")}: see its log`, rest].filter(Boolean).map((text) => note("bad", text)),
    behind.has(node.name) && note("warn", "Behind the stored policies"),
    node.problemCount && note("bad", `Refuses ${count(node.problemCount, "policy", "policies")}`),
    ...held(node.holds, "Holds"),
  ].filter(Boolean);
}

export function alerts(cluster) {
  const line = (className, view, text) => note(className, link(address({ view }), text));
  const faulty = cluster.nodes.filter((node) => node.faults || node.error).map((node) => node.name);
  const refused = cluster.policies.filter((p) => p.fault || p.refusals).map((p) => p.name);
  const holding = [...cluster.nodes, cluster.leader].some((one) => one?.holds);
  return [
    cluster.storeFull && note("bad", `No node can report: ${cluster.storeFull}.`),
    faulty.length > 0 && line("bad", "nodes", `Packets on ${some(faulty)} may disagree with the policies`),
    cluster.silent.length > 0 && line("bad", "nodes", `No operator reports from ${some(cluster.silent)}`),
    refused.length > 0 && line("bad", "policies", `Not enforced as stored: ${some(refused)}`),
    cluster.behind.length > 0 && line("warn", "nodes", `Behind the stored policies: ${some(cluster.behind)}`),
    holding && line("warn", "nodes", "A removal is held until someone confirms it"),
    cluster.leader?.findings && line("warn", "nodes", `The leader has ${count(cluster.leader.findings.length, "finding")}`),
    !cluster.leader && line("warn", "nodes", "The cluster has no leader"),
  ];
}
