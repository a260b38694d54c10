// Times the viewer's page in a browser, on a made-up result of 10,000 cases, and prints a Markdown table.
// Usage: node viewer/bench.js [CASES [ROUNDS]]

import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chunkbench, folder, launch } from "./tests/browser.js";
import { invent, shapes } from "./tests/invented.js";

const [cases = 10_000, rounds = 5] = process.argv.slice(2).map(Number);
const REPEATS = 5;
const codec = ["zstd:3", "none", "blosc-lz4:5", "shuffle+gzip:4", "gzip:4"];
const workload = ["sum_axis0", "window:1x-1", "window:-1x1", "take:0:64", "read_all"];
const settings = { store: ["scratch", "s3://bench"], reader: ["native", "zarr-python"], workers: ["1", "2"] };
// Two ways to spread the cases. The first has 200 cases for each chunk shape, and the second has 5.
const grids = {
  "in 48 rankings": { chunks: shapes(Math.ceil(cases / 200)), codec, workload, ...settings },
  "in one ranking": { chunks: shapes(Math.ceil(cases / 5)), codec },
};

/**
 * Runs in the page. Does an action, and returns the milliseconds until a frame with charts has been painted.
 * @param {"drop" | "metric" | "open"} action
 */
async function timeAction(action) {
  const start = action === "open" ? 0 : performance.now();
  if (action === "drop") {
    const dataTransfer = new DataTransfer();
    for (const file of document.querySelector("input")?.files ?? []) dataTransfer.items.add(file);
    dispatchEvent(new DragEvent("drop", { dataTransfer }));
  } else if (action === "metric") {
    const menu = /** @type {HTMLSelectElement} */ (document.querySelector("#choice-metric"));
    menu.value = "requests";
    menu.dispatchEvent(new Event("change"));
  }
  while (!document.querySelector("figure svg")) {
    if (document.querySelector("[role=alert]")) throw new Error(document.body.innerText);
    await new Promise(requestAnimationFrame);
  }
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}

const fileUrl = (/** @type {string} */ name) => pathToFileURL(join(folder, name)).href;
const megabytes = (/** @type {string} */ name) => `${(statSync(join(folder, name)).size / 1e6).toFixed(2)} MB`;
const median = (/** @type {number[]} */ times) => `${Math.round(times.sort((a, b) => a - b)[times.length >> 1])} ms`;

chunkbench("view", "--output", "empty.html", "--no-open");
const browser = await launch();
console.log(`The page without data is ${megabytes("empty.html")}. Medians of ${REPEATS}, each in a new tab.\n`);
console.log("| Cases | JSON | Drop the file | Change the metric | Open a page that holds it |\n|---|--:|--:|--:|--:|");
for (const [name, axes] of Object.entries(grids)) {
  const run = invent(axes, rounds);
  writeFileSync(join(folder, "result.json"), JSON.stringify(run));
  chunkbench("view", "result.json", "--output", "full.html", "--no-open");
  const drop = [];
  const metric = [];
  const open = [];
  for (let repeat = 0; repeat < REPEATS; repeat++) {
    let page = await browser.newPage();
    await page.goto(fileUrl("empty.html"));
    await page.waitForSelector("#empty");
    // The input only holds the file, so that the clock starts with the drop.
    await page.$eval("input", (input) => (input.onchange = null));
    await page.setInputFiles("input", join(folder, "result.json"));
    drop.push(await page.evaluate(timeAction, /** @type {const} */ ("drop")));
    metric.push(await page.evaluate(timeAction, /** @type {const} */ ("metric")));
    await page.close();
    page = await browser.newPage();
    await page.goto(fileUrl("full.html"), { waitUntil: "commit" });
    open.push(await page.evaluate(timeAction, /** @type {const} */ ("open")));
    await page.close();
  }
  const label = `${run.cases.length.toLocaleString("en")} of ${rounds} rounds, ${name}`;
  console.log(`| ${label} | ${megabytes("result.json")} | ${[drop, metric, open].map(median).join(" | ")} |`);
}
await browser.close();
