//! Works out by how much each recorded read delayed the program. That is less than the read's own
//! time where several reads ran at once.

use std::collections::HashMap;

use super::Recording;

/// A process counts as sharing the reading if it read for at least this share of the busiest
/// process's time.
const BUSY_READER: f64 = 0.2;

/// Returns the seconds that some intervals cover together. Each is a start and an end.
pub fn covered_s(mut spans: Vec<(f64, f64)>) -> f64 {
    spans.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut reached = f64::MIN;
    let added = |(start, end): (f64, f64)| {
        let from = start.max(reached);
        reached = reached.max(end);
        (end - from).max(0.0)
    };
    spans.into_iter().map(added).sum()
}

/// When one process read, and for how long, in seconds.
struct ProcessTimes {
    /// The start of its first read.
    start: f64,
    /// The latest end of any of its reads so far.
    end: f64,
    /// The time during which it was reading.
    reading: f64,
}

impl Recording {
    /// Returns the seconds by which each read delayed the program. Threads that overlap count once,
    /// and processes that work side by side each count for their share.
    pub fn held_up_s(&self) -> Vec<f64> {
        let mut processes = HashMap::new();
        let mut delays = Vec::with_capacity(self.reads.len());
        for read in &self.reads {
            let process = processes.entry(read.process).or_insert(ProcessTimes {
                start: read.start_s,
                end: 0.0,
                reading: 0.0,
            });
            let end = read.start_s + read.seconds;
            // A logged read may stand for several that were spread over a longer time, so it counts
            // whole. Any other read counts only from the end of the process's earlier reads.
            let delay = if read.times > 1 {
                read.seconds
            } else {
                (end - read.start_s.max(process.end)).max(0.0)
            };
            process.end = process.end.max(end);
            process.reading += delay;
            delays.push(delay);
        }

        // Divide each read's time among the busy processes that were at work in the middle of it.
        let busiest = processes
            .values()
            .map(|process| process.reading)
            .fold(0.0, f64::max);
        processes.retain(|_, process| process.reading >= BUSY_READER * busiest);
        let mut starts: Vec<f64> = processes.values().map(|process| process.start).collect();
        let mut ends: Vec<f64> = processes.values().map(|process| process.end).collect();
        starts.sort_by(f64::total_cmp);
        ends.sort_by(f64::total_cmp);
        for (delay, read) in delays.iter_mut().zip(&self.reads) {
            let middle = read.start_s + read.seconds / 2.0;
            let at_work = starts.partition_point(|&start| start <= middle)
                - ends.partition_point(|&end| end < middle);
            *delay /= at_work.max(1) as f64;
        }
        // Scale the times down if together they exceed the program's own time.
        let excess =
            delays.iter().sum::<f64>() / (self.program.seconds - self.program.opening_s).max(1e-9);
        delays
            .into_iter()
            .map(|delay| delay / excess.max(1.0))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Program, RecordedRead};
    use super::*;
    use crate::grid::Selection;

    fn held_up_s(reads: &[(u32, f64, f64)]) -> f64 {
        let read = |&(process, start_s, seconds): &(u32, f64, f64)| RecordedRead {
            source: 0,
            selection: Selection::all(&[1]),
            start_s,
            seconds,
            process,
            times: 1,
            computed: false,
        };
        let program = Program {
            seconds: 100.0,
            ..Program::default()
        };
        Recording {
            program,
            sources: Vec::new(),
            reads: reads.iter().map(read).collect(),
        }
        .held_up_s()
        .iter()
        .sum()
    }

    #[test]
    fn reads_at_the_same_time_count_once() {
        assert!((held_up_s(&[(0, 0.0, 4.0), (0, 1.0, 4.0), (0, 9.0, 1.0)]) - 6.0).abs() < 1e-9);
        // Two workers read for a second in every two, from 0 to 7.
        let workers: Vec<_> = (0..8)
            .map(|turn| (1 + turn % 2, f64::from(turn / 2 * 2), 1.0))
            .collect();
        assert!((held_up_s(&workers) - 4.0).abs() < 1e-9);
    }
}
