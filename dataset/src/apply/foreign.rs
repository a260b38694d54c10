//! Objects at OUTPUT that are not ours, as a message names them.

use std::fmt;

use chunkbench_model::units;

const MOST_NAMED: usize = 10;

#[derive(Clone, Debug, Default)]
pub(super) struct Foreign {
    first: Vec<String>,
    count: u64,
}

impl Foreign {
    pub(super) fn add(&mut self, location: String) {
        if self.first.len() < MOST_NAMED {
            self.first.push(location);
        }
        self.count += 1;
    }

    /// Adds what stays in a scratch prefix, unless something in it has been named already.
    pub(super) fn add_unless_named(&mut self, locations: Vec<String>) {
        for location in locations {
            if !self.first.iter().any(|named| named.starts_with(&location)) {
                self.add(location);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// A sentence that says that they stay, unless there are none.
    pub(super) fn left_alone(&self) -> Option<String> {
        (!self.is_empty()).then(|| format!("left alone what this apply did not write: {self}"))
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.join(", "))?;
        match self.count - self.first.len() as u64 {
            0 => Ok(()),
            more => write!(f, " and {} more", units::count(more)),
        }
    }
}
