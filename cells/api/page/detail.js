// The panel beside the matrix and the graph: one workload, or the verdict on one pair.

import { address, closeLink, link, policyLink, verdictAt, workloadAt } from "./address.js";
import { path } from "./api.js";
import { code, count, el, joined, note, title } from "./dom.js";
import { peersOf } from "./peers.js";

const mostUnfolded = 8, mostListed = 200;
const tones = { allowed: "good", denied: "bad" };

export const verdictPath = ({ from, to, port }) => from && to && path("verdict", { from, to, port });

export function detail(data, at) {
  const peers = peersOf(data.map);
  if (verdictPath(at)) return el("aside", { id: "detail" }, closeLink(), verdict(data.detail, peers, at), question(peers, at));
  if (at.job) return el("aside", { id: "detail" }, closeLink(), workload(peers, data.map, at));
  return el("aside", { className: "idle" }, el("h2", {}, "May one reach another?"), question(peers, at));
}

// question also takes what the map has no row for: an address, a node, a service or a DNS name.
function question(peers, at) {
  const field = (name, label, placeholder) => {
    const input = el("input", { name, value: at[name] ?? "", placeholder, required: name !== "port", autocomplete: "off", data: { key: "ask " + name } });
    if (name !== "port") input.setAttribute("list", "peer-names");
    return el("label", {}, el("span", {}, label), input);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = verdictAt(...["from", "to", "port"].map((name) => event.target.elements[name].value.trim()));
  };
  return el("form", { id: "ask", onsubmit },
    field("from", "From", "shop/web, node:NAME, an address"), field("to", "To", "a job, a service, a DNS name"), field("port", "Port", "every port"),
    el("datalist", { id: "peer-names" }, [...new Set([...peers.workloads, ...peers.others].map((peer) => peer.id))].map((value) => el("option", { value }))),
    el("button", { data: { key: "ask" } }, "Ask"));
}

function verdict(answer, peers, { from, to, port }) {
  const end = (name) => (peers.named(name) ? link(workloadAt(name), name) : name);
  const heading = title(JSON.stringify([from, to, port]), end(from), " → ", end(to));
  if (answer.failure) return [heading, note("bad", "No answer: ", answer.failure)];
  const several = new Set(answer.verdicts.map((v) => JSON.stringify([v.from, v.to]))).size > 1;
  return [
    heading,
    answer.unsure && note("bad", `No sure answer: ${answer.unsure}. This is what the stored policies say.`),
    answer.verdicts.map((v) => {
      const tone = (!answer.unsure && tones[v.verdict]) || "warn", mapped = v.via === "mapped";
      const words = [mapped && "Through a mapped port, ", el("b", { className: tone }, v.verdict + (answer.unsure && v.verdict !== "no answer" ? "?" : "")), " on ", v.ports];
      // Most callers use a name or the workload's own address, so a mapped port matters most where it lets someone in.
      return el("details", { className: "verdict " + tone, open: !mapped || v.verdict !== "denied" || answer.verdicts.length === 1 },
        el("summary", {}, words), several && note("", v.from, " → ", v.to), v.reasons.map((line) => reason(line, answer.entries)));
    }),
    answer.warnings.map((warning) => note("warn", warning)),
    note("", link(verdictAt(to, from), "The other way"), port && [" · ", link(verdictAt(from, to), "Every port")]),
  ];
}

// reason makes links of the policies that a line names, and adds the text of its entry.
function reason({ text, depth, by, closedBy }, entries) {
  const className = "reason depth-" + depth;
  if (closedBy) return note(className, "It is closed by ", policyLinks(closedBy));
  const named = by && text.match(/^(.*? by policy )".*"(, \[\d+\]\..*)$/s);
  if (!named) return note(className, text);
  const entry = entries.find((e) => ["policy", "rule", "section", "entry"].every((field) => e[field] === by[field]));
  return [note(className, named[1], policyLink(by.policy, by.rule), named[2]), entry && code(entry.text)];
}

const policyLinks = (names) => [joined(names.slice(0, mostUnfolded).map((name) => policyLink(name))),
  names.length > mostUnfolded && el("details", {}, el("summary", {}, `and ${names.length - mostUnfolded} more`), joined(names.slice(mostUnfolded, mostListed).map((name) => policyLink(name))))];

const meanings = {
  "any new job": "A job that no policy names, in a namespace that no policy names.",
  outside: "Most of the internet. CIDR and DNS rules may treat some addresses otherwise.",
  host: "A workload's own node, from which its health checks come.",
  "remote-node": "Any other node. A caller there looks like this when it comes through a mapped port.",
};

function workload(peers, map, at) {
  const peer = peers.named(at.job);
  if (!peer) return [title(at.job, at.job), note("quiet", map.omitted > 0 ? "It does not run, or is not among the workloads in this map." : "It does not run on Cilium's network now.")];
  return [
    title(at.job, peer.name),
    peer.other ? note("quiet", meanings[peer.name]) : [
      peer.doubt && note("bad", `What follows may be wrong, since ${peer.doubt}.`),
      el("div", {}, peer.policies.length > 0 ? ["Selected by ", policyLinks(peer.policies)] : "No policy selects it."),
      el("details", {}, el("summary", {}, `Identity ${peer.identity}`), el("ul", {}, peer.labels.map((label) => el("li", {}, label)))),
      note("", link(address({ view: "traffic", q: peer.id, job: peer.name }), "Its recorded connections")),
    ],
    reach("May be reached from", peers, (other) => [other, peer]),
    reach("May reach", peers, (other) => [peer, other]),
    map.omitted > 0 && note("warn", `These lists leave out ${count(map.omitted, "workload")} that the map has no room for.`),
  ];
}

// reach lists the peers of every namespace by their ports, and folds a long list away.
function reach(heading, peers, pairWith) {
  const portsWith = (other) => {
    const open = peers.ports(...pairWith(other));
    if (other.doubt && !pairWith(other).every((peer) => peer.doubt)) return "not known";
    return peers.byAddress(...pairWith(other)) ? (open ? open + ", or " : "") + "by address" : open;
  };
  const byPorts = Map.groupBy([...peers.others, ...peers.workloads].filter(portsWith), portsWith);
  return [el("h3", { className: "label" }, heading), byPorts.size === 0 && note("quiet", "nothing"),
    [...byPorts].map(([open, list]) => el("details", { open: list.length <= mostUnfolded },
      el("summary", {}, el("b", {}, open), el("span", { className: "quiet" }, " " + count(list.length, "peer"))),
      el("ul", {}, list.map((other) => el("li", {}, link(verdictAt(...pairWith(other).map((peer) => peer.id)), other.name))))))];
}
