//! This record lists the addresses that holdfast may have left with a peer. A reboot erases both it
//! and them.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::names::{WIREGUARD_ENTRIES, WIREGUARD_FOLDER};
use crate::sys::files::{self, Durability};
use crate::vip::state::runtime_file;

/// An entry is an interface and an address.
pub type Entries = BTreeSet<(String, IpAddr)>;

#[derive(Default, Serialize, Deserialize)]
struct Record {
    entries: Entries,
}

pub fn load() -> Entries {
    runtime_file::load_from::<Record>(WIREGUARD_ENTRIES.as_ref()).entries
}

pub fn save(entries: Entries) -> Result<()> {
    if entries.is_empty() {
        // A record that stays behind only makes a later sweep look for addresses that are gone.
        let _ = fs::remove_file(WIREGUARD_ENTRIES).and_then(|()| fs::remove_dir(WIREGUARD_FOLDER));
        return Ok(());
    }
    let write = || -> Result<()> {
        fs::create_dir_all(WIREGUARD_FOLDER)?;
        let text = runtime_file::encode(&Record { entries })?;
        let path = WIREGUARD_ENTRIES.as_ref();
        Ok(files::replace(path, &text, 0o600, Durability::Process)?)
    };
    write().with_context(|| format!("cannot write {WIREGUARD_ENTRIES}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_format_1_is_read_and_written_unchanged() {
        let text = br#"{"version":1,"entries":[["wg0","10.0.0.50"],["wg0","fd00::50"]]}"#;
        let record: Record = runtime_file::decode(text).unwrap();
        assert_eq!(runtime_file::encode(&record).unwrap(), text);
    }
}
