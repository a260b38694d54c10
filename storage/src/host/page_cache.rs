//! Putting files into the page cache or out of it, and seeing whether that worked.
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

/// The files whose state is looked at, spread evenly over all of them.
const CHECKED_FILES: usize = 32;

enum_of_words! {
    /// The state of the page cache before a sample.
    pub Cache, "cache state" {
        Warm = "warm",
        Cold = "cold",
    }
}

/// The files of one layout.
pub struct Files {
    paths: Vec<PathBuf>,
    fit_in_memory: bool,
    synced: bool,
}

impl Files {
    pub fn new(paths: Vec<PathBuf>, bytes: u64) -> Self {
        Self {
            paths,
            fit_in_memory: memory().is_none_or(|memory| bytes < memory / 4 * 3),
            synced: false,
        }
    }

    /// Brings the cache to a state. It gives the one reached, or nothing if that cannot be seen.
    pub fn bring_to(&mut self, state: Cache, stop: &Stop) -> Result<&'static str> {
        if state == Cache::Warm && (!self.fit_in_memory || matches!(self.state(), "warm" | "")) {
            return Ok(self.state());
        }
        let mut piece = Vec::new();
        for mut file in self.paths.iter().filter_map(|path| File::open(path).ok()) {
            stop.check()?;
            // What fails here shows in the state that is reached.
            if state == Cache::Warm {
                piece.resize(1 << 20, 0);
                while file.read(&mut piece).is_ok_and(|len| len > 0) {
                    stop.check()?;
                }
            } else {
                evict(&file, !self.synced);
            }
        }
        self.synced |= state == Cache::Cold;
        Ok(self.state())
    }

    fn state(&self) -> &'static str {
        let checked = self
            .paths
            .iter()
            .step_by(self.paths.len().div_ceil(CHECKED_FILES).max(1));
        let pages = checked.map(|path| resident(&File::open(path).ok()?));
        match pages
            .reduce(|a, b| a.zip(b).map(|(a, b)| (a.0 + b.0, a.1 + b.1)))
            .flatten()
        {
            None => "",
            Some((cached, all)) if cached * 100 >= all * 99 => "warm",
            Some((cached, all)) if cached * 100 <= all => "cold",
            Some(_) => "partial",
        }
    }
}

/// Pages that are not on the disk yet cannot be evicted, so a new file is synced first.
#[cfg(target_os = "linux")]
fn evict(file: &File, sync: bool) {
    if sync {
        let _ = file.sync_data();
    }
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

/// How many pages of a file are cached, and how many were looked at.
#[cfg(target_os = "linux")]
fn resident(file: &File) -> Option<(u64, u64)> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;
    const WINDOW: u64 = 4 << 20;
    const WINDOWS: u64 = 16;

    // For a file that we could not write, Linux answers that every page is cached.
    let (metadata, user) = (file.metadata().ok()?, rustix::process::geteuid());
    if !user.is_root() && metadata.uid() != user.as_raw() {
        return None;
    }
    let (mut cached, mut all, size) = (0, 0, metadata.len());
    for start in (0..size).step_by((size.div_ceil(WINDOW * WINDOWS).max(1) * WINDOW) as usize) {
        let len = WINDOW.min(size - start) as usize;
        // SAFETY: the mapping is never touched and is removed again, and `pages` has a byte for each of its pages.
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

#[cfg(not(target_os = "linux"))]
fn evict(_: &File, _: bool) {}

#[cfg(not(target_os = "linux"))]
fn resident(_: &File) -> Option<(u64, u64)> {
    None
}
