"use strict";
const PAGE = 100, BINS = 24;
const $ = (selector) => document.querySelector(selector);
const { id, cases, numbers, shown, reviews } = JSON.parse($("#data").textContent);

// Decisions wait in the browser until reviews.csv holds them.
const saved = new Map(reviews);
const drafts = new Map(storage((store) => JSON.parse(store.getItem(id))) ?? []);
const reviewOf = (name) => drafts.get(name) ?? saved.get(name) ?? { decision: "", result: "" };
const view = { column: null, descending: false, page: 0, listed: [] };

function storage(use) {
  try { return use(localStorage); } catch { return null; }
}

function element(tag, properties = {}, ...children) {
  const svg = ["svg", "rect", "text", "title"].includes(tag);
  const node = svg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("on")) node[key] = value;
    else node.setAttribute(key, value);
  }
  node.append(...children);
  return node;
}

const format = (value) => value === null ? "n/a"
  : Number.isInteger(value) ? String(value) : Math.abs(value) >= 10 ? value.toFixed(1) : value.toPrecision(3);
const urgency = (one) => one.findings.length ? 0 : { review: 1, failed: 2, pending: 3, ok: 4 }[one.status];
const collator = new Intl.Collator(undefined, { numeric: true });

function columns() {
  const name = (one) => one.link ? element("a", { href: one.link }, one.name) : one.name;
  const status = (one) => element("span", { class: `status ${one.status}` }, one.status);
  const notes = (one) => element("div", {},
    ...one.findings.map((text) => element("div", { class: "finding" }, text)),
    ...one.flags.map(([, text]) => element("div", { class: "flag" }, text)));
  return [
    { title: "case", key: (one) => one.name, cell: name },
    { title: "status", key: (one) => one.status, cell: status },
    { title: "findings and flags", key: urgency, cell: notes },
    ...shown.map((title) => (
      { title, key: (one) => numbers[title][one.at], cell: (one) => format(numbers[title][one.at]) })),
    { title: "decision", key: (one) => reviewOf(one.name).decision || null, cell: decisionCell },
  ];
}

function decisionCell(one) {
  const { decision, result } = reviewOf(one.name);
  const outdated = decision && result && result !== one.result;
  const button = (choice) => element("button", {
    "aria-pressed": decision === choice,
    onclick: (event) => {
      drafts.set(one.name, { decision: decision === choice && !outdated ? "" : choice, result: one.result });
      const cell = event.target.closest("td");
      cell.replaceChildren(decisionCell(one));
      cell.querySelectorAll("button")[choice === "accept" ? 0 : 1].focus();
      keepDrafts();
      drawPlots();
    },
  }, choice);
  return element("div", {}, button("accept"), " ", button("reject"),
    outdated ? element("div", { class: "flag" }, "changed since") : "");
}

function keepDrafts() {
  for (const [name, draft] of drafts) {
    const { decision = "", result } = saved.get(name) ?? {};
    if (draft.decision === decision && (!decision || draft.result === result)) drafts.delete(name);
  }
  storage((store) => store.setItem(id, JSON.stringify([...drafts])));
  $("#unsaved").textContent = drafts.size ? `${drafts.size} not yet in the reviews.csv beside this page` : "";
}

function saveReviews() {
  const quoted = (text) => `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;
  const rows = [...new Map([...saved, ...drafts])].filter(([, review]) => review.decision)
    .map(([name, { decision, result }]) => `${[name, decision, result].map(quoted)}\n`);
  const file = new Blob(["\ufeffcase,decision,result\n", ...rows], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "reviews.csv" }).click();
}

function select() {
  const words = $("#search").value.toLowerCase().split(/\s+/), only = $("#only").value;
  const fits = (one) => ["all", one.status, reviewOf(one.name).decision || "undecided"].includes(only)
    || (only === "findings" && one.findings.length > 0);
  const key = columns().find((column) => column.title === view.column)?.key ?? urgency;
  const order = (a, b) => a === null || b === null ? (a === null) - (b === null)
    : (typeof a === "string" ? collator.compare(a, b) : a - b) * (view.descending ? -1 : 1);
  view.listed = cases.filter((one) => fits(one) && words.every((word) => one.words.includes(word)))
    .sort((a, b) => order(key(a), key(b)));
  view.page = 0;
  drawTable();
  drawPlots();
}

function drawTable() {
  const all = columns(), start = view.page * PAGE, rows = view.listed.slice(start, start + PAGE);
  const heading = ({ title }) => element("th",
    { "aria-sort": title !== view.column ? "none" : view.descending ? "descending" : "ascending" },
    element("button", {
      onclick: () => {
        view.descending = view.column === title ? !view.descending : shown.includes(title);
        view.column = title;
        select();
      },
    }, ...title.split(/(?<=[._])/).flatMap((part) => [part, element("wbr")])));
  $("#cases thead tr").replaceChildren(...all.map(heading));
  $("#cases tbody").replaceChildren(
    ...rows.map((one) => element("tr", {}, ...all.map((column) => element("td", {}, column.cell(one))))));
  $("#range").textContent = rows.length ? `${start + 1}-${start + rows.length} of ${view.listed.length}` : "no cases";
  $("#previous").disabled = view.page === 0;
  $("#next").disabled = start + PAGE >= view.listed.length;
}

function drawPlots() {
  const counted = view.listed.filter((one) => reviewOf(one.name).decision !== "reject");
  $("#plots").replaceChildren(...shown.map((name) => histogram(name,
    Float64Array.from(counted.map((one) => numbers[name][one.at]).filter((value) => value !== null)).sort())));
}

function histogram(name, values) {
  const count = values.length, low = values[0], high = values[count - 1], step = (high - low) / BINS;
  const caption = (text) => element("figcaption", {}, element("b", {}, name), element("br"), text);
  if (!count) return element("figure", {}, caption("no values"));
  const bins = new Array(BINS).fill(0), width = 240 / BINS;
  for (const value of values) bins[step ? Math.min(BINS - 1, Math.floor((value - low) / step)) : 0]++;
  const bars = bins.map((size, at) => {
    const height = size && Math.max(1.5, 80 * size / Math.max(...bins));
    return element("rect", { x: at * width, y: 82 - height, width: width - 1, height },
      element("title", {}, `${format(low + at * step)} to ${format(low + (at + 1) * step)}: ${size}`));
  });
  const median = (values[(count - 1) >> 1] + values[count >> 1]) / 2;
  return element("figure", {},
    element("svg", { viewBox: "0 0 250 98", role: "img", "aria-label": `Histogram of ${name}` }, ...bars,
      element("text", { x: 0, y: 95 }, format(low)),
      element("text", { x: 240, y: 95, "text-anchor": "end" }, format(high))),
    caption(`median ${format(median)}, ${count} cases`));
}

cases.forEach((one, at) => {
  one.at = at;
  one.words = [one.name, one.status, one.text, ...one.findings, ...one.flags.flat()].join(" ").toLowerCase();
});
$("#add").append(...Object.keys(numbers).map((name) => element("option", { value: name }, name)));
$("#add").onchange = ({ target }) => {
  if (target.value && !shown.includes(target.value)) shown.push(target.value);
  target.value = "";
  select();
};
$("#search").oninput = $("#only").onchange = select;
$("#previous").onclick = () => { view.page--; drawTable(); };
$("#next").onclick = () => { view.page++; drawTable(); };
$("#save").onclick = saveReviews;
keepDrafts();
select();
