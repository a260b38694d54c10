// Puts the charts on the page for main.js, and shows their tooltips. The charts come from Rust as finished SVG.

/** @import { Actions, Chart } from "./model.js" */
import { download, find, make } from "./dom.js";

// The tooltip's distances in pixels: from the pointer in each direction, and from the window's edge.
const TOOLTIP_GAP = { right: 14, below: 16, above: 12, edge: 4 };

/**
 * Returns a figure for each chart.
 * @param {Chart[]} charts
 * @param {Actions} actions
 */
export function chartFigures(charts, actions) {
  return charts.map((chart, index) => {
    const earlier = charts.slice(0, index).filter(({ name }) => name === chart.name).length;
    return chartFigure(chart, `chunkbench-${chart.name}${earlier ? `-${earlier + 1}` : ""}.svg`, actions);
  });
}

/**
 * Returns a figure that holds a chart and a button to download it. A click on a point of a history opens its run.
 * @param {Chart} chart
 * @param {string} fileName
 * @param {Actions} actions
 */
function chartFigure({ name, title, svg }, fileName, actions) {
  // This is the only place where the page inserts markup. Rust has escaped all text in it.
  const figure = make("figure", { innerHTML: svg });
  figure.dataset.chart = name;
  // The browser's tooltip for <title> is slow, and never shows on a touch screen, so `watchPointer` shows our own.
  for (const tip of figure.querySelectorAll("title")) {
    tip.parentElement?.setAttribute("data-tip", tip.textContent ?? "");
    tip.remove();
  }
  figure.onclick = ({ target }) => {
    const run = target instanceof Element && target.closest("[data-run]")?.getAttribute("data-run");
    if (!run) return;
    actions.choose({ view: "results", run });
    find("#tip").hidden = true;
    scrollTo(0, 0);
  };
  const onclick = () => download(fileName, "image/svg+xml", svg);
  figure.append(make("button", { ariaLabel: `Download SVG: ${title}`, onclick }, "SVG"));
  return figure;
}

/** From now on, shows a tooltip with the values of the chart's mark under the pointer. */
export function watchPointer() {
  const tip = find("#tip");
  /** @param {PointerEvent} event */
  const moveTip = ({ target, clientX: x, clientY: y }) => {
    const text = target instanceof Element ? target.closest("[data-tip]")?.getAttribute("data-tip") : null;
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = text;
    const { right, below, above, edge } = TOOLTIP_GAP;
    const fitsBelow = y + below + tip.offsetHeight < innerHeight;
    const maxLeft = document.documentElement.clientWidth - tip.offsetWidth - edge;
    tip.style.left = `${Math.max(edge, Math.min(x + right, maxLeft))}px`;
    tip.style.top = `${fitsBelow ? y + below : Math.max(edge, y - above - tip.offsetHeight)}px`;
  };
  const hideTip = () => (tip.hidden = true);
  addEventListener("pointermove", moveTip);
  addEventListener("pointerdown", moveTip);
  addEventListener("wheel", hideTip, { passive: true });
  addEventListener("pointercancel", hideTip);
}
