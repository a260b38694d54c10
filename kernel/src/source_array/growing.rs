//! An array at its true size, or at a larger one, with values from a part of it that is held in memory.

use chunkbench_dataset::source::{Bands, Data, DenseSource, Source, hold_box};
use chunkbench_model::layout::Encoding;
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format::check_shape;
use chunkbench_storage::workspace::Workspace;

use super::SourceArray;
use crate::{Error, Result};

impl SourceArray {
    /// Gives it another shape. INPUT's size is taken to grow with it.
    fn resize(&mut self, data: Data) {
        let growth = volume(data.shape()) as f64 / volume(&self.whole) as f64;
        for stored in self.input.iter_mut().map(|input| &mut input.stored) {
            stored.bytes = (stored.bytes as f64 * growth) as u64;
        }
        (self.whole, self.data) = (data.shape().into(), data);
        self.describe();
    }

    /// Holds at most `limit` bytes of its values in memory, and repeats them to fill `shape`. It gives how many it holds.
    pub(crate) fn repeat_to(
        &mut self,
        shape: &[u64],
        limit: u64,
        workspace: &Workspace,
    ) -> Result<u64> {
        check_shape(shape).map_err(|error| error.within("--shape"))?;
        let (data, part, held) = match self.encoding().major() {
            None => {
                let (repeated, part) = hold_box(&*self.data.dense(), shape, limit)?;
                let held = self.data.dtype().bytes(volume(&part));
                (
                    Data::new(Source::Dense(repeated), &workspace.stop),
                    part,
                    held,
                )
            }
            Some(_) if shape.iter().any(|&length| length > MAX_LENGTH) => {
                return Err(Error::invalid(format!(
                    "a sparse matrix has at most {MAX_LENGTH} rows or columns"
                ))
                .with_fix("give a smaller --shape"));
            }
            Some(major) => {
                // It is held by rows and by columns.
                let share = (limit as f64 / 2.0 / self.bytes(false).max(1) as f64).min(1.0);
                let mut part: Dims = self.whole.clone();
                part[major] = ((part[major] as f64 * share) as u64).max(1);
                let bands =
                    Bands::new(&self.whole, part.clone(), true).of(self.data.source.clone());
                let held = (2.0 * share * self.bytes(false) as f64) as u64;
                (
                    Data::new(bands, &workspace.stop).repeated(shape, workspace)?,
                    part,
                    held,
                )
            }
        };
        if part[..] != *shape {
            let size = if self.whole[..] == *shape {
                "the true shape".into()
            } else {
                format!("the shape {}", join(shape))
            };
            self.record.sampled = Some(match self.encoding() {
                Encoding::Dense => format!(
                    "{size}, filled with the values of a {} box from its middle",
                    join(&part)
                ),
                _ => format!(
                    "{size}, filled with the values of a {} part of it",
                    join(&part)
                ),
            });
        }
        self.resize(data);
        Ok(held)
    }
}
