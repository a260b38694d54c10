//! Whether two datasets hold the same, whatever their layouts and formats.

mod command;
mod coverage;
mod difference;
mod fingerprint;
mod metadata;
mod readers_view;
mod scan;
mod second_judge;
mod values;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkbench_model::dataset::{ArrayMeta, DatasetMeta};
use chunkbench_model::grid::split;
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::volume;
use chunkbench_model::units::{MIB, count};
use chunkbench_storage::workspace::Workspace;

use crate::contents::Contents;
use crate::convention::{Indexed, Logical};
use crate::source::Digest;
use crate::times::calendars_agree;
use crate::translate::normal_form;
use crate::translate::translate;
use crate::{Error, ErrorKind, Result};
use fingerprint::Fingerprints;
use metadata::{Outcome, Pair};
use scan::Scanner;
use values::Arrays;

pub use command::{Verdict, Verification, verify};
pub(crate) use coverage::arrays_if_unlisted;
pub use difference::Difference;
pub(crate) use fingerprint::digest_of_values;
pub use second_judge::Opinion;
pub(crate) use second_judge::{Original, SecondJudge};

/// What messages call the two datasets.
const SIDES: [&str; 2] = ["OLD", "NEW"];
/// How much of a file that is no part of Zarr is read at once.
const FILE_PART_BYTES: u64 = 8 * MIB;

/// All that differs between two datasets. Layouts and the order of members do not count.
///
/// `known` has the digests of whole arrays of OLD, in NEW's format, which then need not be read
/// again. `progress` is told each further number of uncompressed bytes that were compared.
pub fn compare(
    old: Arc<dyn Contents>,
    new: Arc<dyn Contents>,
    known: &HashMap<String, Digest>,
    workspace: &Workspace,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<Vec<Difference>> {
    let stored = [old, new];
    let (sides, outcome) = in_one_format(&stored)?;
    let Outcome {
        mut differences,
        pairs,
        renamed,
        calendars,
    } = outcome;
    let is_known = sides[0].meta().format == stored[1].meta().format;
    let sides = Sides {
        contents: [&*sides[0], &*sides[1]],
        trees: [0, 1].map(|side| Indexed::new(sides[side].meta())),
        renamed: &renamed,
        known: is_known.then_some(known),
        workspace,
        progress,
    };
    for (path, names) in calendars {
        let names = names.each_ref().map(Option::as_deref);
        if !calendars_agree(
            sides.contents[1],
            &sides.trees[1],
            &path,
            names,
            &workspace.stop,
        )? {
            let quoted = names.map(|name| Some(format!("{:?}", name?)));
            differences.push(Difference::new(&path, "attribute calendar", quoted));
        }
    }
    for pair in &pairs {
        workspace.stop.check()?;
        match pair {
            Pair::Arrays([old, new]) => differences.extend(sides.arrays([old, new])?),
            Pair::Matrices(both) => differences.extend(sides.matrices(both)?),
        }
    }
    differences.extend(other_files([&*stored[0], &*stored[1]], workspace)?);
    Ok(differences)
}

/// Both datasets in one format, and how their metadata compares there.
///
/// Two datasets that Python reads alike may differ in what only one of the formats can say, such as
/// the type of an attribute. So both ways of translating are tried, and the closer one counts.
fn in_one_format(stored: &[Arc<dyn Contents>; 2]) -> Result<([Arc<dyn Contents>; 2], Outcome)> {
    let datasets = [0, 1].map(|side| stored[side].meta());
    if datasets[0].format == datasets[1].format {
        return Ok((stored.clone(), metadata::compare(datasets, false)));
    }
    let translating = |side: usize| -> Result<_> {
        let mut sides = stored.clone();
        sides[side] = translate(sides[side].clone(), datasets[1 - side].format)?;
        let [old, new] = [0, 1].map(|side| normal_form(sides[side].meta()));
        Ok((sides, metadata::compare([&old, &new], true)))
    };
    match translating(0) {
        Ok(forward) if forward.1.differences.is_empty() => Ok(forward),
        Err(error) if error.kind() != ErrorKind::Invalid => Err(error),
        forward => match (forward, translating(1)) {
            (_, Err(error)) if error.kind() != ErrorKind::Invalid => Err(error),
            (Ok(forward), Ok(back)) if back.1.differences.len() < forward.1.differences.len() => {
                Ok(back)
            }
            (Ok(only), _) | (_, Ok(only)) => Ok(only),
            (Err(error), _) => Err(Error::invalid(format!(
                "OLD cannot be compared in NEW's format: {}",
                error.cause()
            ))
            .with_fix("compare two datasets of one format")),
        },
    }
}

struct Sides<'a> {
    contents: [&'a dyn Contents; 2],
    trees: [Indexed<'a>; 2],
    renamed: &'a HashMap<String, String>,
    known: Option<&'a HashMap<String, Digest>>,
    workspace: &'a Workspace,
    progress: &'a (dyn Fn(u64) + Sync),
}

impl<'a> Sides<'a> {
    fn meta(&self, side: usize, path: &str) -> &'a ArrayMeta {
        self.trees[side]
            .node(path)
            .and_then(|node| node.array())
            .expect("only arrays are paired")
    }

    fn scanner(
        &self,
        side: usize,
        path: &'a str,
        matrix: Option<&'a Logical>,
    ) -> Result<Scanner<'a>> {
        let scanner = if let Some(matrix) =
            matrix.filter(|matrix| matrix.layout.encoding != Encoding::Dense)
        {
            Scanner::of_matrix(self.contents[side], matrix, self.workspace)
        } else {
            let array = self.meta(side, path);
            let fingerprints = Fingerprints {
                data_type: &array.data_type,
                renamed: (side == 0).then_some(self.renamed),
            };
            Scanner::of_array(
                self.contents[side],
                path,
                array,
                fingerprints,
                self.workspace,
            )
        };
        scanner.map_err(|error| error.within(SIDES[side]))
    }

    fn values(
        &self,
        paths: [&'a str; 2],
        matrices: [Option<&'a Logical>; 2],
        bytes: u64,
    ) -> Result<Option<Difference>> {
        let arrays = Arrays([
            self.scanner(0, paths[0], matrices[0])?,
            self.scanner(1, paths[1], matrices[1])?,
        ]);
        let told = AtomicU64::new(0);
        let found = arrays.compare(
            paths[0],
            self.known.and_then(|known| known.get(paths[0])).copied(),
            &|share| {
                let more = (share * bytes as f64) as u64;
                told.fetch_add(more, Ordering::Relaxed);
                (self.progress)(more);
            },
        )?;
        (self.progress)(bytes.saturating_sub(told.into_inner()));
        Ok(found)
    }

    fn arrays(&self, paths: [&'a str; 2]) -> Result<Option<Difference>> {
        let array = self.meta(1, paths[1]);
        if array.shape.contains(&0) {
            return Ok(None);
        }
        // Arrays that we cannot decode count as equal if their stored bytes are. If those differ, the read
        // below fails, and its error says why the values cannot be compared.
        let undecoded = |side: usize| {
            let (contents, path) = (self.contents[side], paths[side]);
            let stored = contents.original().filter(|_| contents.is_original(path));
            stored.map_or(Ok(None), |stored| {
                stored.undecoded_digest(path, &self.workspace.stop)
            })
        };
        if let Some(old) = undecoded(0)?
            && undecoded(1)? == Some(old)
        {
            (self.progress)(bytes_of(array));
            return Ok(None);
        }
        self.values(paths, [None; 2], bytes_of(array))
    }

    fn matrices(&self, [old, new]: &'a [Logical; 2]) -> Result<Vec<Difference>> {
        let parts = || old.parts.iter().zip(&new.parts);
        let is_alike = |(old, new): (&String, &String)| {
            let (old, new) = (self.meta(0, old), self.meta(1, new));
            old.shape == new.shape && old.data_type == new.data_type
        };
        match self.values([&old.path, &new.path], [Some(old), Some(new)], new.bytes) {
            // A matrix with, say, an index out of range has no values as a matrix, but its parts can be copied.
            Err(error)
                if error.kind() == ErrorKind::Invalid
                    && (old.layout.encoding, old.parts.len())
                        == (new.layout.encoding, new.parts.len())
                    && parts().all(is_alike) =>
            {
                parts()
                    .filter_map(|(old, new)| self.arrays([old, new]).transpose())
                    .collect()
            }
            found => Ok(found?.into_iter().collect()),
        }
    }
}

fn bytes_of(array: &ArrayMeta) -> u64 {
    volume(&array.shape).saturating_mul(array.data_type.packed_size().unwrap_or(0))
}

/// About what the progress of [`compare`] adds up to.
pub(crate) fn total_bytes(new: &DatasetMeta) -> u64 {
    new.arrays()
        .map(|(_, array)| bytes_of(array))
        .fold(0, u64::saturating_add)
}

fn other_files(sides: [&dyn Contents; 2], workspace: &Workspace) -> Result<Vec<Difference>> {
    let mut differences = Vec::new();
    for files in metadata::by_name(
        sides.map(|side| side.meta().other_files.iter().collect()),
        |file| &file.path,
    ) {
        let Some(file) = files[0].or(files[1]) else {
            continue;
        };
        if files[0] != files[1] {
            let sizes = files.map(|file| Some(format!("{} bytes", count(file?.bytes))));
            differences.push(Difference::new(&file.path, "file", sizes));
            continue;
        }
        for part in split(0..file.bytes, |rest| {
            rest.end.min(rest.start + FILE_PART_BYTES)
        }) {
            workspace.stop.check()?;
            let read = |side: usize| {
                let container = sides[side]
                    .original()
                    .ok_or_else(|| Error::invalid(format!("it lacks {}", file.path)));
                container
                    .and_then(|it| it.other_file(&file.path, part.clone()))
                    .map_err(|it| it.within(SIDES[side]))
            };
            let both = [read(0)?, read(1)?];
            if both[0] != both[1] {
                let first = both[0]
                    .iter()
                    .zip(&both[1])
                    .take_while(|(old, new)| old == new)
                    .count();
                let bytes = both.map(|bytes| Some(format!("{:#04x}", bytes.get(first)?)));
                differences.push(Difference::new(
                    &file.path,
                    format!("byte {}", part.start + first as u64),
                    bytes,
                ));
                break;
            }
        }
    }
    Ok(differences)
}
