//! How a read of a sparse matrix's lines is divided. The read path and the cost model share it.

use std::ops::Range;

use chunkbench_report::grid::Pick;

/// A block with more stored values than this is worked through in batches of about this many.
/// Unit tests reach it with small matrices.
const BATCH_VALUES: u64 = if cfg!(test) { 1 << 6 } else { 1 << 19 };

/// The batches that read the picked lines in blocks of `block`: each one's positions, and the
/// elements that it is limited to. A large block is cut at multiples of `unit`, if there is one.
/// `pointer` says where a line starts.
pub(crate) fn batches(
    lines: &Pick,
    block: u64,
    unit: Option<u64>,
    pointer: &dyn Fn(u64) -> u64,
) -> Vec<(Range<u64>, Range<u64>)> {
    let elements = |positions: Range<u64>| {
        let bounds = lines.bounds(&positions);
        pointer(bounds.start)..pointer(bounds.end)
    };
    let mut batches = Vec::new();
    for positions in lines.cells(0..lines.count(), block) {
        let mut rest = (positions.clone(), elements(positions.clone()));
        if let Some(unit) = unit.filter(|_| rest.1.end - rest.1.start > BATCH_VALUES) {
            let mut values = 0;
            for position in positions {
                let line = elements(position..position + 1);
                values += line.end.saturating_sub(line.start.max(rest.1.start));
                let cut = line.end / unit * unit;
                if values >= BATCH_VALUES && cut > rest.1.start {
                    batches.push((rest.0.start..position + 1, rest.1.start..cut));
                    // The next batch starts with the first line that reaches past the cut.
                    let reaching = (rest.0.start..position).rev().take_while(|&at| elements(at..at + 1).end > cut);
                    (rest.0.start, rest.1.start, values) = (reaching.last().unwrap_or(position), cut, 0);
                }
            }
        }
        batches.push(rest);
    }
    batches
}
