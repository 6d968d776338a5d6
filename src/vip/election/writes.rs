//! Chooses the changes that would bring etcd in line with what this node wants.

use std::collections::BTreeSet;
use std::net::IpAddr;

use jiff::Timestamp;

use super::challenges::challenges;
use super::chronicle::Arrival;
use super::collection::{collection, orphans};
use super::pacing::Pause;
use super::{Election, Role};
use crate::sys::moment::Moment;
use crate::vip::lease::Amendment;
use crate::vip::placement::{View, moves};
use crate::vip::store::{Change, Edit, Fitness, Key};

impl Election {
    pub(super) fn writes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        if !self.rights.in_touch(now) {
            return Vec::new();
        }
        let mut all = self.dismissals(now);
        all.extend(self.other_writes(now, wall));
        all
    }

    /// Dismissals have a pause of their own, so that a put which etcd refuses delays no renewal.
    fn dismissals(&mut self, now: Moment) -> Vec<Change> {
        if now < self.pacing.dismissal.until {
            return Vec::new();
        }
        let all = self.rights.dismissals();
        if !all.is_empty() {
            self.pacing.dismissal = Pause::after(&all, self.cluster.timing, now);
        }
        all
    }

    fn other_writes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        let mut all = Vec::new();
        if now < self.pacing.write.until {
            return all;
        }
        if self.rights.role() != Role::Leave {
            all.extend(self.amendments(now));
        }
        if self.rights.may_take() {
            all.extend(self.share_secret());
            let orphans = orphans(&self.rights);
            // A seizure deletes the challenge, and etcd refuses to edit a key twice in one request.
            let seizures = self.rights.seizures(wall);
            if seizures.is_empty() {
                all.extend(self.challenges(&orphans, now));
            }
            all.extend(seizures);
            all.extend(collection(&self.rights, &orphans, now));
            all.extend(self.takes(now, wall));
            all.extend(self.moves(now));
        }
        if self.rights.role() != Role::RenewOnce {
            all.extend(self.releases(now, wall));
        }
        if self.rights.role() == Role::Serve && !self.is_published() {
            all.extend(self.presence.publish(self.presence(), &self.rights, now));
        }
        all.retain(|change| !change.edits.is_empty());
        if !all.is_empty() {
            self.pacing.write = Pause::after(&all, self.cluster.timing, now);
        }
        all
    }

    fn challenges(&mut self, orphans: &BTreeSet<IpAddr>, now: Moment) -> Vec<Change> {
        if now < self.pacing.challenge {
            return Vec::new();
        }
        let all = challenges(&self.rights, self.views(now), orphans, now);
        if !all.is_empty() {
            // A false suspicion lasts until the next probe, and is not worth a write at each reply.
            self.pacing.challenge = now + self.cluster.timing.renew_every();
        }
        all
    }

    fn amendments(&mut self, now: Moment) -> Vec<Change> {
        let mut wanted = Vec::new();
        for view in self.views(now) {
            let amendment = |it| Some((it, self.amendment(&view, it)?));
            wanted.extend(view.held().filter_map(amendment));
        }
        let amend = |(address, amendment)| self.rights.amend(address, amendment);
        wanted.into_iter().filter_map(amend).collect()
    }

    fn amendment(&self, view: &View, address: IpAddr) -> Option<Amendment> {
        let own = view.persisted.own_claims.get(&address)?;
        let claim = view.seen().claim(address)?;
        if let Some(since) = self.rights.parting_since() {
            // A write that etcd leaves unanswered would cost the VIP its peers just when it needs them.
            let is_etcd_up = self.rights.held().renewed_at(address) >= Some(since);
            return (own.terms.is_some() && is_etcd_up).then(Amendment::default);
        }
        let is_renamed = claim.vip != view.vip.name && view.is_anchored_here();
        // After a restart, neither is true until the kernel has answered.
        let is_barred = self.host.barred.contains(&address) || self.rights.has_rival(view.index);
        let readiness = &self.vips[view.index].readiness;
        Some(Amendment {
            vip: is_renamed.then(|| view.vip.name.clone()),
            pending: (is_barred || self.rights.held().carries(address)).then_some(is_barred),
            heir: readiness.heir.clone(),
            peers: readiness.peers.clone(),
        })
    }

    fn takes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        // Peers would challenge a holder whose presence they cannot see.
        if !self.rights.seen().nodes.contains_key(self.rights.me()) {
            return Vec::new();
        }
        let mut all = Vec::new();
        for index in 0..self.vips.len() {
            let view = self.view(index, now);
            let is_due = |&it: &IpAddr| view.take_at(it).is_some_and(|at| at <= now);
            let due: Vec<_> = view.addresses().filter(is_due).collect();
            let Some(&first) = due.first().filter(|_| !view.is_overridden()) else {
                continue;
            };
            // An address that joins a VIP which this node already holds shares its epoch.
            let joined_epoch = view.anchor().map_or(0, |(_, claim)| claim.epoch);
            let is_planned = view.move_target() == Some(self.rights.me());
            if !view.addresses().any(|it| self.rights.held().carries(it)) {
                let expected = self.vips[index].arrival.as_ref();
                self.vips[index].arrival =
                    Some(Arrival::of_take(&view, first, expected, &self.beats, wall));
            }
            self.note_take(index, first, is_planned, now);
            all.extend(
                self.rights
                    .take(index, due, joined_epoch, is_planned, (now, wall)),
            );
        }
        all
    }

    /// Remembers where the VIP comes from, and whether it comes back from a move that failed.
    fn note_take(&mut self, index: usize, address: IpAddr, is_planned: bool, now: Moment) {
        let (seen, standing) = (self.rights.seen(), &mut self.vips[index].standing);
        let handed = seen
            .claim(address)
            .filter(|claim| claim.released || is_planned);
        standing.taken_from = handed.map(|claim| claim.holder.clone());
        let Some(successor) = standing.handed_to.take() else {
            return;
        };
        // A successor that has said why it is not ready will not be chosen again until it is.
        let offer = seen.offer(&successor, index, address);
        if offer.is_none_or(|offer| offer.fitness == Fitness::Ready) {
            let vip = &self.cluster.vips[index].name;
            self.chronicle.lines.push(format!(
                "{vip}: taking it back, as {successor} did not carry it; no move there is made unasked for a while"
            ));
            standing.move_failed(successor, now);
        }
    }

    fn releases(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        let mut all = Vec::new();
        let leaving = BTreeSet::from_iter(self.rights.releasable());
        for index in self.rights.owners_of(leaving.iter().copied()) {
            let view = self.view(index, now);
            let addresses: Vec<_> = view.addresses().filter(|it| leaving.contains(it)).collect();
            let successor = view.successor().map(str::to_owned);
            if addresses.len() == view.vip.addresses.len() {
                self.vips[index].standing.handed_to = successor.clone().filter(|it| it != view.me);
            }
            all.push(self.rights.release(addresses, successor.as_deref(), wall));
        }
        for address in leaving {
            if self.rights.owner(address).is_none() {
                all.push(self.rights.release(vec![address], None, wall));
            }
        }
        all
    }

    fn moves(&self, now: Moment) -> Vec<Change> {
        let mut all = Vec::new();
        let lease = self.rights.persisted().lease.map(|lease| lease.id);
        let may_ask = self.is_published();
        for view in self.views(now) {
            let carried = view
                .held()
                .all(|address| self.rights.held().carries(address));
            let answers = view.addresses();
            all.extend(answers.filter_map(|it| moves::answer_move(&view, it, carried)));
            let Some(lease) = lease else { continue };
            let wanted = view
                .handover()
                .or_else(|| Some((view.failback()?, view.me)));
            match wanted.filter(|_| may_ask) {
                Some((at, to)) => all.push(moves::ask_move(&view, at, to, lease)),
                None => all.extend(
                    view.addresses()
                        .filter_map(|it| moves::withdraw_move(&view, it, lease)),
                ),
            }
        }
        all
    }

    /// Returns the write that gives the site its key for datagrams, if it has none.
    fn share_secret(&self) -> Option<Change> {
        let seen = self.rights.seen();
        let edit = Edit::Secret(self.rights.persisted().identity?.secret);
        seen.secret()
            .is_none()
            .then(|| Change::single(seen, Key::Secret, edit))
    }
}
