// Builds the page's tables for main.js. Rust has already sorted the rows, cut them into pages and formatted each cell.

/** @import { Actions, Page, Row, Table } from "./model.js" */
import { choiceMenu } from "./controls.js";
import { find, make } from "./dom.js";

// A cell with more characters than this on its first line gets the style for long texts.
const LONG_CELL_LENGTH = 48;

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
  // On a phone each row becomes a list, in which a cell shows the heading of its column.
  for (const cell of element.querySelectorAll("td")) cell.dataset.heading = table.columns[cell.cellIndex].name;
  const below = [make("p", {}, sentence), make("p", { className: "note" }, table.note)];
  return make("section", { className: "card" }, make("h2", {}, table.title), element, ...below);
}

/**
 * Returns the <table> itself. The header of a column that can be sorted is a button.
 * @param {Table} table
 * @param {Actions} actions
 */
function tableElement(table, actions) {
  const headers = table.columns.map(({ name, numeric, sort, sorted }) => {
    const onclick = () => actions.choose({ sort: sort ?? "", page: "0" });
    const content = sort ? make("button", { id: `sort-${name}`, className: "plain", onclick }, name) : name;
    return make("th", { scope: "col", className: numeric ? "numeric" : "", ariaSort: sorted }, content);
  });
  const body = make("tbody");
  table.rows.forEach((row) => body.append(tableRow(table, row, actions)));
  const element = make("table", {}, make("thead", {}, make("tr", {}, ...headers)), body);
  element.dataset.table = table.name;
  return element;
}

/**
 * Returns one row. A click on a row that has `leads` makes those choices, and so goes to another view. A click on a row
 * that has `opens` shows or hides its case's samples below it.
 * @param {Table} table
 * @param {Row} row
 * @param {Actions} actions
 */
function tableRow(table, { cells, opens, leads }, actions) {
  const tr = make("tr");
  cells.forEach((text, column) => {
    const [first, ...rest] = text.split("\n");
    let className = "";
    if (table.columns[column].numeric) className = "numeric";
    else if (first.length > LONG_CELL_LENGTH) className = "long";
    tr.append(make("td", { className }, first, ...rest.map((more) => make("small", {}, more))));
  });
  if (!opens && !leads) return tr;

  // The first cell's content becomes a button, so that the keyboard can reach the row too.
  const button = make("button", { className: "plain", ariaExpanded: opens && "false" }, ...tr.cells[0].childNodes);
  tr.cells[0].append(button);
  tr.className = "action";
  tr.onclick = () => {
    if (leads) {
      actions.choose(leads);
      find("#controls").scrollIntoView();
      find("#controls").querySelector("select")?.focus({ preventScroll: true });
    } else if (button.ariaExpanded === "true") {
      tr.nextElementSibling?.remove();
      button.ariaExpanded = "false";
    } else if (opens) {
      const { facts, table: samples } = actions.samples(...opens);
      const list = make("dl", {}, ...facts.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));
      const cell = make("td", { colSpan: cells.length }, list, tableElement(samples, actions));
      tr.after(make("tr", { className: "opened" }, cell));
      button.ariaExpanded = "true";
    }
  };
  return tr;
}
