// The list of policies, and one policy with its text, rollout, workloads and history.

import { closeLink, link, policyLink, workloadAt } from "./address.js";
import { path } from "./api.js";
import { code, count, el, matches, note, some, title, when } from "./dom.js";
import { table } from "./tables.js";

const mostShown = 200;

export const policies = {
  name: "Policies",
  finds: "a policy",
  needs: () => ({}),
  detail: ({ name }) => name && path("policy", { name }),
  draw: ({ cluster, detail }, at) => (at.name ? one(detail, cluster, at) : list(cluster, at)),
};

const trouble = (p) => (p.fault || p.refusals ? 3 : p.waiting ? 2 : p.idle ? 1 : 0);

function enforcedOn(p, cluster) {
  const nodes = p.nodes?.length ?? cluster.nodes.length + cluster.silent.length;
  return [el("progress", { max: nodes || 1, value: p.enforcing }), ` ${p.enforcing} of ${count(nodes, "node")}`];
}

const notes = (p) => [
  p.fault && !p.refusals && note("bad", p.fault),
  (p.refusals ?? []).map((r) => note("bad", `Refused on ${some(r.nodes)}, enforcing ${r.enforcing}: ${r.reason}`)),
  p.waiting && note("warn", `Not confirmed on ${p.waiting}`),
  p.nodes && note("quiet", "It is in its job's meta, and only the nodes that run the job carry it"),
  p.idle && note("warn", "It selects no running workload"),
];

function list(cluster, at) {
  const found = cluster.policies.filter((p) => matches(at.q, p.name)).sort((a, b) => trouble(b) - trouble(a));
  return el("div", { id: "policy-rows" }, table(["Policy", "Revision", "Rules", "Selects", "Enforced on", "Notes"], found,
    (p) => [policyLink(p.name), p.revision, p.unsure ? "not known" : p.rules, p.unsure ? "not known" : count(p.selects, "workload"), enforcedOn(p, cluster), notes(p)]));
}

function one(p, cluster, at) {
  const heading = [closeLink("All policies"), title(at.name, at.name)];
  if (p.failure) return el("div", { id: "policy" }, heading, note("bad", p.failure));
  // The list may be up to a minute older than this answer.
  const rollout = cluster.policies.find((other) => other.name === p.name && other.revision === p.revision);
  const part = (label, ...children) => [el("h3", { className: "label" }, label), children];
  const rules = p.rules.map((text, i) => el("div", { className: "rule" + (String(i) === at.rule ? " chosen" : "") }, el("span", { className: "quiet" }, `[${i}]`), code(text)));
  return el("div", { id: "policy" }, heading, p.deleted && note("warn", "It has been deleted."),
    el("div", { className: "split" },
      el("div", {},
        p.fault && part("Stored, and not good", note("bad", p.fault), code(p.stored ?? "")),
        p.unsure ? note("bad", "The nodes do not all say that they enforce the same in its place: see the rollout.")
          : !p.deleted && part(p.earlier ? "The earlier version that the nodes enforce" : "Rules", rules.length > 0 ? rules : note("quiet", "It has none."))),
      el("aside", {},
        !p.deleted && [
          part("Rollout", rollout ? [note("", enforcedOn(rollout, cluster), !p.nodes && `, at revision ${p.revision}`), notes(rollout)] : note("warn", "It has just changed: refresh.")),
          !p.unsure && part(`Selects ${count(p.selects.length, "running workload")}`, el("ul", {}, p.selects.slice(0, mostShown).map((w) => {
            const name = `${w.namespace}/${w.job}/${w.group}`;
            return el("li", {}, link(workloadAt(name), name));
          }), p.selects.length > mostShown && el("li", {}, `and ${p.selects.length - mostShown} more`))),
        ],
        part("History", p.noHistory && note("quiet", "None is shown: ", p.noHistory), p.history.map(version)))));
}

const version = (v) => el("details", {},
  el("summary", {}, `${v.number}: ${v.action === "external" ? "written by another tool" : v.action}`, v.author && ` by ${v.author}`, v.time && [", ", when(v.time)], v.current && el("b", {}, " (current)")),
  v.text ? code(v.text) : note("quiet", v.action === "delete" ? "This is its deletion." : "Its text was too large to keep."));
