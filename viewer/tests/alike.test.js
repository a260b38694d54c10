// The page compares only what is alike, and counts a run once.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { chunkbench, folder } from "./browser.js";
import { invent } from "./invented.js";
import { drop, marks, pageTest, rows, texts } from "./page.js";

const made = (run_id, axes, fields = {}, rounds = 8) => ({ ...invent(axes, rounds), run_id, ...fields });
const files = (...runs) => Object.fromEntries(runs.map((run) => [`${run.run_id}.json`, JSON.stringify(run)]));

function asCsv(run) {
  writeFileSync(join(folder, "alike.json"), JSON.stringify(run));
  return chunkbench("report", "alike.json", "--format", "csv");
}

pageTest("a workload with other settings is ranked apart, and overall covers the rest", async (view) => {
  const workload = ["subset_mean", "sum_axis0"];
  const page = await view();
  await drop(page, files(made("a", { workload }), made("b", { workload }, { params: { slice_obs: 7 } })));
  await page.click("#view-results");
  assert.deepEqual(await texts(page, "#choice-workload option"), [
    "the shared workloads",
    "the mean of a corner (slice-obs 4096)",
    "column sums",
    "the mean of a corner (slice-obs 7)",
  ]);
  assert.match(await page.textContent("#answer .lead"), /Over 1 workload that all have \(column sums\)/);
  assert.equal((await marks(page, "ranking")).length, 2);
  await page.selectOption("#choice-workload", "the mean of a corner (slice-obs 7)");
  const table = await rows(page, "cases");
  assert.equal(table.find((row) => row.workload.includes("slice-obs 7"))["vs baseline"], "baseline");
});

pageTest("two files with one name and other values are ranked apart", async (view) => {
  const [a, b] = ["a", "b"].map((name, place) => {
    const run = made(name, { chunks: ["64x64", "128x128"] }, { data: { input: `${name}/x.h5`, shape: [12000, 3000] } });
    for (const sample of run.cases.flatMap((each) => each.samples)) sample.answer_sum += place * 100;
    return run;
  });
  const page = await view();
  await drop(page, files(a, b));
  const settings = await texts(page, "#choice-data option");
  assert.deepEqual(
    settings.map((setting) => setting.match(/from (.*)\)/)[1]),
    ["a/x.h5", "b/x.h5"],
  );
  assert.equal((await marks(page, "ranking")).length, 2);
  assert.equal(await page.locator("#view-history").count(), 0);
});

pageTest("a history has no step where the seed of the data changed", async (view) => {
  mkdirSync(join(folder, "seeds"), { recursive: true });
  for (let day = 1; day <= 8; day++) {
    const seed = day > 4 ? 1 : 0;
    const run = made(`day${day}`, {}, { started_at: `2026-01-0${day}T00:00:00Z`, params: { seed } });
    for (const sample of run.cases[0].samples) sample.requests *= 1 + seed;
    writeFileSync(join(folder, "seeds", `${day}.json`), JSON.stringify(run));
  }
  const page = await view(["seeds"]);
  assert.match(await page.textContent("#answer"), /No regression was found.*2 cases followed through 8 results/s);
});

pageTest("a later save of a run takes the place of an earlier one", async (view) => {
  const final = made("final", {});
  const early = { ...structuredClone(final), state: "running" };
  early.cases[0].samples.length = 2;
  const page = await view();
  await drop(page, { "early.json": JSON.stringify(early) });
  await drop(page, files(final));
  await drop(page, { "again.json": JSON.stringify(early), "final.csv": asCsv(final) });
  assert.deepEqual(await texts(page, "#files span"), ["final.json"]);
  assert.equal((await texts(page, "[role=alert]")).filter((text) => /already/.test(text)).length, 2);
  await page.click("tr.action");
  assert.equal((await rows(page, "samples")).length, 8);
});

pageTest("a cut-off CSV and what was not checked are warned of, in any encoding", async (view) => {
  const run = made("cut", {});
  run.cases[0].unchecked = "é has no second decoder";
  const cut = asCsv(run).replace(/.*\n$/, "");
  for (const encoding of ["utf8", "latin1", "utf16le"]) {
    const page = await view();
    await drop(page, { "cut.csv": Buffer.from(cut, encoding) });
    assert.match(await page.textContent("#warnings"), /truncated.*unchecked in 1 case: é has no second decoder/s);
  }
});
