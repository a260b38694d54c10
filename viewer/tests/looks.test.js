import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { folder } from "./browser.js";
import { invent, shapes } from "./invented.js";
import { pageTest, settled } from "./page.js";

const LONG = "s3://a-bucket-with-a-long-name/WWW/and/a/prefix/that/goes/on/and/on/and/on";
const grids = {
  "3 cases": [invent({ chunks: ["1024x1024", "256x1024", "32x3000"] }, 8), ["ranking", "size", "grid"]],
  "200 layouts": [
    invent({ chunks: shapes(50), codec: ["zstd:3", "none", "blosc-lz4:5", "shuffle+gzip:4"], workers: ["1", "2"] }, 14),
    ["ranking", "size", "workers", "grid"],
  ],
  "every axis": [
    invent(
      {
        chunks: ["1024x1024", "256x256"],
        shards: ["4096x3072"],
        read_chunks: ["default", "1000x-1"],
        workload: ["window:1x-1", "window:-1x1", "scanpy_normalize_log1p", "take:0:64", "sum_axis0", "read_all"],
        store: [LONG, "scratch"],
        reader: ["native", "python:readers/one_with_a_long_name.py"],
        workers: ["1", "2"],
        in_flight: ["1", "63", "64"],
      },
      8,
    ),
    ["ranking", "workloads", "read-chunks", "stores", "readers", "size", "workers", "in-flight", "grid"],
  ],
};

/** Runs in the page: the texts that overlap or leave their chart, as the browser lays them out. */
function faults() {
  const found = document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : [];
  for (const svg of document.querySelectorAll("figure svg")) {
    const frame = svg.getBoundingClientRect();
    if (Math.abs(frame.width - svg.width.baseVal.value) > 1) found.push(`${svg.ariaLabel} is scaled`);
    const boxes = [...svg.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
    boxes.forEach(([text, a], place) => {
      if (a.left < frame.left || a.right > frame.right || a.bottom > frame.bottom) found.push(`${text} is cut off`);
      // A line's box is taller than its letters.
      const meets = ([, b]) => a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
      found.push(
        ...boxes
          .slice(place + 1)
          .filter(meets)
          .map(([other]) => `${svg.ariaLabel}: ${text} on ${other}`),
      );
    });
  }
  return found;
}

/** Runs in the page: the lowest contrast of a chart's text with what it is written on, as WCAG defines it. */
function lowestContrast() {
  const luminance = (element) => {
    const channels = getComputedStyle(element)
      .fill.match(/\d+/g)
      .map((value) => value / 255);
    const [r, g, b] = channels.map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const ratios = [...document.querySelectorAll("figure text")].map((text) => {
    const inCell = text.closest(":is([data-chart=workloads], [data-chart=read-chunks]) [data-label]");
    const ratio = luminance(text) / luminance((inCell ?? text.closest("svg")).querySelector("rect"));
    return Math.max(ratio, 1 / ratio);
  });
  return Math.min(...ratios);
}

for (const [name, [run, charts]] of Object.entries(grids)) {
  pageTest(`with ${name}, no label overlaps or is cut off, down to a phone's width`, async (view) => {
    writeFileSync(join(folder, "invented.json"), JSON.stringify(run));
    const page = await view(["invented.json"]);
    assert.deepEqual(await page.$$eval("figure", (all) => all.map((figure) => figure.dataset.chart)), charts);
    for (const [width, metric] of [
      [1280, "time"],
      [700, "throughput"],
      [390, "time"],
      [320, "bytes read"],
    ]) {
      await page.setViewportSize({ width, height: 800 });
      await page.selectOption("#choice-metric", metric);
      await settled(page);
      assert.deepEqual(await page.evaluate(faults), [], `at ${width} pixels`);
    }
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme });
      const contrast = await page.evaluate(lowestContrast);
      assert.ok(contrast >= 4.5, `${contrast} in the ${colorScheme} theme`);
    }
  });
}
