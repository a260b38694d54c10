//! The numbers that steer `tune`, each with its reason. All are judgements, and none is a fact of a
//! format or a library. To learn whether one matters, change it and run `benches/promises.py`,
//! `benches/programs.py` and `benches/tune.py`.
//!
//! - INPUT is the user's dataset, and the **budget** is the time limit from `--budget`.
//! - A **workload** is a pattern of reads or writes to time, such as `window:64x64`.
//! - A **candidate** is a layout with its read chunks, which are the blocks that one task of the
//!   reading library reads. To **price** it is to predict its time without writing it.
//! - A **trial** is a candidate that is written and timed, in **rounds**. The **baseline** is the
//!   trial to beat, and an **allowed** trial breaks no limit.
//! - The best trials form a **shortlist**. The best of those are the **finalists**, which are
//!   **confirmed**: timed afresh, and at more length.
//! - Arrays with the same axes form a **group**. Its **leader** is searched first, and the others
//!   get the leader's chunks.
//! - A name that ends in `_S` is in seconds. An **error** is a natural logarithm, so 0.1 is about
//!   10%.

use std::ops::RangeInclusive;

use chunkbench_model::units::{GIB, KIB, MIB};

// Dividing the budget

/// If `--array` names one array, the fraction of the budget for looking at the others. A dataset
/// may have very many, and the one array can be tuned without them.
pub(super) const SURVEY_FRACTION: f64 = 0.1;
/// However short the budget, that look may take this long, which is enough for a usual dataset.
pub(super) const MIN_SURVEY_S: f64 = 0.5;
/// The fraction of an array's budget for pricing. Prices only choose what to time.
pub(super) const PRICING_FRACTION: f64 = 0.1;
/// However short the budget, pricing may take this long, so that there are candidates.
pub(super) const MIN_PRICING_S: f64 = 0.2;
/// The fraction of the budget for timing the dataset's usual reads, where they are not the
/// workloads. They are only a side note.
pub(super) const USUAL_READS_FRACTION: f64 = 0.1;
/// However short the budget, the usual reads get this long.
pub(super) const MIN_USUAL_READS_S: f64 = 1.0;
/// The most of the budget for runs of the user's program. The search needs the rest to find layouts
/// that are worth a run.
pub(super) const REAL_RUNS_FRACTION: f64 = 0.6;
/// The fraction of a group's time that its leader gets. The other arrays only choose a codec.
pub(super) const LEADER_FRACTION: f64 = 0.7;
/// The shortest search that is planned for an array. With under half of it left, none begins.
pub(super) const MIN_ARRAY_S: f64 = 1.5;
/// Timing the rewritten dataset against INPUT gets this fraction of the search's budget, on top of
/// it.
pub(super) const COMPARISON_FRACTION: f64 = 0.5;
/// The least time for that. It leaves room for a few rounds of a slow read.
pub(super) const MIN_COMPARISON_S: f64 = 10.0;

// Which arrays are tuned

/// A recorded program's array is tuned only if the program waited for it at least this fraction as
/// long as for its slowest array. Below that, a gain would be lost in the noise.
pub(super) const WORTH_TUNING: f64 = 0.03;
/// It must also have this many uncompressed bytes. A smaller array fits in one chunk.
pub(super) const LEAST_TUNED_BYTES: u64 = 256 * KIB;
/// An array gets its leader's codec untimed if the leader is this many times as large, or as slow
/// for a recorded program.
pub(super) const NEGLIGIBLE: f64 = 50.0;

// The usual reads, where the user names no workloads

/// The rows of a matrix that are read as one batch, as when a model is trained.
pub(super) const BATCH_ROWS: u64 = 256;
/// The reads of one kind. They are few enough that even a slow layout can be timed on all of them,
/// and enough to average out where they happen to fall.
pub(super) const USUAL_WINDOWS: u64 = 8;
/// The tiles of an image that are read, which fill a screen. An unknown array gets as many boxes.
pub(super) const USUAL_TILES: u64 = 16;
/// The side of an image viewer's tile, in pixels.
pub(super) const TILE_SIDE: u64 = 512;
/// The side of a cube that is cut from a 3D image, as when a model is trained.
pub(super) const CROP_SIDE: u64 = 64;
/// The most values in one box of an unknown array: as many as a tile has.
pub(super) const BOX_VALUES: u64 = 1 << 18;

// How much of INPUT the trials are made from

/// For each second of the budget, the bytes of a matrix that may be converted to rows and to
/// columns beforehand. More would leave too little time for trials.
pub(super) const STAGED_BYTES_PER_SECOND: f64 = 40.0 * MIB as f64;
/// For each second of the budget, the bytes of an array that are read into memory, and repeated to
/// fill its shape.
pub(super) const HELD_BYTES_PER_SECOND: f64 = 12.0 * MIB as f64;
/// However short the budget, this much is held, so that compression is judged on enough values.
pub(super) const MIN_HELD_BYTES: u64 = 8 * MIB;
/// However long the budget, no more is held, which bounds the memory.
pub(super) const MAX_HELD_BYTES: u64 = 256 * MIB;
/// For each second of the budget, the size of an array that there is time to write whole.
pub(super) const WHOLE_BYTES_PER_SECOND: f64 = 4.0 * MIB as f64;
/// INPUT itself is timed only if reading it into the page cache takes under this fraction of the
/// budget. That is paid once.
pub(super) const WARMING_FRACTION: f64 = 0.15;
/// The same for evicting it from the page cache, which is paid before every timing.
pub(super) const EVICTING_FRACTION: f64 = 0.02;
/// For these two, a shorter budget counts as this long. A copy would be no quicker to make.
pub(super) const MIN_BUDGET_FOR_CACHE_S: f64 = 5.0;

// The candidates

/// The uncompressed sizes of a chunk. A disk reads no less than the first, and the last already
/// hides any latency.
pub(super) const CHUNK_BYTES: RangeInclusive<u64> = 4 * KIB..=64 * MIB;
/// The most chunk shapes that are drawn at random. That is all shapes of most arrays with up to
/// three axes.
pub(super) const DRAWN_SHAPES: usize = 2000;
/// The most steps from the best drawn shapes to their neighbours. With four axes or more, the draw
/// often misses the best shape.
pub(super) const CLIMBS: usize = 8;
/// The steps that are taken even if the time for pricing is up.
pub(super) const MIN_CLIMBS: usize = 2;
/// How many shapes have their neighbours priced in each step, since one may be a dead end.
pub(super) const CLIMBERS: usize = 4;
/// How many of the fastest shapes are combined with codecs and shards. It is more than a search can
/// time.
pub(super) const BEST_SHAPES: usize = 60;
/// How many more shapes are kept for each chunk size, for each workload alone, and for the cost in
/// dollars. The prices may favour the wrong size.
pub(super) const BEST_OF_EACH: usize = 2;
/// The usual uncompressed size of a shard, and of a large block of read chunks. A writer holds it
/// in memory. A shard is larger only if the limit on objects needs it.
pub(super) const SHARD_BYTES: u64 = 64 * MIB;
/// A shard of this many chunks may be smaller than usual, since reading its index takes time.
pub(super) const MANY_CHUNKS: u64 = 4096;
/// The most chunks in a shard, whose index then has 4 MiB.
pub(super) const MAX_SHARD_CHUNKS: u64 = 1 << 18;
/// The largest shard, which S3 still takes in one request.
pub(super) const MAX_SHARD_BYTES: u64 = 5 * GIB;
/// The page sizes to try. The first holds a small file's metadata, and the second a large file's.
pub(super) const HDF5_PAGES: [u64; 2] = [128 * KIB, 2 * MIB];
/// Other read chunks than the default are tried only if their price is below this fraction of the
/// default's. A user should not change a setting for nothing.
pub(super) const CLEARLY_FASTER: f64 = 0.95;
/// Flags that leave more layouts than this are refused, which bounds the memory.
pub(super) const MAX_LAYOUTS: usize = 200_000;

// Pricing

/// How many layouts are priced between two looks at the clock. They keep all cores busy.
pub(super) const PRICED_AT_ONCE: usize = 64;
/// Only this many selections of a workload are priced, and scaled up to all. The others are alike.
pub(super) const PRICED_STEPS: usize = 16;
/// A workload of fewer windows is priced at up to this many sets of places.
pub(super) const PRICED_PLACINGS: usize = 4;
/// The other sets of places whose prices show how far such a workload's time depends on luck.
pub(super) const COMPARED_PLACINGS: usize = 20;
/// Only this many indices of a selection's list are priced.
pub(super) const PRICED_INDICES: u64 = 4096;
/// Likewise, the requests are planned for only this many chunks of a selection.
pub(super) const PLANNED_CHUNKS: u64 = 48;
/// The fixed price of a selection, which also keeps every price above zero.
pub(super) const SELECTION_OVERHEAD_S: f64 = 2e-6;
/// How many times as long libraries take for gzip as we do. They use zlib, and we use libdeflate.
pub(super) const ZLIB_SLOWDOWN: f64 = 4.0;
/// The price of each byte that a Python library reads from a shard. zarr-python gathers the chunks
/// in a buffer of the shard's own, and then copies that.
pub(super) const COPYING_FROM_SHARD_BYTE_S: f64 = 2e-10;
/// The requests to open an HDF5 file without pages, whose metadata is scattered.
pub(super) const REQUESTS_TO_OPEN_HDF5: f64 = 7.0;
/// The price for a library to copy or to store one byte, in a workload that writes.
pub(super) const STORING_BYTE_S: f64 = 5e-10;
/// The price for a library to open and close a dataset that it writes to.
pub(super) const OPENING_TO_WRITE_S: f64 = 1e-3;
/// The price of creating a file or an object.
pub(super) const WRITING_OBJECT_S: f64 = 1.5e-4;
/// The price of each chunk of a trial. This and the next few only decide whether a trial is written
/// whole, and are high so that the budget holds.
pub(super) const WRITING_CHUNK_S: f64 = 2e-5;
/// The price of making and storing one byte of a dense trial.
pub(super) const MAKING_BYTE_S: f64 = 3e-9;
/// The same if INPUT or the trial is sparse.
pub(super) const MAKING_SPARSE_BYTE_S: f64 = 9e-9;
/// Encoding and checking a trial take this many times what perfect use of all cores would.
pub(super) const CODING_MARGIN: f64 = 1.5;
/// How many objects are taken to be sent to a bucket at once.
pub(super) const PARALLEL_UPLOADS: f64 = 8.0;

// Learning from the trials

/// The weight of what is assumed of a candidate before any similar trial. An identical trial weighs
/// 1, so a similar one soon counts for more.
pub(super) const PRIOR_WEIGHT: f64 = 0.05;
/// Chunks whose sizes are n doublings apart count as n * n divided by this many differences. So
/// chunks of 7 times the size say as little as another codec does.
pub(super) const CHUNK_SIZE_SCALE: f64 = 8.0;
/// A trial that failed or timed out counts as this many times as slow as expected. Otherwise the
/// search would spend its time on more of the kind.
pub(super) const SLOWDOWN_OF_A_FAILURE: f64 = 2.7;
/// The fraction by which a predicted size may be too high, since it comes from a few small pieces.
pub(super) const DOUBT_IN_SIZE: f64 = 0.2;

// The stages of one array's search, with their ends as fractions of its time

/// The fraction of the budget that is planned. The rest is for removing what was written.
pub(super) const PLANNED_FRACTION: f64 = 0.96;
/// The search gets this long even if starting the reader took all of the budget.
pub(super) const MIN_SEARCH_S: f64 = 1.2;
/// The end of looking for the fastest candidate.
pub(super) const FASTEST_DEADLINE: f64 = 0.4;
/// The end of trying the alternatives that the answer should mention.
pub(super) const OTHERS_DEADLINE: f64 = 0.5;
/// The end of the shortlist's rounds. Much is left for confirming, since the printed gain comes
/// from that alone.
pub(super) const SHORTLIST_DEADLINE: f64 = 0.56;
/// The end of extra trials while there is nothing to recommend.
pub(super) const OVERDUE_DEADLINE: f64 = 0.9;
/// The most trials in that state. If so many break a limit, the limit is to blame.
pub(super) const MAX_OVERDUE_TRIALS: usize = 12;
/// The stages end earlier if that leaves this many times what timing the baseline whole takes. A
/// whole timing spares the gain an estimate's error.
pub(super) const CONFIRMATION_MARGIN: f64 = 1.4;
/// The most trials while looking for the fastest. Among more, the best would only be the luckiest.
pub(super) const MAX_TRIALS: usize = 80;
/// With fewer trials than this, the prices are still rough, and the search cannot claim that
/// nothing is faster.
pub(super) const EARLY_TRIALS: usize = 20;
/// Until then, a candidate is tried if it is expected to take under this many times the best time.
pub(super) const EARLY_TOLERANCE: f64 = 2.7;
/// The same afterwards. It is above 1, since a corrected price is still off by about a fifth.
pub(super) const LATE_TOLERANCE: f64 = 1.2;
/// The extra trials to find a fast layout of which `inspect` would not warn.
pub(super) const UNWARNED_ATTEMPTS: usize = 2;
/// The trials on the shortlist. They keep their files, and so share the scratch space.
pub(super) const SHORTLIST_TRIALS: usize = 8;
/// The most further rounds that they get, so that luck does not pick the finalists.
pub(super) const SHORTLIST_ROUNDS: u64 = 8;
/// The most of the budget that those rounds take.
pub(super) const SHORTLIST_FRACTION: f64 = 0.06;
/// How many of the fastest trials are confirmed, if there is time.
pub(super) const FINALISTS: usize = 3;
/// Finalists are dropped until confirming needs at most this fraction of the time that is left.
pub(super) const CONFIRMING_FRACTION: f64 = 0.7;
/// If timing the baseline and the likely winner whole takes under this many times what is left,
/// further finalists must leave them all the time that they can use.
pub(super) const WITHIN_REACH: f64 = 4.0;
/// Otherwise a further finalist stays only if this many of its rounds fit, so that it costs the
/// others little.
pub(super) const ROUNDS_OF_A_FURTHER_FINALIST: f64 = 80.0;
/// A baseline that other read chunks beat by far is not confirmed if that would take this fraction
/// of the time that is left. The gain is not over it.
pub(super) const SLOW_BASELINE_FRACTION: f64 = 0.5;

// What one new trial may spend

/// Its most rounds. They only have to show whether it belongs on the shortlist.
pub(super) const FIRST_ROUNDS: u64 = 4;
/// After the first, it gets rounds only while they fit in the search's time divided by this.
pub(super) const SCREENINGS_PER_SEARCH: f64 = 200.0;
/// The fraction of the budget that one round should take. A slower workload is timed in part.
pub(super) const SCREENING_FRACTION: f64 = 0.004;
/// On a slow store, a round may instead take as long as this many requests in a row. A shorter
/// round would show only the latency.
pub(super) const SCREENING_REQUESTS: f64 = 10.0;
/// For each second of the budget, the bytes that it should write, so that dozens of trials fit.
pub(super) const TRIAL_BYTES_PER_SECOND: f64 = MIB as f64;
/// The same for its chunks.
pub(super) const TRIAL_CHUNKS_PER_SECOND: f64 = 100.0;
/// However short the budget, it may write this many chunks.
pub(super) const MIN_TRIAL_CHUNKS: f64 = 200.0;
/// A budget beyond this goes into more trials and rounds, and not into larger ones.
pub(super) const MAX_SCALING_BUDGET_S: f64 = 120.0;
/// The fraction of the search's time that one step may take while there is nothing to recommend.
pub(super) const FIRST_TIMEOUT_FRACTION: f64 = 0.25;
/// The same afterwards, when a slow trial is unlikely to win.
pub(super) const LATER_TIMEOUT_FRACTION: f64 = 0.1;
/// However short the budget, a step may take this long while there is nothing to recommend.
pub(super) const MIN_TRIAL_TIMEOUT_S: f64 = 0.5;
/// The same with `--repeats`, which lets the search overrun its budget.
pub(super) const MIN_TIMEOUT_WITH_REPEATS_S: f64 = 10.0;

// Timing two layouts against each other, with no search

/// The fraction of the time that one read may take, which leaves room for the other layout.
pub(super) const PAIR_TIMEOUT_FRACTION: f64 = 1.0 / 3.0;
/// However short the time, a read may take this long. Stopping a Python reader and starting it
/// again takes about as long, and leaves only a bound.
pub(super) const MIN_PAIR_TIMEOUT_S: f64 = 2.0;
/// The fraction of the time for the first round, which only shows how much fits in the later ones.
pub(super) const PAIR_ROUND_FRACTION: f64 = 0.025;
/// For each second, the chunks that are written for that round.
pub(super) const PAIR_CHUNKS_PER_SECOND: f64 = 400.0;

// The limits, where no flag sets them

/// The most files or objects. Listing, copying and deleting more takes minutes.
pub(super) const DEFAULT_OBJECTS: u64 = 100_000;
/// The largest size, as a multiple of today's. Without a limit, no compression would always win
/// when the data is in the page cache.
pub(super) const DEFAULT_GROWTH: f64 = 1.25;
/// The growth that is always allowed, since metadata alone makes a tiny array's layouts differ.
pub(super) const SLACK_BYTES: u64 = 16 * KIB;

// The choice, and what is said beside it

/// A gain that is worth a drawback. It takes this much to change a matrix's encoding, to give an
/// array another codec than its leader's, or to mention a layout that breaks a limit.
pub(super) const MUCH_FASTER: f64 = 1.5;
/// The gain from which a layout is mentioned that only needs a plugin, or is dense. Many users can
/// accept that.
pub(super) const WORTH_MENTIONING: f64 = 1.15;
/// The gain for one workload from which a second copy in another layout is suggested.
pub(super) const WORTH_A_COPY: f64 = 2.0;
/// The most of such layouts, and of such copies, in an answer that should stay short.
pub(super) const MAX_MENTIONED: usize = 3;
/// From this error on, the answer says that a gain depends on where a few reads fall. It is then the
/// largest part of the interval.
pub(super) const LARGE_ERROR_OF_PLACES: f64 = 0.3;
/// The most arrays of a group whose values are sampled for their size, if they get no search. Each
/// takes up to a few tenths of a second beyond the budget.
pub(super) const MAX_SAMPLED_FOLLOWERS: usize = 8;
/// The most groups for which the answer says why they could not be tuned.
pub(super) const MAX_LEFT_OUT: usize = 2;
/// A layout of which `inspect` would warn gives way to one that takes at most this many times as
/// long. That is within the noise.
pub(super) const SLOWDOWN_TO_AVOID_WARNING: f64 = 1.1;

// Saving bytes or dollars

/// With `--goal cost`, a layout may take this many times as long as the fastest.
pub(super) const SLOWER_FOR_COST: f64 = 2.0;
/// A read that takes up to this many times as long as today is no slower. That is within the noise.
pub(super) const NO_SLOWER: f64 = 1.05;
/// The factor by which a time from a few rounds, or a corrected price, may be off.
pub(super) const DOUBT_IN_SLOWNESS: f64 = 1.2;
/// The same for a read of under a millisecond, whose time depends on how soon its threads wake.
pub(super) const DOUBT_IN_SHORT_READS: f64 = 2.0;
/// A candidate is tried only if the best trial takes this many times its bytes or dollars.
pub(super) const WORTH_TRYING_TO_SAVE: f64 = 1.005;
/// The power with which a candidate's time multiplies its bytes or dollars. It only breaks ties.
pub(super) const WEIGHT_OF_TIME_IN_EXPENSE: f64 = 0.005;
/// The baseline must take this many times the bytes or dollars to be worth a rewrite.
pub(super) const WORTH_SAVING: f64 = 1.02;
/// Another encoding must save this factor, since it makes other reads slow.
pub(super) const SAVING_FOR_ENCODING: f64 = 1.1;
/// The end of looking for the fastest candidate, as a fraction of the search's time.
pub(super) const FASTEST_DEADLINE_FOR_COST: f64 = 0.2;
/// The end of looking for savings. Confirming needs less than usual, since no gain is promised.
pub(super) const SAVING_DEADLINE: f64 = 0.65;
/// The fraction of the budget that one core may spend on encoding a new trial.
pub(super) const ENCODING_FRACTION: f64 = 0.02;
/// The fraction of the budget for compressing chunks of many shapes.
pub(super) const SIZING_FRACTION: f64 = 0.15;
/// The bytes that are compressed for each shape and codec.
pub(super) const SIZED_BYTES: u64 = MIB;
/// They come from at least this many chunks, since the values differ from place to place.
pub(super) const SIZED_PIECES: u64 = 4;
/// The highest level at which they are compressed. Higher levels rank shapes alike, far more slowly.
pub(super) const QUICK_LEVEL: i32 = 3;
/// How many of the shapes that compress best are kept for each limit on their price.
pub(super) const SMALLEST_SHAPES: usize = 8;
/// Those limits, as multiples of the baseline's price. There are several, since prices are rough
/// and the codecs differ in speed.
pub(super) const PRICES_OF_SMALL_SHAPES: [f64; 4] = [0.6, 1.0, 1.6, 3.0];

// The arrays that are not timed

/// A coordinate in more chunks than this gets fewer, since xarray reads it whole on opening.
pub(super) const FEW_CHUNKS: u64 = 4;
/// The uncompressed size of its new chunks, which holds an hourly time axis of 60 years.
pub(super) const COORDINATE_CHUNK_BYTES: u64 = 4 * MIB;
/// The uncompressed size of the shards that an array gets to save objects.
pub(super) const OTHERS_SHARD_BYTES: u64 = 256 * MIB;
/// The same for chunks, where the format has no shards. It is smaller, since a chunk is always
/// decoded whole.
pub(super) const OTHERS_CHUNK_BYTES: u64 = 16 * MIB;
/// The size that is assumed for a value of no fixed size, such as a cell's name.
pub(super) const TEXT_BYTES: u64 = 32;

// The user's program

/// The most whole copies on which it is run: one for each reason to doubt the search's choice.
pub(super) const MAX_PROPOSALS: usize = 5;
/// A layout with larger chunks is worth a run if our reads take at most this many times as long on
/// it as on the best. The program may spend time on each chunk that we do not see.
pub(super) const NEAR_FOR_REAL_RUNS: f64 = 3.0;
/// About how many of INPUT's stored bytes are copied in a second, on a small machine.
pub(super) const REWRITTEN_BYTES_PER_S: f64 = 40.0 * MIB as f64;
/// A run on a copy is stopped after this many times the time on INPUT, and a second more.
pub(super) const TOO_SLOW: f64 = 1.5;
/// How often it runs on each dataset. That is the fewest whose median survives one disturbed run.
pub(super) const RERUNS: usize = 3;
/// A program that takes longer than this runs only once on each. Its noise evens out.
pub(super) const SLOW_RUN_S: f64 = 60.0;
/// Its reads may by chance take this many times as long as ours. Time beyond that is taken to be
/// other work, which no layout speeds up.
pub(super) const SLOWER_BY_CHANCE: f64 = 1.5;
/// A layout that breaks a limit is mentioned only if it would save this share of the program's time.
pub(super) const NOTICEABLE_SHARE: f64 = 0.05;
/// How far its gain differs between now and a later day, whatever the number of runs. That is the
/// most that `benches/programs.py` has seen.
pub(super) const ERROR_OF_A_PROGRAM: f64 = 0.17;
/// The same for a gain that is predicted from its one recorded run, which may have started cold.
pub(super) const ERROR_OF_ONE_RUN: f64 = 0.2;
