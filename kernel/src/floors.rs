//! The floors of `benches/peers.py`: the read path with the sum turned off, and plain `pread`.
//!
//! They need private parts and are no part of the product, so they are a test. With an INPUT in
//! `CHUNKBENCH_FLOORS`, it prints their times on that.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use chunkbench_report::grid::extent;
use chunkbench_report::shape::volume;
use chunkbench_report::units::{KIB, exact_size};
use chunkbench_report::workload::{Params, Workload};

use crate::array::Fetcher;
use crate::format::catalog::Input;
use crate::format::{self, Engine};
use crate::plan::DEFAULT_MERGE_GAP;
use crate::store::Access;
use crate::{Stop, compute};

const THREADS: usize = 2;
const ROUNDS: usize = 5;

/// Reads a whole file, each thread into one buffer of its own, and gives the bytes read.
fn pread(path: &Path, piece: u64, fetcher: &Fetcher) -> u64 {
    let (file, next) = (File::open(path).unwrap(), AtomicU64::new(0));
    let shares = fetcher.pool.broadcast(|_| {
        let mut buffer = vec![0; piece as usize];
        let lengths = std::iter::repeat_with(|| file.read_at(&mut buffer, next.fetch_add(piece, Relaxed)).unwrap());
        lengths.take_while(|&len| len > 0).sum::<usize>() as u64
    });
    shares.into_iter().sum()
}

#[test]
fn a_floor_reads_everything() {
    let folder = tempfile::tempdir().unwrap();
    let address = std::env::var("CHUNKBENCH_FLOORS").unwrap_or_else(|_| {
        let metadata = r#"{"zarr_format": 2, "shape": [3, 2], "chunks": [2, 2], "dtype": "|u1"}"#;
        for (name, text) in [(".zarray", metadata), ("0.0", "abcd"), ("1.0", "efgh")] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        folder.path().display().to_string()
    });
    let input = Input::open(&address, "X", Access::default(), &Stop::default()).unwrap();
    let placed = input.choose(None).unwrap().0;
    let job = Workload::Sum(0).job(&placed.shape, &Params::default(), &|_| unreachable!()).unwrap();
    let block = placed.layout.default_block(&placed.shape);
    let pool = Fetcher::pool(THREADS).unwrap();
    let fetcher = Fetcher { pool, in_flight: 16, ahead: false, merge_gap: DEFAULT_MERGE_GAP };
    let open = || format::open(&input.location(), &placed, Engine::Native).unwrap();

    let mut times = BTreeMap::<String, Vec<f64>>::new();
    for round in 0..=ROUNDS {
        let mut time = |name: &str, work: &dyn Fn()| {
            let start = Instant::now();
            work();
            // Round 0 warms up.
            times.entry(name.to_owned()).or_default().extend((round > 0).then(|| start.elapsed().as_secs_f64()));
        };
        time("sum", &|| drop(black_box(compute::run(&open(), &job, &block, &fetcher).unwrap())));
        time("no sum", &|| {
            let (array, seen) = (open(), AtomicU64::new(0));
            let scanned = fetcher.enter(|| {
                array.parts()[0].scan(&job.steps[0], &block, &fetcher, &|tile| {
                    seen.fetch_add(volume(&extent(black_box(tile).part)), Relaxed);
                })
            });
            assert_eq!((scanned, seen.into_inner()), (Ok(()), volume(&placed.shape)));
        });
        let path = Path::new(&address);
        for piece in [128 * KIB, 256 * KIB, 1024 * KIB].into_iter().filter(|_| path.is_file()) {
            let size = path.metadata().unwrap().len();
            time(&format!("pread {}", exact_size(piece)), &|| assert_eq!(pread(path, piece, &fetcher), size));
        }
    }
    println!("floors: {}", serde_json::json!(times));
}
