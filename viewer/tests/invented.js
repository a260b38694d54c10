// Results with invented times, for grids that are too large or too varied to measure in a test.

/**
 * Seeded numbers from 0 up to 1.
 * @param {number} seed
 */
export function random(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}

const DEFAULTS = {
  chunks: ["256x1024"],
  codec: ["zstd:3"],
  shards: ["none"],
  read_chunks: ["default"],
  workload: ["window:1x-1"],
  store: ["scratch"],
  reader: ["native"],
  workers: ["2"],
  in_flight: ["16"],
};

/**
 * A run of every combination of these axes' values.
 * @param {Partial<typeof DEFAULTS>} axes
 * @param {number} rounds
 */
export function invent(axes, rounds) {
  const next = random(7);
  /** @type {Record<string, string>[]} */
  let grid = [{}];
  for (const [axis, values] of Object.entries({ ...DEFAULTS, ...axes })) {
    grid = grid.flatMap((others) => values.map((value) => ({ ...others, [axis]: value })));
  }
  const cases = grid.map(({ chunks, codec, shards, workers, in_flight, ...rest }) => {
    const [rows, columns] = chunks.split("x").map(Number);
    const remote = rest.store.startsWith("s3://");
    const requests = Math.ceil(rest.workload.includes("-1x") ? 12000 / rows : 3000 / columns) * 64;
    const squeeze = codec === "none" ? 1 : 2 + codec.length / 3 + Math.log2(rows * columns) / 9;
    const bytes_read = Math.round((requests * rows * columns * 4) / squeeze);
    const decoding = ((bytes_read * squeeze ** 1.6) / 4e9 / Number(workers) ** 0.8) * (0.8 + 0.4 * next());
    const time =
      (decoding + requests * (remote ? 0.03 / Number(in_flight) : 2e-5)) * (rest.reader === "native" ? 1 : 3);
    const samples = Array.from({ length: rounds }, (_, round) => ({
      round,
      phase: "confirm",
      elapsed_s: time * (0.94 + 0.12 * next()),
      open_s: (remote ? 0.03 : 1e-4) * (1 + next()),
      open_requests: 1,
      requests,
      bytes_read,
      retries: 0,
      cache_reached: "warm",
      peak_rss_mb: 20 + (rows * columns) / 1e5,
      answer_sum: 191873,
    }));
    return {
      layout: { format: "zarr3", encoding: "dense", chunks, shards, codec, sparse_chunks: "", hdf5_page: "none" },
      ...rest,
      network: remote ? "cloud" : "none",
      cache: "warm",
      workers: Number(workers),
      in_flight: Number(in_flight),
      weight: 1,
      current: chunks === grid[0].chunks && codec === grid[0].codec && shards === grid[0].shards,
      status: "ok",
      basis: "measured",
      location: `${rest.store}/zarr3-${chunks}-${codec}.zarr`,
      stored_bytes: Math.round(144e6 / squeeze),
      objects: Math.ceil(12000 / rows) * Math.ceil(3000 / columns),
      write_s: next(),
      read_chunksize: rest.read_chunks === "default" ? chunks : rest.read_chunks.replace("-1", "3000"),
      task_count: requests,
      selected_bytes: 768000,
      result_nbytes: 8,
      samples,
    };
  });
  const data = { generator: "poisson", shape: [12000, 3000], dtype: "float32" };
  return { format_version: 1, run_id: "invented", started_at: "2026-01-01T00:00:00Z", data, cases };
}

/**
 * This many different chunk shapes.
 * @param {number} count
 */
export function shapes(count) {
  return Array.from(
    { length: count },
    (_, n) => `${(16 << (n % 7)) + Math.floor(n / 35)}x${64 << (Math.floor(n / 7) % 5)}`,
  );
}
