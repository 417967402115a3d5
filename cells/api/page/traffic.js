// The view of what really talks to what: the recorded connections as a graph and a list, beside what is allowed.

import { changed, link, policyLink, verdictAt, workloadAt } from "./address.js";
import { path } from "./api.js";
import { detail, verdictPath } from "./detail.js";
import { count, el, matches, note, when } from "./dom.js";
import { graph } from "./graph.js";
import { accessPath, allPorts, peersOf } from "./peers.js";
import { table } from "./tables.js";

const spans = { "10m": 600e3, "1h": 3600e3, "24h": 86400e3, "14d": Infinity };

export const trafficPath = (at) => path("traffic", { namespace: at.namespace });

export const traffic = {
  name: "Traffic",
  finds: "a job, address or port",
  needs: (at) => ({ map: accessPath(at), records: trafficPath(at) }),
  detail: verdictPath,
  namespaces: ({ map }) => map.namespaces,
  draw(data, at) {
    const { records, map } = data, peers = peersOf(map);
    if (records.off) return note("quiet", notRecording);
    const recent = records.connections.filter((c) => within(at, c.last) && matches(at.q, c.fromName, c.toName, c.portText));
    // Health checks and look-ups tie every workload to its node, and would hide the rest.
    const isChatter = (c) => c.verdict !== "dropped" && (c.from.class === "host" || (isNode(c.to) && c.port === 53));
    const shown = recent.filter((c) => (at.dropped ? c.verdict === "dropped" : at.checks || !isChatter(c)));
    const dropped = recent.filter((c) => c.verdict === "dropped").length, chatter = recent.filter(isChatter).length;
    return [
      records.warnings.map((warning) => note("warn", warning)),
      note("bar", sinceLinks(at),
        toggle(at, "dropped", `Only drops (${dropped})`),
        chatter > 0 && !at.dropped && toggle(at, "checks", `With health checks and DNS (${chatter})`),
        el("span", { className: "quiet" }, coverage(records))),
      el("div", { className: "split" },
        el("div", {}, graph(arrows(shown, at.dropped ? [] : unseen(peers, records, at), peers), at.namespace), list(shown, peers)),
        (at.job || verdictPath(at)) && detail(data, at)),
    ];
  },
};

export const notRecording = "No connections are recorded: give every operator --flows, and every agent --enable-hubble.";

const isNode = (end) => end.class === "host" || end.class === "remote-node";

const spanOf = (at) => (Object.hasOwn(spans, at.since ?? "") ? at.since : "24h");

export const within = (at, time) => Date.now() - new Date(time) <= spans[spanOf(at)];

export const sinceLinks = (at) => el("span", { className: "choices" }, "Last ",
  Object.keys(spans).map((since) => link(changed({ since }), since, { ariaCurrent: since === spanOf(at) ? "true" : null, data: { key: "since " + since } })));

const toggle = (at, name, text) =>
  el("span", { className: "choices" }, link(changed({ [name]: at[name] ? "" : "1" }), text, { ariaCurrent: at[name] ? "true" : null, data: { key: name } }));

export const coverage = ({ since, recording, uncovered }) =>
  [since && ["Recorded since ", when(since), ". "], `${recording} of ${count(recording + uncovered.length, "node")} record. Counts can be a minute old.`];

// verdictOf leads to the verdict on a recorded kind of connection.
export function verdictOf(c, peers) {
  const name = (end, text) => (end.class === "outside" && !end.address && !end.name ? "outside" : peers?.inGroup(text)[0]?.id ?? text);
  // No rule knows a source by its name.
  const from = c.from.class === "outside" && c.from.name ? "outside" : name(c.from, c.fromName);
  return verdictAt(from, name(c.to, c.toName), c.port ? `${c.port}/${c.protocol.toLowerCase()}` : "");
}

// why makes links of the policies that drop a connection.
export function why(c) {
  const [, lead, names = ""] = c.why.match(/^(.*? by (?:policy )?|.*)(.*)$/s), parts = [lead];
  let rest = names;
  for (const name of c.policies ?? []) {
    const at = rest.indexOf(name);
    if (at < 0) break;
    parts.push(rest.slice(0, at), policyLink(name));
    rest = rest.slice(at + name.length);
  }
  return [parts, rest];
}

// unseen lists the pairs of workloads that may connect on certain ports, and have not been seen to in that time.
function unseen(peers, records, at) {
  const seen = new Set(records.connections.filter((c) => c.verdict !== "dropped" && within(at, c.last)).map((c) => JSON.stringify([c.fromName, c.toName])));
  const group = (w) => w.recordedAs, pairs = [];
  for (const from of peers.workloads) {
    for (const to of peers.workloads) {
      const ports = peers.ports(from, to), chosen = !at.namespace || from.namespace === at.namespace || to.namespace === at.namespace;
      if (ports && !from.doubt && !to.doubt && !ports.startsWith(allPorts) && from !== to && chosen && matches(at.q, group(from), group(to), ports) && !seen.has(JSON.stringify([group(from), group(to)]))) {
        pairs.push({ from, to, ports });
      }
    }
  }
  return pairs;
}

function list(connections, peers) {
  const end = (name) => (peers.inGroup(name).length > 0 ? link(workloadAt(peers.named(name).name), peers.named(name).id) : name);
  const allowed = (c) => {
    const [from, to] = [c.fromName, c.toName].map((name) => peers.inGroup(name)[0]), ports = c.now && from && to && peers.ports(from, to);
    // What passed and is denied now is an outage in the making.
    return [link(verdictOf(c, peers), c.now ?? "not known", { className: c.now === "denied" && c.verdict === "passed" ? "bad" : "" }),
      ports && ports !== c.portText && el("span", { className: "quiet" }, ` (open: ${ports})`)];
  };
  return el("div", { id: "connections" }, table(["From", "To", "Port", "Seen", "Last", "Policies now"],
    connections.toSorted((a, b) => (b.verdict === "dropped") - (a.verdict === "dropped")), (c) => [
      end(c.fromName), end(c.toName), c.portText + (c.scan ? ", a scan" : ""),
      el("span", { className: c.verdict === "dropped" ? "bad" : "" }, `${c.count.toLocaleString("en")}\u00a0${c.verdict}`), when(c.last),
      [allowed(c), c.now !== "allowed" && c.why && el("div", { className: "quiet" }, why(c))],
    ], "No connection of that kind has been recorded."));
}

// arrows has one for each recorded kind of connection, and for each unseen pair.
function arrows(connections, unseen, peers) {
  const ofPeer = (w) => ({ name: peers.inGroup(w.recordedAs)[0].id, namespace: w.namespace, href: workloadAt(w.name) });
  const ofEnd = (end, name) => (peers.inGroup(name).length > 0 ? ofPeer(peers.named(name)) : { name, namespace: end.namespace, outside: end.class === "outside" });
  return [
    ...connections.map((c) => ({ from: ofEnd(c.from, c.fromName), to: ofEnd(c.to, c.toName), kind: c.verdict, ports: c.portText, href: verdictOf({ ...c, port: 0 }, peers) })),
    ...unseen.map(({ from, to, ports }) => ({ from: ofPeer(from), to: ofPeer(to), kind: "unseen", ports, href: verdictAt(from.id, to.id) })),
  ];
}
