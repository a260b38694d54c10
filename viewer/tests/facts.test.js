// What the page says of a dataset comes from the result, whatever the controls are set to.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { chunkbench, folder, root } from "./browser.js";
import { invent, random } from "./invented.js";
import { drop, marks, pageTest, read, rows, texts } from "./page.js";

const PHONE = { viewport: { width: 390, height: 800 } };
const RELEASED = join(root, "fixtures/release-2");
const SHARED = join(root, "../shared/faults/page");
const lead = async (page) => (await texts(page, "#answer .lead")).join(" ");

/** A test on one of the results in ../shared, which it gets as text. It is skipped without them. */
function sharedTest(name, body) {
  pageTest(name, async (view, context) => {
    if (!existsSync(SHARED)) return context.skip("../shared/faults/page is missing");
    const file = (name) => ({ [name]: readFileSync(join(SHARED, name)) });
    await body(async (name, options) => {
      const page = await view([], options);
      await drop(page, file(name));
      return page;
    }, file);
  });
}

async function hide(page, filter, value) {
  await page.click(`#filter-${filter} summary`);
  await page.uncheck(`#filter-${filter} [value="${value}"]`);
  await page.keyboard.press("Escape");
}

sharedTest("an old layout that timed out is still the layout before", async (open) => {
  assert.deepEqual(
    (await rows(await open("dataset.json"), "arrays")).slice(0, 3).map(Object.values),
    ["t2m", "msl", "rain"].map((name) => [
      name,
      "hdf5 1x60x90 shuffle+gzip:4",
      "zarr3 120x30x90 blosc-lz4-bitshuffle:5",
    ]),
  );
});

sharedTest("a filter or a baseline does not change the dataset's layout, in any browser", async (open) => {
  const page = await open("two-groups.json");
  const before = await rows(page, "arrays");
  assert.deepEqual(
    before.slice(0, 3).map((row) => row.before.split(" ")[1]),
    ["1x1x60x90", "1x60x90", "1x60x90"],
  );
  await page.selectOption("#choice-baseline", "format=zarr3");
  assert.deepEqual(await rows(page, "arrays"), before);
  await hide(page, "format", "hdf5");
  assert.deepEqual(await rows(page, "arrays"), before);
});

sharedTest("a row names its own array, and stays open when the table is sorted", async (open) => {
  const page = await open("two-groups.json");
  await hide(page, "workload", "window:1x1x-1x-1:8");
  await hide(page, "workload", "window:-1x1x1x1:8");
  await page.locator("[data-table=cases] tr.action", { hasText: "w.nc t2m" }).first().click();
  assert.equal(await page.innerText(".opened dd"), "w.nc t2m");
  await page.click("#sort-layout");
  assert.equal(await page.innerText(".opened dd"), "w.nc t2m");
});

sharedTest("what was measured leads, with OUTPUT's name and what got slower, in any browser", async (open) => {
  const page = await open("program.json");
  // The result has 2.39 for the program, and 0.514 for a map.
  assert.equal(
    await lead(page),
    "Wrote m2.zarr. The whole program runs 2.4x faster on it. It is 1.9x slower for a map.",
  );
  const text = await page.textContent("main");
  assert.doesNotMatch(text, /chunkbench apply|116x|120x/);
  assert.match(await page.textContent("[data-chart=grid]"), /A read of the same shape/);
  await page.selectOption("#choice-workload", "window:-1x1x1:4");
  const recommended = (await marks(page, "ranking")).find((mark) => mark.label === "zarr3 200x31x90");
  assert.equal(recommended.texts.at(-1), (await rows(page, "gains"))[1].promised);
});

sharedTest("a link is named, with how many times slower it is", async (open) => {
  const page = await open("stores.json");
  assert.match((await rows(page, "stores"))[1]["vs disk"], /^\d+x slower$/);
  assert.match(await page.textContent("#stores"), /cloud link is simulated, with a latency of 30/);
  await page.selectOption("#choice-baseline", "network=none");
  assert.doesNotMatch(await page.textContent("main"), /\b0\.\d+x/);
});

sharedTest("the lowest peak memory is named as the lowest, or all as equal", async (open, file) => {
  const page = await open("stores.json");
  await drop(page, file("program.json"));
  await page.selectOption("#choice-data", "poisson 2048x1024 float32");
  await page.selectOption("#choice-setting", { index: 2 });
  await page.selectOption("#choice-metric", "peak memory");
  assert.match(
    await lead(page),
    /stores.json: [^:]*s3:[^:]*: (zarr3 64x64 zstd:3 has the lowest|all have about the same)/,
  );
});

sharedTest("a filter goes with its file, and a recording is called one", async (open, file) => {
  const page = await open("stores.json");
  await hide(page, "chunks", "1024x1024");
  await page.click("[aria-label='Remove stores.json']");
  await drop(page, { ...file("stores.json"), ...file("program.reads.jsonl") });
  assert.equal((await marks(page, "ranking")).length, 3);
  assert.match(await page.innerText("[role=alert]"), /is a recording .* chunkbench tune INPUT --workloads trace:FILE$/);
  assert.doesNotMatch(await page.innerText("[role=alert]"), /`/);
});

// A new result of `tune --apply` on two arrays of other shapes, and a recorded program.
const RECORDED = [5, 9, 13, 2].map((lat, at) => ({ selection: `:,${lat},7`, start_s: at, seconds: 0.5, process: 0 }));
const weather = join(RELEASED, "inputs/weather.nc");
const arrays = JSON.parse(chunkbench("inspect", weather, "--json")).arrays.filter((it) => it.shape.length === 3);
const QUICK = ["--reader", "native", "--budget", "2s", "--repeats", "3", "--format", "zarr3"];
const cells = join(RELEASED, "../release-1/inputs/cells.h5ad");
const both = ["--array", "X", "--array", "obsm/X_pca"];
chunkbench("tune", cells, ...both, ...QUICK, "--apply", "new.zarr", "--output", "applied.json");
const named = { dataset: weather, array: arrays[0].path, shape: arrays[0].shape, library: "h5py" };
const recording = [{ chunkbench_recording: 1, seconds: 4 }, ...RECORDED.map((each) => ({ ...named, ...each }))];
writeFileSync(join(folder, "reads.jsonl"), recording.map((line) => JSON.stringify(line)).join("\n"));
chunkbench("tune", weather, "--workloads", "trace:reads.jsonl", ...QUICK, "--output", "program.json");
const timedOut = JSON.parse(read("applied.json"));
for (const each of timedOut.cases.filter((it) => it.current)) {
  Object.assign(each, { status: "skipped", reason: "a sample took over 500 ms, and was stopped", samples: [] });
}
writeFileSync(join(folder, "timed-out.json"), JSON.stringify(timedOut));

pageTest("each array has its own picture, and a recorded read is drawn where it was", async (view) => {
  const page = await view(["applied.json"]);
  const options = await texts(page, "#choice-data option");
  assert.ok(options.length > 1);
  for (const name of options) {
    await page.selectOption("#choice-data", name);
    assert.ok((await page.textContent("[data-chart=grid]")).includes(`, in ${name}`), name);
  }
  const [gain] = JSON.parse(read("program.json")).advice.gains;
  assert.ok(RECORDED.some(({ selection }) => selection === gain.recorded_read));
  assert.match(await (await view(["program.json"])).textContent("[data-chart=grid]"), /One of its recorded reads/);
});

pageTest("on a phone, the answer, the new layout and the gain lie within the screen, in any browser", async (view) => {
  const page = await view([join(RELEASED, "results/measured.json")], PHONE);
  const beyond = await page.$$eval("#answer p, #lists td > *", (all) =>
    all
      .filter((it) => it.getBoundingClientRect().right > innerWidth || it.scrollWidth > innerWidth)
      .map((it) => it.innerText),
  );
  assert.deepEqual(beyond, []);
  assert.deepEqual(
    await page.$$eval("#lists .scroll", (all) => all.map((it) => it.scrollWidth - it.clientWidth)),
    [0, 0],
  );
});

/** Changes one control at random. */
async function meddle(page, next) {
  const pick = (items) => items[Math.floor(next() * items.length)];
  const ids = await page.$$eval("#filters details, #choices select", (all) => all.map((it) => it.id));
  const id = pick(ids);
  if (id.startsWith("choice-")) {
    const count = await page.locator(`#${id} option`).count();
    await page.selectOption(`#${id}`, { index: Math.floor(next() * count) });
    return;
  }
  await page.$eval(`#${id}`, (menu) => (menu.open = true));
  await page.waitForSelector(`#${id} input`, { state: "attached" });
  await page.$$eval(`#${id} input`, (boxes, at) => boxes[Math.floor(at * boxes.length)].click(), next());
  await page.$eval(`#${id}`, (menu) => (menu.open = false));
}

/** Fails unless each sentence that names a best layout agrees with the ranking below it. */
async function assertSentencesAgree(page) {
  const drawn = await marks(page, "ranking");
  const [sentence] = (await texts(page, "#answer p")).filter((text) =>
    /has the (lowest|fewest) (?!median)|clearly fastest/.test(text),
  );
  const metric = await page.$eval("body", () => document.querySelector("#choice-metric")?.value ?? "time");
  const [first] = await texts(page, "#answer .lead");
  const isAboutChart = sentence && (sentence === first || (await page.locator("[data-table=gains]").count()) > 0);
  if (!isAboutChart) return;
  assert.ok(sentence.includes(drawn[0].label), `${sentence} against ${drawn[0].label}`);
  if (["time", "throughput"].includes(metric)) return;
  assert.equal(drawn[0].value, Math.min(...drawn.map((mark) => mark.value)));
  const isStated = (text) => sentence.includes(`, at ${text.replace("≈", "")}`);
  assert.ok(drawn[0].texts.some(isStated), `${sentence} against ${drawn[0].texts}`);
}

writeFileSync(
  join(folder, "grid.json"),
  JSON.stringify(invent({ chunks: ["64x64", "8x512"], codec: ["none", "zstd:3"] }, 8)),
);
const results = ["applied.json", "timed-out.json", "program.json", "grid.json"].map((name) => join(folder, name));
results.push(...["measured.json", "joined.json"].map((name) => join(RELEASED, "results", name)));
results.push(...["dataset", "two-groups", "program", "stores"].map((name) => join(SHARED, `${name}.json`)));

results.forEach((path, index) => {
  const name = path
    .split("/")
    .slice(-2)
    .join("/")
    .replace(/^chunkbench-viewer-\w+\//, "");
  pageTest(`no control changes a fact of ${name}, and no flag or inverted ratio shows`, async (view, context) => {
    if (!existsSync(path)) return context.skip("../shared/faults/page is missing");
    const page = await view([path]);
    const hasAdvice = Boolean(JSON.parse(readFileSync(path, "utf8")).advice);
    const facts = async () => [await texts(page, "#lists, #advice"), hasAdvice && (await texts(page, ".lead"))[0]];
    const first = await facts();
    const next = random(1234567 * (index + 1));
    for (let step = 0; step < 15; step++) {
      await meddle(page, next);
      assert.deepEqual(await facts(), first);
      await assertSentencesAgree(page);
      const words = await page.$$eval("main :is(p, li, td, text, option)", (all) => all.map((it) => it.textContent));
      assert.doesNotMatch(words.join(" "), / --[a-z]|current folder|\b0\.\d+x|`/);
    }
  });
});

pageTest("a gate of functions leads with functions, versions and regressions, in any browser", async (view) => {
  const run = invent({ workload: ["call:bench.py:parse", "call:bench.py:dump"], reader: ["old", "new"] }, 30);
  for (const each of run.cases) {
    const versions = { mylib: each.reader === "old" ? "1.0" : "2.0" };
    Object.assign(each, { python: each.reader, reader: "zarr-python", versions });
    const seconds = each.python === "new" && each.workload.endsWith("parse") ? 0.0299 : 0.01;
    for (const sample of each.samples) sample.elapsed_s = seconds;
  }
  const page = await view();
  await drop(page, { "gate.json": JSON.stringify({ ...run, baseline: "python=old" }) });
  assert.match(await lead(page), /^1 regression in 2 functions .*: parse is 2.99x slower/);
  assert.deepEqual(Object.values((await rows(page, "functions"))[0]).slice(0, 3), ["parse", "10.0 ms", "29.9 ms"]);
  assert.match(await page.textContent("#lists"), /mylib 1.0 in old, 2.0 in new/);
  assert.doesNotMatch((await page.textContent("#answer")) + (await page.textContent("#tables")), /zarr3|0\.33/);
});
