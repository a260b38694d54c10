//! Measures how busy other programs keep the cores that we may use, since that disturbs timings.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{cores, field};

/// How long the load is first watched. A high load is then watched four times as long to confirm
/// it.
const FIRST_INTERVAL: Duration = Duration::from_millis(50);
/// From this share of our cores on, other programs disturb the timings.
const BUSY_SHARE: f64 = 0.35;

/// Measures how many of our cores other programs keep busy, which takes up to a quarter of a
/// second. Returns `None` unless two measurements in a row are over [`BUSY_SHARE`] of the cores.
pub fn busy_cores() -> Option<f64> {
    let allowed = field("/proc/self/status", "Cpus_allowed_list")?;
    let watch = |span: Duration| {
        let before = std::fs::read_to_string("/proc/stat").ok()?;
        std::thread::sleep(span);
        let after = std::fs::read_to_string("/proc/stat").ok()?;
        let taken = taken_cores(&before, &after, &allowed, cores())?;
        (taken > BUSY_SHARE * cores() as f64).then_some(taken)
    };
    watch(FIRST_INTERVAL)?;
    watch(4 * FIRST_INTERVAL)
}

/// Returns how many of `usable` cores were busy between two readings of `/proc/stat`.
///
/// `allowed` lists the cores that we may run on, as in `0-3,8`. A CPU quota may let us use only
/// `usable` of them at once. A busy core then counts only if too few others are idle.
fn taken_cores(before: &str, after: &str, allowed: &str, usable: u64) -> Option<f64> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    let allowed: Vec<RangeInclusive<u32>> = allowed.split(',').map(range).collect::<Option<_>>()?;
    let before = ticks_by_core(before);
    let mut idle_shares = Vec::new();
    for (core, (all, idle)) in ticks_by_core(after) {
        let Some(&(all_before, idle_before)) = before.get(&core) else {
            continue;
        };
        if !allowed.iter().any(|range| range.contains(&core)) {
            continue;
        }
        let idle_share = if all > all_before {
            (idle - idle_before) / (all - all_before)
        } else {
            1.0
        };
        idle_shares.push(idle_share);
    }
    if idle_shares.is_empty() {
        return None;
    }
    let usable = usable.min(idle_shares.len() as u64) as f64;
    let idle_cores: f64 = idle_shares.iter().sum();
    Some((usable - idle_cores).max(0.0))
}

/// Parses `/proc/stat`. For each core it gives all its clock ticks, and the ticks in which it was
/// idle or waited for a disk.
fn ticks_by_core(stat: &str) -> HashMap<u32, (f64, f64)> {
    let ticks = |line: &str| {
        let (core, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        // The times after the eighth are part of earlier ones.
        let times: Vec<f64> = times
            .split_whitespace()
            .take(8)
            .filter_map(|time| time.parse().ok())
            .collect();
        let all = times.iter().sum();
        let idle = times.get(3)? + times.get(4)?;
        Some((core.parse().ok()?, (all, idle)))
    };
    stat.lines().filter_map(ticks).collect()
}

#[cfg(test)]
mod tests {
    use super::taken_cores;

    const BEFORE: &str = "cpu  40 0 0 400 0 0 0 0 0 0\ncpu0 10 0 0 100 0 0 0 0 0 0\ncpu1 10 0 0 100 0 0 0 0 0 0\n\
                          cpu2 10 0 0 100 0 0 0 0 0 0\ncpu3 10 0 0 100 0 0 0 0 0 0\nintr 5 0 0 0 0 0\n";
    /// Cores 0 and 1 were busy, core 2 was for half of the time, and core 3 only waited.
    const AFTER: &str = "cpu  80 0 10 420 10 0 0 0 0 0\ncpu0 30 0 0 100 0 0 0 0 20 0\ncpu1 20 0 10 100 0 0 0 0 0 0\n\
                         cpu2 20 0 0 110 0 0 0 0 0 0\ncpu3 10 0 0 110 10 0 0 0 0 0\nintr 9 0 0 0 0 0\n";

    #[test]
    fn only_the_cores_that_we_may_use_count() {
        let taken = |allowed, usable| taken_cores(BEFORE, AFTER, allowed, usable);
        assert_eq!(taken("0-3", 4), Some(2.5));
        assert_eq!(taken("3", 1), Some(0.0));
        assert_eq!(taken("0,2-3", 3), Some(1.5));
        assert_eq!(
            taken("0-3", 1),
            Some(0.0),
            "a quota of one core finds an idle one"
        );
        assert_eq!(taken("0-3", 2), Some(0.5));
        assert_eq!(taken("8-9", 2), None);
    }
}
