//! The addresses that holdfast may have left with a peer. Like them, it is gone after a reboot.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// Each interface and address.
pub type Entries = BTreeSet<(String, IpAddr)>;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    entries: Entries,
}

use crate::sys::files::{self, Durability};

const FOLDER: &str = "/run/holdfast-wireguard";
const FILE: &str = "/run/holdfast-wireguard/entries.json";
const VERSION: u32 = 1;

pub fn load() -> Entries {
    let text = fs::read(FILE).unwrap_or_default();
    match serde_json::from_slice(&text) {
        Ok(Record {
            version: VERSION,
            entries,
        }) => entries,
        _ => Entries::new(),
    }
}

pub fn save(entries: Entries) -> Result<()> {
    if entries.is_empty() {
        let _ = fs::remove_file(FILE).and_then(|()| fs::remove_dir(FOLDER));
        return Ok(());
    }
    let write = || -> Result<()> {
        fs::create_dir_all(FOLDER)?;
        let text = serde_json::to_vec(&Record {
            version: VERSION,
            entries,
        })?;
        Ok(files::replace(
            FILE.as_ref(),
            &text,
            0o600,
            Durability::Process,
        )?)
    };
    write().with_context(|| format!("cannot write {FILE}"))
}
