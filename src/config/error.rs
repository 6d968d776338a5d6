//! Words the message for a config that cannot be used.

use std::fmt::Write;
use std::io;
use std::path::Path;

/// `Display` gives the whole message for the user.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    missing: bool,
}

/// A fault names one thing that is wrong, and what to do about it.
#[derive(Debug)]
pub struct Fault {
    what: String,
    fix: String,
}

/// A problem is a fault with its byte offset in the file.
pub(super) type Problem = (usize, Fault);

/// The byte offset of each line after the first.
pub(super) struct Lines(Vec<usize>);

const MAX_SHOWN: usize = 100;
/// Reading stops here, so that a huge file of faults is refused quickly.
pub(super) const MAX_FOUND: usize = 1000;
const LONGEST_SHOWN: usize = 300;

impl Error {
    pub fn is_missing(&self) -> bool {
        self.missing
    }

    pub(super) fn unreadable(path: &Path, cause: &io::Error) -> Self {
        let missing = cause.kind() == io::ErrorKind::NotFound;
        let fix = match cause.kind() {
            io::ErrorKind::NotFound => {
                "name the config with --config FILE, or write one with `holdfast init`"
            }
            io::ErrorKind::PermissionDenied => {
                "make it readable; it holds no secrets, so mode 0644 is right"
            }
            _ => "name a readable file with --config FILE",
        };
        Self {
            message: format!("cannot read {}: {cause}\n  fix: {fix}", path.display()),
            missing,
        }
    }

    pub(super) fn too_large(path: &Path) -> Self {
        Self::new(format!(
            "{} is larger than 1 MiB\n  fix: check that --config names the right file",
            path.display()
        ))
    }

    /// The line is not shown, since the file may be anything.
    pub(super) fn not_text(path: &Path, line: usize) -> Self {
        Self::new(format!(
            "{}:{line}: this is not UTF-8 text\n  fix: name a config in TOML, and save the file as UTF-8",
            path.display()
        ))
    }

    /// Reports a fault in a file other than the config, with no line number.
    pub(super) fn elsewhere(path: &Path, fault: &Fault) -> Self {
        let (what, fix) = (printable(&fault.what), printable(&fault.fix));
        Self::new(format!("{}: {what}\n  fix: {fix}", path.display()))
    }

    pub(super) fn invalid(path: &Path, text: &str, mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|(at, _)| *at);
        let lines = Lines::of(text);
        let mut message = String::new();
        for (at, fault) in problems.iter().take(MAX_SHOWN) {
            let number = lines.number(*at);
            let line = text.lines().nth(number - 1).unwrap_or_default();
            let _ = writeln!(
                message,
                "{}:{number}: {}\n  line {number}: {}\n  fix: {}",
                path.display(),
                printable(&fault.what),
                printable(line.trim()),
                printable(&fault.fix),
            );
        }
        if problems.len() > MAX_SHOWN {
            let more = match problems.len() {
                MAX_FOUND.. => "many".to_owned(),
                found => (found - MAX_SHOWN).to_string(),
            };
            let _ = writeln!(message, "and {more} more");
        }
        message.pop();
        Self::new(message)
    }

    fn new(message: String) -> Self {
        Self {
            message,
            missing: false,
        }
    }
}

impl Fault {
    pub(super) fn new(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            what: what.into(),
            fix: fix.into(),
        }
    }
}

impl Lines {
    pub(super) fn of(text: &str) -> Self {
        let starts = text.match_indices('\n').map(|(at, _)| at + 1);
        Self(starts.filter(|&start| start < text.len()).collect())
    }

    /// Returns the number, from 1, of the line that holds byte `at`. The end of the text is on its
    /// last line.
    pub(super) fn number(&self, at: usize) -> usize {
        1 + self.0.partition_point(|&start| start <= at)
    }
}

/// Keeps the file's content from flooding or steering a terminal, and shows invisible characters.
fn printable(text: &str) -> String {
    let mut shown = String::new();
    for (count, character) in text.chars().enumerate() {
        match character {
            _ if count == LONGEST_SHOWN => return shown + "...",
            '\t' | '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown
}
