//! Each case across many runs, and the steps in its figures.
