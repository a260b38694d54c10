/** @import { Actions, Choice, Filter } from "./model.js" */
import { make } from "./dom.js";

/**
 * @param {Choice} choice
 * @param {Actions} actions
 */
export function choiceMenu({ name, label, options, selected }, actions) {
  const menu = make("select", { id: `choice-${name}`, onchange: () => actions.choose({ [name]: menu.value }) });
  options.forEach(([value, text], place) => menu.add(new Option(text, value, false, place === selected)));
  return make("label", { className: "choice" }, make("span", {}, label), menu);
}

/**
 * @param {Choice} choice
 * @param {Actions} actions
 */
export function choiceButtons({ name, options, selected }, actions) {
  return options.map(([value, text], place) => {
    const onclick = () => actions.choose({ [name]: value });
    return make("button", { id: `${name}-${value}`, ariaPressed: String(place === selected), onclick }, text);
  });
}

/**
 * A menu of checkboxes. It keeps itself up to date, so that it stays open while the page is redrawn.
 * @param {Filter} filter
 * @param {string[]} hiddenAtFirst
 * @param {Actions} actions
 */
export function filterMenu({ name, values }, hiddenAtFirst, actions) {
  const hidden = new Set(hiddenAtFirst);
  const [summary, list] = [make("summary"), make("fieldset", { ariaLabel: name })];
  const menu = make("details", { id: `filter-${name}` }, summary, list);
  const describe = () => {
    const shown = values.filter((value) => !hidden.has(value)).length;
    summary.textContent = shown < values.length ? `${name}: ${shown} of ${values.length}` : name;
    menu.classList.toggle("active", shown < values.length);
  };
  /** @type {(some: string[], shown: boolean) => void} */
  const set = (some, shown) => {
    some.forEach((value) => (shown ? hidden.delete(value) : hidden.add(value)));
    list.querySelectorAll("input").forEach((box) => (box.checked = !hidden.has(box.value)));
    describe();
    actions.hide(name, [...hidden]);
  };
  // An axis may have thousands of values, so their boxes wait until they are wanted.
  menu.ontoggle = () => {
    if (!list.hasChildNodes()) {
      list.append(make("button", { onclick: () => set(values, true) }, "All"));
      list.append(make("button", { onclick: () => set(values, false) }, "None"));
      for (const value of values) {
        const box = make("input", { type: "checkbox", value, checked: !hidden.has(value) });
        box.onchange = () => set([value], box.checked);
        list.append(make("label", {}, box, value));
      }
    }
    list.classList.toggle("flipped", summary.offsetLeft + list.offsetWidth > (menu.parentElement?.offsetWidth ?? 0));
  };
  describe();
  return menu;
}

/** Closes a filter's menu on Escape, and on a click outside it. */
export function watchFilters() {
  const opened = () => /** @type {NodeListOf<HTMLDetailsElement>} */ (document.querySelectorAll("#filters [open]"));
  addEventListener("click", (event) => opened().forEach((menu) => (menu.open = event.composedPath().includes(menu))));
  addEventListener("keydown", (event) => {
    for (const menu of event.key === "Escape" ? opened() : []) {
      menu.open = false;
      menu.querySelector("summary")?.focus();
    }
  });
}
