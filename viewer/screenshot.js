// Takes the picture of the viewer's page for the docs, from the top down to the end of the first chart.
// Usage: node viewer/screenshot.js RESULT PICTURE.png

import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { chunkbench, folder, launch } from "./tests/browser.js";

const [result, path] = process.argv.slice(2);
if (!path) throw new Error("usage: node viewer/screenshot.js RESULT PICTURE.png");
chunkbench("view", resolve(result), "--output", "page.html", "--no-open");
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1000, height: 800 }, deviceScaleFactor: 1.5 });
await page.goto(pathToFileURL(join(folder, "page.html")).href);
const firstChart = await page.locator("figure").first().boundingBox();
if (!firstChart) throw new Error("the page has no chart");
await page.screenshot({
  path,
  fullPage: true,
  clip: { x: 0, y: 0, width: 1000, height: firstChart.y + firstChart.height + 4 },
});
await browser.close();
