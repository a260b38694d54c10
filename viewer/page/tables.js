// Builds the page's tables for main.js. Rust has already sorted the rows, cut them into pages and formatted each cell.

/** @import { Actions, Page, Row, Table } from "./model.js" */
import { choiceMenu } from "./controls.js";
import { find, make, prose } from "./dom.js";

// A cell with more characters than this on its first line gets the style for long texts.
const LONG_CELL_LENGTH = 48;

/**
 * The rows that show their samples, by their run and case. They stay open when a table is drawn anew.
 * @type {Set<string>}
 */
export const openRows = new Set();

/**
 * Returns a card that holds a table under its title, its menu of pages, and any further buttons.
 * @param {Table} table
 * @param {Actions} actions
 * @param {Node[]} buttons
 */
export function tableCard(table, actions, ...buttons) {
  const pages = table.pages ? [choiceMenu(table.pages, actions)] : [];
  const heading = make("div", { className: "heading" }, make("h2", {}, table.title), ...pages, ...buttons);
  const body = make(
    "div",
    { className: "scroll", id: `scroll-${table.name}`, tabIndex: 0 },
    tableElement(table, actions),
  );
  return make("section", { className: "card" }, heading, make("p", { className: "note" }, table.note), body);
}

/**
 * Returns the card that compares stores: its table, then its sentence and its note.
 * @param {Page["stores"][number]} stores
 * @param {Actions} actions
 */
export function storesCard({ table, sentence }, actions) {
  const element = tableElement(table, actions);
  const below = [make("p", {}, sentence), make("p", { className: "note" }, table.note)];
  return make("section", { className: "card" }, make("h2", {}, table.title), element, ...below);
}

/**
 * Returns the <table> itself. The header of a column that can be sorted is a button.
 * @param {Table} table
 * @param {Actions} actions
 */
function tableElement(table, actions) {
  const headers = table.columns.map(({ name, tip, numeric, sort, sorted }) => {
    const onclick = () => actions.choose({ sort: sort ?? "", page: "0" });
    const content = sort ? make("button", { id: `sort-${name}`, className: "plain", onclick }, name) : name;
    const header = make("th", { scope: "col", className: numeric ? "numeric" : "", ariaSort: sorted }, content);
    if (tip) header.dataset.tip = `${name}\n${tip}`;
    return header;
  });
  const body = make("tbody");
  for (const row of table.rows) appendRow(body, table, row, actions);
  const element = make("table", {}, make("thead", {}, make("tr", {}, ...headers)), body);
  element.dataset.table = table.name;
  return element;
}

/**
 * Returns the row that shows a case's facts and samples, across this many columns.
 * @param {NonNullable<Row["opens"]>} opens
 * @param {number} colSpan
 * @param {Actions} actions
 */
function samplesRow(opens, colSpan, actions) {
  const { facts, table } = actions.samples(...opens);
  const items = facts.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, ...prose(text))]);
  const cell = make("td", { colSpan }, make("dl", {}, ...items), tableElement(table, actions));
  return make("tr", { className: "opened" }, cell);
}

/**
 * Adds one row to a table's body. A click on a row that has `leads` makes those choices, and so goes to another view. A
 * click on a row that has `opens` shows or hides its case's samples below it.
 * @param {HTMLElement} body
 * @param {Table} table
 * @param {Row} row
 * @param {Actions} actions
 */
function appendRow(body, table, { cells, tips, opens, leads }, actions) {
  const tr = make("tr");
  body.append(tr);
  cells.forEach((text, column) => {
    const [first, ...rest] = text.split("\n");
    let className = "";
    if (table.columns[column].numeric) className = "numeric";
    else if (first.length > LONG_CELL_LENGTH) className = "long";
    const details = rest.map((more) => make("small", {}, ...prose(more)));
    const cell = make("td", { className }, ...(text ? [make("span", {}, first, ...details)] : []));
    // On a phone a short table's row becomes a list, in which a cell shows the heading of its column.
    cell.dataset.heading = table.columns[column].name;
    if (tips[column]) cell.dataset.tip = tips[column];
    tr.append(cell);
  });
  if (!opens && !leads) return;

  // The first cell's content becomes a button, so that the keyboard can reach the row too.
  const content = tr.cells[0].firstChild?.childNodes ?? [];
  const button = make("button", { className: "plain", ariaExpanded: opens && "false" }, ...content);
  tr.cells[0].replaceChildren(button);
  tr.className = "action";
  const key = String(opens);
  const showSamples = () => {
    if (opens) tr.after(samplesRow(opens, cells.length, actions));
    button.ariaExpanded = "true";
  };
  if (openRows.has(key)) showSamples();
  tr.onclick = () => {
    if (leads) {
      actions.choose(leads);
      find("#controls").scrollIntoView();
      find("#controls").querySelector("select")?.focus({ preventScroll: true });
    } else if (openRows.delete(key)) {
      tr.nextElementSibling?.remove();
      button.ariaExpanded = "false";
    } else {
      openRows.add(key);
      showSamples();
    }
  };
}
