/** @import { Actions, Row, Table } from "./model.js" */
import { choiceMenu } from "./controls.js";
import { find, make } from "./dom.js";

/**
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
 * @param {Table} table
 * @param {Actions} actions
 */
function tableElement(table, actions) {
  const heads = table.columns.map(({ name, numeric, sort, sorted }) => {
    const onclick = () => actions.choose({ sort: sort ?? "", page: "0" });
    const content = sort ? make("button", { id: `sort-${name}`, className: "plain", onclick }, name) : name;
    return make("th", { scope: "col", className: numeric ? "numeric" : "", ariaSort: sorted }, content);
  });
  const body = make("tbody");
  table.rows.forEach((row) => body.append(tableRow(table, row, actions)));
  const element = make("table", {}, make("thead", {}, make("tr", {}, ...heads)), body);
  element.dataset.table = table.name;
  return element;
}

/**
 * @param {Table} table
 * @param {Row} row
 * @param {Actions} actions
 */
function tableRow(table, { cells, opens, leads }, actions) {
  const line = make("tr");
  cells.forEach((text, place) => {
    const [first, ...rest] = text.split("\n");
    const className = table.columns[place].numeric ? "numeric" : first.length > 48 ? "long" : "";
    line.append(make("td", { className }, first, ...rest.map((more) => make("small", {}, more))));
  });
  if (!opens && !leads) return line;

  const button = make("button", { className: "plain", ariaExpanded: opens && "false" }, ...line.cells[0].childNodes);
  line.cells[0].append(button);
  line.className = "action";
  line.onclick = () => {
    if (leads) {
      actions.choose(leads);
      find("#controls").scrollIntoView();
      find("#controls").querySelector("select")?.focus({ preventScroll: true });
    } else if (button.ariaExpanded === "true") {
      line.nextElementSibling?.remove();
      button.ariaExpanded = "false";
    } else if (opens) {
      const { facts, table: samples } = actions.samples(...opens);
      const list = make("dl", {}, ...facts.flatMap(([name, text]) => [make("dt", {}, name), make("dd", {}, text)]));
      const cell = make("td", { colSpan: cells.length }, list, tableElement(samples, actions));
      line.after(make("tr", { className: "opened" }, cell));
      button.ariaExpanded = "true";
    }
  };
  return line;
}
