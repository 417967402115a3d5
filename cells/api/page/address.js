// The address holds all that a view shows, as in #map?namespace=shop&job=shop/web. Every choice is a link to another address.

import { el } from "./dom.js";

// here is the present view, with its parameters.
export function here() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "map" };
}

export function address({ view, ...parameters }) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return "#" + view + (query && "?" + query.replaceAll("%2F", "/"));
}

// changed keeps the rest of the present address. An empty value takes a parameter away.
export const changed = (changes) => address({ ...here(), ...changes });

// link's key lets the focus stay on it when the view is drawn again.
export const link = (href, text, properties = {}) => el("a", { href, data: { key: href }, ...properties }, text);

export const noDetail = { job: "", from: "", to: "", port: "", name: "", rule: "" };

// detail stays in a view that has room for one beside it.
const detail = (parameters) =>
  (["map", "traffic"].includes(here().view) ? changed({ ...noDetail, ...parameters }) : address({ view: "map", ...parameters }));

export const workloadAt = (job) => detail({ job });

export const verdictAt = (from, to, port) => detail({ from, to, port });

export const policyLink = (name, rule) => link(address({ view: "policies", name, rule: rule?.toString() }), name);

export const closeLink = (text = "Close") => link(changed(noDetail), text, { className: "close" });
