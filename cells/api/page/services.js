// The services, those in trouble first, each with its instances.

import { link, workloadAt } from "./address.js";
import { path } from "./api.js";
import { el, matches, note } from "./dom.js";
import { table } from "./tables.js";

const mostShown = 100;

const healthy = (service) => (service.instances ?? []).filter((i) => i.health === "healthy").length;

function trouble(service) {
  const all = service.instances?.length ?? 0;
  return all === 0 ? 1 : healthy(service) === 0 ? 3 : healthy(service) < all ? 2 : 0;
}

export const services = {
  name: "Services",
  finds: "a service or a job",
  needs: () => ({ catalogue: path("services") }),
  namespaces: ({ catalogue }) => catalogue.services.map((s) => s.namespace),
  draw({ catalogue }, at) {
    const found = catalogue.services
      .filter((s) => (!at.namespace || s.namespace === at.namespace) && matches(at.q, fullName(s), ...(s.instances ?? []).map((i) => i.job)))
      .sort((a, b) => trouble(b) - trouble(a));
    return el("div", { id: "services" },
      catalogue.off && note(catalogue.services.length > 0 ? "bad" : "quiet", "No operator runs with --services."),
      catalogue.problems.slice(0, mostShown).map((p) => note("bad", `${p.subject}: ${p.cause}; ${p.remedy}`)),
      found.length === 0 && !catalogue.off && note("quiet", "There are none."),
      found.slice(0, mostShown).map((service) => one(service, found.length <= 8)),
      found.length > mostShown && note("quiet", `And ${found.length - mostShown} more: search for them.`));
  },
};

const fullName = (service) => `${service.name}.${service.namespace}.service.nomad`;

function one(service, unfolded) {
  const instances = service.instances ?? [], ports = service.ports?.length > 0 ? `, port ${service.ports.join(", ")}` : "";
  return el("details", { open: unfolded || trouble(service) > 1 },
    el("summary", {}, el("b", {}, fullName(service)), " ",
      el("span", { className: ["good", "warn", "warn", "bad"][trouble(service)] }, `${healthy(service)} of ${instances.length} healthy`), " ",
      el("span", { className: "quiet" }, (service.address ?? "no address yet") + ports)),
    table(["Health", "Job", "Node", "Allocation", "Address", "Why"], instances, (i) => [
      el("span", { className: { healthy: "good", failing: "bad", unusable: "bad" }[i.health] ?? "warn" }, i.health),
      i.workload ? link(workloadAt(`${service.namespace}/${i.job}/${i.group}`), `${i.job}/${i.group}`) : `${i.job}/${i.group}`,
      i.node, i.allocation.slice(0, 8), i.address && i.address + (i.port ? ":" + i.port : ""), i.why,
    ], "It has no instance, so callers are refused."));
}
