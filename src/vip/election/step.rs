//! Takes one step of the election, from what is known to what must be done, in a safe order.

use std::collections::BTreeSet;
use std::mem::take;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::terms::Readiness;
use super::writes::Pause;
use super::{Action, Election, Pacing, Role};
use crate::sys::moment::Moment;
use crate::vip::lease::{CLOSED, FenceOrder, Stage};
use crate::vip::placement::{View, check_digest};
use crate::vip::store::{Change, Fitness};

/// At rest, the slow timers (backoffs, and the collection of records) are looked at this seldom.
const RENEWALS_AT_REST: u32 = 10;
/// A host with this node's name overwrites its presence far more often than this.
const DUPLICATE_FORGOTTEN_AFTER: Duration = Duration::from_secs(10);

impl Election {
    /// Returns what must be done now. The driver calls it after every event and at
    /// [`Self::wake_at`]. `wall` only dates records for people.
    pub fn poll(&mut self, now: Moment, wall: Timestamp) -> Vec<Action> {
        if self.pacing.polled == Moment::default() {
            self.note_lapses_before_start();
        }
        (self.pacing.polled, self.wall) = (now, wall);
        self.expire(now);
        if self.leases.end_waits(now) {
            self.review();
        }
        let is_reviewed = self.is_review_due(now);
        if is_reviewed {
            self.pacing.reviewed = now;
            self.generation += 1;
            self.assess(now);
            self.arm(now);
        }
        let of_overrides = self.rule_on_overrides(now);
        if is_reviewed {
            self.leave(now);
        }
        let evictions = self.evictions(now);
        let mut changes = Vec::new();
        if is_reviewed {
            changes = self.writes(now, wall);
            self.schedule(now);
        }
        if !changes.is_empty() {
            // The reply will say all that a read would.
            self.pacing.watched = None;
        }
        let fence = self.fence_order(now);
        let announce_every = self.cluster.announce_every;
        let orders = self.leases.carry_orders(announce_every, &self.barred, now);
        self.pacing.silence = self.next_silence(now);

        // Single holder needs this order: a token is retired and its address is gone before any
        // write marks the claim released, and the fence has an address before a write names its heir.
        let mut actions = Vec::new();
        if self.leases.persisted != self.saved {
            self.saved = self.leases.persisted.clone();
            actions.push(Action::Save(self.leases.persisted.clone()));
        }
        if !self.leases.drops.is_empty() {
            self.listed
                .retain(|address| !self.leases.drops.contains(address));
            actions.push(Action::Drop(
                take(&mut self.leases.drops).into_iter().collect(),
            ));
        }
        actions.extend(evictions);
        actions.extend(fence.map(Action::Fence));
        actions.extend(self.datagrams(now));
        if !orders.is_empty() {
            actions.push(Action::Carry(orders));
        }
        actions.extend(of_overrides);
        // Deletes go by themselves, so that a full quota, which refuses puts, holds up no renewal.
        let (deletes, puts): (Vec<_>, Vec<_>) = changes.into_iter().partition(Change::only_deletes);
        actions.extend(
            [deletes, puts]
                .into_iter()
                .filter(|it| !it.is_empty())
                .map(Action::Write),
        );
        actions.extend(self.requests(now));
        actions.extend(self.log_lines.drain(..).map(Action::Log));
        actions
    }

    /// Returns when time alone next gives [`Self::poll`] something to do.
    pub fn wake_at(&self) -> Moment {
        let Pacing { take, silence, .. } = self.pacing;
        let moments = [
            take,
            silence,
            self.beats.next,
            self.leases.held.next_expiry(),
        ];
        let moments = moments
            .into_iter()
            .flatten()
            .chain(self.leases.next_promise_end())
            .chain(self.link_timers())
            .chain(self.unasked_timers());
        let ahead = moments.filter(|&it| it > self.pacing.polled);
        ahead.fold(self.pacing.read, Moment::min)
    }

    /// Drops the addresses whose time is up.
    fn expire(&mut self, now: Moment) {
        const WHY: &str = "etcd confirmed no renewal in time";
        let mut lapsed = BTreeSet::new();
        for address in self.leases.held.expire(now) {
            self.leases.overrides.remove(&address);
            self.leases.drops.insert(address);
            lapsed.extend(
                self.owners
                    .get(&address)
                    .filter(|_| self.leases.persisted.holds(address))
                    .copied(),
            );
            self.review();
        }
        lapsed.retain(|index| !self.arrivals.contains_key(index));
        for index in lapsed {
            self.log_lines
                .push(format!("{}: lost: {WHY}", self.cluster.vips[index].name));
            self.note_lapse(index, WHY, now);
        }
    }

    fn is_review_due(&self, now: Moment) -> bool {
        let Pacing {
            review,
            take,
            silence,
            ..
        } = self.pacing;
        let timers = [Some(review), take, silence];
        timers.into_iter().flatten().any(|it| it <= now)
            || !self.in_touch(now) && self.pacing.reviewed + self.review_pause() <= now
    }

    /// Datagrams make polls frequent, and a look at a thousand VIPs is too costly for each of them.
    fn review_pause(&self) -> Duration {
        let pause = self
            .takeover()
            .map(|_| self.cluster.timing.renew_every() / 4);
        pause.unwrap_or_default()
    }

    fn fence_order(&mut self, now: Moment) -> Option<FenceOrder> {
        let nodes = &self.cluster.nodes;
        let slot_of = |heir: &str| {
            (CLOSED + 1..)
                .zip(nodes)
                .find(|(_, it)| it.name == heir)
                .map(|(slot, _)| slot)
        };
        let is_stray = |it: &IpAddr| {
            self.owners.contains_key(it)
                && !self.leases.persisted.holds(*it)
                && !self.leases.drops.contains(it)
                && !self.leases.overrides.contains_key(it)
        };
        let has_strays = !self.leases.fence.is_own() && self.listed.iter().any(is_stray);
        let before = self.leases.drops.clone();
        let dropped = before.len();
        let order = self.leases.fence_order(slot_of, has_strays, now);
        if self.leases.drops.len() > dropped {
            self.log_lines.push(format!(
                "dropping {} of its addresses: their heir's promise has run out, and etcd has not confirmed that the heir is dropped",
                self.leases.drops.len() - dropped
            ));
            let lapsed = self
                .leases
                .drops
                .difference(&before)
                .filter_map(|it| self.owners.get(it));
            for index in BTreeSet::from_iter(lapsed.copied()) {
                self.note_lapse(index, "its heir's promise ran out", now);
            }
            self.generation += 1;
        }
        order
    }

    /// Decides when to look at every VIP again. At rest a renewal needs no such look.
    fn schedule(&mut self, now: Moment) {
        let takes = self.views(now).flat_map(|view| {
            view.addresses()
                .filter_map(move |address| view.take_at(address))
        });
        // A write that is lost while etcd elects a leader must not cost an heir a whole renewal.
        let takes = takes.chain(self.takeover().map(|_| self.pacing.write.until));
        let takes = takes
            .chain(self.debounce_ends())
            .chain(self.stop_timeouts());
        self.pacing.take = takes.filter(|&moment| moment > now).min();
        self.probed_leases = self.leases_to_probe(now);
        self.pacing.review = if self.is_at_rest(now) {
            now + self.cluster.timing.renew_every() * RENEWALS_AT_REST
        } else {
            now + self.review_pause()
        };
    }

    /// Returns whether only an event, or one of the slow timers, can give this node anything to
    /// decide.
    fn is_at_rest(&self, now: Moment) -> bool {
        let is_settled = |view: View| {
            let is_served = |it| view.live_claim(it).is_some();
            view.addresses().all(is_served) && !view.awaits_failback()
        };
        let seen = &self.leases.observed.snapshot;
        self.in_touch(now)
            && self.pacing.write.until <= now
            && self.pacing.challenge <= now
            && self.leases.overrides.is_empty()
            && seen.challenges.is_empty()
            && seen.moves.is_empty()
            && self.is_published()
            && self.readiness.iter().all(Readiness::is_settled)
            && self.views(now).all(is_settled)
    }

    /// Brings this node's fitness and standing for each VIP up to date.
    fn assess(&mut self, now: Moment) {
        self.intent.resigned |= self.role == Role::Leave;
        self.duplicate_seen
            .take_if(|&mut at| at + DUPLICATE_FORGOTTEN_AFTER <= now);
        self.presence.duplicated = self.duplicate_seen.is_some();
        self.presence.drain_mark = self.intent.drain_mark;
        self.learn_passed_checks();
        self.publish_foreign(now);
        let mut barred = BTreeSet::new();
        let assessment = |view: View| {
            let mut evidence = self.evidence(now);
            // Keeping, releasing and taking back are all safe with nothing stored, and a VIP that
            // is here or on its way out may have nowhere else to go.
            let is_overridden = self.override_of(view.vip).is_some();
            let is_involved = is_overridden
                || view.standing.handed_to.is_some()
                || view.addresses().any(|it| self.has_claim(it));
            evidence.storage_fault.take_if(|_| is_involved);
            barred.extend(view.addresses().filter(|&it| evidence.bars(view.vip, it)));
            let holding =
                is_overridden || view.addresses().any(|it| self.leases.persisted.holds(it));
            // A peer that is less healthy is about to hand the VIP back.
            let may_be_over = view.standing.awaits_a_peer() && !view.outranks_holder();
            let carrier = may_be_over.then(|| view.carrier()).flatten();
            let peer = carrier.filter(|&node| node != self.me).map(str::to_owned);
            (evidence.fitness(view.vip, holding), peer)
        };
        let assessments: Vec<_> = self.views(now).map(assessment).collect();
        self.barred = barred;
        let in_touch = self.in_touch(now);
        let vips = self.standings.iter_mut().zip(&mut self.presence.offers);
        for ((standing, offer), (fitness, peer)) in vips.zip(assessments) {
            let ready = in_touch && fitness == Fitness::Ready;
            standing.ready_since = ready.then(|| standing.ready_since.unwrap_or(now));
            offer.fitness = fitness;
            if let Some(peer) = peer {
                standing.peer_carries(&peer);
            }
        }
    }

    /// Notes which of the checks that fail here have passed on some node, this one included.
    fn learn_passed_checks(&mut self) {
        let nodes = &self.leases.observed.snapshot.nodes;
        let failing = self.verdicts.iter().filter(|(_, passes)| !**passes);
        let digests = failing.map(|(id, _)| check_digest(id));
        let has_passed =
            |digest: &String| nodes.values().any(|it| it.value.passed.contains(digest));
        self.presence.passed.extend(digests.filter(has_passed));
    }

    /// Gives up the addresses that this node should no longer have.
    fn leave(&mut self, now: Moment) {
        let held = self.leases.persisted.at(Stage::Held);
        let mut leaving: Vec<_> = held.filter(|it| !self.owners.contains_key(it)).collect();
        let mut log_lines: Vec<_> = leaving
            .iter()
            .map(|address| format!("giving up {address}: the config no longer has it"))
            .collect();
        let can_write = self.role == Role::Serve && self.in_touch(now) && self.is_published();
        self.stop_units(can_write, now);
        if !self.leases.persisted.own_claims.is_empty() {
            for view in self
                .views(now)
                .filter(|it| self.override_of(it.vip).is_none() && !self.awaits_units(it))
            {
                let held = view
                    .addresses()
                    .filter(|&address| self.leases.persisted.holds(address));
                let (addresses, reasons): (Vec<IpAddr>, BTreeSet<String>) = held
                    .filter_map(|it| Some((it, view.reason_to_leave(it, can_write)?)))
                    .unzip();
                leaving.extend(addresses);
                log_lines.extend(
                    reasons
                        .iter()
                        .map(|why| format!("{}: giving it up: {why}", view.vip.name)),
                );
            }
        }
        self.log_lines.extend(log_lines);
        for address in leaving {
            self.leases.begin_release(address, now);
            self.beats.hurry();
        }
    }

    /// Removes copies of the VIPs that no claim of this node accounts for.
    fn evictions(&mut self, now: Moment) -> Vec<Action> {
        let mut evictions = Vec::new();
        // Each listing is judged until etcd has first answered, and then no more. A node that
        // resigns cannot wait for that.
        let undecided = self.leases.observed.received.is_none() && !self.intent.resigned;
        for placed in take(&mut self.network.addresses) {
            let address = placed.address;
            let place = self.places.get(&address);
            let replaced = place.is_some_and(|it| placed.fits(it, &self.network))
                && self.leases.held.may_carry(address, now);
            if replaced || self.leases.drops.contains(&address) {
                continue;
            }
            if self.foreign_vip(&placed, now).is_some() {
                self.network.addresses.push(placed);
                continue;
            }
            let unclaimed = place.is_some() && !undecided && !self.leases.persisted.holds(address);
            if let Some(why) = placed
                .offence(place, &self.network)
                .or(unclaimed.then_some("this node has no claim to it"))
            {
                self.log_lines.push(format!(
                    "removing {address} from {}: {why}",
                    placed.interface
                ));
                if unclaimed {
                    self.listed.remove(&address);
                }
                evictions.push(Action::Evict(placed));
            } else if undecided {
                self.network.addresses.push(placed);
            }
        }
        evictions
    }

    fn requests(&mut self, now: Moment) -> Vec<Action> {
        let renew_every = self.leases.renew_every();
        // The interval may have shrunk since the next read was planned.
        self.pacing.read = self.pacing.read.min(now + renew_every);
        let mut requests = Vec::new();
        // A burst of writes is worth one read at a time.
        let is_free = self.pacing.reread.until <= now;
        let watched = self.pacing.watched.take_if(|_| is_free);
        if watched.is_some_and(|it| it > self.leases.observed.snapshot.revision)
            || self.pacing.read <= now
        {
            self.pacing.reread = Pause::new(now, renew_every / 2);
            requests.push(Action::Read);
        }
        if self.pacing.read <= now {
            self.pacing.read = now + renew_every;
        }
        // A node that cannot read cannot renew, and must not look alive to its peers.
        if self.role == Role::Serve && self.pacing.heartbeat <= now && self.in_touch(now) {
            self.pacing.heartbeat = self.pacing.read;
            if !self.pacing.heartbeat_in_flight {
                self.pacing.heartbeat_in_flight = true;
                let lease = self.leases.persisted.lease;
                requests.push(Action::Heartbeat(
                    lease.filter(|_| !self.pacing.replaces_lease),
                ));
            }
            requests.extend(self.probed_leases.iter().copied().map(Action::Probe));
        }
        requests
    }

    /// Returns the leases of the holders that this node would replace, of the peers that would
    /// replace it, and of the nodes that it suspects.
    fn leases_to_probe(&self, now: Moment) -> BTreeSet<i64> {
        let seen = &self.leases.observed.snapshot;
        let mut nodes = BTreeSet::new();
        for view in self.views(now).filter(|view| view.is_candidate()) {
            let claims = view.addresses().filter_map(|address| seen.claim(address));
            nodes.extend(
                claims
                    .filter(|claim| !claim.released)
                    .map(|claim| claim.holder.as_str()),
            );
            if view.is_anchored_here() {
                nodes.extend(view.best_peer().map(|it| it.node));
            }
        }
        nodes.remove(self.me.as_str());
        let leases = nodes
            .into_iter()
            .filter_map(|node| Some(seen.nodes.get(node)?.lease));
        leases.chain(self.liveness.silent_leases()).collect()
    }
}
