//! The machine: what it is, how busy it is, and how much memory a sample takes.
//!
//! What comes from `/proc` and `/sys` is simply absent on systems that lack them.

mod git;
pub(crate) mod page_cache;

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use chunkbench_model::record::Host;
use chunkbench_model::units::{KIB, MIB};

pub(crate) use git::checkout;

/// How much freed memory of earlier samples may count towards a sample's peak.
const KEPT_FREE_BYTES: u64 = 2 * MIB;

/// The rest of the first line of a file that starts with `name`.
fn field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_start_matches([' ', '\t', ':']).to_owned()))
}

fn kibibytes(file: &str, name: &str) -> Option<u64> {
    Some(field(file, name)?.trim_end_matches(" kB").parse::<u64>().ok()? * KIB)
}

pub(crate) fn cores() -> u64 {
    static CORES: OnceLock<u64> = OnceLock::new();
    *CORES.get_or_init(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64))
}

/// The memory that this process may use.
pub(crate) fn memory() -> Option<u64> {
    static MEMORY: OnceLock<Option<u64>> = OnceLock::new();
    *MEMORY.get_or_init(|| {
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit = group_limit(Path::new("/sys/fs/cgroup"), &groups);
        Some(kibibytes("/proc/meminfo", "MemTotal")?.min(limit.unwrap_or(u64::MAX)))
    })
}

/// The least memory limit of a process's control groups and of those above them, where a batch
/// scheduler or a container sets it. `groups` has a line `ID:CONTROLLERS:PATH` for each.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (folder, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| std::fs::read_to_string(folder.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit).min()
}

pub(crate) fn describe(machine: Option<&str>) -> Host {
    let system = rustix::system::uname();
    let platform = format!("{}-{}", system.sysname().to_string_lossy(), system.machine().to_string_lossy());
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or_default();
    // A CI runner has a new host name each time, so a machine is named by what it is.
    let kind = || format!("{}, {} cores", if cpu.is_empty() { &platform } else { &cpu }, cores());
    Host {
        machine: machine.map_or_else(kind, String::from),
        platform,
        cpu,
        cores: Some(cores()),
        memory_bytes: memory(),
    }
}

/// The nearest folder at or above a path that exists.
pub(crate) fn existing(path: &Path) -> &Path {
    path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."))
}

/// The bytes and the files that still fit on the file system of a path.
pub(crate) fn free_space(path: &Path) -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs(existing(path)).ok()?;
    // A file system with no limit on files reports none at all.
    Some((disk.f_bavail.saturating_mul(disk.f_frsize), if disk.f_files == 0 { u64::MAX } else { disk.f_favail }))
}

#[cfg(target_os = "linux")]
pub(crate) fn is_tmpfs(path: &Path) -> bool {
    rustix::fs::statfs(existing(path)).is_ok_and(|disk| disk.f_type == libc::TMPFS_MAGIC)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_tmpfs(_: &Path) -> bool {
    false
}

/// Lengthens a file by allocated blocks, if its file system can. A full disk shows in the write.
#[cfg(target_os = "linux")]
pub(crate) fn reserve(file: &std::fs::File, len: u64) {
    if let Ok(metadata) = file.metadata() {
        let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), metadata.len(), len);
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn reserve(_: &std::fs::File, _: u64) {}

/// How many cores other programs keep busy, if that is much of the machine in two looks in a row.
pub(crate) fn busy_cores() -> Option<f64> {
    const LOOK: Duration = Duration::from_millis(50);
    let ticks = || {
        let times: Vec<f64> =
            field("/proc/stat", "cpu ")?.split(' ').filter_map(|time| time.parse().ok()).take(8).collect();
        Some((times.iter().sum::<f64>(), times.get(3)? + times.get(4)?))
    };
    let look = |span: Duration| {
        let before = ticks()?;
        std::thread::sleep(span);
        let after = ticks()?;
        Some(1.0 - (after.1 - before.1) / (after.0 - before.0)).filter(|&share| share > 0.35)
    };
    look(LOOK).and_then(|_| look(4 * LOOK)).map(|share| share * cores() as f64)
}

/// This process's peak memory since it was made.
pub(crate) struct Peak;

impl Peak {
    /// `None` where the peak cannot be reset, since it would then be some earlier case's.
    pub(crate) fn reset() -> Option<Self> {
        // Memory that is given back costs the sample page faults, so a little may stay.
        static TRIMMED: AtomicU64 = AtomicU64::new(0);
        let resident = || kibibytes("/proc/self/status", "VmRSS");
        let now = resident()?;
        if now > TRIMMED.fetch_min(now, Relaxed) + KEPT_FREE_BYTES {
            page_cache::return_free_memory();
            TRIMMED.store(resident()?, Relaxed);
        }
        std::fs::write("/proc/self/clear_refs", "5").ok().map(|()| Self)
    }

    #[expect(clippy::unused_self, reason = "it proves that the peak was reset")]
    pub(crate) fn mebibytes(self) -> Option<f64> {
        kibibytes("/proc/self/status", "VmHWM").map(|bytes| bytes as f64 / f64::from(1 << 20))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn a_memory_limit_above_our_group_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in
            [("job/step/memory.max", "max\n"), ("job/memory.max", "500\n"), ("memory/memory.limit_in_bytes", "700\n")]
        {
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
