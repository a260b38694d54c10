import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { chunkbench, folder } from "./browser.js";
import { random } from "./invented.js";
import { assertClose, drop, marks, median, pageTest, read, rows, texts } from "./page.js";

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
  assert.match(found.case, /^everything, zarr3 32x32/);
  assert.equal(found.between, `${short(30)} to ${short(31)}\n2026-02-01`);
  assertClose(parseFloat(found.change), 1.25, 0.04);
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

/** Copies of the measured run's first case, with these medians in milliseconds, and whatever `change` does to each. */
function copies(medians, change = () => {}) {
  return medians.map((milliseconds, day) => {
    const run = JSON.parse(read("measured.json"));
    Object.assign(run, { run_id: `day${day}`, git: null, started_at: `2026-01-${10 + day}T00:00:00Z` });
    run.cases.length = 2;
    for (const sample of run.cases[0].samples) sample.elapsed_s = milliseconds / 1000;
    change(run, day);
    return run;
  });
}

async function dropped(view, runs) {
  const page = await view();
  await drop(page, Object.fromEntries(runs.map((run) => [`${run.run_id}.json`, JSON.stringify(run)])));
  return page;
}

const headline = async (page) => (await texts(page, "#answer .lead"))[0];
const STEADY = Array(8).fill(10);

pageTest("a short noisy history shows its step, and a point opens its run, in any browser", async (view) => {
  const page = await dropped(view, copies([15.8, 12.5, 12.4, 10.0, 11.4, 27.4, 25.3, 23.5]));
  assert.match(await headline(page), /^1 regression stands: time 2.04x slower from day4.json to day5.json/);
  await page.click("[data-chart=history] [data-label='day3.json']");
  assert.equal(await page.getAttribute("#view-results", "aria-pressed"), "true");
  assert.ok((await rows(page, "cases")).some((row) => row.time === "10.0 ms"));
  assert.match(page.url(), /#view=results&run=day3-/);
});

pageTest("a link opens its run, also one too old to have samples", async (view) => {
  mkdirSync(join(folder, "linked"));
  for (const run of copies(Array.from({ length: 12 }, (_, day) => 10 + day / 10))) {
    writeFileSync(join(folder, "linked", `${run.run_id}.json`), JSON.stringify(run));
  }
  const page = await view(["linked"]);
  assert.match(await page.textContent("#answer"), /slowdown of up to 1.\d\dx could have been missed/);
  await page.click("[data-chart=history] [data-label='day1']");
  await page.reload();
  await page.waitForSelector("[data-table=medians]");
  assert.equal((await rows(page, "medians"))[0].time, "10.1 ms");
});

pageTest("a newest run that could not be compared says so first", async (view) => {
  for (const [change, why] of [
    [(run) => run.cases.forEach((each) => (each.workers = 77)), /same data and settings/],
    [(run) => (run.host.machine = "another"), /its machine, another/],
    [(run) => (run.state = "interrupted"), /cut off/],
  ]) {
    const page = await dropped(
      view,
      copies(STEADY, (run, day) => day === 7 && change(run)),
    );
    assert.match(await headline(page), /^The newest result, day7.json, was not compared/);
    assert.match(await headline(page), why);
  }
});

pageTest("a history reports what remains today", async (view) => {
  const back = await dropped(view, copies([10, 10, 10, 30, 30, 30, ...Array(6).fill(11)]));
  assert.match(await headline(back), /^1 regression stands: time 1.10x slower, which is what remains/);
  const removed = copies([10, 10, 10, 30, 30, 30, 30, 30], (run, day) => day > 5 && run.cases.shift());
  const page = await dropped(view, removed);
  assert.match(await headline(page), /^No regression stands among the cases/);
  assert.equal((await rows(page, "regressions"))[0].now, "no longer measured");
});

pageTest("a failure stays when a newer result has other cases", async (view) => {
  const runs = copies(STEADY, (run, day) => {
    if (day === 6) Object.assign(run.cases[0], { status: "failed", reason: "it raised" });
    if (day === 7) run.cases.forEach((each) => (each.workload = "sum_axis0"));
  });
  const page = await dropped(view, runs);
  assert.match(await headline(page), /^1 case failed when last run: everything, zarr3 16x64/);
  assert.match(await page.textContent("#notices"), /failed in day6.json: it raised/);
});
