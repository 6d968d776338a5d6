//! Takes one step of the election, from what is known to what must be done.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::chronicle::Chronicle;
use super::readiness::{Appraisal, Readiness, why_no_promise};
use super::{Action, Election, Pacing, Role};
use crate::sys::moment::Moment;
use crate::vip::lease::{Rights, Stage};
use crate::vip::placement::{STOP_TIMEOUT, View};
use crate::vip::store::Fitness;

/// At rest, the slow timers (backoffs, and the collection of records) are looked at this seldom.
const RENEWALS_AT_REST: u32 = 10;

impl Election {
    /// Returns what must be done now. The driver calls it after every event and at
    /// [`Self::wake_at`]. `wall` only dates records for people.
    pub fn poll(&mut self, now: Moment, wall: Timestamp) -> Vec<Action> {
        if self.pacing.polled == Moment::default() {
            Chronicle::note_lapses_before_start(&self.rights, &mut self.vips);
        }
        (self.pacing.polled, self.chronicle.wall) = (now, wall);
        self.rights.expire(now);
        self.heed_notices(now);
        let is_reviewed = self.is_review_due(now);
        if is_reviewed {
            self.pacing.reviewed = now;
            self.generation += 1;
            self.assess(now);
            self.arm(now);
        }
        self.rule_on_link(now);
        if is_reviewed {
            self.leave(now);
        }
        self.rights.evict(self.host.intent.resigned, now);
        let mut writes = Vec::new();
        if is_reviewed {
            writes = self.writes(now, wall);
            self.schedule(now);
        }
        if !writes.is_empty() {
            // The reply will say all that a read would.
            self.pacing.watched = None;
        }
        let (rights, beats, pacing) = (&mut self.rights, &mut self.beats, &mut self.pacing);
        pacing.silence = beats.next_silence(rights, now);
        beats.promise_unasked(rights, now);
        let length = beats.due(rights, now);
        if length.is_some() && beats.is_in_doubt(rights, now) {
            pacing.read = now;
        }
        let beat = length.map(|it| (&beats.peers, it));
        let mut actions = rights.actions(writes, beat, |it| self.host.barred.contains(&it), now);
        actions.extend(pacing.requests(rights, now));
        self.heed_notices(now);
        actions.extend(self.chronicle.lines.drain(..).map(Action::Log));
        actions
    }

    /// Returns when time alone next gives [`Self::poll`] something to do.
    pub fn wake_at(&self) -> Moment {
        let Pacing { take, silence, .. } = self.pacing;
        let timers = self.rights.timers().chain(self.beats.timers(&self.rights));
        let ahead = timers
            .chain(take)
            .chain(silence)
            .filter(|&it| it > self.pacing.polled);
        ahead.fold(self.pacing.read, Moment::min)
    }

    fn is_review_due(&self, now: Moment) -> bool {
        let timers = [
            Some(self.pacing.review),
            self.pacing.take,
            self.pacing.silence,
        ];
        timers.into_iter().flatten().any(|it| it <= now)
            || !self.rights.in_touch(now) && self.pacing.reviewed + self.review_pause() <= now
    }

    /// Datagrams make polls frequent, and a look at a thousand VIPs is too costly for each of them.
    fn review_pause(&self) -> Duration {
        self.cluster.timing.renew_every() / 4
    }

    /// Decides when to look at every VIP again. At rest a renewal needs no such look.
    fn schedule(&mut self, now: Moment) {
        let takes = self.views(now).flat_map(|view| {
            view.addresses()
                .filter_map(move |address| view.take_at(address))
        });
        // A write that is lost while etcd elects a leader must not cost an heir a whole renewal.
        let takes = takes.chain([self.pacing.write.until]);
        let stops = self.vips.iter().filter_map(|it| it.standing.stopping_since);
        let takes = takes.chain(stops.map(|it| it + STOP_TIMEOUT));
        let takes = takes.chain(self.host.debounce_ends(&self.rights));
        self.pacing.take = takes.filter(|&moment| moment > now).min();
        self.pacing.watched_peers = self.peers_to_watch(now);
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
        let seen = self.rights.seen();
        self.rights.in_touch(now)
            && self.pacing.write.until <= now
            && self.pacing.challenge <= now
            && !self.rights.held().has_overrides()
            && seen.challenges.is_empty()
            && seen.moves.is_empty()
            && self.is_published()
            && self.vips.iter().all(|it| it.readiness.is_settled())
            && self.views(now).all(is_settled)
    }

    /// Brings this node's fitness and standing for each VIP up to date.
    fn assess(&mut self, now: Moment) {
        self.host.intent.resigned |= self.rights.role() == Role::Leave;
        self.host.learn_passed_checks(&self.rights);
        self.presence.forget_old_duplicate(now);
        self.rights.note_foreign(now);
        let mut barred = BTreeSet::new();
        let assessment = |view: View| {
            let mut evidence = self.host.evidence(&self.rights, now);
            // Keeping, releasing and taking back are all safe with nothing stored, and a VIP that
            // is here or on its way out may have nowhere else to go.
            let is_overridden = view.is_overridden();
            let is_involved = is_overridden
                || view.standing.handed_to.is_some()
                || view.addresses().any(|it| view.has_claim(it));
            evidence.storage_fault.take_if(|_| is_involved);
            barred.extend(view.addresses().filter(|&it| evidence.bars(view.vip, it)));
            let holding = is_overridden || view.held().next().is_some();
            // A peer that is less healthy is about to hand the VIP back.
            let may_be_over = view.standing.awaits_a_peer() && !view.outranks_holder();
            let carrier = may_be_over.then(|| view.carrier()).flatten();
            let peer = carrier
                .filter(|&node| node != self.rights.me())
                .map(str::to_owned);
            let moving_to = view.open_moves().next().map(|it| it.value.to.clone());
            (evidence.fitness(view.vip, holding), peer, moving_to)
        };
        let assessments: Vec<_> = self.views(now).map(assessment).collect();
        self.host.barred = barred;
        let in_touch = self.rights.in_touch(now);
        for (vip, (fitness, peer, moving_to)) in self.vips.iter_mut().zip(assessments) {
            let ready = in_touch && fitness == Fitness::Ready;
            vip.standing.ready_since = ready.then(|| vip.standing.ready_since.unwrap_or(now));
            vip.standing.moving_to = moving_to;
            vip.offer.fitness = fitness;
            if let Some(peer) = peer {
                vip.standing.peer_carries(&peer);
            }
        }
    }

    /// Brings each VIP's readiness up to date, and with it the peers to beat to.
    fn arm(&mut self, now: Moment) {
        let (rights, beats) = (&self.rights, &mut self.beats);
        let no_promise = why_no_promise(beats, rights);
        let vips = self.vips.iter_mut().enumerate();
        for (index, vip) in vips.filter(|_| rights.role() != Role::Leave) {
            let view = vip.view(rights, index, now);
            let mut readiness = Readiness::default();
            if view.held().next().is_some() {
                beats.include(&view);
                let appraisal = Appraisal {
                    view,
                    beats,
                    host: &self.host,
                    no_promise: no_promise.as_ref(),
                    before: &vip.readiness,
                };
                readiness = appraisal.readiness();
            }
            let since = &mut vip.standing.preparing_since;
            *since = readiness.is_preparing.then(|| since.unwrap_or(now));
            vip.offer.unarmed = readiness.unarmed();
            vip.readiness = readiness;
        }
    }

    fn rule_on_link(&mut self, now: Moment) {
        let obstacle = |rights: &Rights, index: usize, kind| {
            let (vip, fitness) = (&self.cluster.vips[index], &self.vips[index].offer.fitness);
            self.host.obstacle(rights, vip, fitness, kind, now)
        };
        self.rights.rule_on_link(obstacle, now);
        self.heed_notices(now);
    }

    /// Gives up the addresses that this node should no longer have.
    fn leave(&mut self, now: Moment) {
        let held = self.rights.persisted().at(Stage::Held);
        let mut leaving: Vec<_> = held.filter(|&it| self.rights.owner(it).is_none()).collect();
        let removal = |address| format!("giving up {address}: the config no longer has it");
        self.chronicle.lines.extend(leaving.iter().map(removal));
        let can_write =
            self.rights.role() == Role::Serve && self.rights.in_touch(now) && self.is_published();
        for index in 0..self.vips.len() {
            let awaits_units = self.stop_units(index, can_write, now);
            let view = self.vips[index].view(&self.rights, index, now);
            let free = view
                .held()
                .filter(|_| !awaits_units && !view.is_overridden());
            let (addresses, reasons): (Vec<IpAddr>, BTreeSet<String>) = free
                .filter_map(|it| Some((it, view.reason_to_leave(it, can_write)?)))
                .unzip();
            leaving.extend(addresses);
            let line = |why| format!("{}: giving it up: {why}", view.vip.name);
            self.chronicle.lines.extend(reasons.iter().map(line));
        }
        for address in leaving {
            self.rights.begin_release(address, now);
            self.beats.hurry();
        }
    }

    /// Notes whether this node is about to release a VIP by plan, so that the report has its units
    /// stopped. Returns whether the release must still wait for them.
    fn stop_units(&mut self, index: usize, can_write: bool, now: Moment) -> bool {
        let view = self.vips[index].view(&self.rights, index, now);
        let (name, before) = (&view.vip.name, view.standing.stopping_since);
        // A release that has begun goes on while this node's presence is being written.
        let can_write = can_write || before.is_some() && self.rights.in_touch(now);
        // A node whose link or service has failed serves nobody, so its clients must not wait.
        let is_planned =
            !view.fitness.is_unfit() || view.fitness.is_drained() || self.host.intent.resigned;
        let is_stopping = view.vip.units().next().is_some()
            && view.held().next().is_some()
            && view
                .held()
                .all(|it| view.reason_to_leave(it, can_write).is_some())
            && is_planned
            && self.rights.role() == Role::Serve
            && !view.is_overridden();
        let since = is_stopping.then(|| before.unwrap_or(now));
        let running_since = since.filter(|&it| !self.host.units.has_stopped(name, it));
        let is_overdue = running_since.is_some_and(|it| it + STOP_TIMEOUT <= now);
        let lines = &mut self.chronicle.lines;
        if is_stopping && before.is_none() {
            lines.push(format!("{name}: stopping its units before it is given up"));
        } else if is_overdue {
            lines.push(format!(
                "{name}: its units have not stopped in {} s",
                STOP_TIMEOUT.as_secs()
            ));
        }
        self.vips[index].standing.stopping_since = since;
        running_since.is_some() && !is_overdue
    }

    /// Returns the holders that this node would replace, and the peers that would replace it.
    fn peers_to_watch(&self, now: Moment) -> BTreeSet<String> {
        let seen = self.rights.seen();
        let mut nodes = BTreeSet::new();
        for view in self.views(now).filter(|view| view.is_candidate()) {
            let claims = view.addresses().filter_map(|address| seen.claim(address));
            let held = claims.filter(|claim| !claim.released);
            nodes.extend(held.map(|claim| claim.holder.as_str()));
            if view.is_anchored_here() {
                nodes.extend(view.best_peer().map(|it| it.node));
            }
        }
        nodes.remove(self.rights.me());
        nodes.into_iter().map(str::to_owned).collect()
    }
}
