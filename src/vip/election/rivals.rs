//! Decides when a claim must wait, because a peer may be carrying the VIP without quorum.
//!
//! Such a peer may hear nothing but ARP, so only the link can tell. Any machine can answer for an
//! address, and so an answer holds a claim back for good only while a candidate that is out of touch
//! with etcd may be on the link too.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::overrides::probed;
use super::{Election, Problem, ProblemKind};
use crate::config::model::Vip;
use crate::sys::moment::Moment;
use crate::sys::network::Placed;
use crate::vip::placement::View;

/// A machine that has answered is gone after this long a silence, which a few lost frames are not.
const RIVAL_SILENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Rivals {
    /// This is the node's own `address`, if the kernel has it.
    pub own_address: Option<Placed>,
    /// The VIP with each of these indexes is not known to be carried by its claim. From the given
    /// time, that has lasted for long enough to have been forced.
    unserved: BTreeMap<usize, Moment>,
    /// The VIPs with these indexes have their claims, and ask the link before they carry.
    verifying: BTreeMap<usize, Verification>,
}

#[derive(Clone, Copy, Default)]
struct Verification {
    was_answered: bool,
    /// A machine that still answers at this time is no peer, or it would have taken the claim.
    waits_until: Moment,
}

impl Election {
    /// Returns for how long a VIP must be unserved before the nodes take it for possibly forced. No
    /// takeover is this slow.
    pub(super) fn doubt_after(&self) -> Duration {
        self.cluster.timing.release_after() * 2
    }

    /// Notes which VIPs a node is carrying by its claim. Nobody can have been forced to carry those.
    pub(super) fn note_unserved(&mut self, now: Moment) {
        let is_new = self.is_newly_in_touch(now);
        let last_served = if is_new {
            self.contact.lost_at
        } else {
            self.last_answer()
        };
        let doubted_from = last_served.map_or(now, |it| it + self.doubt_after());
        for index in 0..self.standings.len() {
            let view = self.view(index, now);
            let address = probed(view.vip);
            // After an outage, the records and the leases are still those from before it.
            let is_served = self.leases.held.carries(address)
                || self.in_touch(now)
                    && !is_new
                    && !view.seen().challenges.contains_key(&address)
                    && view.live_claim(address).is_some_and(|it| {
                        !it.pending
                            && it.holder != self.me
                            && !self.liveness.suspects(view.seen(), &it.holder)
                    });
            if is_served {
                self.link.rivals.unserved.remove(&index);
            } else {
                let unserved = self.link.rivals.unserved.entry(index);
                unserved.or_insert(doubted_from);
            }
        }
    }

    fn is_newly_in_touch(&self, now: Moment) -> bool {
        now < self.contact.regained_at + self.cluster.timing.release_after()
    }

    /// Returns whether [`Self::must_wait`] can be true of any VIP.
    pub(super) fn may_have_to_wait(&self, now: Moment) -> bool {
        let rivals = &self.link.rivals;
        let is_wary = self.is_newly_in_touch(now) || !rivals.unserved.is_empty();
        !rivals.verifying.is_empty() || is_wary && !self.leases.persisted.own_claims.is_empty()
    }

    /// Returns whether this node must not yet carry a VIP by its claim, and asks the link if so.
    pub(super) fn must_wait(&mut self, index: usize, vip: &Vip, now: Moment) -> bool {
        let before = self.link.rivals.verifying.remove(&index);
        let Some(mut state) = self.verification(&self.view(index, now), before) else {
            return false;
        };
        if before.is_none() {
            // Earlier probes may have gone unanswered only because this node was cut off.
            self.link.probes.forget(probed(vip));
        }
        if self.is_answered(vip, now) && !std::mem::replace(&mut state.was_answered, true) {
            self.review();
        }
        self.link.rivals.verifying.insert(index, state);
        self.link.wanted.insert(probed(vip));
        if state.was_answered {
            self.ask_for_peers(vip);
        }
        let silence = match Some(self.cluster.timing.takeover()) {
            // A peer that has just been unplugged carries by the tiebreaker for this much longer.
            Some(takeover) if takeover.tiebreaker.is_some() => takeover.after,
            _ if state.was_answered => RIVAL_SILENCE,
            _ => Duration::ZERO,
        };
        !self.link.probes.is_unanswered(probed(vip), silence, now) || self.may_be_seized(vip, now)
    }

    /// Returns whether a peer that carried by the tiebreaker may have taken the claim before it left
    /// the link. It would then have a whole lifetime, and no fence.
    fn may_be_seized(&self, vip: &Vip, now: Moment) -> bool {
        let silent_since = self.link.probes.unanswered_since(probed(vip), now);
        let is_unconfirmed = |&it: &IpAddr| {
            self.leases.persisted.holds(it) && self.leases.held.renewed_at(it) < silent_since
        };
        self.cluster.timing.tiebreaker().is_some() && vip.addresses.iter().any(is_unconfirmed)
    }

    /// Returns how far the asking has got, if this node is about to carry by its claim and cannot
    /// know that no peer does.
    fn verification(&self, view: &View, before: Option<Verification>) -> Option<Verification> {
        let (timing, now) = (view.timing, view.now);
        let is_due = |it| view.persisted.holds(it) && self.leases.held.may_carry(it, now);
        if !view.addresses().any(is_due)
            || self.is_here(view.vip)
            || self.override_of(view.vip).is_some()
            || self.is_being_handed(view)
        {
            return None;
        }
        let doubted_from = self.link.rivals.unserved.get(&view.index);
        let is_doubted = doubted_from.is_some_and(|&it| it <= now);
        let mut patience = timing.release_after();
        if is_doubted {
            // A peer that is out of touch shows as such only when its lease has run out.
            patience = patience.max(timing.lease_ttl() + timing.renew_every() * 4);
        }
        let mut state = before.unwrap_or_default();
        state.waits_until = state.waits_until.max(self.contact.regained_at + patience);
        if is_doubted && self.peer_that_may_be_forced(view.vip, now).is_some() {
            state.waits_until = state.waits_until.max(now + timing.release_after());
        }
        // Only etcd can show that no peer is out of touch, so time without it does not count.
        let is_early = self.last_answer() < Some(state.waits_until);
        (timing.tiebreaker().is_some() || is_early).then_some(state)
    }

    /// A forced node that is in touch with etcd takes the claim, and one that is off answers for
    /// nothing.
    fn peer_that_may_be_forced<'a>(&self, vip: &'a Vip, now: Moment) -> Option<&'a str> {
        let is_off = |peer| {
            let address = self.address_on_link(vip, peer);
            address.is_some_and(|it| self.link.probes.is_unanswered(it, Duration::ZERO, now))
        };
        let seen = &self.leases.observed.snapshot;
        self.other_candidates(vip)
            .find(|&it| self.liveness.suspects(seen, it) && !is_off(it))
    }

    /// Returns whether a machine that may be another candidate answers for `vip`.
    pub(super) fn is_answered_by_a_peer(&self, vip: &Vip, now: Moment) -> bool {
        let may_be_on = |peer| {
            let address = self.address_on_link(vip, peer);
            address.is_none_or(|it| self.link.probes.answered_since(it, now).is_some())
        };
        self.is_answered(vip, now) && self.other_candidates(vip).any(may_be_on)
    }

    pub(super) fn is_answered(&self, vip: &Vip, now: Moment) -> bool {
        self.link.probes.answered_since(probed(vip), now).is_some()
    }

    /// Returns whether this node has the claim, and has found another machine with the address.
    pub(super) fn is_held_back(&self, index: usize) -> bool {
        let state = self.link.rivals.verifying.get(&index);
        state.is_some_and(|it| it.was_answered)
    }

    pub(super) fn ask_for_peers(&mut self, vip: &Vip) {
        let peers = self.other_candidates(vip);
        let addresses = Vec::from_iter(peers.filter_map(|it| self.address_on_link(vip, it)));
        self.link.wanted.extend(addresses);
    }

    fn other_candidates<'a>(&self, vip: &'a Vip) -> impl Iterator<Item = &'a str> {
        let candidates = vip.candidates.iter().map(String::as_str);
        candidates.filter(|&it| it != self.me)
    }

    /// Returns the `address` of `peer`, if that machine answers for it on the link of `vip`.
    fn address_on_link(&self, vip: &Vip, peer: &str) -> Option<IpAddr> {
        let own = self.link.rivals.own_address.as_ref()?;
        let interface = &self.places.get(&probed(vip))?.interface;
        let address = self
            .cluster
            .nodes
            .iter()
            .find(|it| it.name == peer)?
            .address;
        (self.network.is_same(&own.interface, interface) && own.covers(address)).then_some(address)
    }

    pub(super) fn problems_of_rivals(&self, now: Moment) -> impl Iterator<Item = Problem> {
        let held_back = self.link.rivals.verifying.iter();
        held_back
            .filter(|(_, it)| it.was_answered)
            .filter_map(move |(&index, _)| {
                let vip = &self.cluster.vips[index];
                let cause = format!(
                    "{} has the claim and waits: another machine answers for {}, and {} is out of touch with etcd and may have been forced",
                    self.me,
                    probed(vip),
                    self.peer_that_may_be_forced(vip, now)?
                );
                Some(Problem::of_vip(ProblemKind::AddressConflict, &vip.name, cause))
            })
    }
}
