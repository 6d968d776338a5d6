//! Works out why each VIP has come to this node and how long nobody carried it, for the log and the
//! history. It decides nothing about who carries.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::Election;
use crate::sys::moment::Moment;
use crate::vip::lease::{LONGEST_WAIT, Override, Stage};
use crate::vip::placement::View;
use crate::vip::store::history::{Entry, Kind};
use crate::vip::store::{Claim, millis};

/// A VIP is on its way to this node.
pub struct Arrival {
    from: Option<String>,
    kind: Kind,
    cause: String,
    /// By the given time, the VIP had gone this long with no sign of a node that carried it.
    gap: Option<(Moment, Duration)>,
    /// At this time the node knew that no other but the last holder could have the VIP.
    handed_at: Option<Moment>,
    /// The claim was taken in a planned move, while the last holder still carried.
    is_early: bool,
}

/// This says when the node last got back in touch with etcd.
#[derive(Default)]
pub struct Contact {
    pub regained_at: Moment,
    /// etcd had last answered at this time, unless it had never answered this process.
    pub lost_at: Option<Moment>,
}

impl Election {
    /// Returns the moves that have ended here since the last call.
    pub fn take_history(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.history)
    }

    pub(super) fn is_being_handed(&self, view: &View) -> bool {
        let Some(arrival) = self.arrivals.get(&view.index) else {
            return false;
        };
        let from = arrival.from.as_deref().unwrap_or_default();
        // A holder that loses etcd before it has heard of the move carries on by the tiebreaker.
        let may_carry_on = arrival.is_early
            && view.timing.tiebreaker().is_some()
            && !view
                .addresses()
                .all(|it| view.promises.has_given_up(from, it));
        let is_recent = |at| view.now < at + view.timing.renew_every() * 2;
        arrival.handed_at.is_some_and(is_recent) && !may_carry_on
    }

    /// Notes that this node is about to take the claim on `address`.
    pub(super) fn note_arrival(
        &mut self,
        index: usize,
        address: IpAddr,
        now: Moment,
        wall: Timestamp,
    ) {
        let view = self.view(index, now);
        if view.addresses().any(|it| self.leases.held.carries(it)) {
            return;
        }
        let mut arrival = match view.seen().claim(address) {
            _ if view.observed.is_as_restored(address, now) => self.arrival_after_restore(index),
            None => Arrival {
                from: None,
                kind: Kind::FirstClaim,
                cause: "etcd had no claim for it".to_owned(),
                gap: None,
                handed_at: None,
                is_early: false,
            },
            Some(claim)
                if claim.released
                    || view.move_target() == Some(view.me)
                        && view.live_claim(address).is_some() =>
            {
                self.handover(&view, address, claim, wall)
            }
            Some(claim) => self.takeover_from(&view, address, claim),
        };
        // A holder that never carried the VIP may have been waiting for a forced node.
        if view.seen().claim(address).is_some_and(|it| it.pending) {
            arrival.handed_at = None;
        }
        self.arrivals.insert(index, arrival);
    }

    /// The restored claim says nothing of who carried the VIP last, nor until when.
    fn arrival_after_restore(&self, index: usize) -> Arrival {
        let (promises, address) = (&self.leases.promises, self.cluster.vips[index].addresses[0]);
        let heard =
            self.beats.heard_at.iter().filter_map(|(node, &at)| {
                Some((at.min(promises.alive_until(node, address)?), node))
            });
        let own = self
            .arrivals
            .get(&index)
            .filter(|it| it.kind == Kind::Resumed);
        let lapsed = own.and_then(|it| Some((it.gap?.0, &self.me)));
        let (last_sign, from) = heard.chain(lapsed).max().unzip();
        Arrival {
            from: from.cloned(),
            kind: Kind::Takeover,
            cause: format!(
                "etcd was restored, and a restored claim waits {} s",
                LONGEST_WAIT.as_secs()
            ),
            gap: last_sign
                .or(self.contact.lost_at)
                .map(|at| (at, Duration::ZERO)),
            handed_at: None,
            is_early: false,
        }
    }

    /// Logs what a restore of etcd means here. The claims on `lost` have gone with it.
    pub(super) fn note_restore(&mut self, lost: &[IpAddr], now: Moment) {
        self.log_lines.push(format!(
            "etcd has gone back to an earlier state; taking nothing for {} s, until every old claim has run out",
            LONGEST_WAIT.as_secs()
        ));
        for index in self.owners_of(self.leases.persisted.displaced()) {
            self.log_lines.push(format!(
                "{}: keeping it and writing its claim back, as every candidate has promised it",
                self.cluster.vips[index].name
            ));
        }
        for index in self.owners_of(lost.iter().copied()) {
            if !self.arrivals.contains_key(&index) {
                self.note_lapse(index, "etcd was restored", now);
            }
        }
    }

    fn owners_of(&self, addresses: impl Iterator<Item = IpAddr>) -> BTreeSet<usize> {
        addresses
            .filter_map(|it| self.owners.get(&it))
            .copied()
            .collect()
    }

    fn handover(&self, view: &View, address: IpAddr, claim: &Claim, wall: Timestamp) -> Arrival {
        let (seen, holder) = (view.seen(), &claim.holder);
        let offer = seen.offer(holder, view.index, address);
        let request = view.addresses().find_map(|it| seen.moves.get(&it));
        let own_lease = view.persisted.lease.map(|it| it.id);
        let cause = match (offer.and_then(|it| it.fitness.objection()), request) {
            (Some(why), _) => format!("{holder} gave it up: {why}"),
            (_, Some(it)) if Some(it.lease) == own_lease => {
                "failback to a more preferred node".to_owned()
            }
            (_, Some(_)) => "`holdfast promote` asked for it".to_owned(),
            _ if *holder == self.me => {
                "this node had given it up, and no other could take it".to_owned()
            }
            _ => format!("{holder} released it, as a daemon does when it is stopped"),
        };
        // The wall clocks of two nodes are compared only for a release that this one did not see.
        let gap = match view.observed.claim_seen_since(address) {
            _ if !claim.released => Duration::ZERO,
            Some(at) if at > self.contact.regained_at => view.now.since(at),
            _ => Duration::from_millis(
                (wall.as_millisecond() - claim.since.as_millisecond())
                    .max(0)
                    .unsigned_abs(),
            ),
        };
        let is_named = !claim.released || claim.successor.as_deref() == Some(view.me);
        Arrival {
            from: Some(holder.clone()),
            kind: Kind::Handover,
            cause,
            gap: Some((view.now, gap)),
            handed_at: is_named.then_some(view.now),
            is_early: !claim.released,
        }
    }

    fn takeover_from(&self, view: &View, address: IpAddr, claim: &Claim) -> Arrival {
        let holder = &claim.holder;
        let heard = self.beats.heard_at.get(holder).copied();
        let heard = heard.filter(|&at| {
            Some(at) >= view.observed.claim_seen_since(address) || claim.heir().is_some()
        });
        // A holder is suspected after two renewals, but only once etcd answers.
        let suspected = view.observed.challenged_since(address).map(|at| {
            let followed_outage = at < self.contact.regained_at + view.timing.lease_ttl();
            let outage = self.contact.lost_at.filter(|_| followed_outage);
            outage.unwrap_or(at - view.timing.renew_every() * 2)
        });
        // Nobody was forced if the holder has carried since etcd came back, and its fence stops it.
        // One that has long been out of touch may be forced itself.
        let is_fenced = view.timing.tiebreaker().is_none()
            && heard > Some(self.contact.regained_at)
            && view.seen().nodes.contains_key(holder);
        let cause = if *holder == self.me {
            "this node had lost its own claim, as in a reboot".to_owned()
        } else if claim.heir().is_some_and(|it| it.node == self.me) {
            match self.beats.is_deaf(holder) {
                true => format!("{holder} stopped receiving from its peers"),
                false => format!("{holder} stopped sending beats"),
            }
        } else {
            format!("{holder} stopped renewing its claim")
        };
        Arrival {
            from: Some(holder.clone()),
            kind: Kind::Takeover,
            cause,
            gap: heard.or(suspected).map(|at| (at, Duration::ZERO)),
            handed_at: is_fenced.then_some(view.now),
            is_early: false,
        }
    }

    /// Notes that this node has stopped carrying a VIP that may well come back to it.
    pub(super) fn note_lapse(&mut self, index: usize, why: &str, now: Moment) {
        let arrival = self.own_arrival(
            Kind::Resumed,
            format!("it was lost because {why}"),
            Some(now),
        );
        self.arrivals.insert(index, arrival);
    }

    /// Notes the VIPs whose addresses ran out between the last daemon and this one.
    pub(super) fn note_lapses_before_start(&mut self) {
        let held = self.leases.persisted.at(Stage::Held);
        let indexes: Vec<_> = held
            .filter_map(|it| self.owners.get(&it).copied())
            .collect();
        for index in indexes {
            if !self.cluster.vips[index]
                .addresses
                .iter()
                .any(|it| self.listed.contains(it))
            {
                let cause = "it was lost before this daemon started".to_owned();
                self.arrivals
                    .insert(index, self.own_arrival(Kind::Resumed, cause, None));
            }
        }
    }

    pub(super) fn note_override(&mut self, index: usize, kind: Override, now: Moment) {
        let vip = &self.cluster.vips[index];
        let (kind, cause) = match kind {
            Override::Force => (
                Kind::Force,
                "etcd had no quorum, and `holdfast force` was run",
            ),
            Override::Tiebreaker => (
                Kind::Tiebreaker,
                "etcd had no quorum, and the tiebreaker answered",
            ),
        };
        let mut arrival = self.own_arrival(kind, cause.to_owned(), None);
        if vip.addresses.iter().any(|&it| self.leases.held.carries(it)) {
            return self.record(index, arrival, Some(Duration::ZERO));
        }
        // The last daemon has recorded an override that this one inherits.
        if vip.addresses.iter().any(|it| self.listed.contains(it)) {
            return;
        }
        let lead = self.leases.observed.snapshot.lead(&vip.addresses);
        arrival.from = lead.map(|(_, claim)| claim.holder.clone());
        let heard = arrival
            .from
            .as_ref()
            .and_then(|it| self.beats.heard_at.get(it))
            .copied();
        let lapse = self
            .arrivals
            .get(&index)
            .filter(|it| it.kind == Kind::Resumed);
        let lapsed = lapse.and_then(|it| Some(it.gap?.0));
        let last_sign = heard.max(lapsed).or(self.last_answer());
        arrival.gap = last_sign.map(|at| (now, now.since(at)));
        self.arrivals.insert(index, arrival);
    }

    pub(super) fn note_quorum(&mut self, index: usize) {
        let cause = "etcd has quorum again, and this node has the claim".to_owned();
        self.record(
            index,
            self.own_arrival(Kind::Quorum, cause, None),
            Some(Duration::ZERO),
        );
    }

    fn own_arrival(&self, kind: Kind, cause: String, since: Option<Moment>) -> Arrival {
        Arrival {
            from: Some(self.me.clone()),
            kind,
            cause,
            gap: since.map(|at| (at, Duration::ZERO)),
            handed_at: None,
            is_early: false,
        }
    }

    /// Records the arrival of the VIP that has `address`, which the kernel has just accepted.
    pub(super) fn note_carried(&mut self, address: IpAddr, now: Moment) {
        let index = self.owners.get(&address);
        if let Some((index, arrival)) = index.and_then(|it| self.arrivals.remove_entry(it)) {
            let gap = arrival.gap.map(|(at, before)| before + now.since(at));
            self.record(index, arrival, gap);
        }
    }

    fn record(&mut self, index: usize, arrival: Arrival, gap: Option<Duration>) {
        let Arrival {
            from, kind, cause, ..
        } = arrival;
        let vip = &self.cluster.vips[index];
        let origin = match from.as_ref().filter(|&it| *it != self.me) {
            Some(peer) => format!("gained from {peer}"),
            None if gap == Some(Duration::ZERO) => "kept".to_owned(),
            None => "gained".to_owned(),
        };
        let after = gap
            .filter(|it| !it.is_zero())
            .map(|it| format!(" after {:.3} s", it.as_secs_f64()));
        self.log_lines.push(format!(
            "{}: {origin}{}: {cause}",
            vip.name,
            after.unwrap_or_default()
        ));
        let lead = self.leases.observed.snapshot.lead(&vip.addresses);
        self.history.push(Entry {
            at: self.wall,
            vips: [(vip.name.clone(), lead.map_or(0, |(_, claim)| claim.epoch))].into(),
            from,
            to: self.me.clone(),
            kind,
            cause,
            gap_ms: gap.map(millis),
        });
    }
}
