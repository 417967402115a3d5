import { el, note } from "./dom.js";

const mostRows = 200;

// table shows the first of many items. On a narrow screen each row becomes a card, whose cells carry their headings.
export function table(headings, items, cellsOf, none = "There are none.") {
  if (items.length === 0) return note("quiet", none);
  return [
    el("table", { className: "list" },
      el("thead", {}, el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)))),
      el("tbody", {}, items.slice(0, mostRows).map((item) =>
        el("tr", {}, cellsOf(item).map((cell, i) => el("td", { data: { heading: headings[i] } }, cell)))))),
    items.length > mostRows && note("quiet", `And ${(items.length - mostRows).toLocaleString("en")} more: search for them.`),
  ];
}
