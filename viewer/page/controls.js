// Builds the page's controls for main.js and tables.js. A choice picks one of several options, such as the metric.
// A filter hides the cases that have certain values, such as a codec.

/** @import { Actions, Choice, Filter } from "./model.js" */
import { make } from "./dom.js";

/**
 * Returns a choice as a labelled drop-down menu.
 * @param {Choice} choice
 * @param {Actions} actions
 */
export function choiceMenu({ name, label, options, selected }, actions) {
  const menu = make("select", { id: `choice-${name}`, onchange: () => actions.choose({ [name]: menu.value }) });
  options.forEach(([value, text], index) => menu.add(new Option(text, value, false, index === selected)));
  if (name === "workload") menu.dataset.tip = menu.value;
  return make("label", { className: "choice" }, make("span", {}, label), menu);
}

/**
 * Returns a choice as one button for each option. The selected option's button is pressed.
 * @param {Choice} choice
 * @param {Actions} actions
 */
export function choiceButtons({ name, options, selected }, actions) {
  return options.map(([value, text], index) => {
    const onclick = () => actions.choose({ [name]: value });
    return make("button", { id: `${name}-${value}`, ariaPressed: String(index === selected), onclick }, text);
  });
}

/**
 * Returns a filter as a menu of checkboxes. It updates itself, so that it stays open while the page is redrawn.
 * @param {Filter} filter
 * @param {string[]} hiddenAtFirst
 * @param {Actions} actions
 */
export function filterMenu({ name, values: checkboxes }, hiddenAtFirst, actions) {
  const values = checkboxes.map(([value]) => value);
  const hidden = new Set(hiddenAtFirst);
  const summary = make("summary");
  const list = make("fieldset", { ariaLabel: name });
  const menu = make("details", { id: `filter-${name}` }, summary, list);
  const updateSummary = () => {
    const shown = values.filter((value) => !hidden.has(value)).length;
    summary.textContent = shown < values.length ? `${name}: ${shown} of ${values.length}` : name;
    menu.classList.toggle("active", shown < values.length);
  };
  /** @type {(changed: string[], isShown: boolean) => void} */
  const setShown = (changed, isShown) => {
    for (const value of changed) {
      if (isShown) hidden.delete(value);
      else hidden.add(value);
    }
    for (const box of list.querySelectorAll("input")) box.checked = !hidden.has(box.value);
    updateSummary();
    actions.hide(name, [...hidden]);
  };
  // A filter may have thousands of values, so their checkboxes are made only when the menu first opens.
  menu.ontoggle = () => {
    if (!list.hasChildNodes()) {
      list.append(make("button", { onclick: () => setShown(values, true) }, "All"));
      list.append(make("button", { onclick: () => setShown(values, false) }, "None"));
      for (const [value, text] of checkboxes) {
        const box = make("input", { type: "checkbox", value, checked: !hidden.has(value) });
        box.onchange = () => setShown([value], box.checked);
        list.append(make("label", { title: value }, box, text));
      }
    }
    const overflowsRight = summary.offsetLeft + list.offsetWidth > (menu.parentElement?.offsetWidth ?? 0);
    list.classList.toggle("flipped", overflowsRight);
  };
  updateSummary();
  return menu;
}

/** From now on, closes a filter's menu on Escape, and on a click outside it. */
export function watchFilters() {
  const openMenus = () => /** @type {NodeListOf<HTMLDetailsElement>} */ (document.querySelectorAll("#filters [open]"));
  addEventListener("click", (event) => {
    for (const menu of openMenus()) menu.open = event.composedPath().includes(menu);
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    for (const menu of openMenus()) {
      menu.open = false;
      menu.querySelector("summary")?.focus();
    }
  });
}
