import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { chunkbench, folder } from "./browser.js";
import { random } from "./invented.js";
import { assertClose, marks, median, pageTest, read, rows, texts } from "./page.js";

const FLAGS =
  "--shape 128x64 --format zarr3 --chunks 16x64 32x32 128x8 --store memory --workloads read_all --repeats 6";
chunkbench("run", ...FLAGS.split(" "), "--output", "measured.json");
const commit = (day) => `c${day}`.padEnd(40, "f");
const short = (day) => commit(day).slice(0, 8);

/** Saves a real run once for each day, with 3% of noise and whatever `change` does to it. */
function plant(name, days, change) {
  mkdirSync(join(folder, name));
  const next = random(11);
  return Array.from({ length: days }, (_, day) => {
    const run = JSON.parse(read("measured.json"));
    run.run_id = `run-${day}`;
    run.host.machine = "small";
    run.git = { commit: commit(day), branch: "main", committed_at: new Date(Date.UTC(2026, 0, 1 + day)).toISOString() };
    const slow = (at, factor) => run.cases[at].samples.forEach((sample) => (sample.elapsed_s *= factor));
    run.cases.forEach((_, at) => slow(at, 0.95 + 0.1 * next()));
    change(run, day, slow);
    // Names that say nothing about the order.
    writeFileSync(join(folder, name, `${next()}.json`), JSON.stringify(run));
    return run;
  });
}

pageTest("a history of 50 results shows the planted step, and no other", async (view) => {
  const runs = plant("one", 50, (_, day, slow) => {
    slow(1, day >= 31 ? 1.25 : 1);
    slow(2, day === 12 ? 3 : 1);
  });
  writeFileSync(join(folder, "one/damaged.json"), "{");
  const page = await view(["one", "--output", "site/"]);
  assert.match(page.url(), /site\/index.html$/);
  assert.match(await page.textContent("#answer"), /^1 regression stands: time .*3 cases followed through 50/);
  const [found, ...others] = await rows(page, "regressions");
  assert.deepEqual(others, []);
  assert.match(found.case, /^read_all, zarr3 32x32/);
  assert.equal(found.between, `${short(30)} to ${short(31)}\n2026-02-01`);
  assertClose(parseInt(found.change), 25, 0.2);
  assert.equal(await page.locator("[data-table=improvements]").count(), 0);
  assert.equal(await page.locator("figure").count(), 3);

  await page.click("[data-table=regressions] button");
  const drawn = await marks(page, "history");
  assert.deepEqual(
    drawn.map((mark) => mark.label),
    [...runs.map((_, day) => short(day)), `step at ${short(31)}`],
  );
  runs.forEach((run, day) => assertClose(drawn[day].value, median(run.cases[1].samples.map((s) => s.elapsed_s))));

  await page.click("#view-results");
  const times = runs[49].cases.map((each) => median(each.samples.map((sample) => sample.elapsed_s)));
  assertClose((await marks(page, "ranking"))[0].value, Math.min(...times));
});

pageTest("a history sorts regressions by size, and keeps machines apart", async (view) => {
  plant("two", 40, (run, day, slow) => {
    if (day >= 20) {
      run.host.machine = "large";
      run.cases.forEach((_, at) => slow(at, 3));
    }
    slow(0, day >= 8 && day < 14 ? 1.5 : 1);
    slow(1, day >= 30 ? 4 : 1);
    if (day === 39) run.cases[2].samples.forEach((sample) => (sample.requests *= 2));
  });
  const page = await view(["two"]);
  const found = (await rows(page, "regressions")).map((row) => [
    row.metric,
    row.between.slice(12, 20),
    row.machine,
    row.now,
  ]);
  assert.deepEqual(found, [
    ["time", short(30), "large", "stands"],
    ["requests", short(39), "large", "stands"],
    ["time", short(8), "small", "undone"],
  ]);
  assert.deepEqual(await texts(page, "#choice-machine option"), ["large", "small"]);
  await page.click("[data-table=regressions] tr:nth-child(3) button");
  const points = (await marks(page, "history")).map((mark) => mark.label).filter((label) => !label.startsWith("step"));
  assert.deepEqual(
    points,
    Array.from({ length: 20 }, (_, day) => short(day)),
  );
});
