//! Chooses the changes that would bring etcd in line with what this node wants.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::memory::Ticket;
use super::records::{Offer, millis};
use super::{Change, Edit, Election, Fitness, Key, Presence, Role, Stage, changes};
use crate::config::Timing;
use crate::moment::Moment;

/// Keeps a request from being sent again while etcd is still at work on it.
#[derive(Clone, Copy, Default)]
pub struct Pause {
    from: Moment,
    pub until: Moment,
}

impl Pause {
    pub fn new(from: Moment, length: Duration) -> Self {
        Self {
            from,
            until: from + length,
        }
    }

    fn after(changes: &[Change], timing: Timing, now: Moment) -> Self {
        Self::new(now, timing.renew_every() / 2 * Change::weight(changes))
    }

    /// A reply ends the pause, unless it is to an earlier request.
    pub fn answered(&mut self, sent: Moment, now: Moment) {
        if self.from <= sent {
            self.until = now;
        }
    }
}

impl Election {
    pub(super) fn writes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        if !self.in_touch(now) {
            return Vec::new();
        }
        let mut all = self.dismissals(now);
        all.extend(self.other_writes(now, wall));
        all
    }

    /// They have a pace of their own, so that a put which etcd refuses delays no renewal.
    fn dismissals(&mut self, now: Moment) -> Vec<Change> {
        if now < self.pace.dismissal.until {
            return Vec::new();
        }
        let seen = &self.ledger.snapshot;
        let held = self.memory.at(Stage::Held);
        let all: Vec<_> = held.filter_map(|it| changes::dismiss(seen, it)).collect();
        if !all.is_empty() {
            self.pace.dismissal = Pause::after(&all, self.cluster.timing, now);
        }
        all
    }

    fn other_writes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        let mut all = Vec::new();
        if now < self.pace.write.until {
            return all;
        }
        if self.role == Role::Serve {
            for view in self.views(now) {
                let amend = |it| changes::amend(&view, it, self.is_pending(it));
                all.extend(view.addresses().filter_map(amend));
            }
            let orphans = self.orphans();
            all.extend(self.challenges(&orphans, now));
            all.extend(self.collection(&orphans, now));
            all.extend(self.takes(now, wall));
            all.extend(self.moves(now));
        }
        if self.role != Role::RenewOnce {
            all.extend(self.releases(now, wall));
        }
        if self.role == Role::Serve {
            all.extend(self.publish(now));
        }
        all.retain(|change| !change.edits.is_empty());
        if !all.is_empty() {
            self.pace.write = Pause::after(&all, self.cluster.timing, now);
        }
        all
    }

    /// `None` until the kernel has answered, as after a restart.
    fn is_pending(&self, address: IpAddr) -> Option<bool> {
        let is_barred = self.barred.contains(&address);
        (is_barred || self.custody.carries(address)).then_some(is_barred)
    }

    fn takes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        // Peers would challenge a holder whose presence they cannot see.
        if !self.ledger.snapshot.nodes.contains_key(&self.me) {
            return Vec::new();
        }
        let due: Vec<Vec<IpAddr>> = self
            .views(now)
            .map(|view| {
                view.addresses()
                    .filter(|&it| view.take_at(it).is_some_and(|at| at <= now))
                    .collect()
            })
            .collect();
        for (slot, addresses) in due.iter().enumerate() {
            if let Some(&address) = addresses.first() {
                self.note_take(slot, address, now);
            }
        }
        for &address in due.iter().flatten() {
            self.memory.tickets.entry(address).or_insert_with(|| {
                self.tokens_made += 1;
                let token = format!("{:032x}-{}", self.seed, self.tokens_made);
                Ticket {
                    token,
                    stage: Stage::Sought,
                }
            });
        }
        let token = |address| (address, self.memory.tickets[&address].token.clone());
        self.views(now)
            .zip(due)
            .map(|(view, due)| changes::take(&view, due.into_iter().map(token).collect(), wall))
            .collect()
    }

    /// Remembers where the VIP comes from, and whether it comes back from a move that failed.
    fn note_take(&mut self, slot: usize, address: IpAddr, now: Moment) {
        let (seen, seat) = (&self.ledger.snapshot, &mut self.seats[slot]);
        let released = seen.claim(address).filter(|claim| claim.released);
        seat.taken_from = released.map(|claim| claim.holder.clone());
        let Some(successor) = seat.handed_to.take() else {
            return;
        };
        // One that has said why it is not ready will not be chosen again until it is.
        let offer = seen.offer(&successor, slot, address);
        if offer.is_none_or(|offer| offer.fitness == Fitness::Ready) {
            let vip = &self.cluster.vips[slot].name;
            self.notes.push(format!(
                "{vip}: taking it back, as {successor} did not carry it; no move there is made unasked for a while"
            ));
            seat.move_failed(successor, now);
        }
    }

    fn releases(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        let leaving: BTreeSet<_> = self.memory.at(Stage::Leaving).collect();
        if leaving.is_empty() {
            return Vec::new();
        }
        // The process that began to leave may have died before the address was gone.
        self.drops.extend(&leaving);
        let seen = &self.ledger.snapshot;
        let mut all = Vec::new();
        let mut handovers = Vec::new();
        for view in self.views(now) {
            let addresses: Vec<_> = view.addresses().filter(|it| leaving.contains(it)).collect();
            let successor = view.successor();
            all.push(changes::release(seen, &addresses, successor, wall));
            if addresses.len() == view.vip.addresses.len() {
                let peer = successor.filter(|&node| node != self.me);
                handovers.push((view.slot, peer.map(str::to_owned)));
            }
        }
        let removed = leaving
            .iter()
            .filter(|address| !self.slots.contains_key(address));
        all.extend(removed.map(|&it| changes::release(seen, &[it], None, wall)));
        for (slot, successor) in handovers {
            self.seats[slot].handed_to = successor;
        }
        all
    }

    fn moves(&self, now: Moment) -> Vec<Change> {
        let mut all = Vec::new();
        let lease = self.memory.lease.map(|lease| lease.id);
        let may_ask = self.is_published();
        for view in self.views(now) {
            let mut held = view.addresses().filter(|&it| self.memory.holds(it));
            let carried = held.all(|address| self.custody.carries(address));
            let answers = view.addresses();
            all.extend(answers.filter_map(|it| changes::answer_move(&view, it, carried)));
            let Some(lease) = lease else { continue };
            let wanted = view
                .handover()
                .or_else(|| Some((view.failback()?, view.me)));
            match wanted.filter(|_| may_ask) {
                Some((at, to)) => all.push(changes::ask_move(&view, at, to, lease)),
                None => all.extend(
                    view.addresses()
                        .filter_map(|it| changes::withdraw_move(&view, it, lease)),
                ),
            }
        }
        all
    }

    fn publish(&mut self, now: Moment) -> Option<Change> {
        let lease = self.memory.lease.filter(|_| !self.is_published())?.id;
        let presence = self.presence();
        // Two hosts with one name would otherwise overwrite each other without pause.
        if self
            .pace
            .presence
            .as_ref()
            .is_some_and(|(sent, again)| *sent == presence && now < *again)
        {
            return None;
        }
        self.pace.presence = Some((
            presence.clone(),
            now + self.cluster.timing.renew_every() / 2,
        ));
        let edit = Edit::Presence {
            node: self.me.clone(),
            presence,
            lease,
        };
        Some(Change::single(
            &self.ledger.snapshot,
            Key::Node(self.me.clone()),
            edit,
        ))
    }

    fn presence(&self) -> Presence {
        let seats = self.cluster.vips.iter().zip(&self.seats);
        Presence {
            renew_every_ms: millis(self.cluster.timing.renew_every()),
            offers: seats
                .map(|(vip, seat)| Offer {
                    addresses: vip.addresses.clone(),
                    fitness: seat.fitness.clone(),
                })
                .collect(),
            duplicated: self.namesake_seen.is_some(),
        }
    }

    /// Whether peers see this node as it now is.
    pub(super) fn is_published(&self) -> bool {
        let lease = self.memory.lease.map(|lease| lease.id);
        let stored = self.ledger.snapshot.nodes.get(&self.me);
        let Some(stored) = stored.filter(|stored| Some(stored.lease) == lease) else {
            return false;
        };
        let offers = stored.value.offers.iter();
        let seats = self.cluster.vips.iter().zip(&self.seats);
        stored.value.renew_every_ms == millis(self.cluster.timing.renew_every())
            && stored.value.duplicated == self.namesake_seen.is_some()
            && offers
                .map(|offer| (&offer.addresses, &offer.fitness))
                .eq(seats.map(|(vip, seat)| (&vip.addresses, &seat.fitness)))
    }
}
