//! What a file holds, from its metadata alone.

/// Replaced by the real items.
pub struct Inspection;
