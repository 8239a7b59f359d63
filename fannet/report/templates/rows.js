"use strict";
// Users' text reaches the page through textContent alone, so it is never read as markup.
const PAGE = 100;
const byId = (id) => document.getElementById(id);
const { columns, inputs, examples, sorted } = JSON.parse(byId("table").textContent);
const collator = new Intl.Collator(undefined, { numeric: true });
const view = { column: sorted, sign: 1, first: 0, ordered: [], rows: [] };
// The rows whose values are shown. Sorting, searching, turning the page and printing keep them.
const unfolded = new Set();
const LONG_WORD = /\S{21}/; // A longer name may be broken anywhere. A figure never is.
const SHEET = 105; // The characters that fit across A4, with room between the columns.

function add(parent, tag, text = "", right = false) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (right) element.classList.add("right");
  if (LONG_WORD.test(text)) element.classList.add("long");
  return element;
}

function valueText(value) {
  if (value === null) return "missing";
  return typeof value === "number" ? String(Number(value.toPrecision(7))) : value;
}

function changeText(before, after) {
  if (typeof before !== "number" || typeof after !== "number") return "";
  const change = before ? (100 * (after - before)) / Math.abs(before) : after;
  return (change > 0 ? "+" : "") + Number(change.toPrecision(3)) + (before ? "%" : "");
}

function valueCells([j, before, after]) {
  return [inputs[j], valueText(before), valueText(after), changeText(before, after)];
}

// The values get a line of their own. Its heading names the patient on each sheet that it reaches.
function addValues(body, row) {
  const [, cause, changes] = examples[row];
  const line = Object.assign(add(body, "tr"), { className: "values" });
  const box = add(Object.assign(add(line, "td"), { colSpan: columns.length + 1 }), "div");
  if (cause) add(box, "p", cause);
  const table = add(box, "table");
  const head = add(add(table, "thead"), "tr");
  const titles = [`Input of row ${columns[0].cells[row]}`, "Original", "Noisy", "Change"];
  titles.forEach((text, k) => add(head, "th", text, k));
  const lines = add(table, "tbody");
  for (const cells of changes.map(valueCells)) {
    const own = add(lines, "tr");
    cells.forEach((text, k) => add(own, "td", text, k));
  }
  const same = inputs.length - changes.length;
  if (same) add(box, "p", `Unchanged: ${same} other input${same > 1 ? "s" : ""}.`);
}

// Each row has a body of its own, which a printer keeps on one sheet if it fits.
function addRow(parent, row) {
  const body = add(parent, "tbody");
  const line = add(body, "tr");
  columns.forEach((column, k) => {
    add(line, "td", column.cells[row], k && column.keys).dataset.label = column.title;
  });
  const cell = add(line, "td");
  if (!examples[row]) return;
  cell.dataset.label = "Counterexample";
  const details = Object.assign(add(cell, "details"), { open: unfolded.has(row) });
  if (details.open) addValues(body, row);
  add(details, "summary", examples[row][0]).addEventListener("click", () => {
    if (unfolded.delete(row)) {
      body.lastChild.remove();
    } else {
      unfolded.add(row);
      addValues(body, row);
    }
  });
}

function drawRows(rows) {
  const bodies = document.createDocumentFragment();
  rows.forEach((row) => addRow(bodies, row));
  byId("rows").replaceChildren(byId("rows").tHead, bodies);
}

const count = (number) => number.toLocaleString("en");

function draw() {
  const shown = view.rows.slice(view.first, view.first + PAGE);
  const last = view.first + shown.length;
  drawRows(shown);
  const place = `${count(view.first + 1)} to ${count(last)} of ${count(view.rows.length)}`;
  byId("place").textContent = shown.length ? place : "No rows";
  // A button that is really disabled would drop the keyboard's focus.
  byId("previous").setAttribute("aria-disabled", view.first === 0);
  byId("next").setAttribute("aria-disabled", last === view.rows.length);
}

// The characters that a column needs if its lines break between words.
function leastWidth(texts) {
  const words = texts.flatMap((text) => String(text).split(" "));
  return words.reduce((most, word) => Math.max(most, word.length), 0) + 2;
}

// Paper has no pages to turn, so it gets every row that the filters keep. Nor can it scroll, so a
// table that is too wide becomes a list, with each heading beside its value.
function drawForPrint() {
  drawRows(view.rows);
  const texts = columns.map(({ title, cells }) => [title, ...view.rows.map((row) => cells[row])]);
  texts.push(["Counterexample", ...view.rows.map((row) => examples[row]?.[0] ?? "")]);
  const width = texts.reduce((sum, own) => sum + leastWidth(own), 0);
  byId("rows").classList.toggle("listed", width > SHEET);
  const filters = chosen().map(({ column, select }) => `${column.title}: ${select.value}`);
  if (byId("filter").value.trim()) filters.push(`Search: ${byId("filter").value}`);
  const rows = `${count(view.rows.length)} of ${count(view.ordered.length)} rows`;
  byId("printed").textContent = [rows, ...filters].join(" · ");
}

const chosen = () => choices.filter(({ select }) => select.selectedIndex > 0);

const searched = [];

function searchedText(row) {
  const [outcome, cause, changes] = examples[row] ?? ["", "", []];
  const cells = columns.map((column) => column.cells[row]);
  return [...cells, outcome, cause, ...changes.flatMap(valueCells)].join("\n");
}

// A word is found from its start only, so that "male" does not find "female".
function searchPattern(wanted) {
  const start = /^\p{LC}/u.test(wanted) ? "(?<!\\p{LC})" : "";
  return new RegExp(start + wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "iu");
}

function filter() {
  const wanted = byId("filter").value.trim();
  const pattern = searchPattern(wanted);
  const found = (row) => pattern.test((searched[row] ??= searchedText(row)));
  const picks = chosen().map(({ column, select }) => [column.cells, select.value]);
  view.rows = view.ordered.filter(
    (row) => picks.every(([cells, value]) => cells[row] === value) && (!wanted || found(row)),
  );
  view.first = 0;
  draw();
}

// Rows with no figure go last, whichever way the column is sorted.
function comparing({ cells, keys }, sign) {
  if (!keys) return (a, b) => sign * collator.compare(cells[a], cells[b]);
  return (a, b) => (keys[a] === null) - (keys[b] === null) || sign * (keys[a] - keys[b]);
}

// Rows that are alike in the chosen column stay in the order of their tolerance.
function sort() {
  const [first, second] = [comparing(columns[view.column], view.sign), comparing(columns[sorted], 1)];
  view.ordered = [...examples.keys()].sort((a, b) => first(a, b) || second(a, b));
  headings.forEach((heading) => heading.removeAttribute("aria-sort"));
  headings[view.column].setAttribute("aria-sort", view.sign > 0 ? "ascending" : "descending");
  filter();
}

// A heading is no <button>, since browsers leave those out of a header that repeats on each sheet.
const headRow = byId("rows").tHead.rows[0];
const headings = columns.map((column, k) => {
  const heading = add(headRow, "th", "", k && column.keys);
  const control = Object.assign(add(heading, "span", column.title), { tabIndex: 0 });
  control.setAttribute("role", "button");
  control.addEventListener("click", () => {
    view.sign = view.column === k ? -view.sign : 1;
    view.column = k;
    sort();
  });
  control.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    control.click();
  });
  return heading;
});
add(headRow, "th", "Counterexample");

const choices = columns.filter((column) => column.choice).map((column) => {
  const select = add(add(byId("choices"), "label", `${column.title} `), "select");
  add(select, "option", "all");
  for (const value of [...new Set(column.cells)].sort(collator.compare)) {
    add(select, "option", value).value = value;
  }
  select.addEventListener("change", filter);
  return { column, select };
});

for (const [id, step] of [["previous", -PAGE], ["next", PAGE]]) {
  byId(id).addEventListener("click", () => {
    if (byId(id).getAttribute("aria-disabled") === "true") return;
    view.first += step;
    draw();
  });
}
byId("filter").addEventListener("input", filter);
byId("unfold").addEventListener("change", () => {
  unfolded.clear();
  if (byId("unfold").checked) examples.forEach((example, row) => example && unfolded.add(row));
  draw();
});
addEventListener("beforeprint", drawForPrint);
addEventListener("afterprint", draw);
addEventListener("pageshow", filter); // after Back, a browser may put the old text in the filter
sort();
const weakest = view.rows.find((row) => examples[row]);
if (weakest !== undefined) unfolded.add(weakest);
draw();
