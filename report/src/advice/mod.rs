//! The words in which `tune` gives its advice, and the gains that were measured afterwards.
