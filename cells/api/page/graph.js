// The graph draws callers to the left of what they call. It is for the eye and the mouse: the list under it has the same for the keyboard.

import { changed } from "./address.js";
import { count, el, note, some, svg, visible } from "./dom.js";

const mostBoxes = 30, mostOutside = 5, mostDrops = 12, mostLayers = 5, mostLetters = 20;
const box = { width: 144, height: 28 }, gap = { x: 72, y: 36 }, margin = 24;

const kinds = { passed: "passed", dropped: "dropped", unanswered: "found nobody", unseen: "allowed, not seen" };

// graph takes arrows, the latest first, each with two ends, one of the kinds, its ports and a link. An end has a name, and perhaps a namespace and a link.
export function graph(arrows, namespace) {
  if (arrows.length === 0) return undefined;
  const { boxes, edges, omitted, olderDrops } = merge(arrows, namespace);
  const layers = layOut(boxes, edges);
  const width = layers.length * (box.width + gap.x) - gap.x + 2 * margin;
  const height = Math.max(...layers.map((layer) => layer.length)) * (box.height + gap.y) - gap.y + 2 * margin;
  layers.forEach((layer, x) => layer.forEach((one, y) => {
    one.x = margin + x * (box.width + gap.x);
    one.y = (height - layer.length * (box.height + gap.y) + gap.y) / 2 + y * (box.height + gap.y);
  }));
  const head = (kind) => svg("marker", { id: "head-" + kind, class: kind, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
    svg("path", { d: "M0 0L8 4L0 8z" }));
  const present = Object.keys(kinds).filter((kind) => edges.some((edge) => edge.kind === kind));
  return [
    el("div", { id: "graph", className: "scroll" }, svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The connections listed below" },
      svg("defs", {}, present.map(head)), edges.map((edge) => drawEdge(edge, edges)), boxes.map(drawBox))),
    note("quiet legend", present.map((kind) => el("span", { className: "key " + kind }, kinds[kind])),
      olderDrops > 0 && ` ${count(olderDrops, "earlier drop is", "earlier drops are")} only in the list.`,
      omitted > 0 && ` The graph leaves out the ${count(omitted, "end")} with the fewest connections: search, or choose a namespace.`),
  ];
}

// merge makes boxes of the ends, and one edge of each kind between two boxes. Too many ends become their namespaces, or "outside".
function merge(arrows, chosen) {
  const ends = [...new Map(arrows.flatMap(({ from, to }) => [[from.name, from], [to.name, to]])).values()];
  const crowdOutside = ends.filter((end) => end.outside).length > mostOutside;
  const crowdInside = ends.filter((end) => !end.outside).length > mostBoxes && new Set(ends.map((end) => end.namespace).filter(Boolean)).size > 1;
  const boxes = new Map(), edges = new Map();
  // What is no workload has one box as a caller, and another as a destination.
  const boxOf = (end, side) => {
    let made = { ...end };
    if (end.outside && crowdOutside) made = { name: "outside", outside: true, merged: true };
    if (end.namespace && crowdInside && end.namespace !== chosen) made = { name: end.namespace + "/*", href: changed({ namespace: end.namespace }), merged: true };
    const key = JSON.stringify([made.name, !end.namespace && side]);
    if (!boxes.has(key)) boxes.set(key, { ...made, key, weight: 0 });
    return boxes.get(key);
  };
  for (const arrow of arrows) {
    const from = boxOf(arrow.from, "from"), to = boxOf(arrow.to, "to"), key = from.key + to.key + arrow.kind;
    if (!edges.has(key)) edges.set(key, { from, to, kind: arrow.kind, ports: new Set(), href: from.merged || to.merged ? undefined : arrow.href });
    edges.get(key).ports.add(arrow.ports);
  }
  const older = new Set([...edges.values()].filter((edge) => edge.kind === "dropped").slice(mostDrops));
  const drawn = [...edges.values()].filter((edge) => !older.has(edge));
  for (const { from, to, kind } of drawn) for (const one of [from, to]) one.weight += { dropped: 1000, unseen: 0.001 }[kind] ?? 1;
  const used = [...boxes.values()].filter((one) => one.weight > 0).sort((a, b) => b.weight - a.weight), kept = used.slice(0, mostBoxes);
  return { boxes: kept, edges: drawn.filter(({ from, to }) => kept.includes(from) && kept.includes(to)), omitted: used.length - kept.length, olderDrops: older.size };
}

// layOut puts each box one layer after the last of its callers, and then near them. An edge that would close a circle does not count.
function layOut(boxes, edges) {
  const callers = new Map(boxes.map((one) => [one, []]));
  const reaches = (from, to, seen = new Set()) => from === to || (!seen.has(to) && seen.add(to) && callers.get(to).some((caller) => reaches(from, caller, seen)));
  const rank = (edge) => Object.keys(kinds).indexOf(edge.kind);
  for (const { from, to, kind } of edges.toSorted((a, b) => rank(a) - rank(b))) {
    // A drop places only a box that nothing else has, so that the picture of what works stays the same.
    const placed = [from, to].every((one) => edges.some((edge) => edge.kind !== "dropped" && (edge.from === one || edge.to === one)));
    if (!(kind === "dropped" && placed) && !reaches(to, from)) callers.get(to).push(from);
  }
  const depthOf = (one) => (one.depth ??= Math.max(-1, ...callers.get(one).map(depthOf)) + 1);
  const squeeze = Math.ceil((Math.max(...boxes.map(depthOf)) + 1) / mostLayers);
  const layers = Object.values(Object.groupBy(boxes, (one) => Math.floor(one.depth / squeeze)));
  for (const layer of layers) {
    const pull = (one) => {
      const placed = callers.get(one).filter((caller) => caller.place !== undefined);
      return placed.reduce((sum, caller) => sum + caller.place, 0) / (placed.length || 1);
    };
    layer.sort((a, b) => pull(a) - pull(b) || (a.name < b.name ? -1 : 1));
    layer.forEach((one, i) => (one.place = i - layer.length / 2));
  }
  return layers;
}

const linked = (href, attributes, ...children) => svg(href ? "a" : "g", { ...attributes, ...(href && { href, tabindex: -1 }) }, ...children);

function drawBox(one) {
  const name = visible(one.name), text = name.length > mostLetters ? name.slice(0, 7) + "…" + name.slice(8 - mostLetters) : name;
  return linked(one.href, { class: "box" + (one.namespace || one.href ? "" : " foreign") }, svg("title", {}, one.name),
    svg("rect", { x: one.x, y: one.y, width: box.width, height: box.height, rx: 6 }),
    svg("text", { x: one.x + box.width / 2, y: one.y + box.height / 2 }, text));
}

function drawEdge(edge, edges) {
  const { from, to, kind } = edge, ports = [...edge.ports];
  // The edges at one side of a box are spread over it, in the order of their other ends.
  const spread = (side, other) => {
    const all = edges.filter((e) => e[side] === edge[side]).sort((a, b) => a[other].y - b[other].y);
    return edge[side].y + (box.height * (all.indexOf(edge) + 1)) / (all.length + 1);
  };
  const x1 = from.x + box.width, y1 = spread("from", "to"), y2 = spread("to", "from");
  let x2 = to.x, d;
  if (to.x === from.x) {
    x2 = x1;
    d = `M${x1} ${y1}C${x1 + margin * 1.3} ${y1 - 12} ${x1 + margin * 1.3} ${y2 + 12} ${x2} ${y2 + (from === to ? 6 : 0)}`;
  } else if (to.x - x1 === gap.x) {
    d = `M${x1} ${y1}C${x1 + gap.x / 2} ${y1} ${x2 - gap.x / 2} ${y2} ${x2} ${y2}`;
  } else {
    // One that passes other layers runs in the gap above its destination's row, so that it seems to touch no box on the way.
    const lane = to.y - gap.y / 2 + 6 * ((edges.indexOf(edge) % 5) - 2), out = x1 + gap.x * 0.8, back = x2 - gap.x * 0.8, bend = to.x > from.x ? gap.x * 0.4 : -margin;
    d = to.x > from.x
      ? `M${x1} ${y1}C${x1 + bend} ${y1} ${out - bend} ${lane} ${out} ${lane}L${back} ${lane}C${back + bend} ${lane} ${x2 - bend} ${y2} ${x2} ${y2}`
      : `M${x1} ${y1}C${x1 - bend} ${y1} ${x1 - bend} ${lane} ${x1} ${lane}L${x2} ${lane}C${x2 + bend} ${lane} ${x2 + bend} ${y2} ${x2} ${y2}`;
  }
  return linked(edge.href, { class: "edge " + kind }, svg("title", {}, `${from.name} → ${to.name}: ${some(ports)}, ${kinds[kind]}`),
    svg("path", { d, class: "reach" }), svg("path", { d, "marker-end": `url(#head-${kind})` }));
}
