// Opens pages as a user does, and fails any test whose page asks the network or logs an error.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chunkbench, folder, launch } from "./browser.js";

const browser = await launch();
after(() => browser.close());

export const read = (name) => readFileSync(join(folder, name), "utf8");
export const settled = (page) => page.waitForSelector("main[aria-busy=false]");

/** A test that is given `view`, which runs `chunkbench view` on some results and opens the page. */
export function pageTest(name, body) {
  test(name, async (context) => {
    const [pages, problems] = [[], []];
    const view = async (results = [], options = {}) => {
      const url = pathToFileURL(join(folder, chunkbench("view", ...results, "--no-open").trim())).href;
      const page = await browser.newPage(options);
      pages.push(page);
      const isOurs = (address) => address.split("#")[0] === url || address.startsWith("data:");
      page.on("request", (request) => isOurs(request.url()) || problems.push(`request for ${request.url()}`));
      page.on("console", (message) => problems.push(`console: ${message.text()}`));
      page.on("pageerror", (error) => problems.push(`error: ${error}`));
      page.on("dialog", (dialog) => problems.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
      await page.goto(url);
      await settled(page);
      return page;
    };
    try {
      await body(view, context);
    } finally {
      await Promise.all(pages.map((page) => page.close()));
    }
    assert.deepEqual(problems, []);
  });
}

/** Drops files on the page. `files` maps each name to its content. */
export async function drop(page, files) {
  const encoded = Object.entries(files).map(([name, content]) => [name, Buffer.from(content).toString("base64")]);
  const dataTransfer = await page.evaluateHandle((files) => {
    const transfer = new DataTransfer();
    for (const [name, text] of files) {
      transfer.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], name));
    }
    return transfer;
  }, encoded);
  await page.dispatchEvent("main", "dragover", { dataTransfer });
  await page.dispatchEvent("main", "drop", { dataTransfer });
  await settled(page);
}

/** What a chart draws: each mark's label, value, visible texts, hover text and bar width. */
export function marks(page, chart) {
  return page.$$eval(`[data-chart="${chart}"] [data-label]`, (groups) =>
    groups.map((group) => ({
      label: group.dataset.label,
      value: Number(group.dataset.value),
      texts: [...group.querySelectorAll("text")].map((text) => text.textContent.trim()),
      tip: group.dataset.tip,
      bar: Number(group.querySelector("rect[opacity='1']")?.getAttribute("width")),
    })),
  );
}

export const texts = (page, selector) => page.locator(selector).allTextContents();

/** A table's rows, as objects by column name. */
export function rows(page, table) {
  return page.$eval(`[data-table="${table}"]`, ({ tHead, tBodies }) => {
    const names = [...tHead.rows[0].cells].map((cell) => cell.textContent);
    const object = (row) => Object.fromEntries([...row.cells].map((cell, at) => [names[at], cell.innerText.trim()]));
    return [...tBodies[0].rows].map(object);
  });
}

/** The text that a click on a button downloads. */
export async function downloaded(page, selector) {
  // A stock Firefox saves nothing while Playwright drives it, so the text is taken as the page hands it over.
  if (process.env.TEST_BROWSER === "firefox") {
    await page.evaluate(() => {
      const create = URL.createObjectURL;
      URL.createObjectURL = (blob) => create((globalThis.handedOver = blob));
    });
    await page.click(selector);
    return page.evaluate(() => globalThis.handedOver.text());
  }
  const [download] = await Promise.all([page.waitForEvent("download"), page.click(selector)]);
  return readFileSync(await download.path(), "utf8");
}

/** The rows of a CSV with no line break in a cell, as lists of cells. */
export function cells(csv) {
  const split = (line) => line.split(/,(?=(?:[^"]*"[^"]*")*[^"]*$)/);
  return csv.trim().split(/\r?\n/).map(split);
}

/** The same as objects by column name. */
export function records(csv) {
  const [names, ...lines] = cells(csv);
  return lines.map((line) => Object.fromEntries(line.map((cell, at) => [names[at], cell])));
}

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}

export function assertClose(actual, expected, tolerance = 1e-9) {
  assert.ok(Math.abs(actual - expected) <= tolerance * Math.abs(expected), `${actual} is not ${expected}`);
}
