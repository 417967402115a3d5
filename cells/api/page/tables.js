import { byId, count, el, fill, matching } from "./dom.js";

const mostRows = 200;

// table lists the rows that match the search box, those in trouble first.
function table(target, input, headings, rows) {
  rows.sort((a, b) => b.trouble - a.trouble);
  input.oninput = () => {
    const found = matching(rows, input, (row) => row.name);
    fill(target,
      el("table", { className: "list" },
        el("tr", {}, headings.map((heading) => el("th", {}, heading))),
        found.slice(0, mostRows).map((row) => el("tr", {}, el("td", { className: "name" }, row.name), row.cells().map((cell) => el("td", {}, cell))))),
      found.length === 0 && el("p", { className: "quiet" }, "There are none."),
      found.length > mostRows && el("p", { className: "quiet" }, `And ${found.length - mostRows} more: search for them.`));
  };
  input.oninput();
}

const note = (className, text) => el("div", { className }, text);
const some = (names) => names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");

export function showPolicies(cluster) {
  const nodes = cluster.nodes.length + cluster.silent.length;
  table(byId("policy-rows"), byId("find-policy"), ["Policy", "Revision", "Rules", "Selects", "Enforced on", "Notes"], cluster.policies.map((p) => ({
    name: p.name,
    trouble: p.fault || p.refusals ? 3 : p.waiting ? 2 : p.idle ? 1 : 0,
    cells: () => [
      p.revision, p.rules, count(p.selects, "workload"),
      [el("progress", { max: p.nodes?.length ?? (nodes || 1), value: p.enforcing }), ` ${p.enforcing} of ${count(p.nodes?.length ?? nodes, "node")}`],
      [
        p.fault && !p.refusals && note("bad", p.fault),
        ...(p.refusals ?? []).map((r) => note("bad", `Refused on ${some(r.nodes)}, enforcing ${r.enforcing}: ${r.reason}`)),
        p.waiting && note("warn", `Not yet on ${p.waiting}`),
        p.nodes && note("quiet", "It is in its job's meta, and only the nodes that run the job carry it"),
        p.idle && note("warn", "It selects no running workload"),
      ],
    ],
  })));
}

// errors lists a node's faults, and then the rest of its error, which begins with the first of them.
function errors(node) {
  const faults = (node.faults ?? []).map((f) => `${f.subject}: ${f.cause}; ${f.remedy}`);
  const unlisted = (node.faultCount ?? 0) - faults.length;
  const rest = (node.error ?? "").slice(faults[0]?.length).trim();
  return [...faults, unlisted > 0 && `And ${count(unlisted, "more fault")}: see its log`, rest].filter(Boolean);
}

export function showNodes(cluster) {
  const behind = new Set(cluster.behind);
  const held = (holds) => (holds ?? []).map((h) => note("warn", `Holds the removal of ${h.count} of ${h.of} ${h.kind}`));
  const reporting = cluster.nodes.map((node) => {
    const leads = cluster.leader?.name === node.name;
    const notes = [
      ...errors(node).map((text) => note("bad", text)),
      behind.has(node.name) && note("warn", "Behind the stored policies"),
      node.problemCount && note("bad", `Refuses ${count(node.problemCount, "policy", "policies")}`),
      ...held(node.holds),
      ...(leads ? [...held(cluster.leader.holds), ...(cluster.leader.findings ?? []).map((finding) => note("bad", finding))] : []),
    ].filter(Boolean);
    return {
      name: node.name,
      trouble: notes.length ? 1 : 0,
      cells: () => [leads ? "leader" : "", node.version, node.agent, node.delivery, node.policies, notes.length ? notes : note("good", "Up to date")],
    };
  });
  const silent = cluster.silent.map((name) => ({ name, trouble: 2, cells: () => ["", "", "", "", "", note("bad", "Its operator does not report")] }));
  const drained = (cluster.drained ?? []).map((name) => ({ name, trouble: 0, cells: () => ["", "", "", "", "", note("quiet", "Drained: it runs nothing")] }));
  table(byId("node-rows"), byId("find-node"), ["Node", "Role", "netreap", "Cilium", "Delivery", "Policies", "State"], [...reporting, ...silent, ...drained]);
}
