// A peer is a row and a column of the operator's map: a workload, or one of the others, such as "outside".

import { path } from "./api.js";

export const allPorts = "all ports";

const parentLabel = "netreap:nomad.parent_job_id=";
const made = new WeakMap();

export const accessPath = (at) => path("access", { first: at.namespace });

export function peersOf(map) {
  if (!made.has(map)) made.set(map, make(map));
  return made.get(map);
}

function make(map) {
  const key = (w) => JSON.stringify([w.namespace, w.job]), jobs = Map.groupBy(map.workloads, key);
  // A workload's name is the shortest that tells it apart, and its id is what explain calls its group.
  const workloads = map.workloads.map((w, index) => {
    const siblings = jobs.get(key(w)), twins = siblings.filter((other) => other.group === w.group).length;
    const short = w.job + (twins < siblings.length ? "/" + w.group : "");
    const tag = twins > 1 ? " #" + w.identity : "";
    // The records know a run of a periodic or parameterized job by its parent.
    const parent = w.labels.find((label) => label.startsWith(parentLabel))?.slice(parentLabel.length);
    return { ...w, index, recordedAs: `${w.namespace}/${parent ?? w.job}/${w.group}`, doubt: map.unsure || map.doubtful[index], short: short + tag, name: `${w.namespace}/${short}${tag}`, id: `${w.namespace}/${short}`, policies: map.governing[index], byAddress: map.byAddress[index] };
  }).sort((a, b) => (a.name < b.name ? -1 : 1));
  const others = map.others.map((name, i) => ({ index: workloads.length + i, other: true, doubt: map.doubtful[workloads.length + i], name, short: name, id: name, byAddress: map.byAddress[workloads.length + i] }));
  const [stranger, outside] = others;
  const ports = (from, to) => (from.other && to.other ? "" : map.ports[map.cells[from.index][to.index]]);
  const groups = Map.groupBy(workloads, (w) => w.recordedAs);
  return {
    workloads, others, ports,
    // byAddress says whether some addresses may fare otherwise than ports says of the outside.
    byAddress: (from, to) => Boolean((to === outside && !from.other && from.byAddress.out) || (from === outside && !to.other && to.byAddress.in)),
    openIn: (w) => [outside, stranger].filter((other) => ports(other, w) === allPorts),
    openOut: (w) => [outside, stranger].filter((other) => ports(w, other) === allPorts),
    // named takes a name of the page's, or NAMESPACE/JOB/GROUP.
    named: (name) => workloads.find((w) => w.name === name) ?? groups.get(name)?.[0] ?? workloads.find((w) => w.id === name || `${w.namespace}/${w.job}/${w.group}` === name) ?? others.find((other) => other.name === name),
    inGroup: (name) => groups.get(name) ?? [],
  };
}
