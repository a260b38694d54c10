//! Standard error as JSON, for the Python package, which draws progress and raises errors itself.

use std::io::{self, Write};
use std::sync::{LazyLock, Mutex, PoisonError};

use indicatif::TermLike;
use serde_json::json;

/// Whether `CHUNKBENCH_MESSAGES=json` asks for JSON messages.
pub(crate) static WANTED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("CHUNKBENCH_MESSAGES").is_some_and(|form| form == "json"));

/// Sends a message as one line. It begins with a record separator, which tells it from what a child
/// process prints.
pub(crate) fn send(kind: &str, text: &str, fix: Option<&str>) {
    let line = format!("\x1e{}\n", json!({"kind": kind, "text": text, "fix": fix}));
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A stand-in terminal for the progress bar. It collects the line that the bar draws, and sends it
/// as a message on each flush.
#[derive(Debug, Default)]
pub(crate) struct Screen(Mutex<String>);

impl TermLike for Screen {
    fn width(&self) -> u16 {
        110
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .push_str(text);
        Ok(())
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)
    }

    fn flush(&self) -> io::Result<()> {
        let line = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        send("progress", line.trim(), None);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_up(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_down(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_right(&self, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn move_cursor_left(&self, _: usize) -> io::Result<()> {
        Ok(())
    }
}
