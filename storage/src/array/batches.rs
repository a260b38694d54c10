//! Divides a read of a sparse matrix into batches, which bound its memory. The read path and the
//! cost model share this code.
//!
//! A *line* is a row of CSR or a column of CSC. A *block* is the lines that one task reads, and an
//! *element* is an index into the arrays `data` and `indices`.
//!
//! The *picked* lines are those that the read selects. A *position* counts only them: if rows 5 and
//! 9 are picked, row 9 has position 1.

use std::ops::Range;

use chunkbench_model::grid::Pick;

/// A block with more stored values than this is worked through in batches of about this many.
/// Unit tests reach it with small matrices.
const BATCH_VALUES: u64 = if cfg!(test) { 1 << 6 } else { 1 << 19 };

/// Lines that are fetched together.
pub struct Batch {
    /// Positions among the picked lines.
    pub(super) positions: Range<u64>,
    /// The elements that the batch is limited to. A limit may cut a line in two.
    limit: Range<u64>,
}

impl Batch {
    /// Returns the part of these elements that belongs to this batch.
    pub(super) fn clip(&self, elements: Range<u64>) -> Range<u64> {
        elements.start.max(self.limit.start)..elements.end.min(self.limit.end)
    }

    /// Returns the ranges of elements that the batch reads, in rising order. `pointer` gives a
    /// line's entry in `indptr`.
    pub fn ranges(&self, lines: &Pick, pointer: impl Fn(u64) -> u64) -> Vec<Range<u64>> {
        let runs = lines
            .runs(self.positions.clone())
            .map(|run| lines.bounds(&run));
        runs.map(|run| self.clip(pointer(run.start)..pointer(run.end)))
            .filter(|range| !range.is_empty())
            .collect()
    }
}

/// Divides the picked lines into blocks of `block` lines, and the blocks into batches. A large
/// block is cut at multiples of `unit` elements. If `unit` is `None`, each block is one batch.
/// `pointer` gives a line's entry in `indptr`.
pub fn batches(
    lines: &Pick,
    block: u64,
    unit: Option<u64>,
    pointer: impl Fn(u64) -> u64,
) -> Vec<Batch> {
    let elements = |positions: Range<u64>| {
        let bounds = lines.bounds(&positions);
        pointer(bounds.start)..pointer(bounds.end)
    };
    let mut batches = Vec::new();
    for positions in lines.cells(0..lines.count(), block) {
        let mut rest = Batch {
            positions: positions.clone(),
            limit: elements(positions.clone()),
        };
        let is_large = rest.limit.end - rest.limit.start > BATCH_VALUES;
        if is_large && let Some(unit) = unit {
            let mut value_count = 0;
            for position in positions {
                let line = elements(position..position + 1);
                value_count += line.end.saturating_sub(line.start.max(rest.limit.start));
                let cut = line.end / unit * unit;
                if value_count >= BATCH_VALUES && cut > rest.limit.start {
                    batches.push(Batch {
                        positions: rest.positions.start..position + 1,
                        limit: rest.limit.start..cut,
                    });
                    // The next batch starts with the first line that reaches past the cut.
                    let reaching = (rest.positions.start..position)
                        .rev()
                        .take_while(|&at| elements(at..at + 1).end > cut);
                    rest.positions.start = reaching.last().unwrap_or(position);
                    rest.limit.start = cut;
                    value_count = 0;
                }
            }
        }
        batches.push(rest);
    }
    batches
}
