//! One suite of tests that every kind of store must pass. The tests of the clouds are ignored
//! unless asked for, and need the local servers of `scripts/minio` and `scripts/azurite`.

mod servers;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ByteSpan, LocalStore, MemoryStore, OwnedObjects, OwnedStore, Reply, Scratch, Store};
use crate::Stop;
use crate::buffer::Buffer;
pub(super) use servers::minio;

/// Returns the size of each object under `key`, by its key.
pub(super) fn contents(store: &dyn Store, key: &str) -> BTreeMap<String, u64> {
    let mut found = BTreeMap::new();
    store
        .walk(key, &mut |key, size| {
            assert!(found.insert(key.to_owned(), size).is_none());
        })
        .unwrap();
    found
}

/// Returns the keys of the objects under `key`, sorted.
fn keys(store: &dyn Store, key: &str) -> Vec<String> {
    contents(store, key).into_keys().collect()
}

/// Reads into a buffer that holds stale bytes, and returns the object's size and what was read.
fn read(store: &dyn Store, key: &str, span: &ByteSpan) -> (Option<u64>, Vec<u8>) {
    let mut out = Buffer::copy_of(b"stale");
    let Reply { size, retries, .. } = store.read(key, span, &mut out).unwrap();
    assert_eq!(retries, 0);
    (size, out.to_vec())
}

/// Writes a few objects whose keys begin alike. Each holds its own key.
fn fill(store: &dyn Store) {
    for key in ["a/1", "a/b/2", "a/b/c/3", "a-b/4", "ab/5", "top"] {
        store.put(key, key.as_bytes()).unwrap();
    }
}

fn spans_are_clipped_to_the_object(store: &Arc<dyn Store>) {
    store.put("digits", b"0123456789").unwrap();
    store.put("empty", b"").unwrap();
    for (span, expected) in [
        (ByteSpan::Whole, "0123456789"),
        (ByteSpan::AtMost(10), "0123456789"),
        (ByteSpan::AtMost(9), ""),
        (ByteSpan::Range(0..10), "0123456789"),
        (ByteSpan::Range(2..5), "234"),
        (ByteSpan::Range(9..10), "9"),
        (ByteSpan::Range(7..99), "789"),
        (ByteSpan::Range(7..u64::MAX), "789"),
        (ByteSpan::Range(4..4), ""),
        (ByteSpan::Range(10..12), ""),
        (ByteSpan::Range(u64::MAX - 1..u64::MAX), ""),
        (ByteSpan::Suffix(0), ""),
        (ByteSpan::Suffix(3), "789"),
        (ByteSpan::Suffix(u64::MAX), "0123456789"),
    ] {
        assert_eq!(
            read(store.as_ref(), "digits", &span),
            (Some(10), expected.into()),
            "{span:?}"
        );
        assert_eq!(
            read(store.as_ref(), "empty", &span),
            (Some(0), vec![]),
            "{span:?}"
        );
        assert_eq!(
            read(store.as_ref(), "missing", &span),
            (None, vec![]),
            "{span:?}"
        );
    }
}

fn a_folder_is_no_object(store: &Arc<dyn Store>) {
    fill(store.as_ref());
    for key in ["", "a", "a/b", "top/below"] {
        assert_eq!(
            read(store.as_ref(), key, &ByteSpan::Whole),
            (None, vec![]),
            "{key}"
        );
    }
}

fn listings_stop_at_a_slash(store: &Arc<dyn Store>) {
    let store = store.as_ref();
    assert_eq!(
        (keys(store, ""), store.folders("").unwrap()),
        (vec![], vec![])
    );
    fill(store);
    assert_eq!(
        contents(store, "a/b"),
        [("a/b/2".into(), 5), ("a/b/c/3".into(), 7)].into()
    );
    assert_eq!(contents(store, "top"), [("top".into(), 3)].into());
    assert_eq!(keys(store, "a"), ["a/1", "a/b/2", "a/b/c/3"]);
    assert_eq!((keys(store, "").len(), keys(store, "to").len()), (6, 0));
    assert_eq!(store.folders("").unwrap(), ["a", "a-b", "ab"]);
    assert_eq!(store.folders("a").unwrap(), ["b"]);
    assert!(store.folders("top").unwrap().is_empty());
}

fn deleting_spares_the_neighbours(store: &Arc<dyn Store>) {
    let store = store.as_ref();
    fill(store);
    store.put("a/0", b"").unwrap();
    assert_eq!(
        store.delete_chosen("a", &|name| name != "1").unwrap(),
        ["a/1"]
    );
    assert_eq!(keys(store, ""), ["a-b/4", "a/1", "ab/5", "top"]);
    for key in ["a", "to", "missing/too", "ab/5"] {
        store.delete(key).unwrap();
    }
    assert_eq!(keys(store, ""), ["a-b/4", "top"]);
}

fn odd_keys_and_overwrites_read_back(store: &Arc<dyn Store>) {
    let odd = ["%41 b+c", ".zarray", "a&b=<c>?#", "größe/細胞", "q'\"[*]~"];
    for key in odd {
        store.put(key, b"a longer first version").unwrap();
        store.put(key, key.as_bytes()).unwrap();
        assert_eq!(*store.get(key).unwrap().unwrap(), *key.as_bytes());
        assert!(store.location(key).ends_with(&format!("/{key}")));
    }
    assert_eq!(keys(store.as_ref(), ""), odd);
}

fn large_objects_keep_their_order(store: &Arc<dyn Store>) {
    // A period that divides no part's size, so that swapped parts show.
    let bytes = (0..251).collect::<Vec<u8>>().repeat(170_000);
    for len in [8 << 20, 16 << 20, bytes.len()] {
        let mut upload = store.create("large").unwrap();
        bytes[..len]
            .chunks(3_000_001)
            .for_each(|piece| upload.append(piece).unwrap());
        upload.finish().unwrap();
        assert!(*store.get("large").unwrap().unwrap() == bytes[..len]);
        assert_eq!(
            contents(store.as_ref(), ""),
            [("large".into(), len as u64)].into()
        );
    }
}

fn many_threads_fill_more_than_one_page(store: &Arc<dyn Store>) {
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                for key in (0..130).map(|index| format!("many/{thread}-{index}/chunk")) {
                    store.put(&key, key.as_bytes()).unwrap();
                    assert_eq!(*store.get(&key).unwrap().unwrap(), *key.as_bytes());
                }
            });
        }
    });
    assert_eq!(
        (
            keys(store.as_ref(), "many").len(),
            store.folders("many").unwrap().len()
        ),
        (1040, 1040)
    );
    store.delete("many").unwrap();
    assert!(keys(store.as_ref(), "").is_empty());
}

fn scratch_leaves_what_was_there(store: &Arc<dyn Store>) {
    fill(store.as_ref());
    let before = contents(store.as_ref(), "");
    let [first, second] = ["1", "12"].map(|id| Scratch::create(store.clone(), id).unwrap());
    for key in [first.key(), second.key()] {
        store.put(&format!("{key}/a.h5"), b"file").unwrap();
        store.put(&format!("{key}/z.zarr/c/0"), b"chunk").unwrap();
    }
    first.remove().unwrap();
    assert_eq!(keys(store.as_ref(), second.key()).len(), 3);
    drop(second);
    assert_eq!(contents(store.as_ref(), ""), before);
}

fn only_what_an_attempt_wrote_is_its_own(store: &Arc<dyn Store>) {
    let owned_by =
        |attempt| OwnedObjects::new(&**store, &format!("scratch-{attempt}"), attempt, "", 0);
    let (Some(ours), Some(theirs)) = (owned_by("a"), owned_by("b")) else {
        return;
    };
    let in_parts = vec![7; 9 << 20];
    for (key, bytes) in [("small", &in_parts[..9]), ("large", &in_parts[..])] {
        ours.put(key, bytes).unwrap();
        ours.put(key, bytes).unwrap();
        assert!(
            theirs
                .put(key, &bytes[1..])
                .unwrap_err()
                .cause()
                .contains("never replaced")
        );
        assert_eq!(
            (ours.is_ours(key), theirs.is_ours(key)),
            (Ok(true), Ok(false))
        );
    }
    store.put("small", b"replaced").unwrap();
    let mut foreign = Vec::new();
    assert_eq!(
        ours.remove_own(&mut |key| foreign.push(key.to_owned()))
            .unwrap()
            .objects,
        1
    );
    assert!(foreign.contains(&"small".to_owned()) && keys(&**store, "large").is_empty());
}

/// Runs a test, and then empties the bucket, which outlives it.
fn check_and_empty(check: fn(&Arc<dyn Store>), store: &Arc<dyn Store>) {
    check(store);
    store.delete("").unwrap();
    assert!(keys(store.as_ref(), "").is_empty());
}

/// Runs the tests of reading on a web server, once for each way in which real ones behave. A web
/// server cannot be written to, so it gets no other tests.
#[test]
fn web() {
    for habit in servers::HABITS {
        spans_are_clipped_to_the_object(&servers::web(habit));
        a_folder_is_no_object(&servers::web(habit));
        odd_keys_and_overwrites_read_back(&servers::web(habit));
    }
}

/// Turns each function into a module with one test for each kind of store.
macro_rules! suite {
    ($($check:ident),*) => {$(
        mod $check {
            use super::*;

            #[test]
            fn local() {
                let folder = tempfile::tempdir().unwrap();
                $check(&(Arc::new(LocalStore::new(&folder.path().join("new")).unwrap()) as _));
            }

            #[test]
            fn memory() {
                $check(&(Arc::new(MemoryStore::default()) as _));
            }

            #[test]
            #[ignore = "needs scripts/minio"]
            fn s3() {
                check_and_empty($check, &minio(stringify!($check), &Stop::default()));
            }

            #[test]
            #[ignore = "needs scripts/minio"]
            fn gcs() {
                check_and_empty($check, &servers::gcs(stringify!($check)));
            }

            #[test]
            #[ignore = "needs scripts/azurite"]
            fn azure() {
                check_and_empty($check, &servers::azurite(stringify!($check)));
            }
        }
    )*};
}

suite!(
    spans_are_clipped_to_the_object,
    a_folder_is_no_object,
    listings_stop_at_a_slash,
    deleting_spares_the_neighbours,
    odd_keys_and_overwrites_read_back,
    large_objects_keep_their_order,
    many_threads_fill_more_than_one_page,
    scratch_leaves_what_was_there,
    only_what_an_attempt_wrote_is_its_own
);
