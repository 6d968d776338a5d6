//! Gives the holder's side of the promises: how long they let it carry, and what it asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::datagram::{AddressSet, Beat};
use super::fence::{CLOSED, FenceOrder, Slot};
use super::persisted::{OwnTerms, Stage};
use super::{Carry, Leases, lifetime};
use crate::sys::moment::Moment;
use crate::vip::store::{Heir, millis};

/// The holder gives up an address this long before its heir's promise ends. The fence then stays
/// open for the other addresses of that heir.
pub const LAPSE_MARGIN: Duration = Duration::from_millis(5);

impl Leases {
    /// Takes in a promise about `addresses` that answers, after a `delay`, the beat which was `sent`.
    /// It can replace a renewal only for an address that `may_outlast_etcd`. Returns how much time
    /// from that beat counts.
    pub fn accept_promise(
        &mut self,
        from: &Heir,
        addresses: &AddressSet,
        (sent, delay, length): (Moment, Duration, Duration),
        may_outlast_etcd: impl Fn(IpAddr) -> bool,
        now: Moment,
    ) -> Duration {
        let length = length.min(self.timing.release_after());
        let mut shortest = delay + length;
        let promised: Vec<_> = self.promises.index.members(addresses).collect();
        for (_, address) in promised {
            let own = self.persisted.own_claims.get(&address);
            let Some(own) = own.filter(|it| it.stage == Stage::Held) else {
                continue;
            };
            // Without its fence, a holder could not keep to a deadline that is this close.
            if self.fence.fault().is_some() && own.heir() == Some(from) {
                continue;
            }
            // A peer that restarts takes the claim's `release_after` for its longest promise.
            let in_claim = match &own.terms {
                Some(terms) => Some(terms.release_after()),
                None => self
                    .observed
                    .snapshot
                    .claim(address)
                    .map(|it| it.release_after()),
            };
            let counted = delay + length.min(in_claim.unwrap_or_default());
            shortest = shortest.min(counted);
            self.promises.receive(from, address, sent, counted);
            let peers = own.terms.iter().flat_map(|it| &it.peers);
            let others = peers.filter(|&peer| *peer != self.me);
            let earliest = others.map(|it| self.promises.of_peer(it, address)).min();
            // A short promise buys no lifetime, and must not end one that the last process gave.
            let deadline = earliest
                .flatten()
                .filter(|&it| lifetime(it, sent + delay).is_some());
            if let Some(deadline) = deadline.filter(|_| may_outlast_etcd(address)) {
                if self.held.deadline(address) < deadline {
                    self.promises.relied_at = now;
                }
                self.held.extend(address, deadline);
            }
        }
        shortest
    }

    /// Returns each held address that has or may have an heir, with the end of that heir's promise.
    fn heirs(&self) -> impl Iterator<Item = (IpAddr, &Heir, Option<Moment>)> {
        let own_claims = self.persisted.own_claims.iter();
        own_claims.filter_map(|(&address, own)| {
            let heir = own.heir().filter(|_| own.stage == Stage::Held)?;
            if self.overrides.contains_key(&address) {
                return None;
            }
            Some((address, heir, self.promises.of_heir(heir, address)))
        })
    }

    /// Returns what the fence must be told, and drops the addresses whose heir's promise has ended.
    ///
    /// `has_strays` says that the kernel has an address which this node does not hold.
    pub fn fence_order(
        &mut self,
        slot_of: impl Fn(&str) -> Option<Slot>,
        has_strays: bool,
        now: Moment,
    ) -> Option<FenceOrder> {
        if !self.fence.is_own() {
            // The last process's fence may be all that stops a stray address. And it has deadlines
            // that this process cannot know, so replacing it too soon would close it.
            let is_waiting = now < self.promises.started + self.timing.release_after()
                && self.heirs().any(|(_, _, until)| until.is_none());
            if is_waiting || has_strays {
                return None;
            }
        }
        let mut deadlines = BTreeMap::<Slot, Moment>::new();
        let mut members = Vec::new();
        for (address, heir, until) in self.heirs() {
            let open = slot_of(&heir.node).zip(until.filter(|&it| now + LAPSE_MARGIN < it));
            if let Some((slot, until)) = open {
                let deadline = deadlines.entry(slot).or_insert(until);
                *deadline = until.min(*deadline);
            }
            members.push((address, open.map_or(CLOSED, |(slot, _)| slot)));
        }
        // A node is never its own heir, so its own slot is free for the tiebreaker's deadline.
        for (&address, active) in self
            .overrides
            .iter()
            .filter(|_| self.fence.fault().is_none())
        {
            if let Some((slot, until)) = slot_of(&self.me).zip(active.fenced_until) {
                deadlines.insert(slot, until);
                members.insert(
                    members.partition_point(|it| it.0 < address),
                    (address, slot),
                );
            }
        }
        for &(address, slot) in &members {
            if slot == CLOSED && self.fence.slot(address) != Some(CLOSED) {
                self.drop_address(address);
            }
        }
        self.fence.order(deadlines, members)
    }

    /// Returns the orders to carry, without those that the fence or a promise forbids. The kernel is
    /// known to refuse the addresses that are `barred`.
    pub fn carry_orders(
        &mut self,
        announce_every: Duration,
        barred: &BTreeSet<IpAddr>,
        now: Moment,
    ) -> Vec<Carry> {
        let renew_every = self.renew_every();
        let (own_claims, fence) = (&self.persisted.own_claims, &self.fence);
        let (overrides, unverified) = (&self.overrides, &self.unverified);
        let is_allowed = |address| {
            if let Some(active) = overrides.get(&address) {
                let needs_fence = active.fenced_until.is_some() && fence.fault().is_none();
                return !barred.contains(&address) && (!needs_fence || fence.guards(address));
            }
            if unverified.contains(&address) {
                return false;
            }
            let terms = own_claims.get(&address).and_then(|it| it.terms.as_ref());
            let is_safe = |terms: &OwnTerms| {
                terms.predecessor.is_none() && (terms.heir.is_none() || fence.guards(address))
            };
            !barred.contains(&address) && terms.is_none_or(is_safe)
        };
        self.held
            .orders(renew_every, announce_every, is_allowed, now)
    }

    /// Returns when a promise next ends that this node waits for or counts on.
    pub fn next_promise_end(&self) -> impl Iterator<Item = Moment> {
        let lapses = self.fence.deadlines().map(|it| it - LAPSE_MARGIN);
        lapses.chain(self.waits().map(|(_, free_at)| free_at))
    }

    /// Returns whether some address counts on promises, and etcd has not renewed it for `period`.
    pub fn is_unrenewed(&self, period: Duration, now: Moment) -> bool {
        let mut own_claims = self.persisted.own_claims.iter();
        own_claims.any(|(&address, own)| {
            let renewed = self.held.renewed_at(address);
            own.stage == Stage::Held
                && own.terms.is_some()
                && renewed.is_none_or(|at| at + period < now)
        })
    }

    /// Returns the beat that asks for promises of `length`, unless it would say nothing.
    pub fn beat(&mut self, length: Duration, now: Moment) -> Option<Beat> {
        let remembered = self.timing.release_after();
        self.given_up.retain(|_, &mut at| now < at + remembered);
        let index = &self.promises.index;
        let held = || self.persisted.at(Stage::Held);
        // A new process has no deadlines yet, while the kernel still has those of the last.
        let is_new = now < self.promises.started + self.timing.renew_every();
        let has_lapsed = |&it: &IpAddr| {
            // A lifetime of one second runs on after it is too late for another, and promises can
            // still save the address then.
            let has_time = self.held.may_carry(it, now) || self.held.is_in_kernel(it, now);
            !is_new && (!has_time || self.fence.slot(it) == Some(CLOSED))
        };
        let beat = Beat {
            held: index.set(held()),
            lapsed: index.set(held().filter(has_lapsed)),
            given_up: index.set(self.given_up.keys().copied()),
            revision: self.revision(),
            ask_ms: millis(length),
            waived_before: None,
        };
        (!beat.held.is_empty() || !beat.given_up.is_empty()).then_some(beat)
    }
}
