//! Works out why each VIP has come to this node and how long nobody carried it, for the log and the
//! history. It decides nothing about who carries.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;

use super::beats::Beats;
use super::{VipState, update};
use crate::sys::moment::Moment;
use crate::vip::lease::{LONGEST_WAIT, Notice, Override, Rights, Stage};
use crate::vip::placement::View;
use crate::vip::store::history::{Entry, Kind};
use crate::vip::store::{Claim, millis};

#[derive(Default)]
pub struct Chronicle {
    /// The next poll returns these lines for the log.
    pub lines: Vec<String>,
    pub history: Vec<Entry>,
    /// The last poll had this date.
    pub wall: Timestamp,
}

pub struct Arrival {
    from: Option<String>,
    kind: Kind,
    cause: String,
    /// By the given time, the VIP had gone this long with no sign of a node that carried it.
    gap: Option<(Moment, Duration)>,
}

impl Chronicle {
    pub fn note(&mut self, notice: Notice, rights: &Rights, vips: &mut [VipState], now: Moment) {
        let name = |index: usize| &rights.cluster().vips[index].name;
        let lapse = |why: &str| Some(Arrival::after_lapse(rights, why, now));
        match notice {
            Notice::Log(line) => self.lines.push(line),
            Notice::Expired(index) if vips[index].arrival.is_none() => {
                const WHY: &str = "etcd confirmed no renewal in time";
                self.lines.push(format!("{}: lost: {WHY}", name(index)));
                vips[index].arrival = lapse(WHY);
            }
            Notice::Fenced(index) => vips[index].arrival = lapse("its heir's promise ran out"),
            Notice::Overridden(index, kind) => {
                self.note_override(rights, index, &mut vips[index].arrival, kind, now)
            }
            Notice::ClaimedAgain(index) => {
                let cause = "etcd has quorum again, and this node has the claim";
                let arrival = Arrival::own(rights, Kind::Quorum, cause, Some(now));
                self.record(rights, index, arrival, now);
            }
            Notice::Dropped(index, why) => {
                self.lines.push(format!(
                    "{}: no longer carrying it without quorum: {why}",
                    name(index)
                ));
                vips[index].arrival = lapse(&why);
            }
            Notice::Expired(_) | Notice::Changed => {}
        }
    }

    /// Logs what a restore of etcd means here. The claims on `lost` have gone with it.
    pub fn note_restore(
        &mut self,
        rights: &Rights,
        vips: &mut [VipState],
        lost: &[IpAddr],
        now: Moment,
    ) {
        self.lines.push(format!(
            "etcd has gone back to an earlier state; taking nothing for {} s, until every old claim has run out",
            LONGEST_WAIT.as_secs()
        ));
        for index in rights.owners_of(rights.persisted().displaced()) {
            self.lines.push(format!(
                "{}: keeping it and writing its claim back, as every candidate has promised it",
                rights.cluster().vips[index].name
            ));
        }
        for index in rights.owners_of(lost.iter().copied()) {
            let lapse = Arrival::after_lapse(rights, "etcd was restored", now);
            vips[index].arrival.get_or_insert(lapse);
        }
    }

    /// Logs that a claim is lost, and tells a prepared move from a takeover.
    pub fn note_loss(
        &mut self,
        rights: &Rights,
        vips: &mut [VipState],
        address: IpAddr,
        now: Moment,
    ) {
        if rights.observed().is_as_restored(address, now) {
            let line = format!("dropping {address}: the restored etcd lacks this node's claim");
            return self.lines.push(line);
        }
        let seen = rights.seen();
        let taker = seen.claim(address).map(|it| &it.holder);
        let is_planned = |&(vip, taker): &(usize, &String)| {
            let mut addresses = rights.cluster().vips[vip].addresses.iter();
            vips[vip].standing.moving_to.as_ref() == Some(taker)
                || addresses.any(|it| seen.moves.get(it).is_some_and(|it| it.value.to == *taker))
        };
        let vip = rights.owner(address);
        let Some((vip, target)) = vip.zip(taker).filter(is_planned) else {
            let cause = taker.map_or("it was deleted".to_owned(), |it| {
                format!("{it} has taken it")
            });
            let line =
                format!("dropping {address}: the claim is no longer this node's, as {cause}");
            return self.lines.push(line);
        };
        if update(&mut vips[vip].standing.handed_to, Some(target.clone())) {
            let name = &rights.cluster().vips[vip].name;
            let line = format!("{name}: giving it up: a move to {target} was asked for");
            self.lines.push(line);
        }
    }

    /// Notes the VIPs whose addresses ran out between the last daemon and this one.
    pub fn note_lapses_before_start(rights: &Rights, vips: &mut [VipState]) {
        for index in rights.owners_of(rights.persisted().at(Stage::Held)) {
            let mut addresses = rights.cluster().vips[index].addresses.iter();
            if !addresses.any(|&it| rights.has_address(it)) {
                let cause = "it was lost before this daemon started";
                vips[index].arrival = Some(Arrival::own(rights, Kind::Resumed, cause, None));
            }
        }
    }

    fn note_override(
        &mut self,
        rights: &Rights,
        index: usize,
        expected: &mut Option<Arrival>,
        kind: Override,
        now: Moment,
    ) {
        let vip = &rights.cluster().vips[index];
        let (kind, why) = match kind {
            Override::Force => (Kind::Force, "`holdfast force` was run"),
            Override::Tiebreaker => (Kind::Tiebreaker, "the tiebreaker answered"),
        };
        let cause = format!("etcd had no quorum, and {why}");
        let mut arrival = Arrival::own(rights, kind, &cause, Some(now));
        if vip.addresses.iter().any(|&it| rights.held().carries(it)) {
            return self.record(rights, index, arrival, now);
        }
        // The last daemon has recorded an override that this one inherits.
        if vip.addresses.iter().any(|&it| rights.has_address(it)) {
            return;
        }
        let lead = rights.seen().lead(&vip.addresses);
        arrival.from = lead.map(|(_, claim)| claim.holder.clone());
        let heard = lead.and_then(|(_, claim)| rights.carrier_heard_at(&claim.holder));
        let lapsed = expected.as_ref().and_then(Arrival::lapsed_at);
        let last_sign = heard.max(lapsed).or(rights.observed().received);
        arrival.gap = last_sign.map(|at| (now, now.since(at)));
        *expected = Some(arrival);
    }

    /// Records the `arrival` of a VIP that the kernel has by `now`.
    pub fn record(&mut self, rights: &Rights, index: usize, arrival: Arrival, now: Moment) {
        let Arrival {
            from,
            kind,
            cause,
            gap,
        } = arrival;
        let gap = gap.map(|(at, before)| before + now.since(at));
        let vip = &rights.cluster().vips[index];
        let origin = match from.as_ref().filter(|&it| *it != rights.me()) {
            Some(peer) => format!("gained from {peer}"),
            None if gap == Some(Duration::ZERO) => "kept".to_owned(),
            None => "gained".to_owned(),
        };
        let after = gap
            .filter(|it| !it.is_zero())
            .map(|it| format!(" after {:.3} s", it.as_secs_f64()));
        self.lines.push(format!(
            "{}: {origin}{}: {cause}",
            vip.name,
            after.unwrap_or_default()
        ));
        let lead = rights.seen().lead(&vip.addresses);
        self.history.push(Entry {
            at: self.wall,
            vips: [(vip.name.clone(), lead.map_or(0, |(_, claim)| claim.epoch))].into(),
            from,
            to: rights.me().to_owned(),
            kind,
            cause,
            gap_ms: gap.map(millis),
        });
    }
}

impl Arrival {
    /// Explains why this node is about to take the claim on `address`. It `expected` the VIP before.
    pub fn of_take(
        view: &View,
        address: IpAddr,
        expected: Option<&Self>,
        beats: &Beats,
        wall: Timestamp,
    ) -> Self {
        let is_planned = view.move_target() == Some(view.me) && view.live_claim(address).is_some();
        match view.seen().claim(address) {
            _ if view.observed.is_as_restored(address, view.now) => {
                Self::after_restore(view, expected)
            }
            None => Self {
                from: None,
                ..Self::own(
                    view.rights,
                    Kind::FirstClaim,
                    "etcd had no claim for it",
                    None,
                )
            },
            Some(claim) if claim.released || is_planned => {
                Self::handover(view, address, claim, wall)
            }
            Some(claim) => Self::takeover(view, address, claim, beats),
        }
    }

    /// The restored claim says nothing of who carried the VIP last, nor until when.
    fn after_restore(view: &View, expected: Option<&Self>) -> Self {
        let heard = view.rights.carriers_heard().filter_map(|(node, at)| {
            let until = view.promises.alive_until(node, view.vip.addresses[0])?;
            Some((at.min(until), node.as_str()))
        });
        let lapsed = expected.and_then(Self::lapsed_at).map(|at| (at, view.me));
        let (last_sign, from) = heard.chain(lapsed).max().unzip();
        Self {
            from: from.map(str::to_owned),
            kind: Kind::Takeover,
            cause: format!(
                "etcd was restored, and a restored claim waits {} s",
                LONGEST_WAIT.as_secs()
            ),
            gap: last_sign
                .or(view.observed.lost_at)
                .map(|at| (at, Duration::ZERO)),
        }
    }

    fn handover(view: &View, address: IpAddr, claim: &Claim, wall: Timestamp) -> Self {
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
            _ if *holder == view.me => {
                "this node had given it up, and no other could take it".to_owned()
            }
            _ => format!("{holder} released it, as a daemon does when it is stopped"),
        };
        // The wall clocks of two nodes are compared only for a release that this one did not see.
        let gap = match view.observed.claim_seen_since(address) {
            _ if !claim.released => Duration::ZERO,
            Some(at) if at > view.observed.regained_at => view.now.since(at),
            _ => Duration::try_from(wall.duration_since(claim.since)).unwrap_or_default(),
        };
        Self {
            from: Some(holder.clone()),
            kind: Kind::Handover,
            cause,
            gap: Some((view.now, gap)),
        }
    }

    fn takeover(view: &View, address: IpAddr, claim: &Claim, beats: &Beats) -> Self {
        let (holder, heard) = (&claim.holder, view.rights.holder_heard_at(address));
        // A holder is suspected after two renewals, but only once etcd answers.
        let suspected = view.observed.challenged_since(address).map(|at| {
            let followed_outage = at < view.observed.regained_at + view.timing.lease_ttl();
            let outage = view.observed.lost_at.filter(|_| followed_outage);
            outage.unwrap_or(at - view.timing.renew_every() * 2)
        });
        let cause = if *holder == view.me {
            "this node had lost its own claim, as in a reboot".to_owned()
        } else if claim.heir().is_some_and(|it| it.node == view.me) {
            match beats.is_deaf(holder) {
                true => format!("{holder} stopped receiving from its peers"),
                false => format!("{holder} stopped sending beats"),
            }
        } else {
            format!("{holder} stopped renewing its claim")
        };
        Self {
            from: Some(holder.clone()),
            kind: Kind::Takeover,
            cause,
            gap: heard.or(suspected).map(|at| (at, Duration::ZERO)),
        }
    }

    /// This node has stopped carrying a VIP that may well come back to it.
    fn after_lapse(rights: &Rights, why: &str, now: Moment) -> Self {
        let cause = format!("it was lost because {why}");
        Self::own(rights, Kind::Resumed, &cause, Some(now))
    }

    /// This node last carried the VIP `until` that time, if it is known.
    fn own(rights: &Rights, kind: Kind, cause: &str, until: Option<Moment>) -> Self {
        Self {
            from: Some(rights.me().to_owned()),
            kind,
            cause: cause.to_owned(),
            gap: until.map(|at| (at, Duration::ZERO)),
        }
    }

    fn lapsed_at(&self) -> Option<Moment> {
        self.gap
            .filter(|_| self.kind == Kind::Resumed)
            .map(|(at, _)| at)
    }
}
