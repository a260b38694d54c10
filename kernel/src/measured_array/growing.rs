//! Replaces the measured array by a *stand-in*, which keeps only a part of the real values in
//! memory and repeats that part to fill its shape. So layouts can be tried on an array that is too
//! large for memory.
//!
//! The stand-in has the array's true shape, or the larger one of `--shape`. For example, ten years
//! of data can be imitated from one year. INPUT is the dataset that the user names on the command
//! line.

use chunkbench_dataset::values::{ArrayValues, Bands, ValueSource, hold_box};
use chunkbench_model::shape::{Dims, join, volume};
use chunkbench_storage::array::MAX_LENGTH;
use chunkbench_storage::format::check_shape;
use chunkbench_storage::workspace::Workspace;

use super::MeasuredArray;
use crate::{Error, Result};

impl MeasuredArray {
    /// Replaces the array by a stand-in of the given `shape`, which repeats at most `limit` bytes
    /// of the array's values. Returns how many bytes are held in memory.
    ///
    /// This also notes in the array's record that values were repeated, and scales INPUT's stored
    /// size to the new shape. From then on, the new shape counts as that of the whole array.
    pub(crate) fn repeat_to(
        &mut self,
        shape: &[u64],
        limit: u64,
        workspace: &Workspace,
    ) -> Result<u64> {
        check_shape(shape).map_err(|error| error.within("--shape"))?;
        // `part` is the shape of the real values that are kept. Only a sparse matrix has a major
        // axis, which counts the rows of CSR or the columns of CSC.
        let (data, part, held_bytes) = match self.encoding().major() {
            None => {
                let (repeated, part) = hold_box(&*self.data.dense(), shape, limit)?;
                let held_bytes = self.data.dtype().bytes(volume(&part));
                let data = ArrayValues::new(ValueSource::Dense(repeated), &workspace.stop);
                (data, part, held_bytes)
            }
            Some(_) if shape.iter().any(|&length| length > MAX_LENGTH) => {
                return Err(Error::invalid(format!(
                    "a sparse matrix has at most {MAX_LENGTH} rows or columns"
                ))
                .with_fix("give a smaller --shape"));
            }
            Some(major) => {
                let as_dense = false;
                let sparse_bytes = self.bytes(as_dense);
                // The fraction of the matrix to keep. A sparse part is in memory twice, by rows and
                // by columns, so each copy gets half of the limit.
                let share = (limit as f64 / 2.0 / sparse_bytes.max(1) as f64).min(1.0);
                let mut part: Dims = self.whole.clone();
                part[major] = ((part[major] as f64 * share) as u64).max(1);
                // The part's rows or columns are drawn in bands from all over the matrix.
                let spread = true;
                let bands = Bands::new(&self.whole, part.clone(), spread)
                    .cut_from(self.data.source.clone());
                let held_bytes = (2.0 * share * sparse_bytes as f64) as u64;
                let data = ArrayValues::new(bands, &workspace.stop).repeated(shape, workspace)?;
                (data, part, held_bytes)
            }
        };
        if part[..] != *shape {
            let size = if self.whole[..] == *shape {
                "the true shape".into()
            } else {
                format!("the shape {}", join(shape))
            };
            let what = match self.encoding().major() {
                None => "box from its middle",
                Some(_) => "part of it",
            };
            let part = join(&part);
            self.record.sampled =
                Some(format!("{size}, filled with the values of a {part} {what}"));
        }

        // INPUT's stored size is taken to grow with the number of values.
        let growth = volume(data.shape()) as f64 / volume(&self.whole) as f64;
        if let Some(input) = &mut self.input {
            input.stored.bytes = (input.stored.bytes as f64 * growth) as u64;
        }
        self.whole = data.shape().into();
        self.data = data;
        self.update_record();
        Ok(held_bytes)
    }
}
