// The timeline has the changes to policies and the dropped connections in one order, so that a drop stands next to its cause.

import { link, policyLink } from "./address.js";
import { path } from "./api.js";
import { count, el, joined, matches, note, when } from "./dom.js";
import { coverage, notRecording, sinceLinks, trafficPath, verdictOf, why, within } from "./traffic.js";

const mostEvents = 200;
// A kind that has been dropped for longer than this appears twice: where that began, and where it was last seen.
const oneMoment = 5000;

export const timeline = {
  name: "Timeline",
  finds: "a job, policy or author",
  needs: (at) => ({ log: path("changes"), records: trafficPath(at) }),
  namespaces: ({ records }) => records.connections.flatMap((c) => [c.from.namespace, c.to.namespace]),
  draw({ log, records, cluster }, at) {
    const drops = records.connections.filter((c) => c.verdict === "dropped" && matches(at.q, c.fromName, c.toName, c.portText, c.why));
    const changes = log.changes.filter((e) => matches(at.q, e.action, e.author, e.message, ...e.policies.map((p) => p.name)));
    const events = [...drops.flatMap(dropEvents), ...changes.map(changeEvent)].filter((e) => within(at, e.time));
    // A record's time is cut to the second, so within one second the change is taken to have come first.
    const order = (e) => Math.floor(new Date(e.time) / 1000) + (e.kind === "drop" ? 0.5 : 0);
    events.sort((a, b) => order(b) - order(a));
    return [
      [...log.warnings, ...(records.off ? [notRecording] : records.warnings)].map((warning) => note("warn", warning)),
      note("bar", sinceLinks(at), !records.off && el("span", { className: "quiet" }, coverage(records))),
      cluster.policies.some((p) => p.nodes) && note("quiet", "Deployments are not listed, nor a change to the policy in a job's meta: see nomad job history."),
      events.length === 0 && note("quiet", records.off ? "No policy was changed in that time." : "No change and no drop was noted in that time."),
      el("ol", { id: "timeline" }, events.slice(0, mostEvents).map((e) => el("li", { className: e.kind }, when(e.time), el("div", {}, e.content())))),
      events.length > mostEvents && note("quiet", `And ${events.length - mostEvents} earlier: search for them.`),
    ];
  },
};

function dropEvents(c) {
  const event = (time, words, more) => ({
    kind: "drop", time,
    content: () => [el("b", { className: "bad" }, words), " ", link(verdictOf(c), `${c.fromName} → ${c.toName}, ${c.portText}`), more],
  });
  const sum = () => el("div", { className: "quiet" }, count(c.count, "connection"), c.scan && ", in a scan", c.now === "allowed" ? ". The policies allow it now." : c.why && [". By the policies now: ", why(c)]);
  if (new Date(c.last) - new Date(c.first) <= oneMoment) return [event(c.last, "Dropped", sum())];
  return [event(c.last, "Last dropped", sum()), event(c.first, "First dropped")];
}

const changeEvent = (e) => ({
  kind: "change", time: e.time,
  content: () => [
    el("b", {}, e.action === "external" ? "A write by another tool" : `Change ${e.number}: ${e.action}${e.undoes ? " of " + e.undoes : ""}`),
    e.author && ` by ${e.author}`, e.late && ", seen late", e.unfinished && el("span", { className: "warn" }, ", unfinished"), e.message && [" ", el("q", {}, e.message)],
    el("div", {}, joined([...Map.groupBy(e.policies, (p) => p.change)].map(([verb, all]) => [verb, " ", joined(all.map((p) => policyLink(p.name)))]), "; "),
      e.more > 0 && ` and ${count(e.more, "more policy", "more policies")}`),
  ],
});
