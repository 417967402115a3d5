// The view of what is allowed: the matrix or the wide-open workloads, with a detail beside it.

import { changed, link, noDetail, workloadAt } from "./address.js";
import { detail, verdictPath } from "./detail.js";
import { count, el, joined, matches, note } from "./dom.js";
import { matrix } from "./matrix.js";
import { accessPath, peersOf } from "./peers.js";
import { table } from "./tables.js";

const mostMatches = 8, mostDoubts = 3;

export const access = {
  name: "Access",
  finds: "a job",
  needs: (at) => ({ map: accessPath(at) }),
  detail: verdictPath,
  namespaces: ({ map }) => map.namespaces,
  draw(data, at) {
    const { map } = data, peers = peersOf(map);
    const chosen = peers.workloads.filter((w) => !at.namespace || w.namespace === at.namespace);
    const open = chosen.filter((w) => !w.doubt && peers.openIn(w).length + peers.openOut(w).length > 0);
    return [
      doubts(map),
      at.q && found(peers, at.q),
      el("div", { className: "split" },
        el("div", {}, chosen.length === 0 ? nothing(peers, at) : [
          openLine(peers, chosen, open, at),
          at.open ? openTable(peers, open.filter((w) => matches(at.q, w.name))) : matrix(peers, at),
        ]),
        detail(data, at)),
    ];
  },
};

function doubts(map) {
  return el("div", { id: "doubts" },
    map.unsure && note("bad", `Packets may fare otherwise than this shows: ${map.unsure}.`),
    map.doubts.slice(0, mostDoubts).map((doubt) => note("warn", doubt)),
    map.doubts.length > mostDoubts && el("details", {}, el("summary", { className: "warn" }, `And ${map.doubts.length - mostDoubts} more`),
      map.doubts.slice(mostDoubts, 200).map((doubt) => note("warn", doubt))));
}

function nothing(peers, at) {
  if (peers.workloads.length === 0) return note("quiet", "No allocation runs on Cilium's network.");
  return note("quiet", `Nothing runs in the namespace ${at.namespace} now. `,
    link(changed({ namespace: "" }), `Show the ${count(peers.workloads.length, "workload")} in the others`), ".");
}

function found(peers, query) {
  const all = peers.workloads.filter((w) => matches(query, w.name));
  return el("p", { id: "matches" }, all.length === 0 ? "No running job has that in its name." : "Jobs: ",
    joined(all.slice(0, mostMatches).map((w) => link(workloadAt(w.name), w.name))), all.length > mostMatches && ` and ${all.length - mostMatches} more`);
}

function openLine(peers, chosen, open, at) {
  const unknown = chosen.filter((w) => w.doubt).length;
  const inward = open.filter((w) => peers.openIn(w).length > 0).length, outward = open.filter((w) => peers.openOut(w).length > 0).length;
  return el("p", { id: "open", className: "bar" },
    el("b", { className: open.length + unknown > 0 ? "warn" : "good" }, `${open.length.toLocaleString("en")} of ${count(chosen.length, "workload")} wide open`, unknown > 0 && `, and ${unknown.toLocaleString("en")} not known`),
    open.length > 0 && el("span", { className: "quiet" }, `${inward} for ingress, ${outward} for egress`),
    at.open ? link(changed({ open: "" }), "Show the matrix", { data: { key: "open" } })
      : open.length > 0 && link(changed({ ...noDetail, open: "1" }), "List them", { data: { key: "open" } }));
}

function openTable(peers, open) {
  const names = (others) => (others.length > 0 ? el("span", { className: "warn" }, others.map((other) => other.name).join(", ")) : "no");
  return [note("quiet", "Wide open means that every port is open to or from the outside, or any new job."), table(["Workload", "Open from", "Open to", "Selected by"], open,
    (w) => [link(workloadAt(w.name), w.name), names(peers.openIn(w)), names(peers.openOut(w)), count(w.policies.length, "policy", "policies")])];
}
