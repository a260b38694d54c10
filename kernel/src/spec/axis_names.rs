//! Turns the axis names in a spec into positions, once its array is open.
//!
//! A **spec** holds the settings of one command, from its flags and its config file. For example,
//! `time=-1,lat=16` names two axes.

use std::cell::LazyCell;
use std::collections::HashSet;

use chunkbench_dataset::convention;
use chunkbench_dataset::open::Dataset;
use chunkbench_dataset::python::Chooser;
use chunkbench_model::shape::Shape;

use super::Spec;
use super::values::without_repeats;
use crate::Result;
use crate::measured_array::ArrayFacts;
use crate::reader::ReadChunks;

impl Spec {
    /// Returns the names of all axes in INPUT, if it can be described.
    fn axes_of_input(&self) -> Option<HashSet<String>> {
        let workspace = self.stores.workspace(&self.stop).ok()?;
        let dataset = Dataset::open(&self.input_address()?, &self.stop).ok()?;
        let described = dataset
            .as_file("", &workspace)
            .ok()?
            .container
            .describe()
            .ok()?;
        let arrays = convention::arrays(&described);
        Some(arrays.iter().flat_map(|array| array.axes.clone()).collect())
    }

    /// Returns these settings with positions in place of axis names, and without the values that
    /// turn out to be repeats. It also sets up the chooser, which asks a Python library for `auto`
    /// chunks.
    ///
    /// In `--chunks`, an axis that was not named keeps the chunk length that the array has now, if
    /// it has chunks. In shards and read chunks (the blocks that one task reads), such an axis gets
    /// no length yet, since its length follows from each layout's chunks.
    pub(crate) fn by_position(&self, array: &ArrayFacts) -> Result<Self> {
        // An axis that only other arrays of INPUT have is left out, as on a staggered grid. A name
        // that no array has stays, so that it is reported.
        let all_axes = LazyCell::new(|| self.axes_of_input().unwrap_or_default());
        let is_kept =
            |name: &str| array.axes.iter().any(|axis| axis == name) || !all_axes.contains(name);
        // Resolves all values of one flag. `unnamed` has the lengths for the axes that are not
        // named.
        let resolve_all = |shapes: &[Option<Shape>], flag: &str, unnamed: Option<&[u64]>| {
            let resolve = |shape: &Shape| {
                let shape = shape
                    .with_axes(is_kept)
                    .by_position(&array.axes)
                    .map_err(|error| error.within(flag))?;
                Ok(unnamed.map_or_else(|| shape.clone(), |lengths| shape.or_unnamed(lengths)))
            };
            let shapes = shapes
                .iter()
                .map(|shape| shape.as_ref().map(resolve).transpose());
            shapes.collect::<Result<Vec<_>>>().map(without_repeats)
        };
        let mut spec = self.clone();
        spec.layouts.chunks = resolve_all(&self.layouts.chunks, "--chunks", array.own_chunks())?;
        spec.layouts.shards = resolve_all(&self.layouts.shards, "--shards", None)?;
        for asked in spec.reading.read_chunks.iter_mut().flatten() {
            if let ReadChunks::Blocks(shape) = asked {
                *shape = shape
                    .by_position(&array.axes)
                    .map_err(|error| error.within("--read-chunks"))?;
            }
        }
        spec.reading.read_chunks = without_repeats(spec.reading.read_chunks);
        // The chooser's Python is launched with the same settings as the Python that is timed, so
        // that both share any environment that we build.
        let stores = if self.stores.stores.is_empty() {
            vec![".".into()]
        } else {
            self.stores.stores.clone()
        };
        spec.layouts.chooser =
            Chooser::new(crate::reader::launch_settings(&self.for_readers(stores)));
        spec.workloads.given = without_repeats(self.workloads.by_position(&array.axes)?);
        Ok(spec)
    }
}
