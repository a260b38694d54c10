//! Times our read path, and two *floors*, or lower bounds, for it: the same path without the sum,
//! and plain `pread` of the file. It prints the seconds as JSON, for `benches/peers.py`.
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

const THREADS: usize = 2;
/// How often each variant is timed, after one round to warm up.
const ROUNDS: usize = 5;

/// Reads a whole file in pieces of `piece` bytes. Each thread reads into one buffer of its own.
fn pread(path: &Path, piece: usize, pool: &ThreadPool) -> Result<(), Box<dyn Error>> {
    let file = File::open(path)?;
    let next = AtomicU64::new(0);
    let shares = pool.broadcast(|_| {
        let mut buffer = vec![0; piece];
        let mut read = 0;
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

fn main() -> Result<(), Box<dyn Error>> {
    // Cargo adds `--bench` to the arguments.
    let dataset = std::env::args()
        .skip(1)
        .find(|argument| argument != "--bench")
        .ok_or("give the path of a dataset")?;
    let read = BareRead::new(&dataset, THREADS)?;
    let pool = ThreadPoolBuilder::new().num_threads(THREADS).build()?;
    let mut times = BTreeMap::<String, Vec<f64>>::new();
    for round in 0..=ROUNDS {
        let mut time = |name: &str, work: &dyn Fn() -> Result<(), Box<dyn Error>>| {
            let start = Instant::now();
            let outcome = work();
            let seconds = start.elapsed().as_secs_f64();
            // Round 0 warms up.
            if round > 0 {
                times.entry(name.to_owned()).or_default().push(seconds);
            }
            outcome
        };
        time("sum", &|| Ok(black_box(read.sum()).map(drop)?))?;
        time("no sum", &|| Ok(read.decode()?))?;
        if !Path::new(&dataset).is_file() {
            continue;
        }
        for kibibytes in [128, 256, 1024] {
            time(&format!("pread {kibibytes}KiB"), &|| {
                pread(dataset.as_ref(), kibibytes << 10, &pool)
            })?;
        }
    }
    println!("{}", serde_json::json!(times));
    Ok(())
}
