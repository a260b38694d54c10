//! Finds out how much memory this process may use, and measures its peak memory during one timing.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chunkbench_model::units::{self, KIB, MIB};
use rustix::process::{Resource, getrlimit};
use sysinfo::{MemoryRefreshKind, System};

use super::field;
use crate::{Error, Result};

/// How much memory that earlier work has freed may still count towards a measured peak.
const KEPT_FREE_BYTES: u64 = 2 * MIB;

/// Reads a line such as `VmRSS: 12 kB` from a file in `/proc`, and returns the size in bytes.
fn bytes_field(file: &str, name: &str) -> Option<u64> {
    let text = field(file, name)?;
    let kibibytes: u64 = text.trim_end_matches(" kB").parse().ok()?;
    Some(kibibytes * KIB)
}

/// Returns the memory that a process holds now.
pub fn resident_bytes(pid: u32) -> Option<u64> {
    bytes_field(&format!("/proc/{pid}/status"), "VmRSS")
}

/// Returns the bytes of memory that this process may use: what is installed, or its control group's
/// limit if that is less.
pub fn memory() -> Option<u64> {
    static MEMORY: OnceLock<Option<u64>> = OnceLock::new();
    *MEMORY.get_or_init(|| {
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit = group_limit(Path::new("/sys/fs/cgroup"), &groups);
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let installed = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
        Some(installed.min(limit.unwrap_or(u64::MAX)))
    })
}

/// Returns the lowest memory limit of a process's control groups and their ancestors. Batch
/// schedulers and containers set such limits. `groups` is the text of `/proc/self/cgroup`, with a
/// line `ID:CONTROLLERS:PATH` for each group.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        // Version 2 of control groups lists no controllers. Version 1 has a folder for each.
        let (folder, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read_limit = |group: &Path| {
            let text = std::fs::read_to_string(folder.join(group).join(file)).ok()?;
            text.trim().parse().ok()
        };
        Path::new(group).ancestors().filter_map(read_limit).min()
    };
    groups.lines().filter_map(limit).min()
}

/// Returns the most bytes that one piece of work may allocate: three quarters of what the process
/// may use. Unlike [`memory`], it heeds `ulimit`, which limits allocations but not the page cache.
pub fn memory_budget() -> u64 {
    static BUDGET: OnceLock<u64> = OnceLock::new();
    *BUDGET.get_or_init(|| {
        let limits = [
            memory(),
            getrlimit(Resource::As).current,
            getrlimit(Resource::Data).current,
        ];
        limits
            .into_iter()
            .flatten()
            .min()
            .map_or(u64::MAX, |least| least / 4 * 3)
    })
}

/// Fails if `what` needs more bytes of memory than the budget.
pub fn check_memory(
    what: impl std::fmt::Display,
    needed: u64,
    budget: u64,
    fix: &str,
) -> Result<()> {
    if needed <= budget {
        return Ok(());
    }
    let needed = units::size(needed);
    let budget = units::size(budget);
    Err(Error::invalid(format!(
        "{what} needs about {needed} of memory, but only {budget} can be used here"
    ))
    .with_fix(fix))
}

/// A running measurement of this process's peak memory. [`Self::reset`] starts it.
pub struct PeakMemory;

impl PeakMemory {
    /// Starts the measurement. Returns `None` if the system cannot reset the peak, which would then
    /// be that of some earlier work.
    pub fn reset() -> Option<Self> {
        // Giving free memory back to the system costs the next sample page faults. So it is done
        // only once the process has grown by `KEPT_FREE_BYTES` since the last time.
        static LOWEST_SINCE_TRIM: AtomicU64 = AtomicU64::new(0);
        let resident = || bytes_field("/proc/self/status", "VmRSS");
        let now = resident()?;
        let lowest = LOWEST_SINCE_TRIM.fetch_min(now, Relaxed);
        if now > lowest + KEPT_FREE_BYTES {
            return_free_memory();
            LOWEST_SINCE_TRIM.store(resident()?, Relaxed);
        }
        // Writing 5 to this file resets the peak.
        std::fs::write("/proc/self/clear_refs", "5").ok()?;
        Some(Self)
    }

    /// Returns the peak since the reset, in MiB. It takes `self` as proof that the peak was reset.
    pub fn mebibytes(self) -> Option<f64> {
        let bytes = bytes_field("/proc/self/status", "VmHWM")?;
        Some(bytes as f64 / MIB as f64)
    }
}

/// Gives freed memory back to the system, so that it does not count towards the peak of the work
/// that follows.
pub fn return_free_memory() {
    // SAFETY: it has no preconditions.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "malloc_trim has no safe wrapper")]
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Makes the allocator give blocks of over `bytes` back as they are freed, for the rest of the
/// process. Those up to [`KEPT_FREE_BYTES`] are always kept. By default each thread keeps twice the
/// largest block that was freed, which [`return_free_memory`] does not reach.
pub fn stop_keeping_blocks_over(bytes: u64) {
    let largest = bytes.max(KEPT_FREE_BYTES);
    // What may be kept in all. It grows faster, so that a few of the largest blocks fit.
    let kept = 3 * largest - 2 * KEPT_FREE_BYTES;
    // SAFETY: it has no preconditions.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[expect(unsafe_code, reason = "mallopt has no safe wrapper")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, largest as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, kept as i32);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn a_memory_limit_above_our_group_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("job/step/memory.max", "max\n"),
            ("job/memory.max", "500\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limit = |groups| super::group_limit(root.path(), groups);
        assert_eq!(limit("0::/job/step\n"), Some(500));
        assert_eq!(limit("3:cpu:/job\n4:memory:/docker/abc\n"), Some(700));
        assert_eq!(limit("0::/\n"), None);
    }
}
