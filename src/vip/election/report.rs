//! Puts the election's state into words, for the log and for `status`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::{Election, Problem, ProblemKind, cluster_problems};
use crate::config::model::{Check, Vip};
use crate::sys::moment::Moment;
use crate::vip::lease::{HeldBack, LONGEST_WAIT, Override, Right, Stage, probed};
use crate::vip::placement::{View, check_id};
use crate::vip::store::{Claim, Fitness, Unarmed};

/// An older daemon may send this to a newer command during an upgrade, so a new field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// This is true while etcd is answering.
    pub in_touch: bool,
    /// This is true when peers see the node as it now is.
    pub published: bool,
    /// This is true when a drain has begun and is not over.
    #[serde(default)]
    pub draining: bool,
    /// This is true when the node is drained, from here or from another machine.
    #[serde(default)]
    pub drained: Option<bool>,
    pub vips: Vec<VipReport>,
    #[serde(default)]
    pub problems: Vec<Problem>,
}

/// This says how far a node that is draining has got.
#[derive(Debug, PartialEq)]
pub enum Handover {
    /// No VIP depends on this node any more.
    Done,
    Moving,
    /// No other node can take these VIPs.
    Stranded(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VipReport {
    pub name: String,
    /// This is true when the kernel has any of the VIP's addresses.
    pub carried: bool,
    pub eligible: bool,
    /// This is true when the node is eligible, and is not being drained.
    #[serde(default)]
    pub willing: bool,
    /// This is true when a failing check or a link that is down makes the node ineligible.
    #[serde(default)]
    pub faulty: bool,
    /// This is true when the machine is going down, so that the stop hooks will follow.
    #[serde(default)]
    pub resigned: bool,
    /// The epoch is zero if the VIP was never claimed, and `None` until etcd has answered.
    pub epoch: Option<u64>,
    pub checks: Vec<CheckReport>,
    /// This is true when any of the claims is this node's, or has been handed to it.
    pub claimed: bool,
    /// This is true when the node has released the VIP, and has not yet seen its successor carry
    /// it.
    #[serde(default)]
    pub handing_over: bool,
    /// This names the node that has the VIP, if that node seems alive.
    pub holder: Option<String>,
    /// This is true when the holder has said that its kernel does not have the addresses yet.
    #[serde(default)]
    pub arriving: bool,
    /// This is true when the holder is less healthy than this node, and so will hand the VIP over.
    #[serde(default)]
    pub outranks_holder: bool,
    /// This is true when another node is healthier, and no move to it has recently failed.
    #[serde(default)]
    pub healthier_peer: bool,
    /// This is the fitness of the best other node, or `None` when no other could take the VIP.
    #[serde(rename = "relief")]
    pub best_peer: Option<Fitness>,
    /// The claim names this node as its heir.
    #[serde(default)]
    pub heir: Option<String>,
    /// This is true when the heir would take over within `takeover`.
    #[serde(default)]
    pub armed: bool,
    /// This is true when the VIP would outlast an outage of etcd.
    #[serde(default)]
    pub outlasts_etcd: bool,
    /// This is true when this node carries the VIP only because its peers keep promising.
    #[serde(default)]
    pub on_promises_alone: bool,
    /// This says by what right the node carries the VIP without quorum, if it does.
    #[serde(default)]
    pub without_quorum: Option<Override>,
    /// This peer's beats say that it carries the VIP now.
    #[serde(default)]
    pub heard_from: Option<String>,
    /// This is what the holder says, whichever node that is.
    #[serde(default)]
    pub unarmed: Unarmed,
    /// The VIP's units must stop, for the planned release that began at this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopping: Option<Moment>,
    /// These VIPs follow this one, and so are in the same state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub followers: Vec<String>,
    /// The text has no time in it, so it changes only when the state does.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub name: String,
    /// This is `None` until there is a verdict.
    pub healthy: Option<bool>,
    /// This says why the check counts as healthy although its samples fail.
    #[serde(default)]
    pub excuse: Option<String>,
}

impl Report {
    /// Judges a drain by the VIPs that `is_meant` selects. `was_held` selects those that were on
    /// this node when the drain began.
    pub fn handover(
        &self,
        is_meant: impl Fn(&VipReport) -> bool,
        was_held: impl Fn(&VipReport) -> bool,
    ) -> Handover {
        // Of two nodes that drain at once, one is sure to see the other only after this.
        if !(self.in_touch && self.published && self.draining) {
            return Handover::Moving;
        }
        // A VIP can also come and go between two reports.
        let was_held = |vip: &VipReport| was_held(vip) || vip.handing_over;
        let is_served = |vip: &VipReport| {
            !vip.claimed && vip.holder.is_some() && !vip.arriving && !vip.outranks_holder
        };
        let open = || self.vips.iter().filter(|it| is_meant(it) && !is_served(it));
        let stranded = open().filter(|vip| (vip.eligible || was_held(vip)) && !vip.healthier_peer);
        let stranded: Vec<_> = stranded.map(|vip| vip.name.clone()).collect();
        if !stranded.is_empty() {
            Handover::Stranded(stranded)
        } else if open().any(|vip| vip.claimed || was_held(vip)) {
            Handover::Moving
        } else {
            Handover::Done
        }
    }
}

impl Election {
    pub fn report(&self, now: Moment) -> Report {
        let evidence = self.host.evidence(&self.rights, now);
        let check = |check: &Check| CheckReport {
            name: check.name.clone(),
            healthy: evidence.verdict(check),
            excuse: self.host.excuses.get(&check_id(check)).cloned(),
        };
        let vip = |view: View| VipReport {
            on_promises_alone: self.rests_on_promises(&view),
            without_quorum: self.rights.override_of(view.vip),
            heard_from: self.heard_from(&view),
            name: view.vip.name.clone(),
            carried: view.addresses().any(|it| self.rights.has_address(it)),
            eligible: !view.fitness.is_unfit(),
            willing: evidence.is_willing(view.fitness),
            faulty: evidence.is_faulty(view.vip, view.fitness),
            resigned: self.host.intent.resigned,
            epoch: evidence.seen.map(|seen| {
                seen.lead(&view.vip.addresses)
                    .map_or(0, |(_, claim)| claim.epoch)
            }),
            checks: view.vip.checks.iter().map(check).collect(),
            claimed: view.addresses().any(|address| view.has_claim(address)),
            handing_over: view.standing.handed_to.is_some(),
            holder: view.anchor().map(|(_, claim)| claim.holder.clone()),
            arriving: view.anchor().is_some() && view.carrier().is_none(),
            outranks_holder: view.outranks_holder(),
            healthier_peer: view.healthier_peer().is_some(),
            best_peer: view.best_peer().map(|it| it.fitness.clone()),
            stopping: view.standing.stopping_since,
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
            drained: Some(evidence.is_drained()),
            vips: self.views(now).map(vip).collect(),
            problems: self.problems(now),
        }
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
        let mut report = VipReport {
            heir: heir.map(|it| it.node.clone()),
            armed: heir.is_some() && self.rights.in_touch(view.now),
            outlasts_etcd: !claim.peers().is_empty(),
            ..VipReport::default()
        };
        if view.persisted.holds(address) {
            let readiness = &self.vips[view.index].readiness;
            report.armed &= readiness.no_heir.is_none() && readiness.heir.as_ref() == claim.heir();
            report.outlasts_etcd &= readiness.no_peers.is_none();
            report.unarmed = self.vips[view.index].offer.unarmed.clone();
        } else if let Some(offer) = view.seen().offer(&claim.holder, view.index, address) {
            report.armed &= offer.unarmed.takeover.is_empty();
            report.outlasts_etcd &= offer.unarmed.outage.is_empty();
            report.unarmed = offer.unarmed.clone();
        }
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
