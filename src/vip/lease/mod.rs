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
//!
//! With `takeover`, a claim may have terms, and the argument has more steps:
//!
//! 6. [`Leases::amend`] notes an heir before it names one, and forgets the peers before it drops them.
//! 7. [`Leases::accept_promise`] extends a deadline only as far as every peer has promised, and
//!    [`Leases::fence_order`] stops an address when its heir's promise ends.
//! 8. [`Leases::promise`] promises nothing to a holder that has been replaced.
//! 9. A node that takes such a claim does nothing with it until [`Leases::end_waits`] finds that its
//!    own promises have run out.
//! 10. [`Leases::waive`] ends a promise early only when neither the fence nor a lifetime rests on it.
//!
//! An [`Override`] sets all that aside while etcd has no quorum, and relies on [`Probes`] instead.

mod amendment;
mod channel;
mod copies;
pub mod datagram;
mod fence;
mod held;
mod holder;
mod lifetime;
mod observed;
mod overrides;
mod peer;
mod persisted;
mod probes;
mod promises;
mod restored;
pub mod transactions;
mod waivers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

pub use amendment::Amendment;
pub use channel::{Channel, Freshness};
pub use fence::{CLOSED, Fence, FenceOrder, Slot};
pub use held::{Carry, HeldAddresses};
pub use holder::LAPSE_MARGIN;
pub use lifetime::{lifetime, send_by};
pub use observed::{LONGEST_WAIT, Observed, Reading};
pub use overrides::{ActiveOverride, Override};
pub use persisted::{Identity, OwnClaim, OwnTerms, PersistedState, Stage};
pub use probes::Probes;
pub use promises::{Promises, reliable};

use crate::config::Timing;
use crate::etcd::Stored;
use crate::sys::moment::Moment;
use crate::vip::store::{Change, Claim, Heir, Key, Snapshot, millis};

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
    pub promises: Promises,
    pub fence: Fence,
    /// The fence has stopped these addresses for good since the given times, and the beats say so.
    given_up: BTreeMap<IpAddr, Moment>,
    /// These addresses must leave the kernel before anything more is written to etcd.
    pub drops: BTreeSet<IpAddr>,
    /// These addresses are carried whatever their claims say.
    pub overrides: BTreeMap<IpAddr, ActiveOverride>,
    /// The operator has forced these addresses, so this node promises nothing more about them.
    pub forced: BTreeSet<IpAddr>,
    /// These addresses must wait, because another node may be carrying them by an override.
    pub unverified: BTreeSet<IpAddr>,
}

impl Leases {
    /// `seed` must be random.
    pub fn new(
        me: &str,
        timing: Timing,
        persisted: PersistedState,
        promises: Promises,
        seed: u128,
    ) -> Self {
        Self {
            me: me.to_owned(),
            timing,
            seed,
            tokens_made: 0,
            has_short_promise: false,
            persisted,
            observed: Observed::default(),
            held: HeldAddresses::default(),
            promises,
            fence: Fence::default(),
            given_up: BTreeMap::new(),
            drops: BTreeSet::new(),
            overrides: BTreeMap::new(),
            forced: BTreeSet::new(),
            unverified: BTreeSet::new(),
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
        let before = self.observed.snapshot.clone();
        let is_new_holder = self.observed.received.is_none() && self.persisted.has_terms();
        let known = if is_new_holder {
            self.persisted.revision
        } else {
            0
        };
        let reading = self.observed.record(snapshot, known, sent, now);
        match reading {
            Reading::Stale => return (reading, Vec::new()),
            Reading::Rewound => self.displace(&before, now),
            Reading::Unchanged | Reading::Changed => {}
        }
        let mut lost = self.settle_displaced(now);
        let seen = &self.observed.snapshot;
        let own_promise = self.timing.release_after();
        self.has_short_promise = false;
        let mut has_let_go = !lost.is_empty();
        self.persisted.own_claims.retain(|&address, own_claim| {
            let ours = |claim: &&Claim| claim.token == own_claim.token && !claim.released;
            match (seen.claim(address).filter(ours), own_claim.stage) {
                _ if own_claim.displaced.is_some() => true,
                (None, Stage::Sought) | (Some(_), Stage::Leaving) => true,
                (None, stage) => {
                    has_let_go = true;
                    lost.extend((stage == Stage::Held).then_some(address));
                    false
                }
                (Some(claim), stage) => {
                    if stage == Stage::Sought {
                        self.promises.start_over(address, now);
                        self.given_up.remove(&address);
                        // After a restore of etcd, the records may not show who was promised.
                        if self.promises.given_until(address) > now {
                            let terms = own_claim.terms.get_or_insert_default();
                            terms.predecessor.get_or_insert_default();
                        }
                    }
                    own_claim.stage = Stage::Held;
                    own_claim.follow(claim, seen.revision_of(&Key::Claim(address)));
                    self.has_short_promise |= claim.release_after() < own_promise;
                    if !seen.challenges.contains_key(&address) {
                        self.held
                            .confirm(address, sent, claim.release_after().min(own_promise));
                    }
                    true
                }
            }
        });
        if let Some(identity) = &mut self.persisted.identity {
            identity.secret = seen.secret().unwrap_or(identity.secret);
            if has_let_go || reading == Reading::Rewound || self.persisted.floor.is_none() {
                self.persisted.floor = Some(seen.revision);
            }
        }
        // A peer's floor rises only with the records, and the next daemon must be able to pass it.
        if reading != Reading::Unchanged && self.persisted.has_terms() {
            self.persisted.revision = seen.revision;
        }
        lost.retain(|address| !self.overrides.contains_key(address));
        lost.iter().for_each(|&address| self.give_up(address, now));
        (reading, lost)
    }

    /// Returns the newest revision at which this node knows the held claims to have been its own.
    fn revision(&self) -> i64 {
        match self.observed.received {
            Some(_) => self.observed.snapshot.revision,
            None => self.persisted.revision,
        }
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

    /// Asks for `addresses` of `vip`, each of which must be past [`Observed::vacant_from`] or
    /// name this node as its heir.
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
                    terms: None,
                    displaced: None,
                }
            });
            let old = self.observed.snapshot.claim(address);
            if let Some(old) = old.filter(|it| it.released) {
                let revision = self.observed.snapshot.revision_of(&Key::Claim(address));
                self.promises.void(&old.holder, address, revision);
            }
            own_claim.terms = old.filter(|it| it.terms.is_some()).map(|old| OwnTerms {
                predecessor: Some(old.holder.clone()),
                ..OwnTerms::default()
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
        let me = self.persisted.identity.map(|it| Heir {
            node: self.me.clone(),
            token: it.token,
        });
        transactions::take(&self.observed.snapshot, tokens, &template, me.as_ref())
    }

    /// Retires the token, so that it can mark the claim released and never carry again.
    pub fn begin_release(&mut self, address: IpAddr, now: Moment) {
        // The record is another node's, or has replaced one that such a node may still count on.
        if self.persisted.is_displaced(address) {
            self.persisted.own_claims.remove(&address);
        }
        if let Some(own_claim) = self.persisted.own_claims.get_mut(&address) {
            own_claim.stage = Stage::Leaving;
        }
        self.give_up(address, now);
    }

    /// A beat does not wait for an address to be deleted. So it may free the peers of their promises
    /// only if the fence has the address, which it closes at once.
    fn give_up(&mut self, address: IpAddr, now: Moment) {
        if self.fence.guards(address) {
            self.given_up.insert(address, now);
        }
        self.drop_address(address);
    }

    pub fn drop_address(&mut self, address: IpAddr) {
        self.held.forget(address);
        self.drops.insert(address);
    }
}
