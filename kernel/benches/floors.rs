//! The floors that `benches/peers.py` holds the read path against: the same path with the sum
//! turned off, and plain `pread`. It prints their seconds as JSON.
//!
//! Run it as `cargo bench --bench floors -- DATASET`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use chunkbench::internal::BareRead;
use chunkbench_storage::host::PositionedIo;
use rayon::{ThreadPool, ThreadPoolBuilder};

type Outcome = Result<(), Box<dyn Error>>;

const THREADS: usize = 2;
const ROUNDS: usize = 5;

/// Reads a whole file in pieces, each thread into one buffer of its own.
fn pread(path: &Path, piece: usize, pool: &ThreadPool) -> Outcome {
    let (file, next) = (File::open(path)?, AtomicU64::new(0));
    let shares = pool.broadcast(|_| {
        let (mut buffer, mut read) = (vec![0; piece], 0);
        while let len @ 1.. = file.read_at(&mut buffer, next.fetch_add(piece as u64, Relaxed))? {
            read += len as u64;
        }
        Ok(read)
    });
    let read = shares.into_iter().sum::<std::io::Result<u64>>()?;
    if read == file.metadata()?.len() {
        Ok(())
    } else {
        Err("pread missed a part of the file".into())
    }
}

fn main() -> Outcome {
    // Cargo adds `--bench` to the arguments.
    let dataset = std::env::args()
        .skip(1)
        .find(|argument| argument != "--bench")
        .ok_or("give the path of a dataset")?;
    let (read, pool) = (
        BareRead::new(&dataset, THREADS)?,
        ThreadPoolBuilder::new().num_threads(THREADS).build()?,
    );
    let mut times = BTreeMap::<String, Vec<f64>>::new();
    for round in 0..=ROUNDS {
        let mut time = |name: &str, work: &dyn Fn() -> Outcome| {
            let start = Instant::now();
            let (outcome, seconds) = (work(), start.elapsed().as_secs_f64());
            // Round 0 warms up.
            times
                .entry(name.to_owned())
                .or_default()
                .extend((round > 0).then_some(seconds));
            outcome
        };
        time("sum", &|| Ok(black_box(read.sum()).map(drop)?))?;
        time("no sum", &|| Ok(read.decode()?))?;
        for kibibytes in [128, 256, 1024]
            .into_iter()
            .filter(|_| Path::new(&dataset).is_file())
        {
            time(&format!("pread {kibibytes}KiB"), &|| {
                pread(dataset.as_ref(), kibibytes << 10, &pool)
            })?;
        }
    }
    println!("{}", serde_json::json!(times));
    Ok(())
}
