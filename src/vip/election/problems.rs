//! Finds what leaves a VIP unserved or at risk, for the log, `status`, `doctor` and the metrics.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::config::model::{Address, Cluster, Part, Vip};
use crate::sys::network::{Network, Placed, host_prefix, is_link_local};
use crate::vip::lease::LONGEST_WAIT;
use crate::vip::store::{Claim, Snapshot};

/// A cause names at most this many candidates.
const NAMED_CANDIDATES: usize = 5;

/// This is part of the JSON of several commands, so fields are only added.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    pub kind: ProblemKind,
    /// This is `None` when the problem concerns a whole node.
    pub vip: Option<String>,
    /// The text has no time in it, so it changes only when the state does.
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProblemKind {
    NoHolder,
    AddressMissing,
    DuplicateName,
    OffSubnet,
    AddressConflict,
    StateNotSaved,
    HookFailed,
    CheckNeverPassed,
    CheckCannotRun,
    WithoutQuorum,
    TiebreakerSilent,
    RouteMissing,
    UnitFailed,
    MacUnused,
    Renamed,
    /// A newer daemon has reported a kind that this release does not know.
    #[serde(other)]
    Unknown,
}

impl ProblemKind {
    pub const ALL: [Self; 15] = [
        Self::NoHolder,
        Self::AddressMissing,
        Self::DuplicateName,
        Self::OffSubnet,
        Self::AddressConflict,
        Self::StateNotSaved,
        Self::HookFailed,
        Self::CheckNeverPassed,
        Self::CheckCannotRun,
        Self::WithoutQuorum,
        Self::TiebreakerSilent,
        Self::RouteMissing,
        Self::UnitFailed,
        Self::MacUnused,
        Self::Renamed,
    ];

    /// Returns the word that the JSON has for this kind.
    pub fn word(self) -> &'static str {
        match self {
            Self::NoHolder => "no-holder",
            Self::AddressMissing => "address-missing",
            Self::DuplicateName => "duplicate-name",
            Self::OffSubnet => "off-subnet",
            Self::AddressConflict => "address-conflict",
            Self::StateNotSaved => "state-not-saved",
            Self::HookFailed => "hook-failed",
            Self::CheckNeverPassed => "check-never-passed",
            Self::CheckCannotRun => "check-cannot-run",
            Self::WithoutQuorum => "without-quorum",
            Self::TiebreakerSilent => "tiebreaker-silent",
            Self::RouteMissing => "route-missing",
            Self::UnitFailed => "unit-failed",
            Self::MacUnused => "mac-unused",
            Self::Renamed => "renamed",
            Self::Unknown => "unknown",
        }
    }

    /// Returns whether [`cluster_problems`] finds this kind, as any machine that reads etcd can.
    pub fn is_cluster_wide(self) -> bool {
        matches!(
            self,
            Self::NoHolder | Self::AddressMissing | Self::DuplicateName
        )
    }
}

impl Problem {
    pub fn of_vip(kind: ProblemKind, vip: &str, cause: String) -> Self {
        Self {
            kind,
            vip: Some(vip.to_owned()),
            cause,
        }
    }

    pub fn of_node(kind: ProblemKind, cause: String) -> Self {
        Self {
            kind,
            vip: None,
            cause,
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.vip {
            Some(vip) => write!(out, "{vip}: {}", self.cause),
            None => out.write_str(&self.cause),
        }
    }
}

/// Returns the problems that the records show. `is_alive` judges the holder of an unreleased claim.
pub fn cluster_problems(
    cluster: &Cluster,
    seen: &Snapshot,
    is_alive: impl Fn(IpAddr, &Claim) -> bool,
) -> Vec<Problem> {
    let live = |address| {
        seen.claim(address)
            .filter(|it| !it.released && is_alive(address, it))
    };
    let unserved = |(index, vip): (usize, &Vip)| {
        let Some(held) = vip.addresses.iter().find_map(|&it| live(it)) else {
            let cause = format!("no node holds it: {}", why_no_holder(seen, index, vip));
            return Some(Problem::of_vip(ProblemKind::NoHolder, &vip.name, cause));
        };
        let mut addresses = vip.addresses.iter();
        let missing = addresses.find(|&&it| live(it).is_none_or(|claim| claim.pending))?;
        let offer = seen.offer(&held.holder, index, *missing);
        let why = match offer.map(|offer| offer.fitness.objection()) {
            None => "its config does not have that address",
            Some(objection) => objection.unwrap_or("it is still acquiring that address"),
        };
        let why = why_left_alone(seen, *missing).unwrap_or_else(|| why.to_owned());
        let cause = format!("{} holds it without {missing}: {why}", held.holder);
        Some(Problem::of_vip(
            ProblemKind::AddressMissing,
            &vip.name,
            cause,
        ))
    };
    let duplicated = seen.nodes.iter().filter(|(_, it)| it.value.duplicated);
    let duplicates = duplicated.map(|(name, _)| {
        let cause = format!("two running hosts are both called {name}");
        Problem::of_node(ProblemKind::DuplicateName, cause)
    });
    let vips = cluster.vips.iter().enumerate();
    duplicates.chain(vips.filter_map(unserved)).collect()
}

/// Returns why no node takes `address`, if another program has it.
fn why_left_alone(seen: &Snapshot, address: IpAddr) -> Option<String> {
    let node = seen.foreign_holder(address)?;
    Some(format!(
        "another program has put {address} on {node}; stop keepalived or vip-manager on every node, and delete any copy that is left"
    ))
}

fn why_no_holder(seen: &Snapshot, index: usize, vip: &Vip) -> String {
    if let Some(why) = vip
        .addresses
        .iter()
        .find_map(|&it| why_left_alone(seen, it))
    {
        return why;
    }
    let is_eligible = |node: &String| {
        let offer = seen.offer(node, index, vip.addresses[0]);
        offer.is_some_and(|offer| !offer.fitness.is_unfit())
    };
    if !vip.candidates.iter().any(is_eligible) {
        let named = vip.candidates.iter().take(NAMED_CANDIDATES);
        let objections: Vec<_> = named
            .filter_map(|it| seen.objection(it, index, vip))
            .collect();
        return objections.join("; ");
    }
    match seen.lead(&vip.addresses) {
        None => format!("a first claim waits {} s", LONGEST_WAIT.as_secs()),
        Some((_, claim)) if claim.released => {
            format!("{} released it, and no peer has taken it yet", claim.holder)
        }
        Some((_, claim))
            if !vip
                .candidates
                .iter()
                .any(|it| is_eligible(it) && claim.is_open_to(it)) =>
        {
            format!(
                "only {} may take the claim of {}, and none of them is eligible",
                claim.peers().join(", "),
                claim.holder
            )
        }
        Some((_, claim)) => format!(
            "{} has stopped renewing its claim, which must run out first",
            claim.holder
        ),
    }
}

/// Finds whether the machine that runs as node `me`, and is now called `host`, would be that node
/// after a reboot.
pub fn renamed(cluster: &Cluster, me: &str, host: &str) -> Option<Problem> {
    let then = match cluster.node(host) {
        Some(node) if node.name == me => return None,
        Some(node) => format!("will be the node {} once its daemon restarts", node.name),
        None => "will be no node after a reboot".to_owned(),
    };
    let cause = format!("{me} is now called {host}, and {then}");
    Some(Problem::of_node(ProblemKind::Renamed, cause))
}

/// Finds the VIPs of node `me` that its neighbours would not ask for, unless a route told them to.
pub fn off_subnet(cluster: &Cluster, me: &str, network: &Network) -> Vec<Problem> {
    let is_subnet =
        |it: &&Placed| it.prefix < host_prefix(it.address) && !is_link_local(it.address);
    let subnets = Vec::from_iter(
        network
            .addresses
            .iter()
            .filter(|it| !it.marked)
            .filter(is_subnet),
    );
    let stray = |vip: &Vip, part: &Part| {
        let interface = part.interface.on(me);
        let is_on_a_lan = network.links.get(interface) == Some(&true)
            && !part.wireguard
            && !network.without_neighbours.contains(interface);
        let own = subnets
            .iter()
            .filter(|it| network.is_same(&it.interface, interface));
        // An interface with no subnet at all is not set up yet, or is meant for routed addresses.
        own.clone().next().filter(|_| is_on_a_lan)?;
        let is_covered = |address| {
            let brings_it = |it: &Address| !it.is_alone() && it.net.contains(&address);
            own.clone().any(|it| it.covers(address)) || part.addresses.iter().any(brings_it)
        };
        let mut addresses = part.ips();
        let address =
            addresses.find(|&it| !network.lacks_family(interface, it) && !is_covered(it))?;
        let cause =
            format!("{address} is in no subnet of {interface}, so only a route can reach it");
        Some(Problem::of_vip(ProblemKind::OffSubnet, &vip.name, cause))
    };
    let vips = cluster.vips.iter();
    vips.filter(|vip| vip.candidates.iter().any(|node| node == me))
        .filter_map(|vip| vip.parts.iter().find_map(|part| stray(vip, part)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_has_one_word_and_a_newer_one_still_parses() {
        for kind in ProblemKind::ALL {
            assert_eq!(serde_json::to_value(kind).unwrap(), kind.word());
        }
        let newer: ProblemKind = serde_json::from_str("\"newer\"").unwrap();
        assert_eq!(newer, ProblemKind::Unknown);
    }
}
