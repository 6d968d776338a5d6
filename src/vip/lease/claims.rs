//! Takes, renews, amends and releases this node's claims.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::persisted::{OwnClaim, OwnTerms, Stage};
use super::{Reading, Rights, transactions};
use crate::config::Timing;
use crate::etcd::Stored;
use crate::sys::moment::Moment;
use crate::vip::store::{Change, Claim, Edit, Heir, Key, Snapshot, millis};

/// The holder would like its claim to say this.
#[derive(Clone, Debug, Default)]
pub struct Amendment {
    /// The name stays as it is if this is `None`.
    pub vip: Option<String>,
    /// The mark stays as it is if this is `None`.
    pub pending: Option<bool>,
    pub heir: Option<Heir>,
    pub peers: Vec<String>,
}

impl Rights {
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
        let known = is_new_holder.then_some(self.persisted.revision);
        let was_in_touch = self.in_touch(now);
        let reading = self
            .observed
            .record(snapshot, known, was_in_touch, sent, now);
        match reading {
            Reading::Stale => return (reading, Vec::new()),
            Reading::Rewound => self.displace(&before, now),
            Reading::Unchanged | Reading::Changed => {}
        }
        if reading != Reading::Unchanged || !was_in_touch {
            self.link.survey_at = now;
        }
        let mut lost = self.settle_displaced(now);
        let seen = &self.observed.snapshot;
        let own_limit = self.timing.release_after();
        self.held.has_short_claim = false;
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
                        self.exchange.given_up.remove(&address);
                        // After a restore of etcd, the records may not show who was promised.
                        if self.promises.given_until(address) > now {
                            let terms = own_claim.terms.get_or_insert_default();
                            terms.predecessor.get_or_insert_default();
                        }
                    }
                    own_claim.stage = Stage::Held;
                    own_claim.follow(claim, seen.revision_of(&Key::Claim(address)));
                    self.held.has_short_claim |= claim.release_after() < own_limit;
                    if !seen.challenges.contains_key(&address) {
                        self.held
                            .confirm(address, sent, claim.release_after().min(own_limit));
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
        lost.retain(|address| self.held.override_of(*address).is_none());
        lost.iter().for_each(|&address| self.give_up(address, now));
        (reading, lost)
    }

    /// Returns the newest revision at which this node knows the held claims to have been its own.
    pub(super) fn revision(&self) -> i64 {
        match self.observed.received {
            Some(_) => self.observed.snapshot.revision,
            None => self.persisted.revision,
        }
    }

    /// Returns how often to renew. Single holder does not depend on it.
    ///
    /// After a change to a slower timing, the claim keeps its `release_after` until etcd accepts the
    /// new one, which a full etcd does not. The address would run out between two of the slower
    /// renewals.
    pub fn renew_every(&self) -> Duration {
        if self.held.has_short_claim {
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

    /// Returns the claim on `address`, if it is this node's or its holder seems to be alive.
    pub fn live_claim(&self, address: IpAddr, now: Moment) -> Option<&Claim> {
        let claim = self.seen().claim(address).filter(|claim| !claim.released)?;
        let is_live = if claim.holder == self.me {
            self.persisted.holds(address)
        } else {
            let is_vacant = self
                .observed
                .vacant_from(address)
                .is_some_and(|it| it <= now);
            self.promises.hears(claim, address, now)
                || !is_vacant && !self.observed.suspects(&claim.holder)
        };
        is_live.then_some(claim)
    }

    /// Returns from when this node may take `address` as one that nobody carries.
    pub fn vacant_from(&self, address: IpAddr) -> Option<Moment> {
        let (vacant, seen) = (self.observed.vacant_from(address)?, self.seen());
        let is_closed = seen
            .claim(address)
            .is_some_and(|it| !it.is_open_to(&self.me));
        (!is_closed && seen.foreign_holder(address).is_none()).then_some(vacant)
    }

    /// Returns from when this node may take `address` as its heir. The holder may still be carrying
    /// then, so the node must also wait out its promises.
    pub fn inheritable_from(&self, address: IpAddr) -> Option<Moment> {
        self.is_heir(address).then(|| self.observed.trusted_from())
    }

    pub(super) fn is_heir(&self, address: IpAddr) -> bool {
        let heir = self.seen().claim(address).and_then(Claim::heir);
        heir.is_some_and(|it| it.node == self.me && it.token == self.exchange.token())
    }

    /// Asks for those `addresses` of a VIP that this node may take now. `epoch` is that of any part of
    /// the VIP which it already holds. `is_planned` says that a move to this node has been accepted.
    pub fn take(
        &mut self,
        index: usize,
        mut addresses: Vec<IpAddr>,
        epoch: u64,
        is_planned: bool,
        (now, since): (Moment, Timestamp),
    ) -> Option<Change> {
        addresses.retain(|&it| {
            let ways = [self.inheritable_from(it), self.vacant_from(it)];
            !self.persisted.owns(it) && ways.into_iter().flatten().any(|from| from <= now)
        });
        self.note_assurance(index, *addresses.first()?, is_planned, now);
        Some(self.seek(index, &addresses, epoch, since))
    }

    /// Takes the claims on what this node carries by an override or has had displaced, whoever has
    /// them.
    pub fn seizures(&mut self, since: Timestamp) -> Vec<Change> {
        let mut all = Vec::new();
        for index in self.owners_of(self.held.overridden()) {
            let mut lacking = self.cluster.vips[index].addresses.clone();
            lacking.retain(|&it| !self.persisted.owns(it));
            if !lacking.is_empty() {
                all.push(self.seek(index, &lacking, 0, since));
            }
        }
        let displaced = self.persisted.displaced();
        all.extend(displaced.filter_map(|it| self.write_back(it, since)));
        all
    }

    fn seek(&mut self, index: usize, addresses: &[IpAddr], epoch: u64, since: Timestamp) -> Change {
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
            vip: self.cluster.vips[index].name.clone(),
            epoch,
            release_after_ms: millis(self.timing.release_after()),
            since,
            pending: true,
            ..Claim::default()
        };
        transactions::take(self.seen(), tokens, &template, |it| self.is_heir(it))
    }

    /// Deletes the challenges to the claims that this node holds, so that they can be renewed.
    pub fn dismissals(&self) -> Vec<Change> {
        let held = self.persisted.at(Stage::Held);
        held.filter_map(|it| transactions::dismiss(self.seen(), it))
            .collect()
    }

    /// Returns the write that brings the claim on `address` nearer to `wanted`, if it is not there.
    /// The claim's `release_after` is raised to the config's, but never lowered.
    pub fn amend(&mut self, address: IpAddr, wanted: Amendment) -> Option<Change> {
        let seen = &self.observed.snapshot;
        let stored = seen.claims.get(&address)?;
        let claim = &stored.value;
        let own = self.persisted.own_claims.get_mut(&address)?;
        if own.stage != Stage::Held || own.is_bound() || own.displaced.is_some() {
            return None;
        }
        // The fence has one deadline for an address, so one heir must be gone before the next comes.
        let heir = wanted
            .heir
            .filter(|new| own.heir().is_none_or(|old| old == new));
        let mut amended = claim.clone();
        amended.vip = wanted.vip.unwrap_or(amended.vip);
        amended.pending = wanted.pending.unwrap_or(claim.pending);
        let release_after = claim.release_after().max(self.timing.release_after());
        amended.set_terms(release_after, heir, wanted.peers);
        // Writing the same claim again is how a write of other terms is kept from committing late.
        let is_in_doubt = own
            .terms
            .as_ref()
            .is_some_and(|it| it.proposed_at.is_some());
        if amended == *claim && !is_in_doubt {
            return None;
        }
        if (amended.heir(), amended.peers()) != (claim.heir(), claim.peers()) {
            let terms = own.terms.get_or_insert_with(|| OwnTerms::of(claim));
            terms.proposed_at = Some(stored.revision);
            terms.heir = terms.heir.take().or_else(|| amended.heir().cloned());
            if amended.peers() != claim.peers() {
                terms.peers.clear();
            }
        }
        let edit = Edit::Claim(address, amended);
        Some(Change::single(seen, Key::Claim(address), edit))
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

    /// Returns the addresses whose claims may now be marked released. The next node would not wait
    /// for a holder that still counts on this one's promise.
    pub fn releasable(&self) -> impl Iterator<Item = IpAddr> {
        self.persisted
            .at(Stage::Leaving)
            .filter(|&it| self.is_releasable(it))
    }

    fn is_releasable(&self, address: IpAddr) -> bool {
        self.persisted.stage(address) == Some(Stage::Leaving) && !self.persisted.is_bound(address)
    }

    /// Marks the claims on those `addresses` released that may be.
    pub fn release(
        &mut self,
        mut addresses: Vec<IpAddr>,
        successor: Option<&str>,
        since: Timestamp,
    ) -> Change {
        addresses.retain(|&it| self.is_releasable(it));
        // The process that began to leave may have died before the address was gone.
        addresses.iter().for_each(|&it| self.held.drop(it));
        transactions::release(self.seen(), &addresses, successor, since)
    }

    /// A beat does not wait for an address to be deleted. So it may free the peers of their promises
    /// only if the fence has the address, which it closes at once.
    fn give_up(&mut self, address: IpAddr, now: Moment) {
        if self.fence.guards(address) {
            self.exchange.given_up.insert(address, now);
        }
        self.drop_address(address);
    }
}
