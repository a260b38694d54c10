/** @import { Chart } from "./model.js" */
import { download, find, make } from "./dom.js";

/** @param {Chart} chart */
export function chartFigure({ name, title, svg }) {
  // The one place where markup goes in. Rust has escaped all text in it.
  const figure = make("figure", { innerHTML: svg });
  figure.dataset.chart = name;
  // The browser's own tooltip is slow, and never comes on a touch screen.
  for (const tip of figure.querySelectorAll("title")) {
    tip.parentElement?.setAttribute("data-tip", tip.textContent ?? "");
    tip.remove();
  }
  const onclick = () => download(`chunkbench-${name}.svg`, "image/svg+xml", svg);
  figure.append(make("button", { ariaLabel: `Download SVG: ${title}`, onclick }, "SVG"));
  return figure;
}

/** Shows the values of the mark under the pointer. */
export function watchPointer() {
  const tip = find("#tip");
  /** @param {PointerEvent} event */
  const follow = ({ target, clientX: x, clientY: y }) => {
    const text = target instanceof Element ? target.closest("[data-tip]")?.getAttribute("data-tip") : null;
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = text;
    const below = y + 16 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(4, Math.min(x + 14, document.documentElement.clientWidth - tip.offsetWidth - 4))}px`;
    tip.style.top = `${below ? y + 16 : Math.max(4, y - 12 - tip.offsetHeight)}px`;
  };
  addEventListener("pointermove", follow);
  addEventListener("pointerdown", follow);
  addEventListener("wheel", () => (tip.hidden = true), { passive: true });
  addEventListener("pointercancel", () => (tip.hidden = true));
}
