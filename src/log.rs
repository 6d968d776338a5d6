//! Lines for the journal or the terminal, on standard error.

use std::fmt::Display;
use std::io::{Write, stderr};

pub fn info(line: impl Display) {
    // A journal that has gone away must not take the daemon with it.
    let _ = stderr().write_all(format!("{line}\n").as_bytes());
}

/// Has the priority "warning" in the journal.
pub fn warn(line: impl Display) {
    match std::env::var_os("JOURNAL_STREAM") {
        Some(_) => info(format_args!("<4>{line}")),
        None => info(format_args!("warning: {line}")),
    }
}

/// Says a thing when it changes, and not each time it is found to be so.
#[derive(Default)]
pub struct Once(String);

impl Once {
    /// Returns whether the line was new.
    pub fn info(&mut self, line: String) -> bool {
        let new = self.0 != line;
        if new {
            info(&line);
            self.0 = line;
        }
        new
    }
}
