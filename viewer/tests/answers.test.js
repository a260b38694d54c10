// The page says what a result means, and claims no more than it shows.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { folder } from "./browser.js";
import { invent } from "./invented.js";
import { drop, marks, pageTest, rows, texts } from "./page.js";

const TWO = { chunks: ["64x64", "512x512"] };
const made = (run_id, axes, fields = {}) => ({ ...invent(axes, 8), run_id, ...fields });
const headline = async (page) => (await texts(page, "#answer .lead"))[0];

/** Gives each case of a run the time that `of` says, within 1%. */
function timed(run, of) {
  for (const each of run.cases) {
    each.samples.forEach((sample, at) => Object.assign(sample, { elapsed_s: of(each) * (1 + at / 800), open_s: 0 }));
  }
  return run;
}

async function dropped(view, ...runs) {
  const page = await view();
  await drop(page, Object.fromEntries(runs.map((run) => [`${run.run_id}.json`, JSON.stringify(run)])));
  return page;
}

function saved(run) {
  writeFileSync(join(folder, `${run.run_id}.json`), JSON.stringify(run));
  return `${run.run_id}.json`;
}

pageTest("with a folder as the baseline, S3 is ranked against it", async (view) => {
  const run = timed(made("stores", { ...TWO, store: ["bench", "s3://bench"] }), (it) => (it.store === "bench" ? 1 : 4));
  for (const each of run.cases) Object.assign(each, { network: "none", cache: each.store === "bench" ? "warm" : "" });
  const page = await dropped(view, run);
  await page.selectOption("#choice-baseline", "store=bench");
  assert.equal(await page.locator("#choice-setting").count(), 0);
  const remote = (await marks(page, "ranking")).filter((mark) => mark.label.includes("s3://bench"));
  assert.deepEqual(
    remote.map((mark) => mark.texts.at(-1)),
    Array(2).fill("4.00x slower (4.00 to 4.00)"),
  );
});

function tuned() {
  const seconds = { "64x64": 4, "128x128": 2, "512x512": 1, "9x9": 1 };
  const run = timed(made("tuned", { chunks: Object.keys(seconds) }), (it) => seconds[it.layout.chunks]);
  run.cases[1].recommended = true;
  Object.assign(run.cases[3], { status: "failed", reason: "wrong answer" });
  const summary = ["Rewrite X as zarr3 128x128 zstd:3: 2.00x faster.", "  now  then", "  4 s  2 s", "", "It fits."];
  return { ...run, advice: { summary, command: "chunkbench apply 'a b' c" } };
}

pageTest("advice leads over a faster layout, with its failures in view and its command to copy", async (view) => {
  const page = await dropped(
    (results) => view(results, { permissions: ["clipboard-read", "clipboard-write"] }),
    tuned(),
  );
  assert.equal(await headline(page), tuned().advice.summary[0]);
  assert.deepEqual(await texts(page, "#answer strong"), ["zarr3 128x128 zstd:3"]);
  assert.match(await page.innerText("#notices"), /1 case failed \(zarr3 9x9 zstd:3\): wrong answer/);
  assert.deepEqual(await texts(page, "#advice section > pre"), ["  now  then\n  4 s  2 s"]);
  assert.match(await page.textContent("[data-chart=grid]"), /Recommended: zarr3 128x128/);
  await page.click("text=Copy");
  await page.waitForSelector("text=Copied");
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), "chunkbench apply 'a b' c");
});

pageTest("a run that did not finish says so", async (view) => {
  for (const [state, words] of [
    ["interrupted", /^This run was interrupted/],
    ["running", /or was killed/],
    ["complete", /^$/],
  ]) {
    assert.match(await (await dropped(view, made("cut", TWO, { state }))).innerText("#notices"), words);
  }
});

pageTest("several files open as a history, which names a newest run that is slow or failed", async (view) => {
  const day = (number, seconds) =>
    timed(made(`day${number}`, TWO, { started_at: `2026-01-${10 + number}T00:00:00Z` }), seconds);
  for (const days of [2, 12]) {
    const earlier = Array.from({ length: days }, (_, number) => saved(day(number, () => 1)));
    const newest = day(days, (it) => (it.layout.chunks === "64x64" ? 10 : 1));
    const slow = await view([...earlier, saved(newest)]);
    assert.equal(await slow.getAttribute("#view-history", "aria-pressed"), "true");
    assert.match(await headline(slow), /^1 regression stands: time 10.0x .* zarr3 64x64/);

    Object.assign(newest.cases[0], { status: "failed", reason: "it raised" });
    const failed = await view([...earlier, saved(newest)]);
    assert.match(await headline(failed), /^1 case failed in the newest result: .* zarr3 64x64/);
    assert.match(await failed.innerText("#notices"), /it raised/);
  }
});

pageTest("the headline and the first picture follow the setting and the metric", async (view) => {
  const wins = (it) => (it.workers === 1) === (it.layout.chunks === "64x64");
  const page = await dropped(
    view,
    timed(made("follow", { ...TWO, workers: ["1", "2"] }), (it) => (wins(it) ? 1 : 2)),
  );
  const first = async () => [await texts(page, "#answer strong"), (await marks(page, "grid"))[0].label].flat();
  assert.deepEqual(await first(), Array(2).fill("zarr3 64x64 zstd:3"));
  await page.selectOption("#choice-metric", "requests");
  assert.deepEqual(await first(), Array(2).fill("zarr3 512x512 zstd:3"));
  // 64 rows of 3,000 values, in chunks that are 512 and 64 wide.
  assert.match(await headline(page), /fewest requests, at 384, against 3,008 for the baseline/);
  await page.selectOption("#choice-metric", "time");
  await page.selectOption("#choice-setting", { index: 1 });
  assert.deepEqual(await first(), Array(2).fill("zarr3 512x512 zstd:3"));
  assert.match(await headline(page), /2 workers/);
});

pageTest("one reader is never said to agree with itself", async (view) => {
  const seconds = (it) => (it.layout.chunks === "64x64" ? 1 : 2);
  const pythons = timed(made("pythons", { ...TWO, reader: ["old", "new"] }), seconds);
  for (const each of pythons.cases) Object.assign(each, { python: each.reader, reader: "h5py" });
  const apart = timed(made("apart", { ...TWO, reader: ["h5py", "zarr-python"], workers: ["1", "2"] }), seconds);
  for (const each of apart.cases.filter((it) => it.reader === "h5py")) each.layout.format = "hdf5";
  for (const run of [timed(made("one", { ...TWO, workers: ["1", "2"] }), seconds), pythons, apart]) {
    assert.doesNotMatch(await (await dropped(view, run)).textContent("main"), /readers agree/, run.run_id);
  }
  const two = timed(made("two", { ...TWO, reader: ["h5py", "native"] }), seconds);
  assert.match(await (await dropped(view, two)).textContent("main"), /readers agree/);
});

pageTest("near-equal layouts have no clear difference", async (view) => {
  const one = (name, chunks, seconds) => timed(made(name, { chunks: [chunks] }), () => seconds);
  const files = await dropped(view, one("a", "64x64", 1), one("b", "512x512", 1.01));
  assert.match(await headline(files), /no clear difference between/);
  const readers = timed(made("readers", { ...TWO, reader: ["h5py", "native"] }), (it) => 1 + it.reader.length / 200);
  for (const page of [files, await dropped(view, readers)]) {
    assert.doesNotMatch(await page.textContent("main"), /as fast as/);
  }
});

const WIDE = {
  ...TWO,
  read_chunks: ["default", "1000x-1"],
  store: ["scratch", "s3://a-bucket/with/a/prefix"],
  reader: ["dask", "zarr-python"],
  workers: ["1", "2"],
  in_flight: ["1", "16"],
};

pageTest("every column of a wide table can be reached, and the table stays where it was scrolled", async (view) => {
  const page = await view([saved(made("wide", WIDE))]);
  const hidden = () => page.$eval("#scroll-cases", (box) => box.scrollWidth - box.clientWidth);
  for (const width of [1920, 1280, 390]) {
    await page.setViewportSize({ width, height: 800 });
    assert.ok(width < 1920 || (await hidden()) === 0, "a wide window shows it all");
    await page.$eval("#scroll-cases", (box) => box.scrollIntoView() ?? box.scrollTo({ left: 1e4 }));
    await page.click("#scroll-cases th:last-child button");
    const [last, box] = await Promise.all(
      ["#scroll-cases th:last-child", "#scroll-cases"].map((part) => page.locator(part).boundingBox()),
    );
    assert.ok(last.x + last.width <= box.x + box.width + 1 && box.x >= 0 && box.x + box.width <= width, `at ${width}`);
    assert.ok(box.y >= 0 && box.height <= 800, `at ${width}, its scroll bar is out of view`);
  }
});

pageTest("the table has S3's cost and Dask's tasks", async (view) => {
  const run = made("paid", { chunks: ["64x500"], store: ["scratch", "s3://b"], reader: ["native", "dask"] });
  const table = await rows(await dropped(view, { ...run, prices: { per_1000_requests: 0.002, per_gb: 0 } }), "cases");
  // 64 rows of 6 chunks, and one request to open the array.
  assert.deepEqual(
    table.map((row) => [row.store, row.reader, row["Dask tasks"], row["S3 cost of 1,000 runs"]]),
    [
      ["scratch", "native", "", ""],
      ["scratch", "dask", "384", ""],
      ["s3://b", "native", "", "$0.77"],
      ["s3://b", "dask", "384", "$0.77"],
    ],
  );
});

pageTest("each run names its file, and the message about a bad one can be closed", async (view) => {
  const page = await view();
  const [a, b] = [made("1", TWO), made("2", { chunks: ["9x9"] }, { label: "nightly" })].map((it) => JSON.stringify(it));
  await drop(page, { "a.json": a, "bad.json": "{", "b.json": b });
  assert.deepEqual(await texts(page, "#choice-run option"), ["all runs", "a.json", "nightly in b.json"]);
  assert.deepEqual(
    new Set((await rows(page, "cases")).map((row) => row.run)),
    new Set(["a.json", "nightly in b.json"]),
  );
  assert.match(await page.innerText("[role=alert]"), /^bad.json: /);
  await page.click("[aria-label='Close this message']");
  assert.equal(await page.locator(".alert").count(), 0);
});

pageTest("a dataset's arrays stand side by side", async (view) => {
  const run = tuned();
  const slower = timed(structuredClone(run), (it) => (it.recommended ? 1 : 8));
  run.cases.push(...slower.cases.map((each) => ({ ...each, array: "msl" })));
  run.data.array = "t2m";
  run.advice.arrays = ["t2m", "msl", "sst"].map((array) => ({ array, layout: run.cases[1].layout }));
  const page = await dropped(view, run);
  assert.deepEqual(
    (await rows(page, "arrays")).map((row) => [row.array, row.after, row.change.split(" (")[0]]),
    [
      ["t2m", "zarr3 128x128 zstd:3", "2.00x faster"],
      ["msl", "zarr3 128x128 zstd:3", "8.00x faster"],
      ["sst", "zarr3 128x128 zstd:3", "not timed"],
    ],
  );
  await page.click("[data-table=arrays] tr:nth-child(2) button");
  assert.match(await page.textContent("[data-chart=ranking]"), /msl/);
});

pageTest(
  "a program's reads lie over the old and the new grid, and its promise beside what was measured",
  async (view) => {
    const workload = ["window:1x-1", "sweep:1:-1x8:9"];
    const run = timed(made("program", { chunks: ["64x64", "32x8"], workload }), () => 1);
    for (const each of run.cases) each.recommended = !each.current;
    const gain = (at, gain) => ({
      workload: workload[at],
      words: ["a cell", "8 genes"][at],
      reads: 4,
      gain,
      program_s: 1,
    });
    run.advice = {
      summary: ["Rewrite it."],
      gains: [gain(0, 2), { ...gain(1, 30), estimate: true }],
      program: { gain: 5, interval: [4, 6] },
      measured: { program: 4.5, gains: [{ ...gain(1, 25), old_s: 10, new_s: 0.4 }] },
    };
    const page = await dropped(view, run);
    assert.deepEqual((await rows(page, "gains")).map(Object.values), [
      ["the whole program", "4.5x faster", "5.0x faster (4.0 to 6.0)", "", ""],
      ["a cell", "", "2.0x faster", "", ""],
      ["8 genes", "25x faster", "about 30x faster", "2.50 s", "100 ms"],
    ]);
    assert.match((await texts(page, "[data-chart=grid]")).join(), /What a cell touches.*same shape.*8 genes/s);
    // A row lies in chunks of 32 and of 64 rows, and 8 columns in chunks of 8 and of 64.
    assert.deepEqual(
      (await marks(page, "grid")).map((mark) => mark.value),
      [32, 64, 1, 8],
    );
  },
);
