// Takes the docs' picture of the page: node viewer/screenshot.js RESULT PICTURE.png

import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { chunkbench, folder, launch } from "./tests/browser.js";

const [result, path] = process.argv.slice(2);
if (!path) throw new Error("usage: node viewer/screenshot.js RESULT PICTURE.png");
chunkbench("view", resolve(result), "--output", "page.html", "--no-open");
const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1000, height: 800 }, deviceScaleFactor: 1.5 });
await page.goto(pathToFileURL(join(folder, "page.html")).href);
const last = await page.locator("figure").first().boundingBox();
if (!last) throw new Error("the page has no chart");
await page.screenshot({ path, fullPage: true, clip: { x: 0, y: 0, width: 1000, height: last.y + last.height + 4 } });
await browser.close();
