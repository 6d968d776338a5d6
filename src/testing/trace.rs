//! Records what happens in one simulated history, and prints it if a guarantee is broken.

use std::fmt::Display;
use std::time::Duration;

pub struct Trace {
    seed: u64,
    lines: Vec<String>,
}

impl Trace {
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            lines: Vec::new(),
        }
    }

    pub fn note(&mut self, at: Duration, line: impl Display) {
        let (seconds, millis) = (at.as_secs(), at.subsec_millis());
        self.lines.push(format!("{seconds:5}.{millis:03} {line}"));
    }

    /// Panics unless the guarantee is `kept`. `tests/rules/remove.py` reads the last line.
    #[track_caller]
    pub fn require(&self, kept: bool, guarantee: &str) {
        assert!(
            kept,
            "{}\nbroken: {guarantee}, with HOLDFAST_SEEDS={}..{}",
            self.lines.join("\n"),
            self.seed,
            self.seed + 1
        );
    }
}
