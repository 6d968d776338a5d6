//! Gives the holder's side of the promises: how long they let it carry, and what it asks for.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::datagram::{AddressSet, Beat, Body, Promise, Stamp};
use super::fence::{CLOSED, FenceOrder, Slot};
use super::persisted::{OwnTerms, Stage};
use super::{Carry, Notice, Right, Rights, lifetime, reliable};
use crate::sys::moment::Moment;
use crate::vip::store::{Claim, Heir, millis};

/// The holder gives up an address this long before its heir's promise ends. The fence then stays
/// open for the other addresses of that heir.
pub(super) const LAPSE_MARGIN: Duration = Duration::from_millis(5);

/// A peer has answered a beat, and the node has taken its promise in.
pub struct Answer {
    pub peer: Heir,
    pub promise: Promise,
    pub has_same_addresses: bool,
    /// The node counts on the promise until this time.
    pub until: Moment,
}

impl Rights {
    /// Takes in the answer to the beat which was `sent`.
    pub(super) fn hear_answer(
        &mut self,
        (node, stamp): (String, Stamp),
        (mut promise, has_same_addresses): (Promise, bool),
        may_outlast_etcd: impl Fn(usize) -> bool,
        sent: Moment,
        now: Moment,
    ) -> Answer {
        let peer = Heir {
            node,
            token: stamp.token,
        };
        if !has_same_addresses {
            promise.addresses = AddressSet::default();
        } else if self.would_waive(&promise, sent, now) && self.waive(&peer, &promise.addresses) {
            self.exchange.peer(&peer.node).waived_before = Some(stamp);
        }
        let length = Duration::from_millis(promise.length_ms);
        let delay = Duration::from_millis(promise.delay_ms).min(now.since(sent));
        let times = (sent, delay, length);
        let counted = self.accept_promise(&peer, &promise.addresses, times, may_outlast_etcd, now);
        Answer {
            peer,
            promise,
            has_same_addresses,
            until: sent + reliable(counted),
        }
    }

    /// A peer that is bound by a long promise cannot be heir. So it is freed once a whole short one
    /// has come in good time. A node that parts keeps what it has, for the next process.
    fn would_waive(&self, promise: &Promise, sent: Moment, now: Moment) -> bool {
        let after = self.timing.takeover().after;
        promise.is_bound
            && promise.length_ms == millis(after)
            && now < sent + after / 2
            && self.parting_since.is_none()
    }

    /// Forgets all that `peer` has promised, if its new promise about `addresses` is enough by itself.
    /// Returns whether it has done so. The beats may then tell the peer, since the next order to the
    /// fence goes before them.
    fn waive(&mut self, peer: &Heir, addresses: &AddressSet) -> bool {
        let may_waive = !self.held.has_overrides()
            && self.persisted.at(Stage::Held).all(|address| {
                let place = self.promises.index.place(address);
                let heir = self.persisted.own_claims[&address].heir();
                // The kernel's lifetime cannot be taken back, so a renewal must cover it.
                let is_renewed = self.held.renewed_at(address) >= Some(self.promises.relied_at);
                // Until this process has its own fence, the last one's deadline stands.
                let is_fenced = heir.is_none() || self.fence.works();
                // An heir that has rebooted cannot repeat what it promised under its old token.
                let is_repeated = place.is_some_and(|it| addresses.contains(it))
                    && heir.is_none_or(|it| it.node != peer.node || it == peer);
                is_renewed && is_fenced && is_repeated
            });
        if may_waive {
            self.promises.forget_received(&peer.node);
        }
        may_waive
    }

    /// Takes in a promise about `addresses` that answers, after a `delay`, the beat which was `sent`.
    /// Returns how much time from that beat counts.
    fn accept_promise(
        &mut self,
        from: &Heir,
        addresses: &AddressSet,
        (sent, delay, length): (Moment, Duration, Duration),
        may_outlast_etcd: impl Fn(usize) -> bool,
        now: Moment,
    ) -> Duration {
        let length = length.min(self.timing.release_after());
        let (mut promised, mut lasting) = (Vec::new(), Vec::new());
        for (place, address) in self.promises.index.members(addresses) {
            let own = self.persisted.own_claims.get(&address);
            let Some(own) = own.filter(|it| it.stage == Stage::Held) else {
                continue;
            };
            // Without its fence, a holder could not keep to a deadline that is this close.
            if self.fence.fault().is_some() && own.heir() == Some(from) {
                continue;
            }
            // A peer that restarts takes the claim's `release_after` for its longest promise.
            let in_terms = own.terms.as_ref().map(OwnTerms::release_after);
            let in_claim =
                in_terms.or_else(|| self.seen().claim(address).map(Claim::release_after));
            let counted = delay + length.min(in_claim.unwrap_or_default());
            promised.push((place, counted));
            // A short promise buys no lifetime.
            if lifetime(sent + counted, sent + delay).is_some() {
                lasting.extend(own.terms.as_ref().map(|it| (address, it)));
            }
        }
        self.promises.receive(from, &promised, sent);
        for (address, terms) in lasting {
            // Another peer's short promise must not end a lifetime that the last process gave.
            if let Some(deadline) = self.promises.of_all(&terms.peers, &self.me, address)
                && lifetime(deadline, sent + delay).is_some()
                && self.owner(address).is_some_and(&may_outlast_etcd)
                && self.held.rely(address, deadline)
            {
                self.promises.relied_at = now;
            }
        }
        let lengths = promised.iter().map(|&(_, counted)| counted);
        lengths.fold(delay + length, Duration::min)
    }

    /// Returns each held address that has or may have an heir, with that heir's slot and the end of its
    /// promise.
    fn heirs(&self) -> impl Iterator<Item = (IpAddr, Option<Slot>, Option<Moment>)> {
        let has_overrides = self.held.has_overrides();
        // A thousand addresses have one or two heirs, and this runs with every datagram.
        let mut last = None;
        let own_claims = self.persisted.own_claims.iter();
        own_claims.filter_map(move |(&address, own)| {
            let heir = own.heir().filter(|_| own.stage == Stage::Held)?;
            if has_overrides && self.held.override_of(address).is_some() {
                return None;
            }
            last.take_if(|(it, _, _)| *it != heir);
            let (_, slot, ends) = last.get_or_insert_with(|| {
                (heir, self.slot_of(&heir.node), self.promises.ends_of(heir))
            });
            Some((address, *slot, ends(address)))
        })
    }

    fn slot_of(&self, node: &str) -> Option<Slot> {
        let mut slots = (CLOSED + 1..).zip(&self.cluster.nodes);
        slots.find(|(_, it)| it.name == node).map(|(slot, _)| slot)
    }

    /// Returns what the fence must be told, and drops the addresses whose heir's promise has ended.
    pub(super) fn fence_order(&mut self, now: Moment) -> Option<FenceOrder> {
        if !self.fence.is_own() {
            // The last process's fence may be all that stops a stray address. And it has deadlines
            // that this process cannot know, so replacing it too soon would close it.
            let is_waiting = now < self.promises.started + self.timing.release_after()
                && self.heirs().any(|(_, _, until)| until.is_none());
            if is_waiting || self.has_strays() {
                return None;
            }
        }
        let mut deadlines = BTreeMap::<Slot, Moment>::new();
        let mut members = Vec::new();
        for (address, slot, until) in self.heirs() {
            let open = slot.zip(until.filter(|&it| now + LAPSE_MARGIN < it));
            if let Some((slot, until)) = open {
                let deadline = deadlines.entry(slot).or_insert(until);
                *deadline = until.min(*deadline);
            }
            members.push((address, open.map_or(CLOSED, |(slot, _)| slot)));
        }
        // A node is never its own heir, so its own slot is free for the tiebreaker's deadline.
        for (address, right) in self.held.rights() {
            if let (Right::Tiebreaker { fenced_until }, None) = (right, self.fence.fault())
                && let Some(slot) = self.slot_of(&self.me)
            {
                deadlines.insert(slot, fenced_until);
                members.push((address, slot));
            }
        }
        members.sort();
        let closing = members
            .iter()
            .filter(|&&(it, slot)| slot == CLOSED && self.fence.slot(it) != Some(CLOSED));
        self.drop_fenced(closing.map(|&(address, _)| address).collect());
        self.fence.order(deadlines, members)
    }

    fn drop_fenced(&mut self, mut addresses: Vec<IpAddr>) {
        addresses.retain(|&it| {
            let is_news = !self.held.drops.contains(&it);
            self.drop_address(it);
            is_news
        });
        if addresses.is_empty() {
            return;
        }
        self.log(format!(
            "dropping {} of its addresses: their heir's promise has run out, and etcd has not confirmed that the heir is dropped",
            addresses.len()
        ));
        let lapsed = self.owners_of(addresses);
        self.notices.extend(lapsed.into_iter().map(Notice::Fenced));
    }

    /// Returns the orders to carry, without those that the fence, a promise or the link forbids.
    pub(super) fn carry_orders(
        &mut self,
        is_barred: impl Fn(IpAddr) -> bool,
        now: Moment,
    ) -> Vec<Carry> {
        let renew_every = self.renew_every();
        let (own_claims, fence) = (&self.persisted.own_claims, &self.fence);
        let is_allowed = |address, right| {
            let is_safe = |terms: &OwnTerms| {
                terms.predecessor.is_none() && (terms.heir.is_none() || fence.guards(address))
            };
            let may_carry = match right {
                Right::Force => true,
                Right::Tiebreaker { .. } => fence.fault().is_some() || fence.guards(address),
                Right::Claim | Right::Promises => {
                    let terms = own_claims.get(&address).and_then(|it| it.terms.as_ref());
                    let owner = self.owners.get(&address);
                    let is_verified = owner.is_none_or(|&it| !self.link.holds_back(it));
                    is_verified && terms.is_none_or(is_safe)
                }
            };
            may_carry && !is_barred(address)
        };
        self.held
            .orders(renew_every, self.cluster.announce_every, is_allowed, now)
    }

    /// Returns when a promise next ends that this node waits for or counts on.
    pub(super) fn promise_ends(&self) -> impl Iterator<Item = Moment> {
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

    /// Returns whether a beat would say anything.
    pub fn has_beat(&self, now: Moment) -> bool {
        let is_known = |it| self.promises.index.place(it).is_some();
        self.persisted.at(Stage::Held).any(is_known) || self.given_up(now).any(is_known)
    }

    /// Returns the addresses that were given up so recently that a promise about them may still run.
    fn given_up(&self, now: Moment) -> impl Iterator<Item = IpAddr> {
        let all = self.exchange.given_up.iter();
        all.filter_map(move |(&it, &at)| (now < at + self.timing.release_after()).then_some(it))
    }

    /// Asks `peers` for promises of `length`. Any length is safe.
    pub(super) fn beat(&mut self, peers: &BTreeSet<String>, length: Duration, now: Moment) {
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
        let mut beat = Beat {
            held: index.set(held()),
            lapsed: index.set(held().filter(has_lapsed)),
            given_up: index.set(self.given_up(now)),
            revision: self.revision(),
            ask_ms: millis(length),
            waived_before: None,
        };
        for node in peers {
            let peer = self.exchange.peer(node);
            beat.waived_before = peer.waived_before;
            let echo = peer.echo();
            self.send(node, echo, Body::Beat(beat.clone()), now);
        }
    }
}
