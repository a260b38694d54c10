//! Copy-on-write values and their interning, with which the many equal arrays of a large dataset
//! share one copy of their metadata.

use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// A copy-on-write value. It acts like a `Box`, but a clone takes no memory until it is changed.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shared<T>(Arc<T>);

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Makes equal values share their memory.
pub struct Interner<T>(HashSet<Shared<T>>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    /// Replaces a value with the first equal one that this interner was given.
    pub fn intern(&mut self, value: &mut Shared<T>) {
        if let Some(first) = self.0.get(value) {
            *value = first.clone();
        } else {
            self.0.insert(value.clone());
        }
    }
}
