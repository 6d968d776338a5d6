//! Records what the packet path has changed on interfaces, so that a plain stop undoes just that.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::vip::state::runtime_file;

const FILE: &str = "fence.json";

/// Each set has indexes of interfaces.
#[derive(Default, Serialize, Deserialize)]
pub struct Traces {
    /// holdfast added their qdiscs.
    pub qdiscs: BTreeSet<u32>,
    /// holdfast made them promiscuous.
    #[serde(default)]
    pub promiscuous: BTreeSet<u32>,
}

impl Traces {
    pub fn load() -> Self {
        runtime_file::load(FILE)
    }

    /// `change` returns whether it has changed anything.
    pub fn note(change: impl FnOnce(&mut Self) -> bool) {
        let mut traces = Self::load();
        if change(&mut traces) {
            // Without the record, something harmless stays behind. The daemon reports a full /run itself.
            let _ = runtime_file::save(FILE, &traces);
        }
    }

    pub fn forget() -> Result<()> {
        runtime_file::remove(FILE)
    }
}
