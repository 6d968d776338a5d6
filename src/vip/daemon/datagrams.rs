//! This module exchanges the election's datagrams with the other nodes, and counts those that it
//! ignores.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub static IGNORED: Ignored = Ignored {
    malformed: AtomicU64::new(0),
    forged: AtomicU64::new(0),
    replayed: AtomicU64::new(0),
};

/// These counters say how many datagrams this process has ignored.
pub struct Ignored {
    malformed: AtomicU64,
    /// This includes the datagrams of another site, and those that name the wrong node.
    forged: AtomicU64,
    replayed: AtomicU64,
}

impl Ignored {
    /// Returns each reason with its count.
    pub fn counts(&self) -> [(&'static str, u64); 3] {
        [
            ("malformed", self.malformed.load(Relaxed)),
            ("forged", self.forged.load(Relaxed)),
            ("replayed", self.replayed.load(Relaxed)),
        ]
    }
}
