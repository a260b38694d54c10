//! Foreign objects: files under OUTPUT that this `apply` did not write. They are never removed, and
//! messages name them.

use std::fmt;

use chunkbench_model::units;

/// The most foreign objects that a message names. The rest are only counted.
const MOST_NAMED: usize = 10;

/// A list of foreign objects, which prints as their locations.
#[derive(Clone, Debug, Default)]
pub(super) struct ForeignObjects {
    /// The locations of the first [`MOST_NAMED`] objects.
    first: Vec<String>,
    /// The number of all objects, named or not.
    count: u64,
}

impl ForeignObjects {
    /// Counts one more object, and remembers its location if there is room.
    pub(super) fn add(&mut self, location: String) {
        if self.first.len() < MOST_NAMED {
            self.first.push(location);
        }
        self.count += 1;
    }

    /// Adds several files and folders, such as those that stay behind when our working files are
    /// removed. A folder is skipped if the list already names an object inside it.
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

    /// Returns a sentence that tells the user that the objects were not removed, or `None` if there
    /// are none.
    pub(super) fn left_alone_note(&self) -> Option<String> {
        (!self.is_empty()).then(|| format!("left alone what this apply did not write: {self}"))
    }
}

impl fmt::Display for ForeignObjects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.join(", "))?;
        match self.count - self.first.len() as u64 {
            0 => Ok(()),
            more => write!(f, " and {} more", units::count(more)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_objects_are_named_and_the_rest_counted() {
        let mut foreign = ForeignObjects::default();
        assert_eq!(foreign.left_alone_note(), None);
        for number in 0..13 {
            foreign.add(number.to_string());
        }
        assert_eq!(
            foreign.to_string(),
            "0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 3 more"
        );
    }

    #[test]
    fn a_folder_is_not_named_after_an_object_in_it() {
        let mut foreign = ForeignObjects::default();
        foreign.add("scratch/dataset/notes.txt".into());
        foreign.add_unless_named(vec!["scratch/dataset".into(), "scratch/other".into()]);
        assert_eq!(
            foreign.to_string(),
            "scratch/dataset/notes.txt, scratch/other"
        );
    }
}
