//! A report is what the daemon tells of itself to the hooks, the log, the metrics and other
//! processes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Problem;
use crate::sys::moment::Moment;
use crate::vip::lease::Override;
use crate::vip::store::Unarmed;

/// A newer command may read this from an older daemon, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// etcd is answering.
    pub in_touch: bool,
    /// Peers see the node as it now is.
    pub published: bool,
    /// A drain has begun here and is not over.
    pub draining: bool,
    /// The node is drained, from here or from another machine.
    pub drained: bool,
    /// The operator has forced these VIPs, which the node may not be carrying yet.
    #[serde(default)]
    pub forced: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vips: Vec<VipReport>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VipReport {
    pub name: String,
    /// These VIPs follow this one, and so are in the same state.
    pub followers: Vec<String>,
    pub phase: Phase,
    /// The text has no time in it, so it changes only when the state does.
    pub reason: String,
    pub eligibility: Eligibility,
    pub checks: Vec<CheckReport>,
    /// The epoch is zero if the VIP was never claimed, and `None` until etcd has answered.
    pub epoch: Option<u64>,
    /// A holder that seems dead is not named.
    pub holder: Option<String>,
    pub tenure: Tenure,
    pub successor: Successor,
    /// This peer's beats say that it carries the VIP now.
    pub heard_from: Option<String>,
    pub arming: Arming,
    pub outlasts_etcd: bool,
    /// This is what the holder says, whichever node that is.
    pub unarmed: Unarmed,
}

/// This is what the node is doing with a VIP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    StandingBy,
    /// The kernel has none of the addresses yet.
    Acquiring(Basis),
    /// The kernel has at least one of the addresses.
    Carrying(Basis),
    /// A planned release waits for the VIP's units to stop. `carried` is `None` if the addresses have
    /// gone regardless.
    Stopping {
        since: Moment,
        carried: Option<Basis>,
    },
    /// The addresses are gone, and the claim is not yet.
    Releasing,
    /// The claim is gone, and the node has yet to see its successor carry the VIP.
    HandingOver,
    /// The kernel has an address to which the node knows of no right.
    Leftover,
}

/// The node has a VIP on this basis.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// One of the claims is this node's, or has been handed to it.
    Claim,
    /// etcd does not renew that claim, and the peers keep promising.
    PromisesAlone,
    WithoutQuorum {
        by: Override,
        has_claim: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Eligibility {
    Willing,
    /// The node is being drained, and still takes what no peer can.
    Draining,
    /// A check fails, or a link is down.
    Faulty,
    /// The machine is going down, so the stop hooks will follow.
    Resigned,
    /// The node is drained, is no candidate, or has some other obstacle.
    #[default]
    Excluded,
}

/// This is how things stand with the holder, whichever node that is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tenure {
    #[default]
    Vacant,
    /// Its kernel does not have the addresses yet.
    Arriving,
    /// It is less healthy than this node, and so will hand the VIP over.
    Outranked,
    Settled,
}

/// This says whether another node could take the VIP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Successor {
    #[default]
    Nobody,
    NoHealthier,
    /// One is healthier than this node, and no move to it has recently failed.
    Healthier,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arming {
    #[default]
    NoHeir,
    /// The claim names an heir, which would not take over in time.
    Unarmed { heir: String },
    /// The heir would take over within `takeover`.
    Armed { heir: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckReport {
    pub name: String,
    /// This is `None` until there is a verdict.
    pub healthy: Option<bool>,
    /// This says why the check counts as healthy although its samples fail.
    pub excuse: Option<String>,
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

impl Report {
    pub fn vip(&self, name: &str) -> Option<&VipReport> {
        self.vips.iter().find(|it| it.name == name)
    }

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
        let was_held = |vip: &VipReport| {
            was_held(vip) || matches!(vip.phase, Phase::Releasing | Phase::HandingOver)
        };
        let is_served = |vip: &VipReport| !vip.phase.has_claim() && vip.tenure == Tenure::Settled;
        let open = || self.vips.iter().filter(|it| is_meant(it) && !is_served(it));
        let stranded = open().filter(|vip| {
            (vip.eligibility.is_eligible() || was_held(vip))
                && vip.successor != Successor::Healthier
        });
        let stranded: Vec<_> = stranded.map(|vip| vip.name.clone()).collect();
        if !stranded.is_empty() {
            Handover::Stranded(stranded)
        } else if open().any(|vip| vip.phase.has_claim() || was_held(vip)) {
            Handover::Moving
        } else {
            Handover::Done
        }
    }
}

impl Phase {
    /// Returns the phase of a VIP whose units need not stop. `is_leaving` says that the node has
    /// begun to give it up.
    pub fn new(basis: Option<Basis>, is_carried: bool, is_leaving: bool) -> Self {
        match (basis, is_carried, is_leaving) {
            (Some(basis), true, _) => Self::Carrying(basis),
            (Some(Basis::Claim), false, true) => Self::Releasing,
            (Some(basis), false, _) => Self::Acquiring(basis),
            (None, true, _) => Self::Leftover,
            (None, false, true) => Self::HandingOver,
            (None, false, false) => Self::StandingBy,
        }
    }

    /// Returns the phase once a planned release, if there is one, has begun to stop the units.
    pub fn stopping(self, since: Option<Moment>) -> Self {
        let carried = self.basis().filter(|_| self.is_carried());
        since.map_or(self, |since| Self::Stopping { since, carried })
    }

    pub fn basis(self) -> Option<Basis> {
        match self {
            Self::Acquiring(basis) | Self::Carrying(basis) => Some(basis),
            Self::Stopping { carried, .. } => carried.or(Some(Basis::Claim)),
            Self::Releasing => Some(Basis::Claim),
            Self::StandingBy | Self::HandingOver | Self::Leftover => None,
        }
    }

    pub fn is_carried(self) -> bool {
        match self {
            Self::Stopping { carried, .. } => carried.is_some(),
            _ => matches!(self, Self::Carrying(_) | Self::Leftover),
        }
    }

    pub fn has_claim(self) -> bool {
        match self.basis() {
            Some(Basis::WithoutQuorum { has_claim, .. }) => has_claim,
            basis => basis.is_some(),
        }
    }

    /// Returns whether the node has the VIP by some right that needs no etcd.
    pub fn is_beyond_claim(self) -> bool {
        self.basis().is_some_and(|it| it != Basis::Claim)
    }

    pub fn is_on_promises_alone(self) -> bool {
        self.basis() == Some(Basis::PromisesAlone)
    }

    pub fn without_quorum(self) -> Option<Override> {
        match self.basis()? {
            Basis::WithoutQuorum { by, .. } => Some(by),
            Basis::Claim | Basis::PromisesAlone => None,
        }
    }

    pub fn stopping_since(self) -> Option<Moment> {
        match self {
            Self::Stopping { since, .. } => Some(since),
            _ => None,
        }
    }
}

impl Eligibility {
    pub fn is_eligible(self) -> bool {
        matches!(self, Self::Willing | Self::Draining)
    }
}

impl Arming {
    pub fn new(heir: Option<String>, is_armed: bool) -> Self {
        match heir {
            None => Self::NoHeir,
            Some(heir) if is_armed => Self::Armed { heir },
            Some(heir) => Self::Unarmed { heir },
        }
    }

    pub fn heir(&self) -> Option<&str> {
        match self {
            Self::NoHeir => None,
            Self::Unarmed { heir } | Self::Armed { heir } => Some(heir),
        }
    }

    pub fn is_armed(&self) -> bool {
        matches!(self, Self::Armed { .. })
    }
}
