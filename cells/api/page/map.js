// The map is a table of sources by destinations. An axis never has more than
// mostBands bands: a band of many workloads opens into its members.

import { byId, count, el, fill, matching } from "./dom.js";

const mostBands = 24;
const mostListed = 8;

let map, peers, views, chosen;

export function showMap(answer) {
  map = answer;
  peers = namePeers(map.workloads);
  views = [{ from: peers, to: peers }];
  const select = byId("namespace"), namespace = select.value;
  fill(select, el("option", { value: "" }, "All namespaces"), map.namespaces.map((name) => el("option", { value: name, selected: name === namespace }, name)));
  fill(byId("doubts"), map.doubts.slice(0, 3).map((doubt) => el("p", { className: "warn" }, doubt)),
    map.doubts.length > 3 && el("p", { className: "warn" }, `And ${map.doubts.length - 3} more: see Policies.`));
  choose(peers.find((peer) => peer.name === chosen?.name));
}

// namePeers gives each workload the shortest name that tells it apart.
function namePeers(workloads) {
  const key = (...parts) => JSON.stringify(parts);
  const jobs = Map.groupBy(workloads, (w) => key(w.namespace, w.job));
  const named = workloads.map((w, index) => {
    const siblings = jobs.get(key(w.namespace, w.job));
    const twins = siblings.filter((other) => other.group === w.group).length;
    const short = w.job + (twins < siblings.length ? "/" + w.group : "") + (twins > 1 ? " #" + w.identity : "");
    return { ...w, index, short, name: w.namespace + "/" + short };
  });
  return [...named, { index: workloads.length, outside: true, short: "outside", name: "outside" }];
}

const ports = (from, to) => (from.outside && to.outside ? "" : map.ports[map.cells[from.index][to.index]]);

function bands(all) {
  const inside = all.filter((peer) => !peer.outside);
  const namespaces = [...Map.groupBy(inside, (peer) => peer.namespace).values()];
  const label = (peer) => (namespaces.length > 1 ? peer.name : peer.short);
  const units = inside.length > mostBands && namespaces.length > 1
    ? namespaces.map((members) => ({ label: members[0].namespace, members }))
    : inside.map((peer) => ({ label: label(peer), members: [peer] }));
  const size = Math.ceil(units.length / mostBands), result = [];
  for (let i = 0; i < units.length; i += size) {
    const run = units.slice(i, i + size);
    result.push({ label: run[0].label + (run.length > 1 ? " … " + run.at(-1).label : ""), members: run.flatMap((unit) => unit.members) });
  }
  return [...result, ...all.filter((peer) => peer.outside).map((peer) => ({ label: peer.name, members: [peer] }))];
}

function zoom(view) {
  views.push(view);
  draw();
}

function heading(band, open) {
  const [first] = band.members, many = band.members.length > 1;
  return el("button", { title: many ? band.label : first.name, ariaPressed: String(!many && first === chosen), onclick: many ? open : () => choose(first) },
    el("span", {}, band.label), many && el("small", {}, band.members.length));
}

function cell(from, to) {
  const pairs = from.members.length * to.members.length;
  let allowed = 0;
  for (const source of from.members) for (const destination of to.members) allowed += ports(source, destination) ? 1 : 0;
  const open = pairs === 1 && ports(from.members[0], to.members[0]);
  const title = `${from.label} → ${to.label}: ` + (pairs === 1 ? open || "denied" : `${allowed} of ${count(pairs, "pair")} may connect`);
  if (allowed === 0) return el("td", { title });
  if (pairs === 1) {
    const text = open === "all ports" ? "all" : open.replace(/\/tcp/g, "");
    return el("td", {}, el("button", { title, className: open === "all ports" ? "every" : "some", onclick: () => choose(to.members[0]) }, text.length > 5 ? "…" : text));
  }
  const text = allowed === pairs ? "all" : allowed > 999 ? Math.round(allowed / 1000) + "k" : allowed;
  return el("td", {}, el("button", { title, className: allowed === pairs ? "every" : "some", onclick: () => zoom({ from: from.members, to: to.members }) }, text));
}

// home names the namespace of an axis that leaves it out of its labels.
function home(axis) {
  const namespaces = new Set(axis.filter((peer) => !peer.outside).map((peer) => peer.namespace));
  return namespaces.size === 1 ? [...namespaces][0] + " " : "";
}

function draw() {
  const view = views.at(-1), rows = bands(view.from), columns = bands(view.to);
  const grouped = [...rows, ...columns].some((band) => band.members.length > 1);
  byId("back").hidden = views.length === 1;
  fill(byId("legend"), "A row may reach a column " + (grouped ? "in this many pairs of workloads. Click a cell to zoom in." : "on these ports. Empty is denied."));
  if (map.workloads.length === 0) return fill(byId("matrix"), el("p", { className: "quiet" }, "No allocation runs on Cilium's network."));
  fill(byId("matrix"), el("table", { className: "matrix" },
    el("tr", {}, el("th", { className: "quiet corner" }, el("div", {}, `to ${home(view.to)}→`), el("div", {}, `from ${home(view.from)}↓`)),
      columns.map((band) => el("th", { scope: "col" }, heading(band, () => zoom({ from: view.from, to: band.members }))))),
    rows.map((row) => el("tr", {},
      el("th", { scope: "row" }, heading(row, () => zoom({ from: row.members, to: view.to }))),
      columns.map((column) => cell(row, column))))));
}

const link = (peer) => el("li", {}, el("button", { className: "link", onclick: () => choose(peer) }, peer.name));

// access lists peers by their ports, and folds a long list away.
function access(title, portsOf) {
  const byPorts = Map.groupBy(peers.filter(portsOf), portsOf);
  return [el("h3", {}, title), byPorts.size === 0 && el("p", { className: "quiet" }, "nothing"),
    ...[...byPorts].map(([open, list]) => el("details", { open: list.length <= mostListed },
      el("summary", {}, el("b", {}, open), el("span", { className: "quiet" }, " " + count(list.length, "peer"))),
      el("ul", {}, list.map(link))))];
}

function choose(peer) {
  chosen = peer;
  byId("find-job").value = "";
  fill(byId("matches"));
  draw();
  if (!peer) return fill(byId("job"), el("p", { className: "quiet" }, "Choose a job to see who may reach it, and on which ports."));
  fill(byId("job"), el("h2", {}, peer.name),
    peer.outside
      ? el("p", { className: "quiet" }, "Any address outside the cluster. CIDR and DNS rules may allow more: ask netreap explain.")
      : [el("p", {}, map.governing[peer.index].length ? "Selected by " + map.governing[peer.index].join(", ") : "No policy selects it."),
        el("details", {}, el("summary", {}, `Identity ${peer.identity}`), el("ul", {}, peer.labels.map((label) => el("li", {}, label))))],
    access("May be reached from", (other) => ports(other, peer)),
    access("May reach", (other) => ports(peer, other)));
}

byId("back").onclick = () => {
  views.pop();
  draw();
};
byId("find-job").oninput = ({ target }) => {
  const found = target.value ? matching(peers, target, (peer) => peer.name) : [];
  fill(byId("matches"), el("ul", {}, found.slice(0, mostListed).map(link)),
    found.length > mostListed && el("p", { className: "quiet" }, `And ${found.length - mostListed} more.`));
};
