//! Decides who may carry which address, and until when. It is pure.
//!
//! Single holder rests on this folder, and on the order in which `Election::poll` returns its
//! actions. These are the steps of the argument in `docs/safety.md`:
//!
//! 1. A claim is known by its token, which [`Leases::take`] makes and [`PersistedState`] keeps.
//! 2. [`Leases::apply_reply`] confirms a renewal only for an unchallenged claim with that token.
//! 3. [`HeldAddresses`] turns a renewal into a deadline, and [`lifetime()`] turns that into the
//!    kernel's `valid_lft`.
//! 4. [`Observed::vacant_from`] says when a challenge has stood for long enough, and
//!    [`transactions::take`] commits only if the claim and the challenge are unchanged.
//! 5. A holder can renew again only by [`transactions::dismiss`], which deletes that challenge and
//!    so makes the take fail.
//!
//! A release skips the wait. [`Leases::begin_release`] retires the token and drops the address, and
//! only then does [`transactions::release`] tell the peers.

mod copies;
pub mod datagram;
mod fence;
mod held;
mod lifetime;
mod observed;
mod persisted;
pub mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use fence::{CLOSED, FenceOrder, Slot};
pub use held::{Carry, HeldAddresses};
pub use lifetime::{lifetime, send_by};
pub use observed::{LONGEST_WAIT, Observed, Reading};
pub use persisted::{OwnClaim, PersistedState, Stage};

use crate::config::Timing;
use crate::etcd::Stored;
use crate::sys::moment::Moment;
use crate::vip::store::{Change, Claim, Snapshot, millis};

/// This keeps the node's claims, and what they allow it to carry. They are not etcd's leases.
pub struct Leases {
    me: String,
    timing: Timing,
    /// A token is this random number and a count, so no other process makes the same one.
    seed: u128,
    tokens_made: u64,
    /// This is true while a held claim promises less time than the config would.
    has_short_promise: bool,
    pub persisted: PersistedState,
    pub observed: Observed,
    pub held: HeldAddresses,
    /// These addresses must leave the kernel before anything more is written to etcd.
    pub drops: BTreeSet<IpAddr>,
}

impl Leases {
    /// `seed` must be random.
    pub fn new(me: &str, timing: Timing, persisted: PersistedState, seed: u128) -> Self {
        Self {
            me: me.to_owned(),
            timing,
            seed,
            tokens_made: 0,
            has_short_promise: false,
            persisted,
            observed: Observed::default(),
            held: HeldAddresses::default(),
            drops: BTreeSet::new(),
        }
    }

    /// Takes in the reply to a request that was `sent`, and returns the addresses that are lost.
    ///
    /// The reply renews each claim that it shows to be this node's and unchallenged. The renewal
    /// counts from `sent`, because a challenge may have been written at any time after that.
    pub fn apply_reply(
        &mut self,
        snapshot: Arc<Snapshot>,
        sent: Moment,
        now: Moment,
    ) -> (Reading, Vec<IpAddr>) {
        let reading = self.observed.record(snapshot, sent, now);
        let mut lost = Vec::new();
        if reading == Reading::Stale {
            return (reading, lost);
        }
        let seen = &self.observed.snapshot;
        let own_promise = self.timing.release_after();
        self.has_short_promise = false;
        self.persisted.own_claims.retain(|&address, own_claim| {
            let ours = |claim: &&Claim| claim.token == own_claim.token && !claim.released;
            match (seen.claim(address).filter(ours), own_claim.stage) {
                (None, Stage::Sought) | (Some(_), Stage::Leaving) => true,
                (None, Stage::Leaving) => false,
                (None, Stage::Held) => {
                    lost.push(address);
                    false
                }
                (Some(claim), _) => {
                    own_claim.stage = Stage::Held;
                    self.has_short_promise |= claim.release_after() < own_promise;
                    if !seen.challenges.contains_key(&address) {
                        self.held
                            .confirm(address, sent, claim.release_after().min(own_promise));
                    }
                    true
                }
            }
        });
        lost.iter().for_each(|&address| self.drop_address(address));
        (reading, lost)
    }

    /// Returns how often to renew. Single holder does not depend on it.
    ///
    /// After a change to a slower timing, the old promise stands until etcd accepts the new one,
    /// which a full etcd does not. The address would run out between two of the slower renewals.
    pub fn renew_every(&self) -> Duration {
        if self.has_short_promise {
            self.timing.renew_every().min(Timing::FAST.renew_every())
        } else {
            self.timing.renew_every()
        }
    }

    /// Takes in the claims that a watch has seen, so that a successor can take without a read.
    ///
    /// What a watch says may be old. So it confirms nothing, and it has no say in a claim that this
    /// node holds or is releasing.
    pub fn apply_watch(&mut self, claims: BTreeMap<IpAddr, Stored<Claim>>, now: Moment) {
        for (address, claim) in claims {
            // The reply to this node's own take is on its way, and says more.
            let own = self.persisted.own_claims.get(&address);
            if own.is_some_and(|it| it.stage == Stage::Sought && it.token == claim.value.token) {
                continue;
            }
            if !self.persisted.owns(address) {
                self.observed.insert_claim(address, claim, now);
            }
        }
    }

    /// Asks for `addresses` of `vip`, each of which must be past [`Observed::vacant_from`].
    /// `joined_epoch` is that of any part of the VIP which this node already holds.
    pub fn take(
        &mut self,
        vip: &str,
        addresses: &[IpAddr],
        joined_epoch: u64,
        since: Timestamp,
    ) -> Change {
        let token = |&address: &IpAddr| {
            let own_claim = self.persisted.own_claims.entry(address).or_insert_with(|| {
                self.tokens_made += 1;
                OwnClaim {
                    token: format!("{:032x}-{}", self.seed, self.tokens_made),
                    stage: Stage::Sought,
                }
            });
            (address, own_claim.token.clone())
        };
        let tokens = addresses.iter().map(token).collect();
        let template = Claim {
            holder: self.me.clone(),
            vip: vip.to_owned(),
            epoch: joined_epoch,
            release_after_ms: millis(self.timing.release_after()),
            since,
            pending: true,
            ..Claim::default()
        };
        transactions::take(&self.observed.snapshot, tokens, &template)
    }

    /// Retires the token, so that it can mark the claim released and never carry again.
    pub fn begin_release(&mut self, address: IpAddr) {
        if let Some(own_claim) = self.persisted.own_claims.get_mut(&address) {
            own_claim.stage = Stage::Leaving;
        }
        self.drop_address(address);
    }

    pub fn drop_address(&mut self, address: IpAddr) {
        self.held.forget(address);
        self.drops.insert(address);
    }
}
