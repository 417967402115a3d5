// The page reads what the address asks for, draws that view, and puts the focus where the reader would look for it.

import { address, changed, here, link } from "./address.js";
import { ask, NeedsToken, outdateAll, path, read } from "./api.js";
import { byId, count, el, fill, when } from "./dom.js";
import { access } from "./map.js";
import { alerts, nodes } from "./nodes.js";
import { policies } from "./policies.js";
import { services } from "./services.js";
import { timeline } from "./timeline.js";
import { traffic } from "./traffic.js";

// A view has a name, what its search box finds, the paths that it needs, perhaps that of a detail, and a function that draws it.
const views = { map: access, traffic, timeline, policies, services, nodes };

const find = byId("find"), namespace = byId("namespace"), content = byId("view");
let latest = 0, shownDetail = {};
// opener is the key of the link that opened the detail on the screen.
let opener;

async function show({ typing = false } = {}) {
  const turn = ++latest, at = here(), view = Object.hasOwn(views, at.view) ? views[at.view] : access;
  document.body.dataset.state = "loading";
  const detailPath = view.detail?.(at);
  const [{ data, error, at: readAt }, detail] = await Promise.all([
    read({ cluster: path("cluster"), ...view.needs(at) }),
    typing && detailPath === shownDetail.path ? shownDetail.value : detailPath && ask(detailPath),
  ]);
  if (turn !== latest) return;
  shownDetail = { path: detailPath, value: detail };

  const needsToken = error instanceof NeedsToken;
  byId("login").hidden = !needsToken;
  fill(byId("failure"), error && (needsToken ? error.message : [`Cannot read the cluster: ${error.message}.`, data && [" What you see is from ", when(readAt), "."]]));
  fill(byId("read-at"), data && ["read at ", when(readAt)]);
  fill(byId("summary"), data && summary(data.cluster));
  keepingFocus(typing, () => {
    drawControls(view, at, data);
    fill(byId("alerts"), data && alerts(data.cluster));
    fill(content, data && view.draw({ ...data, detail }, at));
  });
  if (needsToken) byId("token").focus();
  document.title = `${view.name} · netreap`;
  Object.assign(document.body.dataset, { state: error ? "failed" : "loaded", shown: location.hash });
}

const summary = (cluster) => [
  `cluster ${cluster.name}`,
  count(cluster.nodes.length + cluster.silent.length + (cluster.drained?.length ?? 0), "node"),
  count(cluster.workloads, "workload"),
  count(cluster.policies.length, "policy", "policies"),
  `${cluster.identities.allocated.toLocaleString("en")} of ${count(cluster.identities.capacity, "identity", "identities")}`,
  cluster.leader ? `led by ${cluster.leader.name}` : "no leader",
].join(" · ");

function drawControls(view, at, data) {
  fill(document.querySelector("nav"), Object.entries(views).map(([id, other]) =>
    link(address({ view: id, namespace: at.namespace }), other.name, { ariaCurrent: other === view ? "page" : null, data: { key: "view " + id } })));
  find.placeholder = find.ariaLabel = "Find " + view.finds;
  if (find.value !== (at.q ?? "")) find.value = at.q ?? "";
  // The chosen namespace stays in the list when it has emptied.
  const names = [...new Set([...((data && view.namespaces?.(data)) ?? []), at.namespace].filter(Boolean))].sort();
  namespace.hidden = !view.namespaces;
  fill(namespace, el("option", { value: "" }, "All namespaces"), names.map((name) => el("option", { value: name, selected: name === at.namespace }, name)));
}

const subject = () => content.querySelector("[data-subject]");

function keepingFocus(typing, draw) {
  const before = document.activeElement, key = before.dataset?.key, oldSubject = subject()?.dataset.subject;
  draw();
  const withKey = (wanted) => wanted && [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === wanted);
  if (typing) return;
  if (subject() && subject().dataset.subject !== oldSubject) {
    if (!oldSubject || !before.closest("aside")) opener = key;
    subject().focus();
  } else if (!before.isConnected) {
    ((oldSubject && !subject() && withKey(opener)) || withKey(key) || content.querySelector("td a[tabindex='0']") || content).focus();
  }
}

byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
  outdateAll();
  show().then(() => byId("login").hidden && find.focus());
};
byId("refresh").onclick = () => {
  outdateAll();
  show();
};
namespace.onchange = () => (location.hash = changed({ namespace: namespace.value, rows: "", columns: "" }));
// Typing replaces the address, so that Back does not take it back letter by letter.
find.oninput = () => {
  history.replaceState(null, "", changed({ q: find.value, name: "", rule: "" }));
  show({ typing: true });
};
find.onkeydown = ({ key }) => {
  if (key === "Enter") content.querySelector("#matches a, .list a")?.focus();
};
document.onkeydown = (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    find.focus();
  } else if (event.key === "Escape") {
    content.querySelector(".close")?.click();
  }
};
window.onhashchange = () => show();
show();
