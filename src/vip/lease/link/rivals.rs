//! Decides when a claim must wait, because a peer may be carrying the VIP without quorum.
//!
//! Such a peer may hear nothing but ARP, so only the link can tell. Any machine can answer for an
//! address, and so an answer holds a claim back for good only while a candidate that is out of touch
//! with etcd may be on the link too.

use std::net::IpAddr;
use std::time::Duration;

use super::{Case, Notice, Rights, Watch, probed};
use crate::sys::moment::Moment;

/// A machine that has answered is gone after this long a silence, which a few lost frames are not.
const RIVAL_SILENCE: Duration = Duration::from_millis(500);

/// When it took the claim, the node knew that no other but the last holder could have the VIP.
#[derive(Clone)]
pub(super) struct Assurance {
    at: Moment,
    /// This holder still carried then, as in a planned move.
    carrier: Option<String>,
}

/// The node has the claim, and asks the link before it carries.
#[derive(Clone, Copy, Default)]
pub(super) struct Verification {
    pub is_waiting: bool,
    was_answered: bool,
    /// A machine that still answers at this time is no peer, or it would have taken the claim.
    waits_until: Moment,
}

impl Rights {
    /// Returns for how long a VIP must be unserved before the nodes take it for possibly forced. No
    /// takeover is this slow.
    pub(super) fn doubt_after(&self) -> Duration {
        self.timing.release_after() * 2
    }

    /// Notes which VIPs a node is carrying by its claim. Nobody can have been forced to carry those.
    fn survey(&mut self, now: Moment) {
        self.link.survey_at = now + self.timing.renew_every();
        let is_new = self.is_newly_in_touch(now);
        let last_served = if is_new {
            self.observed.lost_at
        } else {
            self.observed.received
        };
        let doubted_from = last_served.map_or(now, |it| it + self.doubt_after());
        for (index, vip) in self.cluster.vips.iter().enumerate() {
            let address = probed(vip);
            // After an outage, the records and the leases are still those from before it.
            let is_served = self.held.carries(address)
                || self.in_touch(now)
                    && !is_new
                    && !self.seen().challenges.contains_key(&address)
                    && self.live_claim(address, now).is_some_and(|it| {
                        !it.pending && it.holder != self.me && !self.observed.suspects(&it.holder)
                    });
            let before = &mut self.link.watches[index].doubted_from;
            *before = (!is_served).then(|| before.unwrap_or(doubted_from));
        }
    }

    fn is_newly_in_touch(&self, now: Moment) -> bool {
        now < self.observed.regained_at + self.timing.release_after()
    }

    /// Notes whether the claim on `address`, which is about to be taken, rules a rival out.
    pub(in crate::vip::lease) fn note_assurance(
        &mut self,
        index: usize,
        address: IpAddr,
        is_planned: bool,
        now: Moment,
    ) {
        let (observed, seen) = (&self.observed, self.seen());
        // A holder that never carried the VIP may have been waiting for a forced node.
        let claim = seen
            .claim(address)
            .filter(|it| !it.pending && !observed.is_as_restored(address, now));
        let assurance = claim.and_then(|claim| {
            let is_early = is_planned && self.live_claim(address, now).is_some();
            let heard = self.holder_heard_at(address);
            let is_assured = match claim.released {
                true => claim.successor.as_ref() == Some(&self.me),
                // Nobody was forced if the holder has carried since etcd came back, and its fence
                // stops it. One that has long been out of touch may be forced itself.
                false => {
                    is_early
                        || self.timing.tiebreaker().is_none()
                            && heard > Some(observed.regained_at)
                            && seen.nodes.contains_key(&claim.holder)
                }
            };
            let carrier = is_early.then(|| claim.holder.clone());
            is_assured.then_some(Assurance { at: now, carrier })
        });
        let is_joining = self
            .case(index, now)
            .addresses()
            .any(|it| self.held.carries(it));
        self.link.watches[index].assurance = assurance.filter(|_| !is_joining);
    }

    pub(in crate::vip::lease) fn forget_assurance(&mut self, address: IpAddr) {
        if let Some(index) = self.owner(address) {
            self.link.watches[index].assurance = None;
        }
    }

    /// Returns when the beats of the node that has the claim on `address` last spoke for that claim.
    pub fn holder_heard_at(&self, address: IpAddr) -> Option<Moment> {
        let claim = self.seen().claim(address)?;
        let heard = self.carrier_heard_at(&claim.holder);
        heard.filter(|_| heard >= self.observed.claim_seen_since(address) || claim.heir().is_some())
    }

    /// Holds back each VIP that this node must not yet carry by its claim, and asks the link about it.
    pub(in crate::vip::lease) fn verify(&mut self, now: Moment) {
        if self.link.survey_at <= now {
            self.survey(now);
        }
        let is_wary = |it: &Watch| it.doubted_from.is_some() || it.verification.is_some();
        if self.timing.tiebreaker().is_some()
            || self.is_newly_in_touch(now)
            || self.link.watches.iter().any(is_wary)
        {
            (0..self.link.watches.len()).for_each(|it| self.verify_one(it, now));
        }
    }

    fn verify_one(&mut self, index: usize, now: Moment) {
        let (before, address) = (
            self.link.watches[index].verification,
            probed(&self.cluster.vips[index]),
        );
        let mut state = self.case(index, now).verification();
        if let Some(state) = &mut state {
            if before.is_none() {
                // Earlier probes may have gone unanswered only because this node was cut off.
                self.link.probes.forget(address);
            }
            self.link.wanted.insert(address);
            state.was_answered |= self.link.probes.answered_since(address, now).is_some();
            if state.was_answered {
                self.ask_for_peers(index, now);
            }
            state.is_waiting = self.case(index, now).must_wait(state.was_answered);
        }
        let finding = |it: Option<Verification>| {
            it.map_or((false, false), |it| (it.is_waiting, it.was_answered))
        };
        if finding(before) != finding(state) {
            self.notices.push(Notice::Changed);
        }
        self.link.watches[index].verification = state;
    }

    /// Returns whether this node has the claim, and has found another machine with the address.
    pub fn has_rival(&self, index: usize) -> bool {
        self.link.watches[index]
            .verification
            .is_some_and(|it| it.was_answered)
    }

    /// Returns the peer that the rival may be.
    pub fn rival(&self, index: usize, now: Moment) -> Option<&str> {
        self.has_rival(index)
            .then(|| self.case(index, now).peer_that_may_be_forced())?
    }

    pub(super) fn ask_for_peers(&mut self, index: usize, now: Moment) {
        let case = self.case(index, now);
        let addresses = Vec::from_iter(case.peers().filter_map(|it| case.address_on_link(it)));
        self.link.wanted.extend(addresses);
    }
}

impl<'a> Case<'a> {
    /// Returns how far the asking has got, if this node is about to carry by its claim and cannot
    /// know that no peer does.
    fn verification(self) -> Option<Verification> {
        let now = self.now;
        let is_due = |it| self.persisted.holds(it) && self.held.may_carry(it, now);
        if !self.addresses().any(is_due)
            || self.is_here()
            || self.is_overridden()
            || self.is_assured()
        {
            return None;
        }
        let is_doubted = self.watch.doubted_from.is_some_and(|it| it <= now);
        let mut patience = self.timing.release_after();
        if is_doubted {
            // A peer that is out of touch shows as such only when its lease has run out.
            patience = patience.max(self.timing.lease_ttl() + self.timing.renew_every() * 4);
        }
        let mut state = self.watch.verification.unwrap_or_default();
        state.waits_until = state
            .waits_until
            .max(self.rights.observed.regained_at + patience);
        if is_doubted && self.peer_that_may_be_forced().is_some() {
            state.waits_until = state.waits_until.max(now + self.timing.release_after());
        }
        // Only etcd can show that no peer is out of touch, so time without it does not count.
        let is_early = self.rights.observed.received < Some(state.waits_until);
        (self.timing.tiebreaker().is_some() || is_early).then_some(state)
    }

    fn is_assured(self) -> bool {
        self.watch.assurance.as_ref().is_some_and(|assurance| {
            // A holder that loses etcd before it has heard of the move carries on by the tiebreaker.
            let carrier = assurance
                .carrier
                .as_ref()
                .filter(|_| self.timing.tiebreaker().is_some());
            let may_carry_on = carrier.is_some_and(|node| {
                !self
                    .addresses()
                    .all(|it| self.promises.has_given_up(node, it))
            });
            self.now < assurance.at + self.timing.renew_every() * 2 && !may_carry_on
        })
    }

    fn must_wait(self, was_answered: bool) -> bool {
        let takeover = self.timing.takeover();
        let silence = match takeover.tiebreaker {
            // A peer that has just been unplugged carries by the tiebreaker for this much longer.
            Some(_) => takeover.after,
            None if was_answered => RIVAL_SILENCE.max(self.stragglers()),
            None => Duration::ZERO,
        };
        !self
            .probes
            .is_unanswered(probed(self.vip), silence, self.now)
            || self.may_be_seized()
    }

    /// Returns whether a peer that carried by the tiebreaker may have taken the claim before it left
    /// the link. It would then have a whole lifetime, and no fence.
    fn may_be_seized(self) -> bool {
        let silent_since = self.probes.unanswered_since(probed(self.vip), self.now);
        let is_unconfirmed =
            |it| self.persisted.holds(it) && self.held.renewed_at(it) < silent_since;
        self.timing.tiebreaker().is_some() && self.addresses().any(is_unconfirmed)
    }

    /// A forced node that is in touch with etcd takes the claim, and one that is off answers for
    /// nothing.
    fn peer_that_may_be_forced(self) -> Option<&'a str> {
        let is_off = |peer| {
            let address = self.address_on_link(peer);
            address.is_some_and(|it| self.probes.is_unanswered(it, Duration::ZERO, self.now))
        };
        self.peers()
            .find(|&it| self.rights.observed.suspects(it) && !is_off(it))
    }

    /// Returns whether a machine that may be another candidate answers for the VIP.
    pub(super) fn is_answered_by_a_peer(self) -> bool {
        let may_be_on = |peer| {
            let address = self.address_on_link(peer);
            address.is_none_or(|it| self.probes.answered_since(it, self.now).is_some())
        };
        self.rights.is_answered(self.vip, self.now) && self.peers().any(may_be_on)
    }

    fn peers(self) -> impl Iterator<Item = &'a str> + use<'a> {
        let candidates = self.vip.candidates.iter().map(String::as_str);
        candidates.filter(move |&it| it != self.rights.me)
    }

    /// Returns the `address` of `peer`, if that machine answers for it on the link of the VIP.
    fn address_on_link(self, peer: &str) -> Option<IpAddr> {
        let copies = &self.rights.copies;
        let own = copies.own_address.as_ref()?;
        let interface = &copies.places.get(&probed(self.vip))?.interface;
        let address = self.rights.cluster.node(peer)?.address;
        (copies.network.is_same(&own.interface, interface) && own.covers(address))
            .then_some(address)
    }
}
