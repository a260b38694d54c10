//! The command's exit codes.

/// How a subcommand ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Exit {
    #[default]
    Done = 0,
    /// A regression, a difference, or a warning under `--strict`.
    Flagged = 1,
    /// Bad usage or input, or a store that cannot be used. Nothing was measured.
    BadInput = 2,
    /// Some measurements failed and the rest are saved, or `apply` failed after it had begun.
    Failed = 3,
    /// Stopped by a signal. Shells give this code to a process that Ctrl-C has ended.
    Interrupted = 130,
}
