//! The election's state in words, for the log and for `status`.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::ledger::LONGEST_WAIT;
use super::view::View;
use super::{Election, Fitness, Stage};
use crate::config::Check;
use crate::moment::Moment;

/// An older daemon may send this to a newer command during an upgrade: only add optional fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Whether etcd is answering.
    pub in_touch: bool,
    /// Whether peers see this node as it now is.
    pub published: bool,
    pub vips: Vec<VipReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VipReport {
    pub name: String,
    /// Whether the kernel has any of its addresses.
    pub carried: bool,
    pub eligible: bool,
    /// Zero if it was never claimed, and `None` until etcd has answered.
    pub epoch: Option<u64>,
    pub checks: Vec<CheckReport>,
    /// When the oldest of its confirmed renewals was sent. Followers are spared it.
    #[serde(skip)]
    pub renewed_at: Option<Moment>,
    /// Whether any claim is this node's, or has been handed to it.
    pub claimed: bool,
    /// The node that has it and seems alive.
    pub holder: Option<String>,
    /// How fit the best other node is; `None` when no other could take it.
    pub relief: Option<Fitness>,
    /// It has no clock in it, so it changes only when the state does.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub name: String,
    /// `None` until there is a verdict.
    pub healthy: Option<bool>,
}

impl Election {
    pub fn report(&self, now: Moment) -> Report {
        let evidence = self.evidence();
        let check = |check: &Check| CheckReport {
            name: check.name.clone(),
            healthy: evidence.verdict(check),
        };
        let vip = |view: View| VipReport {
            name: view.vip.name.clone(),
            carried: view
                .addresses()
                .any(|it| self.custody.carries(it) || self.listed.contains(&it)),
            eligible: !view.fitness.is_unfit(),
            epoch: evidence.seen.map(|seen| {
                seen.lead(&view.vip.addresses)
                    .map_or(0, |(_, claim)| claim.epoch)
            }),
            checks: view.vip.checks.iter().map(check).collect(),
            renewed_at: view
                .addresses()
                .filter_map(|it| self.custody.renewed_at(it))
                .min(),
            claimed: view.addresses().any(|address| self.has_claim(address)),
            holder: view.anchor().map(|(_, claim)| claim.holder.clone()),
            relief: view.relief().map(|(_, fitness)| fitness.clone()),
            reason: self.reason(&view),
        };
        Report {
            in_touch: self.in_touch(now),
            published: self.is_published(),
            vips: self.views(now).map(vip).collect(),
        }
    }

    fn has_claim(&self, address: IpAddr) -> bool {
        let claim = self.ledger.snapshot.claim(address);
        self.memory.answers_for(address)
            || claim.is_some_and(|claim| claim.successor.as_ref() == Some(&self.me))
    }

    fn reason(&self, view: &View) -> String {
        let lead = view.seen().lead(&view.vip.addresses);
        let epoch = lead.map_or(0, |(_, claim)| claim.epoch);
        let (carried, lacking): (Vec<_>, Vec<_>) = view
            .addresses()
            .partition(|&address| self.custody.carries(address));
        if !carried.is_empty() {
            return match lacking.first() {
                None => format!("carrying it, epoch {epoch}"),
                Some(address) => {
                    format!("carrying it, epoch {epoch}, but still acquiring {address}")
                }
            };
        }
        if let Fitness::Unfit(reason) = view.fitness {
            return format!("not eligible: {reason}");
        }
        if view.addresses().any(|address| self.memory.holds(address)) {
            return "has the claim, but no renewal is confirmed".to_owned();
        }
        if view
            .addresses()
            .any(|address| self.memory.stage(address) == Some(Stage::Leaving))
        {
            return "releasing its claim".to_owned();
        }
        if !self.in_touch(view.now) {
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
