// Everything reaches the page through el, as text nodes. Nothing is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

// visible spells out control characters, and those that hide or reorder text.
export const visible = (text) =>
  String(text).replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (c) => "\\u" + c.codePointAt(0).toString(16).padStart(4, "0"));

export function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  if (node.title) node.title = visible(node.title);
  return fill(node, ...children);
}

export function fill(node, ...children) {
  const present = children.flat().filter((child) => child !== undefined && child !== false && child !== "");
  node.replaceChildren(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return node;
}

export const count = (n, one, many = one + "s") => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

export const matching = (items, input, name) =>
  items.filter((item) => name(item).toLowerCase().includes(input.value.trim().toLowerCase()));
