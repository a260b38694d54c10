//! Loads files into the operating system's page cache or evicts them from it, so that a timed read
//! is warm or cold, and checks whether that worked.
#![cfg_attr(
    target_os = "linux",
    expect(unsafe_code, reason = "mincore has no safe wrapper")
)]

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use chunkbench_model::enum_of_words;

use super::memory::memory;
use crate::{Result, Stop};

/// The most files that are checked for being cached. They are spread evenly over all the files.
const CHECKED_FILES: usize = 32;
/// The state of files for which the system does not tell what is cached.
const UNKNOWN: &str = "";

enum_of_words! {
    /// The state of the page cache before a timing: the files are in memory, or must come from the
    /// disk.
    pub Cache, "cache state" {
        Warm = "warm",
        Cold = "cold",
    }
}

/// The files of one stored layout, whose place in the page cache we control.
pub struct CachedFiles {
    paths: Vec<PathBuf>,
    fit_in_memory: bool,
    /// Whether the files have been flushed to the disk, which is needed only before the first
    /// eviction.
    synced: bool,
}

impl CachedFiles {
    /// Takes charge of these files, without reading them yet. `bytes` is the size of all of them
    /// together.
    pub fn new(paths: Vec<PathBuf>, bytes: u64) -> Self {
        Self {
            paths,
            fit_in_memory: memory().is_none_or(|memory| bytes < memory / 4 * 3),
            synced: false,
        }
    }

    /// Loads the files into the page cache or evicts them. Returns the state that was reached:
    /// `warm`, `cold`, `partial`, or an empty text if that is unknown. Files that would not fit in
    /// memory are not loaded.
    pub fn bring_to(&mut self, state: Cache, stop: &Stop) -> Result<&'static str> {
        if state == Cache::Warm && (!self.fit_in_memory || matches!(self.state(), "warm" | UNKNOWN))
        {
            return Ok(self.state());
        }
        let mut buffer = Vec::new();
        for mut file in self.paths.iter().filter_map(|path| File::open(path).ok()) {
            stop.check()?;
            // Errors are ignored here, since they show in the state that is reached.
            if state == Cache::Warm {
                buffer.resize(1 << 20, 0);
                while file.read(&mut buffer).is_ok_and(|len| len > 0) {
                    stop.check()?;
                }
            } else {
                let needs_sync = !self.synced;
                evict(&file, needs_sync);
            }
        }
        self.synced |= state == Cache::Cold;
        Ok(self.state())
    }

    /// Checks how much of the files is cached. Up to 1% of the pages may differ from a warm or a
    /// cold state.
    fn state(&self) -> &'static str {
        if self.paths.is_empty() {
            return UNKNOWN;
        }
        let step = self.paths.len().div_ceil(CHECKED_FILES);
        let mut cached = 0;
        let mut all = 0;
        for path in self.paths.iter().step_by(step) {
            let pages = File::open(path)
                .ok()
                .and_then(|file| count_cached_pages(&file));
            let Some((cached_pages, checked_pages)) = pages else {
                return UNKNOWN;
            };
            cached += cached_pages;
            all += checked_pages;
        }
        if cached * 100 >= all * 99 {
            "warm"
        } else if cached * 100 <= all {
            "cold"
        } else {
            "partial"
        }
    }
}

/// Drops a file from the page cache. Pages that are not on the disk yet cannot be evicted, so a new
/// file needs `sync`.
#[cfg(target_os = "linux")]
fn evict(file: &File, sync: bool) {
    if sync {
        let _ = file.sync_data();
    }
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// Returns how many pages of a file are cached, and how many were checked. Of a large file, only
/// some evenly spaced windows are checked.
#[cfg(target_os = "linux")]
fn count_cached_pages(file: &File) -> Option<(u64, u64)> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;
    const WINDOW: u64 = 4 << 20;
    const WINDOWS: u64 = 16;

    // For a file that we could not write, Linux answers that every page is cached.
    let metadata = file.metadata().ok()?;
    let user = rustix::process::geteuid();
    if !user.is_root() && metadata.uid() != user.as_raw() {
        return None;
    }
    let size = metadata.len();
    let step = size.div_ceil(WINDOW * WINDOWS).max(1) * WINDOW;
    let mut cached = 0;
    let mut all = 0;
    for start in (0..size).step_by(step as usize) {
        let len = WINDOW.min(size - start) as usize;
        // SAFETY: the mapping is never touched and is removed again, and `pages` has a byte for
        // each of its pages.
        let pages = unsafe {
            let mut pages = vec![0u8; len.div_ceil(libc::sysconf(libc::_SC_PAGESIZE) as usize)];
            let map = libc::mmap(
                std::ptr::null_mut(),
                len,
                libc::PROT_READ,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                start as i64,
            );
            if map == libc::MAP_FAILED {
                return None;
            }
            let status = libc::mincore(map, len, pages.as_mut_ptr());
            libc::munmap(map, len);
            (status == 0).then_some(pages)?
        };
        cached += pages.iter().filter(|&&page| page & 1 == 1).count() as u64;
        all += pages.len() as u64;
    }
    Some((cached, all))
}

/// Does nothing, since only Linux lets us evict a file.
#[cfg(not(target_os = "linux"))]
fn evict(_: &File, _: bool) {}

/// Returns `None`, since we check the cache only on Linux.
#[cfg(not(target_os = "linux"))]
fn count_cached_pages(_: &File) -> Option<(u64, u64)> {
    None
}
