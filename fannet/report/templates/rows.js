"use strict";
// Users' text reaches the page through textContent alone, so it is never read as markup.
const PAGE = 100;
const byId = (id) => document.getElementById(id);
const { columns, inputs, examples, sorted } = JSON.parse(byId("table").textContent);
const collator = new Intl.Collator(undefined, { numeric: true });
const view = { column: sorted, sign: 1, first: 0, ordered: [], rows: [] };

function add(parent, tag, text = "", right = false) {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (right) element.className = "right";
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

function addValues(cell, cause, changes) {
  if (cause) add(cell, "p", cause);
  const table = add(cell, "table");
  const head = add(add(table, "thead"), "tr");
  ["Input", "Original", "Noisy", "Change"].forEach((text, k) => add(head, "th", text, k));
  const body = add(table, "tbody");
  for (const [j, before, after] of changes) {
    const cells = [inputs[j], valueText(before), valueText(after), changeText(before, after)];
    const line = add(body, "tr");
    cells.forEach((text, k) => add(line, "td", text, k));
  }
  const same = inputs.length - changes.length;
  if (same) add(cell, "p", `Unchanged: ${same} other input${same > 1 ? "s" : ""}.`);
}

function addRow(body, row, unfolded) {
  const line = add(body, "tr");
  columns.forEach((column, k) => {
    add(line, "td", column.cells[row], k && column.keys).dataset.label = column.title;
  });
  const cell = add(line, "td");
  if (!examples[row]) return;
  const [outcome, cause, changes] = examples[row];
  const details = add(cell, "details");
  add(details, "summary", outcome);
  // The values get a line of their own, as wide as the table.
  let values;
  const show = () => {
    if (details.open && !values) {
      values = Object.assign(document.createElement("tr"), { className: "values" });
      addValues(Object.assign(add(values, "td"), { colSpan: columns.length + 1 }), cause, changes);
      line.after(values);
    }
    if (values) values.hidden = !details.open;
  };
  details.addEventListener("toggle", show);
  details.open = unfolded;
  show();
}

function drawRows(rows) {
  const body = document.createElement("tbody");
  const firstExample = rows.find((row) => examples[row]);
  rows.forEach((row) => addRow(body, row, byId("unfold").checked || row === firstExample));
  byId("rows").tBodies[0].replaceWith(body);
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

// Paper has no pages to turn, so it gets every row that the filters keep.
function drawForPrint() {
  drawRows(view.rows);
  const filters = chosen().map(({ column, select }) => `${column.title}: ${select.value}`);
  if (byId("filter").value.trim()) filters.push(`Search: ${byId("filter").value}`);
  const rows = `${count(view.rows.length)} of ${count(view.ordered.length)} rows`;
  byId("printed").textContent = [rows, ...filters].join(" · ");
}

const chosen = () => choices.filter(({ select }) => select.selectedIndex > 0);

function filter() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const found = (row) => columns.some((c) => String(c.cells[row]).toLowerCase().includes(wanted));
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
byId("unfold").addEventListener("change", draw);
addEventListener("beforeprint", drawForPrint);
addEventListener("afterprint", draw);
addEventListener("pageshow", filter); // after Back, a browser may put the old text in the filter
sort();
