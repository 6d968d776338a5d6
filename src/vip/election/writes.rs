//! Chooses the changes that would bring etcd in line with what this node wants.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::{Election, Role};
use crate::config::Timing;
use crate::sys::moment::Moment;
use crate::vip::lease::{Amendment, Stage, transactions};
use crate::vip::placement::{View, moves};
use crate::vip::store::{Change, Edit, Fitness, Key};

/// A pause keeps a request from being sent again while etcd is still at work on it.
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

    /// Dismissals have a pause of their own, so that a put which etcd refuses delays no renewal.
    fn dismissals(&mut self, now: Moment) -> Vec<Change> {
        if now < self.pacing.dismissal.until {
            return Vec::new();
        }
        let seen = &self.leases.observed.snapshot;
        let held = self.leases.persisted.at(Stage::Held);
        let all: Vec<_> = held
            .filter_map(|it| transactions::dismiss(seen, it))
            .collect();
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
        if self.role != Role::Leave {
            all.extend(self.amendments(now));
        }
        if self.role == Role::Serve && self.parting_since.is_none() {
            all.extend(self.share_secret());
            let orphans = self.orphans();
            // A seizure deletes the challenge, and etcd refuses to edit a key twice in one request.
            let seizures = self.seizures(wall);
            if seizures.is_empty() {
                all.extend(self.challenges(&orphans, now));
            }
            all.extend(seizures);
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
            self.pacing.write = Pause::after(&all, self.cluster.timing, now);
        }
        all
    }

    fn amendments(&mut self, now: Moment) -> Vec<Change> {
        let mut wanted = Vec::new();
        for view in self.views(now) {
            wanted.extend(
                view.addresses()
                    .filter_map(|it| Some((it, self.amendment(&view, it)?))),
            );
        }
        let amend = |(address, amendment)| self.leases.amend(address, amendment);
        wanted.into_iter().filter_map(amend).collect()
    }

    fn amendment(&self, view: &View, address: IpAddr) -> Option<Amendment> {
        let own = view.persisted.own_claims.get(&address)?;
        let claim = view
            .seen()
            .claim(address)
            .filter(|_| own.stage == Stage::Held)?;
        if let Some(since) = self.parting_since {
            // A write that etcd leaves unanswered would cost the VIP its peers just when it needs them.
            let is_etcd_up = self.leases.held.renewed_at(address) >= Some(since);
            return (own.terms.is_some() && is_etcd_up).then(Amendment::default);
        }
        let is_renamed = claim.vip != view.vip.name && view.is_anchored_here();
        // After a restart, neither is true until the kernel has answered.
        let is_barred = self.barred.contains(&address) || self.is_held_back(view.index);
        let readiness = &self.readiness[view.index];
        Some(Amendment {
            vip: is_renamed.then(|| view.vip.name.clone()),
            pending: (is_barred || self.leases.held.carries(address)).then_some(is_barred),
            heir: readiness.heir.clone(),
            peers: readiness.peers.clone(),
        })
    }

    fn takes(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        // Peers would challenge a holder whose presence they cannot see.
        if !self.leases.observed.snapshot.nodes.contains_key(&self.me) {
            return Vec::new();
        }
        let mut all = Vec::new();
        for index in 0..self.standings.len() {
            let view = self.view(index, now);
            let is_due = |&it: &IpAddr| view.take_at(it).is_some_and(|at| at <= now);
            let due: Vec<_> = view.addresses().filter(is_due).collect();
            let Some(&first) = due.first().filter(|_| self.override_of(view.vip).is_none()) else {
                continue;
            };
            // An address that joins a VIP which this node already holds shares its epoch.
            let joined_epoch = view.anchor().map_or(0, |(_, claim)| claim.epoch);
            let is_planned = view.move_target() == Some(self.me.as_str());
            self.note_arrival(index, first, now, wall);
            self.note_take(index, first, is_planned, now);
            all.push(
                self.leases
                    .take(&self.cluster.vips[index].name, &due, joined_epoch, wall),
            );
        }
        all
    }

    /// Remembers where the VIP comes from, and whether it comes back from a move that failed.
    fn note_take(&mut self, index: usize, address: IpAddr, is_planned: bool, now: Moment) {
        let (seen, standing) = (&self.leases.observed.snapshot, &mut self.standings[index]);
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
            self.log_lines.push(format!(
                "{vip}: taking it back, as {successor} did not carry it; no move there is made unasked for a while"
            ));
            standing.move_failed(successor, now);
        }
    }

    fn releases(&mut self, now: Moment, wall: Timestamp) -> Vec<Change> {
        let persisted = &self.leases.persisted;
        // The next node would not wait for a holder that still counts on this one's promise.
        let leaving = persisted
            .at(Stage::Leaving)
            .filter(|&it| !persisted.is_bound(it));
        let leaving: BTreeSet<_> = leaving.collect();
        if leaving.is_empty() {
            return Vec::new();
        }
        // The process that began to leave may have died before the address was gone.
        self.leases.drops.extend(&leaving);
        let seen = &self.leases.observed.snapshot;
        let mut all = Vec::new();
        let mut handovers = Vec::new();
        for view in self.views(now) {
            let addresses: Vec<_> = view.addresses().filter(|it| leaving.contains(it)).collect();
            let successor = view.successor();
            all.push(transactions::release(seen, &addresses, successor, wall));
            if addresses.len() == view.vip.addresses.len() {
                let peer = successor.filter(|&node| node != self.me);
                handovers.push((view.index, peer.map(str::to_owned)));
            }
        }
        let removed = leaving
            .iter()
            .filter(|address| !self.owners.contains_key(address));
        all.extend(removed.map(|&it| transactions::release(seen, &[it], None, wall)));
        for (index, successor) in handovers {
            self.standings[index].handed_to = successor;
        }
        all
    }

    fn moves(&self, now: Moment) -> Vec<Change> {
        let mut all = Vec::new();
        let lease = self.leases.persisted.lease.map(|lease| lease.id);
        let may_ask = self.is_published();
        for view in self.views(now) {
            let mut held = view
                .addresses()
                .filter(|&it| self.leases.persisted.holds(it));
            let carried = held.all(|address| self.leases.held.carries(address));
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

    fn publish(&mut self, now: Moment) -> Option<Change> {
        let lease = self
            .leases
            .persisted
            .lease
            .filter(|_| !self.is_published())?
            .id;
        let presence = self.presence.clone();
        // Two hosts with one name would otherwise overwrite each other without pause.
        if self
            .pacing
            .presence
            .as_ref()
            .is_some_and(|(sent, again)| *sent == presence && now < *again)
        {
            return None;
        }
        self.pacing.presence = Some((
            presence.clone(),
            now + self.cluster.timing.renew_every() / 2,
        ));
        let edit = Edit::Presence {
            node: self.me.clone(),
            presence,
            lease,
        };
        Some(Change::single(
            &self.leases.observed.snapshot,
            Key::Node(self.me.clone()),
            edit,
        ))
    }

    /// Returns whether peers see this node as it now is.
    pub(super) fn is_published(&self) -> bool {
        let lease = self.leases.persisted.lease.map(|lease| lease.id);
        let stored = self.leases.observed.snapshot.nodes.get(&self.me);
        stored.is_some_and(|it| Some(it.lease) == lease && *it.value == self.presence)
    }
}
