import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { chunkbench, folder, root } from "./browser.js";
import { assertClose, cells, downloaded, drop, marks, median, pageTest, read, records, rows, texts } from "./page.js";

const measure = (output, flags) => chunkbench("run", ...flags.split(" "), "--output", output);
const TINY = "--shape 256x128 --format zarr3 --store memory --workers 1";
measure(
  "grid.json",
  `${TINY} --chunks 16x128 64x64 256x32 --codec none zstd:3 --workloads read_all window:1x-1:8 --repeats 8`,
);
measure("link.json", `${TINY} --chunks 64x64 256x32 --network none lan --workloads read_all --repeats 2 --label link`);
const grid = read("grid.json");
const samples = records(chunkbench("report", "grid.json", "--format", "csv"));

const layout = (row) => `zarr3 ${row.on_disk_chunks}${row.codec === "none" ? "" : ` ${row.codec}`}`;
const column = (label, workload, name) =>
  samples.filter((row) => layout(row) === label && row.workload === workload).map((row) => Number(row[name]));
const squeezed = (text) => text.replace(/\s+/g, " ");
const labels = async (page) => (await marks(page, "ranking")).map((mark) => mark.label);

/** The rows of one ranking in the output of `report`. */
function reported(workload, ...flags) {
  const blocks = chunkbench("report", "grid.json", ...flags).split("\n\n");
  return blocks
    .find((block) => block.startsWith(`${workload} on`))
    .split("\n")
    .map(squeezed)
    .filter((line) => line.includes(" zarr3 "));
}

async function assertRanksAsReport(page, workload, ...flags) {
  const [drawn, lines] = [await marks(page, "ranking"), reported(workload, ...flags)];
  assert.equal(drawn.length, 6);
  drawn.forEach(({ texts: [tier, label, time, speed] }, place) => {
    assert.ok(lines[place].startsWith(` ${tier} ${label} ${time} `), `${lines[place]} against ${drawn[place].texts}`);
    assert.ok(lines[place].includes(speed), `${lines[place]} lacks ${speed}`);
  });
}

pageTest("a dropped result gives the answer and the rankings of `report`, in any browser", async (view) => {
  const page = await view();
  assert.ok(await page.isVisible("#empty"));
  await drop(page, { "grid.json": grid });
  assert.ok(!(await page.isVisible("#empty")));
  const [answer] = await texts(page, "#answer p");
  assert.match(answer, /^Over 2 workloads on memory/);
  assert.ok(squeezed(chunkbench("report", "grid.json")).includes(squeezed(answer)), answer);
  await assertRanksAsReport(page, "overall");
  await page.selectOption("#choice-workload", "read_all");
  await assertRanksAsReport(page, "read_all");
  await page.selectOption("#choice-baseline", "chunks=256x32");
  await assertRanksAsReport(page, "read_all", "--base", "chunks=256x32");
});

pageTest("charts draw the medians of the raw samples, for each metric", async (view) => {
  const page = await view(["grid.json"]);
  await page.selectOption("#choice-workload", "read_all");
  const expected = {
    time: (label) => median(column(label, "read_all", "elapsed_s")),
    throughput: (label) => (256 * 128 * 4) / expected.time(label),
    requests: (label) => ({ "16x128": 16, "64x64": 8, "256x32": 4 })[label.split(" ")[1]],
    "bytes read": (label) => median(column(label, "read_all", "bytes_read")),
    "peak memory": (label) => median(column(label, "read_all", "peak_rss_mb")) * 2 ** 20,
  };
  for (const [metric, valueOf] of Object.entries(expected)) {
    await page.selectOption("#choice-metric", metric);
    const drawn = await marks(page, "ranking");
    const heat = (await marks(page, "workloads")).filter((mark) => mark.tip.includes("\nread_all"));
    assert.deepEqual([drawn.length, heat.length], [6, 6]);
    [...drawn, ...heat, ...(await marks(page, "size"))].forEach((mark) => assertClose(mark.value, valueOf(mark.label)));
  }
  await page.selectOption("#choice-metric", "requests");
  const bars = await marks(page, "ranking");
  bars.forEach((mark) => assertClose(mark.bar / bars[5].bar, mark.value / 16, 0.02));
});

pageTest("the grid shows how much more than a row each layout reads", async (view) => {
  const drawn = await marks(await view(["grid.json"]), "grid");
  assert.equal(drawn.length, 2);
  drawn.forEach(({ label, value }) => assert.equal(value, Number(/ (\d+)x/.exec(label)[1])));
});

pageTest("filters narrow the answer, the charts, the table and the CSV, in any browser", async (view) => {
  const page = await view(["grid.json"]);
  assert.deepEqual(await texts(page, "#filters summary"), ["chunks", "codec", "workload"]);
  await page.click("#filter-codec summary");
  await page.uncheck("#filter-codec [value=none]");
  assert.deepEqual(
    (await labels(page)).sort(),
    ["16x128", "256x32", "64x64"].map((name) => `zarr3 ${name} zstd:3`),
  );
  assert.match(await page.textContent("#answer"), /leave 6 of 12 cases/);
  assert.equal((await rows(page, "cases")).length, 6);
  await page.uncheck("#filter-codec [value='zstd:3']");
  assert.deepEqual(await texts(page, "#answer p"), ["No case passes the filters."]);
  await page.check("#filter-codec [value=none]");
  await page.keyboard.press("Escape");
  const csv = records(await downloaded(page, "text=Download CSV"));
  const kept = samples.filter((row) => row.codec === "none");
  assert.deepEqual(
    csv,
    kept.map((row) => ({ ...row, run_rows: String(kept.length) })),
  );
});

pageTest("the table sorts both ways, and a row opens to its samples, in any browser", async (view) => {
  const page = await view(["grid.json"]);
  const requests = async () => (await rows(page, "cases")).map((row) => Number(row.requests));
  await page.click("#sort-requests");
  const rising = await requests();
  assert.deepEqual(
    rising,
    rising.toSorted((a, b) => a - b),
  );
  // The heading keeps the focus, though the table was drawn anew.
  await page.keyboard.press("Enter");
  assert.deepEqual(await requests(), rising.toReversed());
  const [first] = await rows(page, "cases");
  await page.click("tr.action button");
  const workload = await page.getAttribute("tr.action td[data-tip]", "data-tip");
  const times = column(first.layout, workload, "elapsed_s").map((time) => time.toFixed(6));
  assert.deepEqual(
    (await rows(page, "samples")).map((row) => row["read (s)"]),
    times,
  );
});

pageTest("a mark shows its values on hover, and a chart downloads as an SVG file", async (view) => {
  const page = await view(["grid.json"], { colorScheme: "dark" });
  const [best] = await marks(page, "ranking");
  await page.hover("[data-chart=ranking] [data-label]");
  assert.match(await page.innerText("#tip"), new RegExp(`^${best.label}\n.*\ntime: ${best.texts[2]} `));
  const svg = await downloaded(page, "[data-chart=ranking] button");
  const found = await page.evaluate((svg) => {
    const file = new DOMParser().parseFromString(svg, "image/svg+xml");
    return [...file.querySelectorAll("parsererror, [data-label]")].map((group) => group.getAttribute("data-label"));
  }, svg);
  assert.deepEqual(found, await labels(page));
});

pageTest("files come by picker or drop, count once, and go again", async (view) => {
  const page = await view();
  const chooser = page.waitForEvent("filechooser");
  await page.keyboard.press("Tab");
  await page.waitForSelector("#picker:focus");
  await page.keyboard.press("Space");
  await (await chooser).setFiles([join(folder, "grid.json"), join(folder, "link.json")]);
  await page.waitForSelector("#files li");
  await drop(page, { "again.csv": chunkbench("report", "grid.json", "--format", "csv") });
  assert.deepEqual(await texts(page, "#files span"), ["grid.json", "link.json"]);
  assert.match(await page.textContent("[role=alert]"), /again.csv: .* already/);
  assert.equal((await rows(page, "cases")).length, 16);
  await page.selectOption("#choice-workload", "read_all");
  assert.match(squeezed(await page.textContent("[data-chart=ranking]")), /Unpaired/);

  await page.click("[aria-label='Remove grid.json']");
  assert.equal((await rows(page, "cases")).length, 4);
  assert.match(await page.textContent("[data-chart=stores]"), /simulated lan link/);
  assert.match((await texts(page, "#answer .lead"))[1], /simulated lan link/);
  await page.click("[aria-label='Remove link.json']");
  assert.ok(await page.isVisible("#empty"));
  assert.equal(await page.locator("figure, table, #answer p").count(), 0);
});

pageTest("a bad file is named with its cause, and what was loaded stays", async (view) => {
  const page = await view(["grid.json"]);
  const before = await marks(page, "ranking");
  const bad = {
    "empty.json": ["", /empty/],
    "cut.json": [grid.slice(0, 900), /truncated/],
    "newer.json": [JSON.stringify({ ...JSON.parse(grid), format_version: 99 }), /version 99.*upgrade/],
    "other.json": ['{"a": 1}', /not a chunkbench result/],
    "other.csv": ["a,b\n1,2\n", /not a chunkbench result/],
    "cells.h5": [Buffer.from("\x89HDF\r\n\x1a\n\0\0", "latin1"), /binary/],
  };
  await drop(page, Object.fromEntries(Object.entries(bad).map(([name, [content]]) => [name, content])));
  const alerts = await texts(page, "[role=alert]");
  assert.equal(alerts.length, 6);
  Object.entries(bad).forEach(([name, [, cause]], place) => {
    assert.ok(alerts[place].startsWith(`${name}: `) && cause.test(alerts[place].slice(name.length)), alerts[place]);
  });
  assert.deepEqual(await marks(page, "ranking"), before);
});

pageTest("a CSV that a spreadsheet saved again ranks as the JSON does", async (view) => {
  const comma = (cell) => (/^\d+\.\d+(e-\d+)?$/.test(cell) ? cell.replace(".", ",") : cell);
  const lines = cells(chunkbench("report", "grid.json", "--format", "csv"));
  const page = await view();
  await drop(page, { "saved.csv": `\ufeff${lines.map((line) => line.map(comma).reverse().join(";")).join("\r\n")}` });
  await assertRanksAsReport(page, "overall");
});

pageTest("the Dask chunk grid script's CSV gives disk chunks against read chunks", async (view, context) => {
  const path = join(root, "../shared/real/dask_chunk_grid.csv");
  if (!existsSync(path)) return context.skip("../shared/real is missing");
  const page = await view();
  await drop(page, { "dask.csv": readFileSync(path) });
  await page.selectOption("#choice-workload", "sum_axis0");
  const wanted = records(readFileSync(path, "utf8")).filter(
    (row) => row.workload === "sum_axis0" && row.workers === "1",
  );
  const drawn = (await marks(page, "read-chunks")).map((mark) => mark.value);
  assert.deepEqual(drawn.sort(), wanted.map((row) => Number(row.elapsed_s)).sort());
  assert.match(squeezed(await page.textContent("[data-chart=read-chunks]")), /Unpaired/);
  assert.ok(await page.isVisible("[data-chart=workers]"));
});

pageTest("advice, roles, failures and scaled numbers are shown as such", async (view) => {
  const run = JSON.parse(grid);
  run.advice = { summary: ["Use 64x64."], target: "zarr", code: "import zarr\nzarr.create_array()" };
  for (const each of run.cases.filter((each) => each.layout.codec === "none")) {
    if (each.layout.chunks === "64x64") Object.assign(each, { recommended: true, basis: "scaled" });
    if (each.layout.chunks === "256x32") Object.assign(each, { current: true });
    if (each.layout.chunks === "16x128") Object.assign(each, { status: "failed", reason: "wrong answer" });
  }
  const page = await view();
  await drop(page, { "tuned.json": JSON.stringify(run) });
  assert.deepEqual(await texts(page, "#answer .lead, #advice pre"), ["Use 64x64.", run.advice.code]);
  const drawn = Object.fromEntries((await marks(page, "ranking")).map((mark) => [mark.label, mark.texts.join(" ")]));
  assert.match(drawn["zarr3 64x64"], /\(recommended\) ≈/);
  assert.match(drawn["zarr3 256x32"], /\(current\) .* baseline$/);
  assert.ok(!("zarr3 16x128" in drawn));
  assert.equal((await rows(page, "cases"))[0].layout, "zarr3 16x128\nfailed: wrong answer");
});

pageTest("labels and file names stay text", async (view) => {
  const markup = `</script><!--<img src=x onerror="alert(1)">'&amp;{{script}}`;
  const run = { ...JSON.parse(grid), label: markup, notes: [markup], advice: { summary: [markup], code: markup } };
  for (const each of run.cases) {
    each.store = markup;
    if (each.layout.codec !== "none") each.layout.codec = markup;
    if (each.workload !== "read_all") each.workload = markup;
  }
  const name = `${markup.replace("/", "")}.json`;
  writeFileSync(join(folder, name), JSON.stringify(run));
  const page = await view([name]);
  await drop(page, { [markup]: JSON.stringify({ ...run, run_id: "other" }), [`${markup}!`]: markup });
  await page.click("#view-results");
  await page.click("tr.action");
  await page.click("#filter-codec summary");
  await page.waitForSelector("#filter-codec input");
  assert.deepEqual(await texts(page, "#files span"), [name, markup]);
  for (const part of ["#answer", "#advice", "#warnings", "#filters", "#choices", "#charts", "#tables", "#alerts"]) {
    assert.ok((await page.textContent(part)).includes(markup), part);
  }
  await page.click("#view-history");
  assert.ok((await page.textContent("#charts")).includes(markup));
  assert.equal(await page.locator("img").count(), 0);
});
