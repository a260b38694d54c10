//! How much of a program's run each of its reads took, where several ran at once.

use std::collections::HashMap;

use super::Recording;

/// A process counts as one of those that share the reading if it read for this share of the busiest one's time.
const BUSY_READER: f64 = 0.2;

/// The seconds that some spans cover together. Each is its start and its end.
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

impl Recording {
    /// For each read, the seconds by which it held up the program. Threads that overlap count once, and
    /// processes that work side by side each count for their share.
    pub fn held_up_s(&self) -> Vec<f64> {
        // For each process: its first start, its last end, and the time that it read.
        let (mut processes, mut held) = (
            HashMap::<u32, [f64; 3]>::new(),
            Vec::with_capacity(self.reads.len()),
        );
        for read in &self.reads {
            let [_, reached, reading] =
                processes
                    .entry(read.process)
                    .or_insert([read.start_s, 0.0, 0.0]);
            let end = read.start_s + read.seconds;
            // The reads that one stands for were spread over a longer time.
            let own = if read.times > 1 {
                read.seconds
            } else {
                (end - read.start_s.max(*reached)).max(0.0)
            };
            (*reached, *reading) = (reached.max(end), *reading + own);
            held.push(own);
        }
        let busiest = processes
            .values()
            .map(|[.., reading]| *reading)
            .fold(0.0, f64::max);
        let [starts, ends] = [0, 1].map(|side| {
            let busy = processes
                .values()
                .filter(|[.., reading]| *reading >= BUSY_READER * busiest);
            let mut times: Vec<f64> = busy.map(|process| process[side]).collect();
            times.sort_by(f64::total_cmp);
            times
        });
        for (own, read) in held.iter_mut().zip(&self.reads) {
            let middle = read.start_s + read.seconds / 2.0;
            let at_work = starts.partition_point(|&start| start <= middle)
                - ends.partition_point(|&end| end < middle);
            *own /= at_work.max(1) as f64;
        }
        let excess =
            held.iter().sum::<f64>() / (self.program.seconds - self.program.opening_s).max(1e-9);
        held.into_iter().map(|own| own / excess.max(1.0)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Program, Read};
    use super::*;
    use crate::grid::Selection;

    fn held_up_s(reads: &[(u32, f64, f64)]) -> f64 {
        let read = |&(process, start_s, seconds): &(u32, f64, f64)| Read {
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
