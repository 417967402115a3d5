// The matrix is a table of sources by destinations. Past mostBands workloads an axis has bands of many, which open into their members.

import { changed, here, link, verdictAt, workloadAt } from "./address.js";
import { count, el, note } from "./dom.js";
import { allPorts } from "./peers.js";

const mostBands = 16;
// Beside a chosen namespace, those before it and those after it get that many bands each.
const bandsBeside = 3;

// A band is in the address as the JSON of its first and last names, and so outlasts a change of its members.
const rangeOf = (band) => JSON.stringify([band.members[0].name, band.members.at(-1).name]);

function membersOf(peers, range) {
  try {
    const [first, last] = JSON.parse(range);
    return first === last && peers.others.some((other) => other.name === first)
      ? [peers.named(first)] : peers.workloads.filter((w) => w.name >= first && w.name <= last);
  } catch {
    return [];
  }
}

function bands(members, most, byNamespace = members.length > most) {
  const namespaces = [...Map.groupBy(members, (w) => w.namespace).values()];
  const units = byNamespace && (namespaces.length > 1 || most === bandsBeside)
    ? namespaces.map((all) => ({ label: all[0].namespace + "/" + (all.length > 1 ? "*" : all[0].short), members: all }))
    : members.map((w) => ({ label: w.name, members: [w] }));
  const size = Math.ceil(units.length / most), result = [];
  for (let i = 0; i < units.length; i += size) {
    const run = units.slice(i, i + size), last = run.at(-1);
    const lastLabel = run[0].members[0].namespace === last.members[0].namespace ? last.members[0].short : last.label;
    const label = run[0].label + (run.length > 1 ? " to " + lastLabel : "");
    result.push({ label, members: run.flatMap((unit) => unit.members) });
  }
  return result;
}

function axis(peers, range, namespace) {
  const zoomed = range ? membersOf(peers, range) : [];
  if (zoomed.length > 0) return bands(zoomed, mostBands);
  const others = peers.others.map((other) => ({ label: other.name, members: [other] }));
  if (!namespace) return [...bands(peers.workloads, mostBands), ...others];
  const sides = Object.groupBy(peers.workloads, (w) => (w.namespace === namespace ? "own" : w.name < namespace + "/" ? "before" : "after"));
  return [...bands(sides.own, mostBands), ...[sides.before, sides.after].flatMap((side) => bands(side ?? [], bandsBeside, true)), ...others];
}

export function matrix(peers, at) {
  const rows = axis(peers, at.rows, at.namespace), columns = axis(peers, at.columns, at.namespace);
  const grouped = [...rows, ...columns].some((band) => band.members.length > 1);
  // An axis that is all of one namespace names that once, in the corner.
  const [fromHome, toHome] = [rows, columns].map((bands) => {
    const namespaces = new Set(bands.flatMap((band) => band.members).filter((peer) => !peer.other).map((w) => w.namespace + "/"));
    return namespaces.size === 1 ? [...namespaces][0] : "";
  });
  const grid = el("table", { className: "matrix", role: "grid", ariaLabel: "Access from each row to each column", onkeydown: move },
    el("tr", {}, el("th", { className: "quiet corner" }, el("div", {}, `to ${toHome} →`), el("div", {}, `from ${fromHome} ↓`)),
      columns.map((band) => el("th", { scope: "col" }, heading(band, "columns", toHome)))),
    rows.map((row) => el("tr", {}, el("th", { scope: "row" }, heading(row, "rows", fromHome)), columns.map((column) => el("td", {}, cell(peers, row, column, at))))));
  // The grid is one stop for Tab, and the arrow keys move within it.
  const links = [...grid.querySelectorAll("a")], stop = grid.querySelector("[aria-current]") ?? grid.querySelector("td a");
  for (const one of links) one.tabIndex = one === stop ? 0 : -1;
  grid.addEventListener("focusin", ({ target }) => links.forEach((one) => (one.tabIndex = one === target ? 0 : -1)));
  return [
    (at.rows || at.columns) && note("bar", link(changed({ rows: "", columns: "" }), "Zoom out")),
    el("div", { id: "matrix", className: "scroll" }, grid),
    note("quiet legend", "A row may reach a column's own address on these ports; ", el("span", { className: "every" }, "all"), " is every port, and ",
      el("span", { className: "none" }, "·"), " none. + means more ports, * that it depends on the address, and ? that it is not known.",
      grouped && " A percentage is the share of a band's pairs that may connect.", " Any cell opens. A job in host or bridge mode counts as host or remote-node."),
  ];
}

function heading(band, side, home) {
  const [first] = band.members, many = band.members.length > 1;
  return link(many ? changed({ [side]: rangeOf(band) }) : workloadAt(first.name), [el("span", {}, first.other ? band.label : band.label.slice(home.length)), many && el("small", {}, band.members.length)],
    { title: band.label, className: first.other ? "quiet" : "", data: { key: `${side} ${band.label}` }, ariaCurrent: !many && side === "rows" && first.name === here().job ? "true" : null });
}

function cell(peers, row, column, at) {
  const [from] = row.members, [to] = column.members, pairs = row.members.length * column.members.length;
  if (from.other && to.other) return undefined;
  const properties = (verdict, className) => {
    const title = `${row.label} → ${column.label}: ${verdict}`;
    return { title, ariaLabel: title, className, data: { key: `${row.label} → ${column.label}` } };
  };
  if (pairs === 1) {
    const open = peers.ports(from, to), varies = peers.byAddress(from, to);
    const doubt = from.doubt || to.doubt;
    if (doubt) return link(verdictAt(from.id, to.id), "?", properties(`not known, since ${doubt}`, "unknown"));
    const verdict = varies ? `depends on the address; ${open || "denied"} for the rest` : open || "denied";
    return link(verdictAt(from.id, to.id), varies && !open ? "some*" : brief(open) + (varies ? "*" : ""), {
      ...properties(verdict, open === allPorts ? "every" : open || varies ? "some" : "none"),
      ariaCurrent: at.from === from.id && at.to === to.id ? "true" : null,
    });
  }
  const zoom = changed({ rows: rangeOf(row), columns: rangeOf(column) }), doubtful = [...row.members, ...column.members].some((peer) => peer.doubt);
  let allowed = 0;
  for (const source of row.members) for (const destination of column.members) allowed += peers.ports(source, destination) || peers.byAddress(source, destination) ? 1 : 0;
  const share = allowed === 0 ? "·" : allowed === pairs ? "100%" : allowed / pairs < 0.01 ? "<1%" : Math.floor((100 * allowed) / pairs) + "%";
  if (doubtful) return link(zoom, share.replace("·", "") + "?", properties("some of its pairs are not known", "unknown"));
  return link(zoom, share,
    properties(`${allowed.toLocaleString("en")} of ${count(pairs, "pair")} may connect`, allowed === 0 ? "none" : allowed === pairs ? "share whole" : "share"));
}

// brief fits some ports into a cell: the first of them, and + if there are more.
function brief(ports) {
  if (!ports) return "·";
  if (ports.startsWith(allPorts)) return ports === allPorts ? "all" : "most";
  const [, first, range, protocol, rest] = ports.match(/^(\d+)(-\d+)?\/(\w+)(.*)/);
  if (!range && protocol === "tcp" && ports.split(", ").every((one) => one.startsWith(first + "/"))) return first;
  if (first + range === "1-65535") return protocol + (rest && "+");
  return first + (range || rest ? "+" : protocol === "tcp" ? "" : "/" + protocol[0]);
}

function move(event) {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const from = event.target.closest("td, th");
  if (!step || !from || event.altKey) return;
  event.preventDefault();
  event.currentTarget.rows[from.parentElement.rowIndex + step[0]]?.cells[from.cellIndex + step[1]]?.querySelector("a")?.focus();
}
