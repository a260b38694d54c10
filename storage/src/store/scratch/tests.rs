//! Tests that scratch data is removed when it is ours and its run has ended, and never otherwise.

use super::clean::clean_prefix;
use super::*;
use crate::store::LocalStore;
use crate::store::conformance::contents;
use crate::store::{Access, MemoryStore};

const KEY: &str = "chunkbench-scratch-1";

/// Returns whether `clean` removes a prefix whose marker differs from this process's in this way.
fn is_removed(store: &dyn Store, change: impl Fn(&mut Marker)) -> bool {
    let mut marker = Marker::new(KEY, 0);
    change(&mut marker);
    store
        .put(&child(KEY, MARKER), &serde_json::to_vec(&marker).unwrap())
        .unwrap();
    store.put(&child(KEY, "data/0"), b"chunk").unwrap();
    let foreseen = clean_prefix(store, KEY, true).unwrap();
    assert_eq!(contents(store, "").len(), 2);
    assert_eq!(clean_prefix(store, KEY, false).unwrap(), foreseen);
    let objects_left = if foreseen.kept_because.is_some() {
        2
    } else {
        0
    };
    assert_eq!(contents(store, "").len(), objects_left);
    foreseen.kept_because.is_none()
}

#[test]
fn on_this_machine_the_process_decides() {
    let store = MemoryStore::default();
    assert!(!is_removed(&store, |marker| marker.heartbeat = 0));
    assert!(is_removed(&store, |marker| marker.pid = u32::MAX));
    if cfg!(target_os = "linux") {
        assert!(is_removed(&store, |marker| marker.process_start =
            marker.process_start.map(|start| start + 1)));
    }
}

#[test]
fn for_another_machine_the_heartbeat_decides() {
    let folder = tempfile::tempdir().unwrap();
    for store in [
        &MemoryStore::default() as &dyn Store,
        &LocalStore::new(folder.path()).unwrap(),
    ] {
        for (minutes_ago, removed) in [(-60, false), (0, false), (14, false), (16, true)] {
            let elsewhere = |marker: &mut Marker| {
                marker.boot = "another".into();
                marker.pid = u32::MAX;
                marker.heartbeat -= minutes_ago * 60;
            };
            assert_eq!(is_removed(store, elsewhere), removed, "{minutes_ago}");
        }
    }
}

#[test]
fn in_a_folder_the_lock_decides() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(LocalStore::new(folder.path()).unwrap());
    let scratch = Scratch::create(store.clone(), "1").unwrap();
    assert!(
        clean_prefix(store.as_ref(), KEY, false)
            .unwrap()
            .kept_because
            .unwrap()
            .contains("in progress")
    );
    scratch.remove().unwrap();
    assert!(is_removed(store.as_ref(), |marker| marker.pid_namespace =
        "another container".into()));
}

#[test]
fn a_renamed_copy_and_a_link_are_not_ours() {
    let folder = tempfile::tempdir().unwrap();
    let store = LocalStore::new(&folder.path().join("kept")).unwrap();
    assert!(!is_removed(&store, |marker| marker
        .chunkbench_scratch
        .push('2')));

    store
        .put(&child(KEY, MARKER), &Marker::new(KEY, 0).renewed_json())
        .unwrap();
    std::os::unix::fs::symlink(store.path(KEY).unwrap(), folder.path().join(KEY)).unwrap();
    let mut kept = Vec::new();
    let mut report =
        |leftover: Result<clean::Leftover>| kept.push(leftover.unwrap().kept_because.is_some());
    clean(
        folder.path().to_str().unwrap(),
        Access::default(),
        false,
        |_| false,
        &mut report,
    )
    .unwrap();
    assert_eq!((kept, contents(&store, "").len()), (vec![true], 2));
}

#[test]
fn only_folders_that_we_made_and_that_are_empty_go() {
    let folder = tempfile::tempdir().unwrap();
    let old = folder.path().join("old");
    fs::create_dir(&old).unwrap();
    let scratch = |path: &str| {
        Scratch::create(Arc::new(LocalStore::new(&old.join(path)).unwrap()), "1").unwrap()
    };
    drop(scratch("a/b"));
    assert_eq!(fs::read_dir(&old).unwrap().count(), 0);

    let second = scratch("a/b");
    fs::write(old.join("a/result.json"), "").unwrap();
    drop(second);
    assert!(old.join("a/result.json").exists() && !old.join("a/b").exists());
}

#[test]
fn a_folder_of_the_same_name_is_not_taken_over() {
    let folder = tempfile::tempdir().unwrap();
    let store = Arc::new(LocalStore::new(folder.path()).unwrap());
    store.put(&child(KEY, "theirs"), b"data").unwrap();
    assert!(Scratch::create(store.clone(), "1").is_err());
    assert_eq!(
        contents(store.as_ref(), ""),
        [(child(KEY, "theirs"), 4)].into()
    );
}

#[test]
fn a_temporary_file_goes_only_if_it_is_ours_and_abandoned() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let live = temporary_file(folder.path()).unwrap();
    let (file, abandoned) = temporary_file(folder.path()).unwrap().keep().unwrap();
    // Dropping it is not enough while another test's child process holds a copy of it.
    file.unlock().unwrap();
    let theirs = [
        ".chunkbench-notes.tmp",
        ".chunkbench-abc123.txt",
        "chunkbench-abc123.tmp",
    ]
    .map(at);
    for path in &theirs {
        fs::write(path, "mine").unwrap();
    }
    std::os::unix::fs::symlink(&theirs[0], at(".chunkbench-linked.tmp")).unwrap();
    fs::write(at(WORK_DIR_LOCK), "").unwrap();

    for (dry_run, files_left) in [(true, 7), (false, 5)] {
        let mut removed = 0;
        let mut report = |leftover: Result<clean::Leftover>| removed += leftover.unwrap().objects;
        clean(
            folder.path().to_str().unwrap(),
            Access::default(),
            dry_run,
            |_| false,
            &mut report,
        )
        .unwrap();
        assert_eq!(
            (removed, fs::read_dir(folder.path()).unwrap().count()),
            (2, files_left)
        );
    }
    assert!(live.path().exists() && !abandoned.exists() && !at(WORK_DIR_LOCK).exists());
}
