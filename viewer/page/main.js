// The entry of the page that `chunkbench view` writes. The `Viewer`, which is Rust compiled to WebAssembly, holds the
// results and decides all that is shown. This file keeps the user's choices, passes them to the viewer, and puts the
// `Page` that comes back into the DOM. It also adds the files that the user drops or picks.
//
// `chunkbench view` joins these modules into one script by dropping their imports. So each import
// is one line and renames nothing, and no two modules share a top-level name.

/** @import { Actions, Page, State } from "./model.js" */
import { Viewer, initSync } from "../dist/viewer.js";
import { chartFigures, watchPointer } from "./charts.js";
import { choiceButtons, choiceMenu, filterMenu, watchFilters } from "./controls.js";
import { download, find, make, prose } from "./dom.js";
import { openRows, storesCard, tableCard } from "./tables.js";

const RESIZE_DELAY_MS = 100;
// With more lines than this, the further findings are folded away under the answer.
const MAX_BRIEF_LINES = 5;
// The choices that the page's address holds after its `#`, so that a run has a link.
const LINKED_CHOICES = ["view", "run"];

/**
 * The user's choices and filters, and the width to draw charts at.
 * @type {State}
 */
const state = { width: 0, chosen: {}, hidden: {} };
/** @type {Viewer} */
let viewer;
/** The filters that are on the page, as JSON. Their menus are rebuilt only when this changes, to stay open. */
let shownFilters = "";

/**
 * What the controls and the tables call when the user acts.
 * @type {Actions}
 */
const actions = {
  choose(chosen) {
    Object.assign(state.chosen, chosen);
    if (LINKED_CHOICES.some((name) => name in chosen)) history.pushState(null, "", `#${linkedChoices()}`);
    find("#controls").style.paddingTop = "";
    render();
  },
  hide(filter, values) {
    state.hidden[filter] = values;
    // The answer above changes its length, and the open menu must stay under the pointer. So scroll by the difference,
    // and add padding for whatever scrolling cannot make up.
    const top = () => find("#filters").getBoundingClientRect().top;
    const before = top();
    find("#controls").style.paddingTop = "";
    render();
    scrollBy(0, top() - before);
    find("#controls").style.paddingTop = `${Math.max(0, before - top())}px`;
  },
  samples: (run, index) => JSON.parse(viewer.samples(run, index)),
};

/** Returns the linked choices as they are now, as the parameters of an address. */
function linkedChoices() {
  const given = LINKED_CHOICES.filter((name) => name in state.chosen);
  return new URLSearchParams(given.map((name) => [name, state.chosen[name]]));
}

/** Takes the linked choices from the page's address. */
function followLink() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const name of LINKED_CHOICES) {
    const value = parameters.get(name);
    if (value === null) delete state.chosen[name];
    else state.chosen[name] = value;
  }
}

/** Undoes all choices and filters. They were made for other files, and could hide what a new one says. */
function resetControls() {
  state.chosen = {};
  state.hidden = {};
  shownFilters = "";
  openRows.clear();
  if (location.hash) history.replaceState(null, "", "#");
}

/**
 * Shows an error or a text as an alert that the user can close.
 * @param {unknown} problem
 */
function showError(problem) {
  const text = problem instanceof Error ? problem.message : String(problem);
  const close = make("button", { className: "plain", ariaLabel: "Close this message" }, "×");
  const alert = make("div", { className: "alert" }, make("span", { role: "alert" }, ...prose(text)), close);
  close.onclick = () => alert.remove();
  find("#alerts").append(alert);
}

/** Returns the width in pixels that a chart has within its border. */
function chartWidth() {
  return find("#charts").clientWidth - 2;
}

/** Redraws the page from `state`. The focus, and how far each table is scrolled, stay as they were. */
function render() {
  state.width = chartWidth();
  /** @type {Page} */
  const page = JSON.parse(viewer.show(JSON.stringify(state)));
  const focused = document.activeElement?.id;
  const scrolled = [...document.querySelectorAll(".scroll")].map((box) => ({ id: box.id, left: box.scrollLeft }));

  find("#empty").hidden = page.files.length > 0;
  find("#files").replaceChildren(...page.files.map(fileChip));
  find("#views").replaceChildren(...(page.views ? choiceButtons(page.views, actions) : []));
  find("#stores").replaceChildren(...page.stores.map((stores) => storesCard(stores, actions)));
  const isBrief = page.answers.length + page.sentences.length <= MAX_BRIEF_LINES;
  const details = isBrief ? [...page.sentences, page.scope] : [page.scope];
  const paragraphs = details.filter(Boolean).map((text) => make("p", {}, ...prose(text)));
  find("#answer").replaceChildren(...page.answers.map(answerLine), ...paragraphs);
  find("#notices").replaceChildren(...page.notices.map((text) => make("p", { className: "alert" }, ...prose(text))));
  fillFoldout("#findings", "More findings", isBrief ? [] : page.sentences);
  find("#advice").replaceChildren(...page.advice.map(adviceCard));
  fillFoldout("#warnings", "Warnings", page.warnings);
  find("#lists").replaceChildren(...page.lists.map((table) => tableCard(table, actions)));
  find("#choices").replaceChildren(...page.choices.map((choice) => choiceMenu(choice, actions)));
  if (shownFilters !== JSON.stringify(page.filters)) {
    shownFilters = JSON.stringify(page.filters);
    const menus = page.filters.map((filter) => filterMenu(filter, state.hidden[filter.name] ?? [], actions));
    find("#filters").replaceChildren(...menus);
  }
  find("#charts").replaceChildren(...chartFigures(page.charts, actions));
  const onclick = () => download("chunkbench.csv", "text/csv", viewer.csv(JSON.stringify(state)));
  const tables = page.tables.map((table) => tableCard(table, actions, make("button", { onclick }, "Download CSV")));
  find("#tables").replaceChildren(...tables);

  for (const { id, left } of scrolled) document.getElementById(id)?.scrollTo({ left });
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/**
 * Returns the list item for a loaded file, with a button that removes the file.
 * @param {string} name
 * @param {number} index
 */
function fileChip(name, index) {
  const onclick = () => {
    viewer.remove(index);
    resetControls();
    render();
    find("#picker").focus();
  };
  const button = make("button", { className: "plain", ariaLabel: `Remove ${name}`, onclick }, "×");
  return make("li", {}, make("span", { title: name }, name), button);
}

/**
 * Returns a sentence of the answer as a paragraph, with the winning layout in bold.
 * @param {Page["answers"][number]} answer
 */
function answerLine([sentence, winner]) {
  const at = winner ? sentence.indexOf(winner) : -1;
  if (at < 0) return make("p", { className: "lead" }, ...prose(sentence));
  const parts = [sentence.slice(0, at), make("strong", {}, winner), sentence.slice(at + winner.length)];
  return make("p", { className: "lead" }, ...parts);
}

/**
 * Fills a list that the user can unfold, and hides it if it is empty.
 * @param {string} selector
 * @param {string} title
 * @param {string[]} items
 */
function fillFoldout(selector, title, items) {
  find(selector).hidden = items.length === 0;
  find(`${selector} summary`).textContent = `${title} (${items.length})`;
  find(`${selector} ul`).replaceChildren(...items.map((item) => make("li", {}, ...prose(item))));
}

/**
 * Returns a card with the advice of `tune`, and the code for the next step with a button to copy it.
 * @param {Page["advice"][number]} advice
 */
function adviceCard({ title, remarks, code }) {
  // An indented block is laid out in columns, so its spacing is kept.
  const text = remarks.map((block) =>
    block.startsWith(" ") ? make("pre", { className: "scroll" }, block) : make("p", {}, ...prose(block)),
  );
  const listing = make("pre", {}, code);
  const copy = make("button", { ariaLive: "polite" }, "Copy");
  copy.onclick = async () => {
    // A page that is served without TLS has no clipboard, and the selection is then there for Ctrl-C.
    getSelection()?.selectAllChildren(listing);
    copy.textContent = "Selected";
    await navigator.clipboard?.writeText(code).then(
      () => (copy.textContent = "Copied"),
      () => {},
    );
  };
  const step = code ? [make("div", { className: "step" }, listing, copy)] : [];
  return make("section", { className: "card advice" }, make("h2", {}, title), ...text, ...step);
}

/**
 * Loads result files into the viewer, shows an alert for each that fails, and redraws the page.
 * @param {File[]} files
 */
async function addFiles(files) {
  await started;
  find("main").ariaBusy = "true";
  find("#alerts").replaceChildren();
  for (const file of files) {
    try {
      Viewer.check(file.name, file.size);
      viewer.add(file.name, new Uint8Array(await file.arrayBuffer()));
      resetControls();
    } catch (problem) {
      // Our own messages are strings that name the file. The browser's are not, as for a dropped folder.
      showError(typeof problem === "string" ? problem : `${file.name}: it cannot be read (${problem})`);
    }
  }
  render();
  find("main").ariaBusy = "false";
  if (find("#alerts").hasChildNodes()) scrollTo(0, 0);
}

/** From now on, loads the files that the user picks, or drops anywhere on the page. */
function watchFiles() {
  const picker = /** @type {HTMLInputElement} */ (find("#picker"));
  picker.onchange = () => {
    addFiles([...(picker.files ?? [])]).catch(showError);
    // Without this reset, picking the same file again would fire no event.
    picker.value = "";
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") addFiles([...event.dataTransfer.files]).catch(showError);
    });
  }
}

/** Starts the viewer on the results that are embedded in the page, and redraws whenever the window's width changes. */
async function start() {
  // The page holds the WebAssembly module gzipped, in Base64.
  const text = atob(find("#wasm").textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const unpacked = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
  initSync({ module: await WebAssembly.compile(await unpacked.arrayBuffer()) });
  viewer = Viewer.open(new TextEncoder().encode(find("#embedded").textContent ?? ""));
  followLink();
  render();
  find("main").ariaBusy = "false";
  addEventListener("popstate", () => {
    followLink();
    render();
  });

  let resizeTimer = 0;
  addEventListener("resize", () => {
    clearTimeout(resizeTimer);
    resizeTimer = window.setTimeout(() => {
      if (chartWidth() !== state.width) render();
    }, RESIZE_DELAY_MS);
  });
}

watchFiles();
watchFilters();
watchPointer();
addEventListener("error", (event) => showError(event.error ?? event.message));
const started = start();
started.catch((problem) => showError(`the viewer cannot start in this browser: ${problem}`));
