//! Chooses the changes that would bring etcd in line with what this node wants.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;

use super::memory::Ticket;
use super::records::{Offer, millis};
use super::{Change, Edit, Election, Key, Presence, Role, Stage, changes};
use crate::moment::Moment;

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
        if now < self.pace.dismissal {
            return Vec::new();
        }
        let seen = &self.ledger.snapshot;
        let held = self.memory.at(Stage::Held);
        let all: Vec<_> = held.filter_map(|it| changes::dismiss(seen, it)).collect();
        if !all.is_empty() {
            self.pace.dismissal = now + self.cluster.timing.renew_every() / 2;
        }
        all
    }

    fn other_writes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        let mut all = Vec::new();
        if now < self.pace.write {
            return all;
        }
        if self.role == Role::Serve {
            for view in self.views(now) {
                all.extend(view.addresses().filter_map(|it| changes::amend(&view, it)));
            }
            all.extend(self.challenges(now));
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
            // A reply ends the pause. Without one, the next beat tries again.
            self.pace.write = now + self.cluster.timing.renew_every() / 2;
        }
        all
    }

    fn challenges(&mut self, now: Moment) -> Vec<Change> {
        if now < self.pace.challenge {
            return Vec::new();
        }
        let seen = &self.ledger.snapshot;
        let mut groups: Vec<Vec<IpAddr>> = self
            .views(now)
            .map(|view| {
                view.addresses()
                    .filter(|&it| view.should_challenge(it))
                    .collect()
            })
            .collect();
        // Peers see this node's name on the claim and its lease alive, so only it can tell
        // that the token is gone, as it is after a reboot.
        let chosen: BTreeSet<_> = groups.iter().flatten().copied().collect();
        for (&address, claim) in &seen.claims {
            if claim.value.holder == self.me
                && !self.memory.answers_for(address)
                && self.ledger.vacant_from(address).is_none()
                && !chosen.contains(&address)
            {
                groups.push(vec![address]);
            }
        }
        groups.retain(|group| !group.is_empty());
        if !groups.is_empty() {
            // A false suspicion lasts until the next probe; it should cost two writes, not hundreds.
            self.pace.challenge = now + self.cluster.timing.renew_every();
        }
        groups
            .iter()
            .map(|group| changes::challenge(seen, &self.me, group))
            .collect()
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

    fn releases(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        let leaving: BTreeSet<_> = self.memory.at(Stage::Leaving).collect();
        if leaving.is_empty() {
            return Vec::new();
        }
        // The process that began to leave may have died before the address was gone.
        self.drops.extend(&leaving);
        let seen = &self.ledger.snapshot;
        let configured = self.views(now).map(|view| {
            let addresses: Vec<_> = view.addresses().filter(|it| leaving.contains(it)).collect();
            changes::release(seen, &addresses, view.successor(), wall)
        });
        let removed = leaving
            .iter()
            .filter(|address| !self.slots.contains_key(address));
        configured
            .chain(removed.map(|&it| changes::release(seen, &[it], None, wall)))
            .collect()
    }

    fn moves(&self, now: Moment) -> Vec<Change> {
        let mut all = Vec::new();
        for (view, seat) in self.views(now).zip(&self.seats) {
            // The order to carry comes before this write in the same step.
            let mut held = view
                .addresses()
                .filter(|&address| self.memory.holds(address));
            let carried = held.all(|address| self.custody.may_carry(address, now));
            all.extend(
                view.addresses()
                    .filter_map(|it| changes::answer_move(&view, it, carried)),
            );
            if let (Some((at, epoch)), Some(lease)) =
                (view.failback(seat.ready_since), self.memory.lease)
                && self.is_published()
            {
                all.push(changes::ask_back(&view, at, epoch, lease.id));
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
            && offers
                .map(|offer| (&offer.addresses, &offer.fitness))
                .eq(seats.map(|(vip, seat)| (&vip.addresses, &seat.fitness)))
    }
}
