//! Work that asks no store for anything must still notice a stop.

use std::fs;

use chunkbench_dataset::convention::DatasetFile;
use chunkbench_model::grid::Selection;
use chunkbench_storage::array::Fetcher;
use chunkbench_storage::format::ChunkDecoder;
use chunkbench_storage::host::page_cache::{Cache, CachedFiles};
use parking_lot::Mutex;

use crate::{ErrorKind, Spec, Stop, internal};

fn stopped() -> Stop {
    let stop = Stop::default();
    stop.request();
    stop
}

#[test]
fn a_scan_of_unwritten_chunks_ends_with_the_chunk_that_it_is_at() {
    let folder = tempfile::tempdir().unwrap();
    let metadata = r#"{"zarr_format": 2, "shape": [50, 50], "chunks": [1, 1], "dtype": "|u1", "fill_value": 1,
                       "order": "C", "compressor": null, "filters": null}"#;
    fs::write(folder.path().join(".zarray"), metadata).unwrap();
    let store = chunkbench_storage::store::LocalStore::new(folder.path()).unwrap();
    let input = DatasetFile::open(std::sync::Arc::new(store), "", "X").unwrap();
    let array = input
        .choose(None)
        .unwrap()
        .0
        .open(&input.location(), ChunkDecoder::Native)
        .unwrap();
    let array = array.parts()[0];
    for (ahead, block) in [
        (false, [1, 1]),
        (false, [50, 50]),
        (true, [1, 1]),
        (true, [50, 50]),
    ] {
        let stop = Stop::default();
        let seen = Mutex::new(0);
        let fetcher = Fetcher {
            pool: Fetcher::pool(1).unwrap(),
            in_flight: 2,
            ahead,
            merge_gap: 0,
            stop: stop.clone(),
        };
        let outcome = array.scan(&Selection::all(&array.shape), &block, &fetcher, &|_| {
            *seen.lock() += 1;
            stop.request();
        });
        assert_eq!(
            (outcome.map_err(|error| error.kind()), seen.into_inner()),
            (Err(ErrorKind::Interrupted), 1)
        );
    }
}

#[test]
fn planning_and_pricing_stop() {
    let mut spec = Spec::default();
    spec.set("shape", ["64x64"])
        .unwrap()
        .set("reader", ["native"])
        .unwrap();
    spec.stop().request();
    for outcome in [internal::dry_run(&spec), internal::dry_tune(&spec)] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Interrupted);
    }
}

#[test]
fn emptying_the_page_cache_stops() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let outcome = CachedFiles::new(vec![file.path().into()], 0).bring_to(Cache::Cold, &stopped());
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Interrupted);
}
