//! The flags that make a dataset a view of its files: joined, or shuffled.

use chunkbench_model::enum_of_words;
use serde::{Deserialize, Serialize};

enum_of_words! {
    /// Which genes a join of AnnData files has: those of any file, or those of all.
    pub GeneJoin, "join" {
        Outer = "outer",
        Inner = "inner",
    }
}

/// The flags that make a dataset a view of its files. The default takes one file as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Joining {
    /// `--concat`: the axis along which the files are joined.
    pub concat: Option<String>,
    /// `--order-by`: what orders them.
    pub order_by: Option<String>,
    /// `--join`.
    pub genes: Option<GeneJoin>,
    /// `--shuffle-rows`: whether AnnData's cells come in a random order.
    pub shuffle_rows: bool,
    /// The seed of that order.
    pub seed: u64,
}

impl Joining {
    /// Returns whether the dataset is made from its files, and so is stored nowhere as it is read.
    pub fn is_view(&self) -> bool {
        self.concat.is_some() || self.shuffle_rows
    }
}
