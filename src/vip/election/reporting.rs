//! Puts the election's state into words, for the log and for `status`.

use std::net::IpAddr;

use super::report::{
    Arming, Basis, CheckReport, Eligibility, Phase, Report, Successor, Tenure, VipReport,
};
use super::{Election, Problem, ProblemKind, cluster_problems};
use crate::config::model::{Check, Vip};
use crate::sys::moment::Moment;
use crate::vip::lease::{HeldBack, LONGEST_WAIT, Right, Stage, probed};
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
            phase: self.phase(&view),
            heard_from: self.heard_from(&view),
            name: view.vip.name.clone(),
            eligibility: eligibility(&evidence, &view),
            epoch: evidence.seen.map(|seen| {
                seen.lead(&view.vip.addresses)
                    .map_or(0, |(_, claim)| claim.epoch)
            }),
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
            reason: self.reason(&view),
            ..self.report_of_terms(&view)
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

    fn phase(&self, view: &View) -> Phase {
        let has_claim = view.addresses().any(|it| view.has_claim(it));
        let basis = match self.rights.override_of(view.vip) {
            Some(by) => Some(Basis::WithoutQuorum { by, has_claim }),
            None if self.rests_on_promises(view) => Some(Basis::PromisesAlone),
            None => has_claim.then_some(Basis::Claim),
        };
        let is_carried = view.addresses().any(|it| self.rights.has_address(it));
        let is_leaving = view.standing.handed_to.is_some()
            || view
                .addresses()
                .any(|it| view.persisted.stage(it) == Some(Stage::Leaving));
        Phase::new(basis, is_carried, is_leaving).stopping(view.standing.stopping_since)
    }

    /// Returns a report that has only the fields about the heir and the peers.
    fn report_of_terms(&self, view: &View) -> VipReport {
        let Some((address, claim)) = view.anchor() else {
            return VipReport::default();
        };
        // Without quorum nobody inherits, and the claim may still be the last holder's.
        let is_overridden = self.rights.override_of(view.vip).is_some();
        if is_overridden && !view.persisted.holds(address) {
            return VipReport::default();
        }
        let heir = claim.heir().filter(|_| !is_overridden);
        let mut is_armed = self.rights.in_touch(view.now);
        let mut report = VipReport {
            outlasts_etcd: !claim.peers().is_empty(),
            ..VipReport::default()
        };
        if view.persisted.holds(address) {
            let readiness = &self.vips[view.index].readiness;
            is_armed &= readiness.no_heir.is_none() && readiness.heir.as_ref() == claim.heir();
            report.outlasts_etcd &= readiness.no_peers.is_none();
            report.unarmed = self.vips[view.index].offer.unarmed.clone();
        } else if let Some(offer) = view.seen().offer(&claim.holder, view.index, address) {
            is_armed &= offer.unarmed.takeover.is_empty();
            report.outlasts_etcd &= offer.unarmed.outage.is_empty();
            report.unarmed = offer.unarmed.clone();
        }
        report.arming = Arming::new(heir.map(|it| it.node.clone()), is_armed);
        report
    }

    fn heard_from(&self, view: &View) -> Option<String> {
        let mut peers = self.rights.carriers_heard().map(|(peer, _)| peer);
        let is_heard = |peer: &&String| {
            let mut addresses = view.addresses();
            addresses.any(|it| view.promises.alive_until(peer, it) > Some(view.now))
        };
        peers.find(is_heard).cloned()
    }

    fn rests_on_promises(&self, view: &View) -> bool {
        let (held, period) = (self.rights.held(), view.timing.renew_every() * 4);
        view.addresses().any(|address| {
            held.right(address) == Some(Right::Promises)
                && held.carries(address)
                && held
                    .renewed_at(address)
                    .is_none_or(|at| at + period <= view.now)
        })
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
        let is_alive = |address, _: &Claim| self.rights.live_claim(address, now).is_some();
        let mut problems = Vec::new();
        if self.rights.in_touch(now) {
            problems = cluster_problems(&self.cluster, self.rights.seen(), is_alive);
        }
        let storage = self.host.storage_fault.clone();
        problems.extend(storage.map(|cause| Problem::of_node(ProblemKind::StateNotSaved, cause)));
        problems.extend(self.host.off_subnet.iter().cloned());
        for (vip, cause) in &self.host.route_faults {
            problems.push(Problem::of_vip(
                ProblemKind::RouteMissing,
                vip,
                cause.clone(),
            ));
        }
        for view in self.views(now).filter(View::is_candidate) {
            let of_vip = |kind, cause| Problem::of_vip(kind, &view.vip.name, cause);
            problems.extend(
                self.host
                    .units
                    .failure(view.vip)
                    .map(|it| of_vip(ProblemKind::UnitFailed, it)),
            );
            problems.extend(
                self.why_no_mac(view.vip)
                    .map(|it| of_vip(ProblemKind::MacUnused, it)),
            );
        }
        problems.extend(self.problems_of_link(now));
        problems.extend(
            self.views(now)
                .filter_map(|it| self.check_that_never_passed(&it)),
        );
        problems
    }

    fn why_no_mac(&self, vip: &Vip) -> Option<String> {
        let macs = vip.parts.iter();
        let mut macs = macs.filter_map(|it| Some((it.mac?, it.interface.on(self.rights.me()))));
        let is_unfit = |&(_, interface): &(_, &str)| {
            self.rights
                .copies()
                .network
                .without_macs
                .contains(interface)
        };
        if let Some((mac, interface)) = macs.clone().find(is_unfit) {
            return Some(format!(
                "this node does not use {mac}: {interface} cannot receive for a second MAC"
            ));
        }
        let (mac, _) = macs.next()?;
        let fault = self.rights.fence().fault()?;
        Some(format!(
            "this node may answer with its own MAC in place of {mac}: {fault}"
        ))
    }

    /// A VIP that nobody holds has a problem of its own.
    fn check_that_never_passed(&self, view: &View) -> Option<Problem> {
        let evidence = self.host.evidence(&self.rights, view.now);
        let check = view
            .vip
            .checks
            .iter()
            .find(|it| evidence.has_never_passed(it))?;
        let holder = &view.anchor()?.1.holder;
        let cause = format!(
            "check {} has never passed on any node; {holder} keeps the VIP regardless, but a node that has this check may not take over",
            check.name
        );
        Some(Problem::of_vip(
            ProblemKind::CheckNeverPassed,
            &view.vip.name,
            cause,
        ))
    }

    fn problems_of_link(&self, now: Moment) -> Vec<Problem> {
        let (rights, me) = (&self.rights, self.rights.me());
        let tiebreaker = self.cluster.timing.tiebreaker();
        let silent = tiebreaker
            .filter(|_| rights.is_tiebreaker_silent())
            .map(|address| {
                let cause = format!(
                    "the tiebreaker {address} does not answer {me}, which could not carry alone"
                );
                Problem::of_node(ProblemKind::TiebreakerSilent, cause)
            });
        let of_vip = |(index, vip): (usize, &Vip)| {
            if let Some(kind) = rights.override_of(vip) {
                let cause = format!("{me} carries it without quorum, {}", kind.in_words());
                return Some(Problem::of_vip(
                    ProblemKind::WithoutQuorum,
                    &vip.name,
                    cause,
                ));
            }
            let cause = format!(
                "{me} has the claim and waits: another machine answers for {}, and {} is out of touch with etcd and may have been forced",
                probed(vip),
                rights.rival(index, now)?
            );
            Some(Problem::of_vip(
                ProblemKind::AddressConflict,
                &vip.name,
                cause,
            ))
        };
        let of_vips = self.cluster.vips.iter().enumerate().filter_map(of_vip);
        silent.into_iter().chain(of_vips).collect()
    }

    fn reason(&self, view: &View) -> String {
        let lead = view.seen().lead(&view.vip.addresses);
        let epoch = lead.map_or(0, |(_, claim)| claim.epoch);
        let (carried, lacking): (Vec<_>, Vec<_>) = view
            .addresses()
            .partition(|&address| self.rights.held().carries(address));
        if let Some(kind) = self
            .rights
            .override_of(view.vip)
            .filter(|_| !carried.is_empty())
        {
            return format!("carrying it without quorum, {}", kind.in_words());
        }
        if !carried.is_empty() {
            return match lacking.first() {
                _ if view.standing.stopping_since.is_some() => {
                    format!("carrying it, epoch {epoch}, until its units have stopped")
                }
                None => format!("carrying it, epoch {epoch}"),
                Some(address) if self.host.barred.contains(address) => format!(
                    "carrying it, epoch {epoch}, but without {address}: {}",
                    view.fitness.objection().unwrap_or_default()
                ),
                Some(address) => {
                    format!("carrying it, epoch {epoch}, but still acquiring {address}")
                }
            };
        }
        if let Fitness::Unfit(reason) = view.fitness {
            return format!("not eligible: {reason}");
        }
        if let Some(reason) = why_held_back(view) {
            return reason.to_owned();
        }
        if view
            .addresses()
            .any(|it| view.persisted.owns(it) && view.persisted.is_bound(it))
        {
            return "has the claim, and waits for its promise to the last holder to run out"
                .to_owned();
        }
        if view
            .addresses()
            .any(|address| self.rights.persisted().holds(address))
        {
            return "has the claim, but etcd has confirmed no renewal".to_owned();
        }
        if view
            .addresses()
            .any(|address| self.rights.persisted().stage(address) == Some(Stage::Leaving))
        {
            return "releasing its claim".to_owned();
        }
        if !self.rights.in_touch(view.now) {
            return "standing by: no answer from etcd".to_owned();
        }
        match lead {
            None => format!(
                "standing by: nobody has claimed it, and a first claim waits {} s",
                LONGEST_WAIT.as_secs()
            ),
            Some((_, claim)) if claim.released => {
                format!("standing by: {} released it", claim.holder)
            }
            Some((address, claim)) if view.seen().challenges.contains_key(&address) => format!(
                "standing by: waiting for the unrenewed claim of {} to run out",
                claim.holder
            ),
            Some((_, claim)) => format!("standing by: {} holds it, epoch {epoch}", claim.holder),
        }
    }
}

/// Returns why the link or a restore keeps this node from carrying the VIP, if it does.
fn why_held_back(view: &View) -> Option<&'static str> {
    let (observed, now) = (view.observed, view.now);
    let is_restored =
        now < observed.trusted_from() && observed.vacant_from(probed(view.vip)).is_some();
    Some(match view.rights.held_back(view.index, now) {
        Some(HeldBack::Unverified) => {
            "has the claim, and waits until no other machine answers for it"
        }
        Some(HeldBack::Forced) => "forced, and waits until no other node can still have it",
        Some(HeldBack::Answered) if !view.rights.in_touch(now) => {
            "standing by: no answer from etcd, and another machine answers for it"
        }
        _ if is_restored => {
            "standing by: etcd has been restored, and an earlier holder may still have it"
        }
        _ => return None,
    })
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
