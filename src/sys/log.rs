//! The log goes to standard error, which is the journal or the terminal.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::thread;

/// This many bytes may wait for a journal that does not read. A move of 1,024 VIPs fits.
const SPOOL_SIZE: usize = 512 << 10;
/// A process that is ending waits this long for such a journal.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

static SPOOL: OnceLock<Sender<String>> = OnceLock::new();
/// This counts the bytes that wait in the spool.
static SPOOLED: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn info(line: impl Display) {
    let line = format!("{line}\n");
    match SPOOL.get() {
        None => write(&line),
        Some(_) if SPOOLED.load(SeqCst) + line.len() > SPOOL_SIZE => {
            DROPPED.fetch_add(1, SeqCst);
        }
        Some(spool) => {
            SPOOLED.fetch_add(line.len(), SeqCst);
            let _ = spool.send(line);
        }
    }
}

/// Logs a line that has the priority "warning" in the journal.
pub fn warn(line: impl Display) {
    info(format_args!("{}{line}", warning_prefix()));
}

/// Logs an error with all its causes.
pub fn warn_of(error: impl Display) {
    warn(format_args!("{error:#}"));
}

/// Starts a thread that writes the log, so that no caller waits for the journal. A line for which
/// the spool has no room is dropped.
///
/// A thread inherits capabilities, so the caller must have given them up.
pub fn spool() -> Result<()> {
    let (sender, lines) = channel::<String>();
    let write_all = move || {
        let mut reported = 0;
        for line in lines {
            write(&line);
            let is_last = SPOOLED.fetch_sub(line.len(), SeqCst) == line.len();
            let lost = dropped() - reported;
            if is_last && lost > 0 {
                reported += lost;
                let prefix = warning_prefix();
                write(&format!(
                    "{prefix}{lost} log lines were dropped, as the journal did not take them\n"
                ));
            }
        }
    };
    thread::spawn("holdfast-log", write_all)?;
    let _ = SPOOL.set(sender);
    Ok(())
}

/// Gives the spooled lines a moment to be written. A process calls this before it ends.
pub fn flush() {
    let started = Instant::now();
    while SPOOLED.load(SeqCst) > 0 && started.elapsed() < FLUSH_TIMEOUT {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Returns how many lines the spool has had no room for.
pub fn dropped() -> u64 {
    DROPPED.load(SeqCst)
}

fn write(text: &str) {
    // A journal that has gone away must not take the daemon with it.
    let _ = stderr().write_all(text.as_bytes());
}

fn warning_prefix() -> &'static str {
    match std::env::var_os("JOURNAL_STREAM") {
        Some(_) => "<4>",
        None => "warning: ",
    }
}

/// This logs a line only if it differs from the last, so that a loop does not repeat itself.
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

    /// Warns of a failure when it begins or changes. `None` says that it has ended.
    pub fn warn(&mut self, failure: Option<String>) {
        let line = failure.unwrap_or_default();
        if !line.is_empty() && line != self.0 {
            warn(&line);
        }
        self.0 = line;
    }
}
