//! Tells a slow upload from a stalled one. The kernel queues the bytes that each TCP connection has
//! yet to send, and that queue changes for as long as an upload makes progress.

use std::collections::{HashMap, HashSet};
use std::fs;

/// Returns the bytes that wait in each of this process's connections, by the number of its socket.
/// The result is empty on a system without `/proc`.
pub(crate) fn send_queues() -> HashMap<String, u64> {
    let ours = own_sockets();
    let mut queues = HashMap::new();
    for table in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let text = fs::read_to_string(table).unwrap_or_default();
        queues.extend(
            text.lines()
                .filter_map(parse_row)
                .filter(|(socket, _)| ours.contains(socket)),
        );
    }
    queues
}

/// Returns the numbers of the sockets that this process has open.
fn own_sockets() -> HashSet<String> {
    let descriptors = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    let targets = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    targets
        .filter_map(|target| {
            let number = target
                .to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?;
            Some(number.to_owned())
        })
        .collect()
}

/// Returns the socket's number and its `tx_queue`, from a row of the kernel's table of connections.
fn parse_row(row: &str) -> Option<(String, u64)> {
    let columns: Vec<&str> = row.split_whitespace().collect();
    let (sending, _receiving) = columns.get(4)?.split_once(':')?;
    let socket = *columns.get(9)?;
    Some((socket.to_owned(), u64::from_str_radix(sending, 16).ok()?))
}
