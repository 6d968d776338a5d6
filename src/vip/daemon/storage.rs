//! Saves what the election must remember, and knows when that cannot be done.

use std::time::Duration;

use anyhow::{Context, Result};

use super::state;
use crate::sys::moment::Moment;
use crate::vip::lease::PersistedState;

const FILE: &str = "state.json";
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// In bytes: more than one claim takes in the file.
const CLAIM_SIZE: u64 = 160;

pub struct Storage {
    /// The free space that a save may need, in bytes.
    room: u64,
    unsaved: Option<Unsaved>,
}

struct Unsaved {
    persisted: PersistedState,
    cause: String,
    retry_at: Moment,
}

impl Storage {
    pub fn open(addresses: usize) -> (Self, PersistedState) {
        let storage = Self {
            room: CLAIM_SIZE * (addresses as u64 + 1),
            unsaved: None,
        };
        (storage, state::recall(FILE))
    }

    /// Fails only if the old state can be neither replaced nor removed. With no file, the next
    /// daemon takes this node's claims for someone else's, which is safe.
    pub fn save(&mut self, persisted: PersistedState, now: Moment) -> Result<()> {
        self.unsaved = None;
        if let Err(error) = state::save(FILE, &persisted) {
            state::forget(FILE).with_context(|| format!("{error:#}"))?;
            self.unsaved = Some(Unsaved {
                persisted,
                cause: format!("{error:#}"),
                retry_at: now + RETRY_EVERY,
            });
        }
        Ok(())
    }

    /// Why the next save would fail, if it would. It first repeats one that has.
    pub fn fault(&mut self, now: Moment) -> Result<Option<String>> {
        if let Some(unsaved) = self.unsaved.take_if(|it| it.retry_at <= now) {
            self.save(unsaved.persisted, now)?;
        }
        let cause =
            state::lack_of_room(self.room).or_else(|| Some(self.unsaved.as_ref()?.cause.clone()));
        Ok(cause.map(|cause| format!("cannot store its state: {cause}")))
    }
}
