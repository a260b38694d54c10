//! The machine and its operating system. Every call that only Unix or Linux has is in this module.
//!
//! What comes from `/proc` and `/sys` is simply absent on systems that lack them.

pub mod disk;
mod files;
mod git;
mod load;
mod memory;
pub mod page_cache;
pub mod permissions;
pub mod process;
mod sockets;
pub mod standard_input;

use std::path::Path;
use std::sync::OnceLock;

use chunkbench_model::record::Host;

pub use git::checkout;
pub use load::busy_cores;
pub use memory::{
    PeakMemory, check_memory, memory, memory_budget, resident_bytes, return_free_memory,
    stop_keeping_blocks_over,
};
pub(crate) use sockets::send_queues;

pub use files::{
    FileId, PositionedIo, create_private_folder, file_error, file_version, inherited_files,
    is_device, is_on_same_disk, number_attribute, os_string, output_inodes, set_number_attribute,
};
pub(crate) use files::{is_unlinked, open_without_waiting};

/// Finds the first line of a file that starts with `name`, as in `name: value`, and returns the
/// value.
fn field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(rest.trim_start_matches([' ', '\t', ':']).to_owned())
}

/// Returns the number of cores that this process may use. It is cached, since counting reads
/// several files.
pub fn cores() -> u64 {
    static CORES: OnceLock<u64> = OnceLock::new();
    *CORES
        .get_or_init(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64))
}

/// Describes this machine for a result. `machine` is the name that the user gave it, if any.
pub fn describe(machine: Option<&str>) -> Host {
    let system = rustix::system::uname();
    let platform = format!(
        "{}-{}",
        system.sysname().to_string_lossy(),
        system.machine().to_string_lossy()
    );
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or_default();
    let machine = if let Some(name) = machine {
        name.to_owned()
    } else {
        // A CI runner has a new host name each time, so the default name is the kind of machine.
        let kind = if cpu.is_empty() { &platform } else { &cpu };
        format!("{kind}, {} cores", cores())
    };
    Host {
        machine,
        platform,
        cpu,
        cores: Some(cores()),
        memory_bytes: memory(),
    }
}

/// Returns this machine's name on the network.
pub(crate) fn name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Returns the program that opens a page in the user's browser, if there is a screen to show it on.
pub fn browser() -> Option<std::ffi::OsString> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    if let Some(browser) = variable("BROWSER") {
        return Some(browser);
    }
    if cfg!(target_os = "macos") {
        return Some("open".into());
    }
    // With no screen, xdg-open would start a text browser, which cannot show the page.
    let has_screen = variable("DISPLAY").is_some() || variable("WAYLAND_DISPLAY").is_some();
    has_screen.then(|| "xdg-open".into())
}

/// Returns an ID that all processes under one running kernel share, containers included. It is
/// empty if the system has none.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// Returns the nearest folder at or above a path that exists.
pub fn nearest_existing_folder(path: &Path) -> &Path {
    path.ancestors()
        .find(|folder| folder.is_dir())
        .unwrap_or(Path::new("."))
}

/// Creates a folder that only this user can enter, in the system's temporary folder. It is deleted
/// when the result is dropped.
pub fn private_temporary_folder(prefix: &str) -> std::io::Result<tempfile::TempDir> {
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(owner_only)
        .tempdir()
}

/// Returns how many more bytes, and how many more files, fit on the file system of a path.
pub fn free_space(path: &Path) -> Option<(u64, u64)> {
    let disk = rustix::fs::statvfs(nearest_existing_folder(path)).ok()?;
    // A file system with no limit on files reports none at all.
    let files = if disk.f_files == 0 {
        u64::MAX
    } else {
        disk.f_favail
    };
    let bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    Some((bytes, files))
}

/// Returns whether a path is on a file system that lives in memory.
#[cfg(target_os = "linux")]
pub fn is_tmpfs(path: &Path) -> bool {
    rustix::fs::statfs(nearest_existing_folder(path))
        .is_ok_and(|disk| disk.f_type == libc::TMPFS_MAGIC)
}

/// Returns false, since only Linux has tmpfs.
#[cfg(not(target_os = "linux"))]
pub fn is_tmpfs(_: &Path) -> bool {
    false
}

/// Allocates `len` more bytes at the end of a file, if its file system can. Errors are ignored,
/// since a full disk also fails the write that follows.
#[cfg(target_os = "linux")]
pub(crate) fn reserve(file: &std::fs::File, len: u64) {
    if let Ok(metadata) = file.metadata() {
        let _ = rustix::fs::fallocate(
            file,
            rustix::fs::FallocateFlags::empty(),
            metadata.len(),
            len,
        );
    }
}

/// Does nothing, since only Linux has `fallocate`.
#[cfg(not(target_os = "linux"))]
pub(crate) fn reserve(_: &std::fs::File, _: u64) {}
