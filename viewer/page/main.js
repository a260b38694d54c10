// `chunkbench view` joins these modules into one script by dropping their imports. So each import
// is one line and renames nothing, and no two modules share a top-level name.

/** @import { Actions, Page, State } from "./model.js" */
import { Viewer, initSync } from "../dist/viewer.js";
import { chartFigure, watchPointer } from "./charts.js";
import { choiceButtons, choiceMenu, filterMenu, watchFilters } from "./controls.js";
import { download, find, make } from "./dom.js";
import { tableCard } from "./tables.js";

/** @type {State} */
const state = { width: 0, chosen: {}, hidden: {} };
/** @type {Viewer} */
let viewer;
/** The filters that are on the page, as JSON. */
let shownFilters = "";

/** @type {Actions} */
const actions = {
  choose(chosen) {
    Object.assign(state.chosen, chosen);
    find("#controls").style.paddingTop = "";
    render();
  },
  hide(filter, values) {
    state.hidden[filter] = values;
    // The answer above changes its length, and the open menu must stay under the pointer.
    const top = () => find("#filters").getBoundingClientRect().top;
    const before = top();
    find("#controls").style.paddingTop = "";
    render();
    scrollBy(0, top() - before);
    find("#controls").style.paddingTop = `${Math.max(0, before - top())}px`;
  },
  samples: (run, index) => JSON.parse(viewer.samples(run, index)),
};

/** @param {unknown} problem */
function complain(problem) {
  const text = problem instanceof Error ? problem.message : String(problem);
  const close = make("button", { className: "plain", ariaLabel: "Close this message" }, "×");
  const alert = make("div", { className: "alert" }, make("span", { role: "alert" }, text), close);
  close.onclick = () => alert.remove();
  find("#alerts").append(alert);
}

function chartWidth() {
  return find("#charts").clientWidth - 2;
}

function render() {
  state.width = chartWidth();
  /** @type {Page} */
  const page = JSON.parse(viewer.show(JSON.stringify(state)));
  const focused = document.activeElement?.id;
  const scrolled = [...document.querySelectorAll(".scroll")].map((box) => ({ id: box.id, left: box.scrollLeft }));

  find("#empty").hidden = page.files.length > 0;
  find("#files").replaceChildren(...page.files.map(fileChip));
  find("#views").replaceChildren(...(page.views ? choiceButtons(page.views, actions) : []));
  const brief = page.answers.length + page.sentences.length <= 3;
  const more = [...(brief ? page.sentences : []), page.scope].filter(Boolean).map((text) => make("p", {}, text));
  find("#answer").replaceChildren(...page.answers.map(answerLine), ...more);
  find("#notices").replaceChildren(...page.notices.map((text) => make("p", { className: "alert" }, text)));
  fold("#findings", "More findings", brief ? [] : page.sentences);
  find("#advice").replaceChildren(...page.advice.map(adviceCard));
  fold("#warnings", "Warnings", page.warnings);
  find("#lists").replaceChildren(...page.lists.map((table) => tableCard(table, actions)));
  find("#choices").replaceChildren(...page.choices.map((choice) => choiceMenu(choice, actions)));
  if (shownFilters !== JSON.stringify(page.filters)) {
    shownFilters = JSON.stringify(page.filters);
    const menus = page.filters.map((filter) => filterMenu(filter, state.hidden[filter.name] ?? [], actions));
    find("#filters").replaceChildren(...menus);
  }
  find("#charts").replaceChildren(...page.charts.map(chartFigure));
  const onclick = () => download("chunkbench.csv", "text/csv", viewer.csv(JSON.stringify(state)));
  const tables = page.tables.map((table) => tableCard(table, actions, make("button", { onclick }, "Download CSV")));
  find("#tables").replaceChildren(...tables);

  for (const { id, left } of scrolled) document.getElementById(id)?.scrollTo({ left });
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/**
 * @param {string} name
 * @param {number} place
 */
function fileChip(name, place) {
  const onclick = () => {
    viewer.remove(place);
    render();
    find("#picker").focus();
  };
  const button = make("button", { className: "plain", ariaLabel: `Remove ${name}`, onclick }, "×");
  return make("li", {}, make("span", { title: name }, name), button);
}

/** @param {Page["answers"][number]} answer */
function answerLine([sentence, winner]) {
  const at = winner ? sentence.indexOf(winner) : -1;
  if (at < 0) return make("p", { className: "lead" }, sentence);
  const parts = [sentence.slice(0, at), make("strong", {}, winner), sentence.slice(at + winner.length)];
  return make("p", { className: "lead" }, ...parts);
}

/**
 * Fills a list that the user can unfold.
 * @param {string} selector
 * @param {string} title
 * @param {string[]} items
 */
function fold(selector, title, items) {
  find(selector).hidden = items.length === 0;
  find(`${selector} summary`).textContent = `${title} (${items.length})`;
  find(`${selector} ul`).replaceChildren(...items.map((item) => make("li", {}, item)));
}

/** @param {Page["advice"][number]} advice */
function adviceCard({ title, blocks, code }) {
  const text = blocks.map((block) =>
    block.startsWith(" ") ? make("pre", { className: "scroll" }, block) : make("p", {}, block),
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

/** @param {File[]} files */
async function addFiles(files) {
  await started;
  find("main").ariaBusy = "true";
  find("#alerts").replaceChildren();
  for (const file of files) {
    try {
      Viewer.check(file.name, file.size);
      viewer.add(file.name, new Uint8Array(await file.arrayBuffer()));
    } catch (problem) {
      // Our own messages are strings that name the file. The browser's are not, as for a dropped folder.
      complain(typeof problem === "string" ? problem : `${file.name}: it cannot be read (${problem})`);
    }
  }
  render();
  find("main").ariaBusy = "false";
  if (find("#alerts").hasChildNodes()) scrollTo(0, 0);
}

function watchFiles() {
  const picker = /** @type {HTMLInputElement} */ (find("#picker"));
  picker.onchange = () => {
    addFiles([...(picker.files ?? [])]).catch(complain);
    // Or else choosing the same file again would be no change.
    picker.value = "";
  };
  for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    addEventListener(type, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") addFiles([...event.dataTransfer.files]).catch(complain);
    });
  }
}

async function start() {
  const text = atob(find("#wasm").textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const unpacked = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip")));
  initSync({ module: await WebAssembly.compile(await unpacked.arrayBuffer()) });
  viewer = Viewer.open(new TextEncoder().encode(find("#embedded").textContent ?? ""));
  render();
  find("main").ariaBusy = "false";

  let pending = 0;
  addEventListener("resize", () => {
    clearTimeout(pending);
    pending = window.setTimeout(() => chartWidth() !== state.width && render(), 100);
  });
}

watchFiles();
watchFilters();
watchPointer();
addEventListener("error", (event) => complain(event.error ?? event.message));
const started = start();
started.catch((problem) => complain(`the viewer cannot start in this browser: ${problem}`));
