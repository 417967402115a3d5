// Everything reaches the page through el and svg, as text nodes. Nothing is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

// visible spells out control characters, and those that hide or reorder text.
export const visible = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => "\\u" + c.codePointAt(0).toString(16).padStart(4, "0"));

// el makes an element. The property data goes to its dataset.
export function el(tag, { data, ...properties }, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  Object.assign(node.dataset, data);
  if (node.title) node.title = visible(node.title);
  return fill(node, ...children);
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return fill(node, ...children);
}

export function fill(node, ...children) {
  const present = children.flat(Infinity).filter((child) => child !== undefined && child !== null && child !== false && child !== "");
  node.replaceChildren(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

// code keeps the lines of a text.
export const code = (text) =>
  el("pre", {}, text.trimEnd().split(/\r?\n/).map((line) => [line.replaceAll("\t", "    "), document.createTextNode("\n")]));

export const note = (className, ...children) => el("p", { className }, ...children);

export const count = (n, one, many = one + "s") => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

export const some = (names) => names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");

export const joined = (nodes, between = ", ") => nodes.map((node, i) => [i > 0 && between, node]);

export const matches = (query, ...texts) => texts.some((text) => text?.toLowerCase().includes((query ?? "").trim().toLowerCase()));

// when shows a time by the browser's clock, with its date unless that is today.
export function when(value) {
  const time = new Date(value), today = time.toDateString() === new Date().toDateString();
  const day = today ? "" : time.toLocaleDateString("en", { month: "short", day: "numeric" }) + " ";
  return el("time", { dateTime: time.toISOString(), title: time.toISOString() }, day + time.toLocaleTimeString("en-GB"));
}

// title is the heading of a detail. It gets the focus when a choice brings it, or another subject, on the screen.
export const title = (subject, ...children) => el("h2", { tabIndex: -1, data: { subject, key: "title" } }, ...children);
