//! Puts the election's state into words, for the log and for `status`.

use std::net::IpAddr;

use super::ProblemKind::{
    AddressConflict, CheckNeverPassed, MacUnused, RouteMissing, StateNotSaved, TiebreakerSilent,
    UnitFailed, WithoutQuorum,
};
use super::host::Host;
use super::report::{
    Arming, Basis, CheckReport, Eligibility, Phase, Report, Successor, Tenure, VipReport,
};
use super::{Election, Problem, VipState, cluster_problems};
use crate::config::model::{Check, Vip};
use crate::sys::moment::Moment;
use crate::vip::lease::{LONGEST_WAIT, Right, probed};
use crate::vip::placement::{Evidence, View, check_id};
use crate::vip::store::{Claim, Fitness};

impl Election {
    pub fn report(&self, now: Moment) -> Report {
        let evidence = self.host.evidence(&self.rights, now);
        let check = |check: &Check| CheckReport {
            name: check.name.clone(),
            healthy: evidence.verdict(check),
            excuse: self.host.excuses.get(&check_id(check)).cloned(),
        };
        let vip = |view: View| VipReport {
            phase: phase(&view),
            heard_from: heard_from(&view),
            name: view.vip.name.clone(),
            eligibility: eligibility(&evidence, &view),
            epoch: evidence.seen.map(|_| epoch(&view)),
            checks: view.vip.checks.iter().map(check).collect(),
            holder: view.anchor().map(|(_, claim)| claim.holder.clone()),
            tenure: match view.anchor() {
                None => Tenure::Vacant,
                _ if view.carrier().is_none() => Tenure::Arriving,
                _ if view.outranks_holder() => Tenure::Outranked,
                _ => Tenure::Settled,
            },
            successor: match view.best_peer() {
                None => Successor::Nobody,
                _ if view.healthier_peer().is_some() => Successor::Healthier,
                _ => Successor::NoHealthier,
            },
            followers: view.vip.parts[1..]
                .iter()
                .map(|it| it.name.clone())
                .collect(),
            reason: reason(&view, &self.host),
            ..report_of_terms(&view, &self.vips[view.index])
        };
        Report {
            in_touch: self.rights.in_touch(now),
            published: self.is_published(),
            draining: self.host.intent.draining,
            drained: evidence.is_drained(),
            vips: self.views(now).map(vip).collect(),
            problems: self.problems(now),
            ..Report::default()
        }
    }

    /// Returns when etcd last answered. Within a generation, only that changes [`Self::renewals`].
    pub fn last_answer(&self) -> Option<Moment> {
        self.rights.observed().received
    }

    /// Returns, for each VIP of the config, when the oldest of its confirmed renewals was sent.
    pub fn renewals(&self) -> Vec<Option<Moment>> {
        let oldest = |vip: &Vip| {
            let addresses = vip.addresses.iter();
            addresses
                .filter_map(|&it| self.rights.held().renewed_at(it))
                .min()
        };
        self.cluster.vips.iter().map(oldest).collect()
    }

    /// Returns whether any other machine that answers for `address` on the link is wrong to have
    /// it.
    pub fn is_nobody_elses(&self, address: IpAddr) -> bool {
        let is_unclaimed = self.rights.observed().received.is_some()
            && self.rights.seen().claim(address).is_none();
        is_unclaimed || self.rights.held().carries(address)
    }

    fn problems(&self, now: Moment) -> Vec<Problem> {
        let (rights, host) = (&self.rights, &self.host);
        let mut problems = Vec::new();
        if rights.in_touch(now) {
            let is_alive = |address, _: &Claim| rights.live_claim(address, now).is_some();
            problems = cluster_problems(&self.cluster, rights.seen(), is_alive);
        }
        let tiebreaker = self.cluster.timing.tiebreaker();
        let silent = tiebreaker
            .filter(|_| rights.is_tiebreaker_silent())
            .map(|address| {
                let me = rights.me();
                format!(
                    "the tiebreaker {address} does not answer {me}, which could not carry alone"
                )
            });
        let of_node = [
            (StateNotSaved, host.storage_fault.clone()),
            (TiebreakerSilent, silent),
        ];
        problems.extend(
            of_node
                .into_iter()
                .filter_map(|(kind, cause)| Some(Problem::of_node(kind, cause?))),
        );
        problems.extend(host.off_subnet.iter().cloned());
        let routes = host.route_faults.iter();
        problems
            .extend(routes.map(|(vip, cause)| Problem::of_vip(RouteMissing, vip, cause.clone())));
        for view in self.views(now) {
            let causes = [
                (
                    UnitFailed,
                    host.units.failure(view.vip).filter(|_| view.is_candidate()),
                ),
                (MacUnused, why_no_mac(&view).filter(|_| view.is_candidate())),
                (WithoutQuorum, without_quorum(&view)),
                (AddressConflict, rival(&view)),
                (CheckNeverPassed, check_that_never_passed(&view, host)),
            ];
            let problem =
                |(kind, cause): (_, Option<_>)| Some(Problem::of_vip(kind, &view.vip.name, cause?));
            problems.extend(causes.into_iter().filter_map(problem));
        }
        problems
    }
}

fn phase(view: &View) -> Phase {
    let has_claim = view.addresses().any(|it| view.has_claim(it));
    let basis = match view.rights.override_of(view.vip) {
        Some(by) => Some(Basis::WithoutQuorum { by, has_claim }),
        None if rests_on_promises(view) => Some(Basis::PromisesAlone),
        None => has_claim.then_some(Basis::Claim),
    };
    let is_carried = view.addresses().any(|it| view.rights.has_address(it));
    let is_leaving = view.standing.handed_to.is_some() || view.leaving().is_some();
    Phase::new(basis, is_carried, is_leaving).stopping(view.standing.stopping_since)
}

/// Returns a report that has only the fields about the heir and the peers.
fn report_of_terms(view: &View, state: &VipState) -> VipReport {
    let Some((address, claim)) = view.anchor() else {
        return VipReport::default();
    };
    // Without quorum nobody inherits, and the claim may still be the last holder's.
    let is_overridden = view.is_overridden();
    if is_overridden && !view.persisted.holds(address) {
        return VipReport::default();
    }
    let heir = claim.heir().filter(|_| !is_overridden);
    let mut is_armed = view.rights.in_touch(view.now);
    let mut report = VipReport {
        outlasts_etcd: !claim.peers().is_empty(),
        ..VipReport::default()
    };
    if view.persisted.holds(address) {
        let readiness = &state.readiness;
        is_armed &= readiness.no_heir.is_none() && readiness.heir.as_ref() == claim.heir();
        report.outlasts_etcd &= readiness.no_peers.is_none();
        report.unarmed = state.offer.unarmed.clone();
    } else if let Some(offer) = view.seen().offer(&claim.holder, view.index, address) {
        is_armed &= offer.unarmed.takeover.is_empty();
        report.outlasts_etcd &= offer.unarmed.outage.is_empty();
        report.unarmed = offer.unarmed.clone();
    }
    report.arming = Arming::new(heir.map(|it| it.node.clone()), is_armed);
    report
}

fn heard_from(view: &View) -> Option<String> {
    let mut peers = view.rights.carriers_heard().map(|(peer, _)| peer);
    let is_heard = |peer: &&String| {
        let mut addresses = view.addresses();
        addresses.any(|it| view.promises.alive_until(peer, it) > Some(view.now))
    };
    peers.find(is_heard).cloned()
}

fn rests_on_promises(view: &View) -> bool {
    let (held, period) = (view.rights.held(), view.timing.renew_every() * 4);
    view.addresses().any(|address| {
        held.right(address) == Some(Right::Promises)
            && held.carries(address)
            && held
                .renewed_at(address)
                .is_none_or(|at| at + period <= view.now)
    })
}

fn epoch(view: &View) -> u64 {
    let lead = view.seen().lead(&view.vip.addresses);
    lead.map_or(0, |(_, claim)| claim.epoch)
}

fn why_no_mac(view: &View) -> Option<String> {
    let parts = view.vip.parts.iter();
    let mut macs = parts.filter_map(|it| Some((it.mac?, it.interface.on(view.me))));
    let unfit = &view.rights.copies().network.without_macs;
    if let Some((mac, interface)) = macs.clone().find(|it| unfit.contains(it.1)) {
        return Some(format!(
            "this node does not use {mac}: {interface} cannot receive for a second MAC"
        ));
    }
    let ((mac, _), fault) = macs.next().zip(view.rights.fence().fault())?;
    Some(format!(
        "this node may answer with its own MAC in place of {mac}: {fault}"
    ))
}

/// A VIP that nobody holds has a problem of its own.
fn check_that_never_passed(view: &View, host: &Host) -> Option<String> {
    let evidence = host.evidence(view.rights, view.now);
    let mut checks = view.vip.checks.iter();
    let name = &checks.find(|it| evidence.has_never_passed(it))?.name;
    let holder = &view.anchor()?.1.holder;
    Some(format!(
        "check {name} has never passed on any node; {holder} keeps the VIP regardless, but a node that has this check may not take over"
    ))
}

fn without_quorum(view: &View) -> Option<String> {
    let how = view.rights.override_of(view.vip)?.in_words();
    Some(format!("{} carries it without quorum, {how}", view.me))
}

fn rival(view: &View) -> Option<String> {
    let (me, peer) = (view.me, view.rights.rival(view.index, view.now)?);
    let address = probed(view.vip);
    Some(format!(
        "{me} has the claim and waits: another machine answers for {address}, and {peer} is out of touch with etcd and may have been forced"
    ))
}

fn reason(view: &View, host: &Host) -> String {
    if let Some(how) = how_carried(view, host) {
        return how;
    }
    if let Fitness::Unfit(reason) = view.fitness {
        return format!("not eligible: {reason}");
    }
    let held_back = view.rights.why_held_back(view.index, view.now);
    if let Some(reason) = held_back.or_else(|| why_waiting(view)) {
        return reason.to_owned();
    }
    let Some((address, claim)) = view.seen().lead(&view.vip.addresses) else {
        let wait = LONGEST_WAIT.as_secs();
        return format!("standing by: nobody has claimed it, and a first claim waits {wait} s");
    };
    let Claim { holder, epoch, .. } = claim;
    if claim.released {
        format!("standing by: {holder} released it")
    } else if view.seen().challenges.contains_key(&address) {
        format!("standing by: waiting for the unrenewed claim of {holder} to run out")
    } else {
        format!("standing by: {holder} holds it, epoch {epoch}")
    }
}

fn how_carried(view: &View, host: &Host) -> Option<String> {
    let carries = |&it: &IpAddr| view.rights.held().carries(it);
    view.addresses().find(carries)?;
    if let Some(kind) = view.rights.override_of(view.vip) {
        return Some(format!("carrying it without quorum, {}", kind.in_words()));
    }
    let rest = match view.addresses().find(|it| !carries(it)) {
        _ if view.standing.stopping_since.is_some() => ", until its units have stopped".to_owned(),
        None => String::new(),
        Some(address) if host.barred.contains(&address) => {
            let why = view.fitness.objection().unwrap_or_default();
            format!(", but without {address}: {why}")
        }
        Some(address) => format!(", but still acquiring {address}"),
    };
    Some(format!("carrying it, epoch {}{rest}", epoch(view)))
}

fn why_waiting(view: &View) -> Option<&'static str> {
    let (persisted, mut addresses) = (view.persisted, view.addresses());
    if view.now < view.observed.trusted_from()
        && view.observed.vacant_from(probed(view.vip)).is_some()
    {
        Some("standing by: etcd has been restored, and an earlier holder may still have it")
    } else if addresses.any(|it| persisted.owns(it) && persisted.is_bound(it)) {
        Some("has the claim, and waits for its promise to the last holder to run out")
    } else if let Some(address) = view.held().next() {
        Some(match view.rights.held().may_carry(address, view.now) {
            true => "has the claim, and is adding its addresses",
            false => "has the claim, but etcd has confirmed no renewal",
        })
    } else if view.leaving().is_some() {
        Some("releasing its claim")
    } else {
        (!view.rights.in_touch(view.now)).then_some("standing by: no answer from etcd")
    }
}

fn eligibility(evidence: &Evidence, view: &View) -> Eligibility {
    match view.fitness.is_unfit() {
        _ if evidence.intent.resigned => Eligibility::Resigned,
        false if evidence.is_willing(view.fitness) => Eligibility::Willing,
        false => Eligibility::Draining,
        true if evidence.is_faulty(view.vip, view.fitness) => Eligibility::Faulty,
        true => Eligibility::Excluded,
    }
}
