//! Comparing the files in two Zarr stores that are no part of Zarr, such as `OME/METADATA.ome.xml`.

use chunkbench_model::grid::split;
use chunkbench_model::units::{MIB, count};
use chunkbench_storage::workspace::Workspace;

use super::pairing::by_name;
use super::{Difference, SIDES};
use crate::contents::DatasetContents;
use crate::{Error, Result};

/// How much of a file is read at once.
const FILE_PART_BYTES: u64 = 8 * MIB;

/// Finds the files that one dataset lacks, that differ in size, or that differ in a byte. `sides`
/// has the old dataset first, and the new one second.
pub(super) fn compare(
    sides: [&dyn DatasetContents; 2],
    workspace: &Workspace,
) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    let lists = sides.map(|side| side.meta().other_files.iter().collect());
    for files in by_name(lists, |file| &file.path) {
        let Some(file) = files[0].or(files[1]) else {
            continue;
        };
        // The entries differ if one is missing, or if the sizes do.
        if files[0] != files[1] {
            let sizes = files.map(|file| Some(format!("{} bytes", count(file?.bytes))));
            differences.push(Difference::new(&file.path, "file", sizes));
            continue;
        }
        // Both files have the same size. Compare them piece by piece, and report the first byte
        // that differs.
        for part in split(0..file.bytes, |rest| {
            rest.end.min(rest.start + FILE_PART_BYTES)
        }) {
            workspace.stop.check()?;
            let read = |side: usize| {
                let bytes = match sides[side].original() {
                    Some(container) => container.other_file(&file.path, part.clone()),
                    None => Err(Error::invalid(format!("it lacks {}", file.path))),
                };
                bytes.map_err(|error| error.within(SIDES[side]))
            };
            let old = read(0)?;
            let new = read(1)?;
            if old != new {
                let first_different = old
                    .iter()
                    .zip(&new)
                    .take_while(|(old, new)| old == new)
                    .count();
                let bytes =
                    [old, new].map(|bytes| Some(format!("{:#04x}", bytes.get(first_different)?)));
                differences.push(Difference::new(
                    &file.path,
                    format!("byte {}", part.start + first_different as u64),
                    bytes,
                ));
                break;
            }
        }
    }
    Ok(differences)
}
