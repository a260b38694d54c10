//! The one error type: what went wrong, and what to do about it.
//!
//! A case is a layout with a store, a reader and a workload. A store is a folder, a bucket, a
//! server or memory.

use std::fmt;

use crate::secrets::without_secrets;

/// A result whose error names a cause and a fix.
pub type Result<T> = std::result::Result<T, Error>;

/// The kinds of error that a caller treats differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting, a file or a value is wrong.
    Invalid,
    /// A store cannot be reached or used, so further requests to it are pointless.
    Store,
    /// A reader cannot do what a case asks of it. The case is skipped.
    Unsupported,
    /// The user asked to stop.
    Interrupted,
}

/// What went wrong, and what to do about it. Neither holds a URL's password or signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    fix: Option<String>,
    /// See [`Error::is_denied`].
    denied: bool,
    /// See [`Error::exceeds_memory`].
    exceeds_memory: bool,
}

impl Error {
    /// Returns an error of the given kind.
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self {
            kind,
            cause: without_secrets(&cause.to_string()).into_owned(),
            fix: None,
            denied: false,
            exceeds_memory: false,
        }
    }

    /// Returns an error for a wrong setting, file or value.
    #[doc(hidden)]
    pub fn invalid(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, cause)
    }

    /// Sets the fix, which tells the user what to do about the error.
    #[doc(hidden)]
    #[must_use]
    pub fn with_fix(mut self, fix: impl fmt::Display) -> Self {
        self.fix = Some(without_secrets(&fix.to_string()).into_owned());
        self
    }

    /// Puts the thing in which the error happened before its cause, as in `THING: CAUSE`.
    #[doc(hidden)]
    #[must_use]
    pub fn within(mut self, thing: impl fmt::Display) -> Self {
        self.cause = format!("{}: {}", without_secrets(&thing.to_string()), self.cause);
        self
    }

    /// Marks the error as a store's refusal for lack of a permission.
    #[doc(hidden)]
    #[must_use]
    pub fn denied(mut self) -> Self {
        self.denied = true;
        self
    }

    /// Returns whether a store refused for lack of a permission, as a public bucket may refuse to
    /// be listed.
    #[doc(hidden)]
    pub fn is_denied(&self) -> bool {
        self.denied
    }

    /// Marks the error as that of a read which would not fit in the memory that it was given.
    #[doc(hidden)]
    #[must_use]
    pub fn exceeding_memory(mut self) -> Self {
        self.exceeds_memory = true;
        self
    }

    /// Returns whether a read failed because it would not fit in its memory, so that a smaller one
    /// may succeed.
    #[doc(hidden)]
    pub fn exceeds_memory(&self) -> bool {
        self.exceeds_memory
    }

    /// Returns the kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns what went wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Returns what to do about it, if that is known.
    pub fn fix(&self) -> Option<&str> {
        self.fix.as_deref()
    }

    /// Returns the cause and the fix on one line, for a table cell.
    #[doc(hidden)]
    pub fn one_line(&self) -> String {
        match &self.fix {
            Some(fix) => format!("{}; {fix}", self.cause),
            None => self.cause.clone(),
        }
    }

    /// Returns the error for a word that is not among the `valid` ones. `what` is the kind of word.
    /// The fix suggests the nearest valid word, and lists them all unless there are many.
    #[doc(hidden)]
    pub fn unknown(what: &str, word: &str, valid: &[&str]) -> Self {
        let all = valid.join(", ");
        let fix = match nearest_word(word, valid) {
            Some(name) if valid.len() > 16 => format!("did you mean `{name}`?"),
            Some(name) => format!("did you mean `{name}`? Choose from {all}"),
            None => format!("choose from {all}"),
        };
        Self::invalid(format!("unknown {what} `{word}`")).with_fix(fix)
    }
}

/// Returns the valid word of which `word` is most likely a misspelling, if any is near enough.
pub fn nearest_word<'a>(word: &str, valid: &[&'a str]) -> Option<&'a str> {
    let lower = word.to_lowercase();
    let likenesses = valid
        .iter()
        .map(|&name| (strsim::jaro_winkler(&lower, &name.to_lowercase()), name));
    let (likeness, name) = likenesses.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.8).then_some(name)
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        if let Some(fix) = &self.fix {
            write!(f, "\n  {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}
