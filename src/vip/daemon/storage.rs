//! This module saves the election's persisted state, and knows when that cannot be done.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::sys::moment::Moment;
use crate::vip::lease::PersistedState;
use crate::vip::state::{folders, runtime_file};

const FILE: &str = "state.json";
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// One claim with the terms of a small site takes fewer bytes than this in the file.
const CLAIM_SIZE: u64 = 400;

pub struct Storage {
    /// A save may need this many bytes of free space.
    room: u64,
    unsaved: Option<Unsaved>,
}

struct Unsaved {
    persisted: PersistedState,
    cause: String,
    retry_at: Moment,
}

pub fn load() -> PersistedState {
    runtime_file::load(FILE)
}

impl Storage {
    pub fn open(addresses: usize) -> (Self, PersistedState) {
        let storage = Self {
            room: CLAIM_SIZE * (addresses as u64 + 1),
            unsaved: None,
        };
        (storage, load())
    }

    /// Saves the state, and fails only if the old one can be neither replaced nor removed. With no
    /// file, the next daemon takes this node's claims for someone else's, which is safe.
    pub fn save(&mut self, persisted: PersistedState, now: Moment) -> Result<()> {
        self.unsaved = None;
        if let Err(error) = runtime_file::save(FILE, &persisted) {
            runtime_file::remove(FILE).with_context(|| format!("{error:#}"))?;
            self.unsaved = Some(Unsaved {
                persisted,
                cause: format!("{error:#}"),
                retry_at: now + RETRY_EVERY,
            });
        }
        Ok(())
    }

    /// Returns why the next save would fail, if it would. It first retries a save that has failed.
    pub fn fault(&mut self, now: Moment) -> Result<Option<String>> {
        if let Some(unsaved) = self.unsaved.take_if(|it| it.retry_at <= now) {
            self.save(unsaved.persisted, now)?;
        }
        let cause =
            folders::lack_of_room(self.room).or_else(|| Some(self.unsaved.as_ref()?.cause.clone()));
        Ok(cause.map(|cause| format!("cannot store its state: {cause}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::state::runtime_file::decode;

    const VERSION_1: &str = r#"{"version":1,"lease":{"id":7,"ttl_s":8},
        "tickets":{"2001:db8::50":{"token":"t-1","stage":"held"}}}"#;

    #[test]
    fn state_of_format_1_opens_whole() {
        let persisted: PersistedState = decode(VERSION_1.as_bytes()).unwrap();
        assert_eq!(persisted.lease.unwrap().id, 7);
        assert!(persisted.holds("2001:db8::50".parse().unwrap()));
    }

    #[test]
    fn state_of_an_unknown_format_is_not_guessed_at() {
        assert!(
            decode::<PersistedState>(
                VERSION_1
                    .replace("\"version\":1", "\"version\":2")
                    .as_bytes()
            )
            .is_err()
        );
    }
}
