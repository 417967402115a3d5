import { byId, count, el, fill } from "./dom.js";
import { showMap } from "./map.js";
import { showNodes, showPolicies } from "./tables.js";

const notice = byId("notice");

async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, { headers: token ? { Authorization: "Bearer " + token } : {} });
  byId("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

// load runs only when asked, since each answer reads the whole cluster.
async function load() {
  document.body.dataset.state = "loading";
  fill(notice, "Reading the cluster…");
  try {
    const cluster = await get("v1/cluster");
    fill(byId("summary"), [
      `cluster ${cluster.name}`,
      count(cluster.nodes.length + cluster.silent.length + (cluster.drained?.length ?? 0), "node"),
      count(cluster.workloads, "workload"),
      count(cluster.policies.length, "policy", "policies"),
      `${cluster.identities.allocated.toLocaleString("en")} of ${count(cluster.identities.capacity, "identity", "identities")}`,
      cluster.leader ? `led by ${cluster.leader.name}` : "no leader",
      `read at ${new Date().toLocaleTimeString()}`,
    ].join(" · "));
    showPolicies(cluster);
    showNodes(cluster);
    showMap(await get("v1/map?" + new URLSearchParams({ namespace: byId("namespace").value })));
    const faulty = cluster.nodes.filter((node) => node.faults).length;
    fill(notice,
      cluster.storeFull && el("span", { className: "bad" }, `No node can report: ${cluster.storeFull}. `),
      faulty > 0 && el("span", { className: "bad" }, `Packets on ${count(faulty, "node")} may disagree with the policies: see Nodes.`));
    document.body.dataset.state = "loaded";
  } catch (error) {
    fill(notice, error.message);
    document.body.dataset.state = "failed";
  }
  showTab();
}

function showTab() {
  const links = [...document.querySelectorAll("nav a")];
  const current = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === current ? "page" : null;
    document.querySelector(`[data-tab=${link.hash.slice(1)}]`).hidden = link !== current || !byId("login").hidden;
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  load();
};
byId("refresh").onclick = byId("namespace").onchange = load;
window.onhashchange = showTab;
load();
