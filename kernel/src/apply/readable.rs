//! Refusing an INPUT that would fail on the way, or that readers see otherwise than we do.

use std::collections::HashSet;

use chunkbench_model::grid::whole;

use super::target::Target;
use crate::contents::Contents;
use crate::format::{check_consolidated, shown};
use crate::{Result, codec};

/// Fails if INPUT's consolidated metadata is wrong, or if an array that must be decoded, to be rewritten or verified,
/// has a codec that we lack.
pub(super) fn check(input: &dyn Contents, target: &Target, verifies: bool) -> Result<()> {
    let Some(container) = input.original() else { return Ok(()) };
    check_consolidated(container).map_err(|error| error.within("INPUT"))?;
    let arrays = target.dataset.arrays().zip(&target.unchanged);
    let copied: HashSet<&str> = arrays.filter(|(_, is_unchanged)| **is_unchanged).map(|((path, _), _)| path).collect();
    for (path, array) in input.dataset().arrays() {
        let is_copied = copied.contains(path);
        let is_decoded = !array.shape.contains(&0) && (verifies || !is_copied);
        if !is_decoded || codec::can_write(&array.layout.codec, array.layout.format) {
            continue;
        }
        if let Err(mut error) = container.check_decodable(path) {
            if is_copied {
                let fix = format!("{}; or copy its bytes unchecked, with --no-verify", error.fix().unwrap_or_default());
                error = error.with_fix(fix);
            }
            return Err(error.within(shown(path)));
        }
        // Planning opens an array of numbers anyway. For any other, only a read shows whether zarrs has its codec.
        if !is_copied && (array.data_type.number().is_none() || array.shape.is_empty()) {
            input.values(path, &whole(&vec![1; array.shape.len()]))?;
        }
    }
    Ok(())
}
