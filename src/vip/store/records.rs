//! Defines what the election keeps in etcd, and the compare-and-swap changes that it makes there.
//!
//! Old and new nodes read these side by side: a later release may add a field that has a default,
//! and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Unarmed;
use crate::config::Timing;
use crate::config::model::Vip;
use crate::etcd::Stored;

/// A node that a claim does not list must never take it. One that reads no terms learns that from this
/// `release_after_ms`, so a 0.1.0 that has skipped an upgrade is no second holder either.
const NEVER_MS: u64 = 100 * 365 * 24 * 3_600_000;

/// A snapshot has every record at one revision, from a linearizable request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub cluster: u64,
    pub revision: i64,
    pub claims: BTreeMap<IpAddr, Stored<Claim>>,
    pub challenges: BTreeMap<IpAddr, Stored<Challenge>>,
    pub moves: BTreeMap<IpAddr, Stored<Move>>,
    /// Snapshots share these, since a large cluster has megabytes of them.
    pub nodes: BTreeMap<String, Stored<Arc<Presence>>>,
    pub drains: BTreeMap<String, Stored<Drain>>,
    pub collected: Option<Stored<Collected>>,
    pub secret: Option<Stored<Secret>>,
    /// These are the values of the keys that checks follow, where they exist.
    pub followed: BTreeMap<String, String>,
}

/// A watch reports this when it has seen a write.
#[derive(Clone, Debug, Default)]
pub struct News {
    pub revision: i64,
    /// These claims were written. The watch reports no other record, and no deletion.
    pub claims: BTreeMap<IpAddr, Stored<Claim>>,
}

/// A claim is the right to carry one address. It is attached to no lease, and it stays while any
/// config has the address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub holder: String,
    /// The token tells this claim from any other, even one of the same node.
    pub token: String,
    /// The holder's config has the address in this VIP. When a VIP's addresses have different
    /// holders, that only settles which of them gets the rest.
    #[serde(default)]
    pub vip: String,
    pub epoch: u64,
    /// The address is gone this long after a challenge appears. Read it
    /// through [`Claim::release_after`], since [`Terms`] may have the real value.
    pub release_after_ms: u64,
    /// This time is only for people. No decision reads the wall clock.
    pub since: Timestamp,
    /// The holder sets this only after its kernel has confirmed that the address is gone.
    #[serde(default)]
    pub released: bool,
    /// That node may take a released claim at once, while the others wait a little.
    #[serde(default)]
    pub successor: Option<String>,
    /// The holder's kernel does not have the address yet, or will not accept it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<Terms>,
}

/// A claim has terms while its holder, or the holder before, may count on promises.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub release_after_ms: u64,
    /// This node may take the claim with no challenge.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heir: Option<Heir>,
    /// Unless this is empty, only these nodes may take the claim. The holder is among them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heir {
    pub node: String,
    /// A node has a new token after each reboot, which ends the role.
    pub token: u64,
}

/// This key authenticates the site's datagrams.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub key: [u8; 32],
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Secret")
    }
}

/// This record outlasts deleted claims, so that an address which returns never repeats an epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Collected {
    /// No deleted claim had a higher epoch.
    pub epoch: u64,
}

/// While this stands, the holder cannot confirm a renewal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Challenge {
    pub by: String,
}

/// A move asks for a VIP to be handed over. Its target accepts it, and deletes it when the move is
/// done or cannot happen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub to: String,
    /// The move ends this epoch and no other, so it cannot unseat a later holder.
    pub epoch: u64,
    pub accepted: bool,
}

/// A running node publishes what it offers in this record, which is attached to its lease.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub renew_every_ms: u64,
    pub offers: Vec<Offer>,
    /// Another running host has recently written this record too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicated: bool,
    /// The node answers beats on this port. A 0.2.0 that answers none has no port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versions: Option<Versions>,
    /// These are the digests of the node's checks that it knows to have passed on some node.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed: BTreeSet<String>,
    /// This tells the node's own mark of a drain from any earlier one, if it has that mark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_mark: Option<u64>,
    /// Another program has put these addresses on the node, and no node may claim them yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub foreign: BTreeSet<IpAddr>,
}

/// A daemon runs this program and this config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Versions {
    pub holdfast: String,
    /// This is the config's `version` under `[package]`.
    pub package: String,
    /// This is a digest of the rest of the config.
    pub config: String,
}

/// Another machine has drained or undrained a node. It cannot change the mark on that node's disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub stage: DrainStage,
    /// The node is not drained by this one of its own marks.
    #[serde(default)]
    pub lifted_mark: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DrainStage {
    #[default]
    Undrained,
    /// The node hands over what a peer can take, and keeps the rest.
    Draining,
    Drained,
}

/// An offer is one VIP as a node's own config has it. A peer's may differ during a roll-out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub addresses: Vec<IpAddr>,
    pub fitness: Fitness,
    #[serde(default, skip_serializing_if = "Unarmed::is_empty")]
    pub unarmed: Unarmed,
    /// This is true if the node must stop units before a planned move, and so cannot let an heir take
    /// the claim from under it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs_units: bool,
}

/// This says whether a node should carry a VIP, and if not, why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fitness {
    Ready,
    /// The node carries the VIP only while no node with a lower penalty can.
    Reluctant {
        penalty: u32,
        reason: String,
    },
    Unfit(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Claim(IpAddr),
    Challenge(IpAddr),
    Move(IpAddr),
    Node(String),
    Drain(String),
    Collected,
    Secret,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Claim(IpAddr, Claim),
    Challenge(IpAddr, Challenge),
    Move {
        at: IpAddr,
        request: Move,
        lease: i64,
    },
    Presence {
        node: String,
        presence: Presence,
        lease: i64,
    },
    Drain {
        node: String,
        drain: Drain,
        lease: i64,
    },
    Collected(Collected),
    Secret(Secret),
    Delete(Key),
}

/// The edits commit together, and only if every guarded key is at the given revision.
///
/// So a change is harmless when it is repeated or commits long after its timeout.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    /// Revision zero means that the key is absent.
    pub guards: Vec<(Key, i64)>,
    pub edits: Vec<Edit>,
}

impl Snapshot {
    pub fn claim(&self, address: IpAddr) -> Option<&Claim> {
        self.claims.get(&address).map(|stored| &stored.value)
    }

    /// Returns the claim that stands for a whole VIP: its first that is held, or else its first.
    pub fn lead(&self, addresses: &[IpAddr]) -> Option<(IpAddr, &Claim)> {
        addresses
            .iter()
            .filter_map(|&address| Some((address, self.claim(address)?)))
            .min_by_key(|(_, claim)| claim.released)
    }

    /// Returns what `node` offers for the VIP that has `address` in its config.
    ///
    /// `index` is that VIP's index in this node's config. Peers nearly always have the same config,
    /// and then there is no need to search.
    pub fn offer(&self, node: &str, index: usize, address: IpAddr) -> Option<&Offer> {
        let offers = &self.nodes.get(node)?.value.offers;
        let mut likeliest_first = offers.get(index).into_iter().chain(offers);
        likeliest_first.find(|offer| offer.addresses.contains(&address))
    }

    /// Returns the node on which another program has `address`, unless it has a holder's claim.
    pub fn foreign_holder(&self, address: IpAddr) -> Option<&str> {
        if self.claim(address).is_some_and(|it| !it.released) {
            return None;
        }
        let mut nodes = self.nodes.iter();
        let (name, _) = nodes.find(|(_, it)| it.value.foreign.contains(&address))?;
        Some(name)
    }

    /// Returns why `node` says that it should not have `vip`. `index` is as for [`Self::offer`].
    pub fn objection(&self, node: &str, index: usize, vip: &Vip) -> Option<String> {
        if !self.nodes.contains_key(node) {
            return Some(format!(
                "{node} is not running holdfast, or cannot reach etcd"
            ));
        }
        let mut addresses = vip.addresses.iter();
        match addresses.find_map(|&address| self.offer(node, index, address)) {
            None => Some(format!("the config of {node} does not have {}", vip.name)),
            Some(offer) => offer
                .fitness
                .objection()
                .map(|reason| format!("{node} is not eligible: {reason}")),
        }
    }

    /// Returns the epoch that the next claim on `address` must exceed.
    pub fn last_epoch(&self, address: IpAddr) -> u64 {
        self.claim(address)
            .map_or(self.collected_epoch(), |claim| claim.epoch)
    }

    /// Returns the key for datagrams. One that cannot be read counts as absent.
    pub fn secret(&self) -> Option<Secret> {
        let stored = self.secret.as_ref().map(|it| it.value);
        stored.filter(|it| *it != Secret::default())
    }

    pub fn collected_epoch(&self) -> u64 {
        self.collected.as_ref().map_or(0, |it| it.value.epoch)
    }

    /// Returns whether the two differ at most in their revision, as when only other programs wrote.
    pub fn has_same_records(&self, other: &Self) -> bool {
        fn revisions<K, T>(records: &BTreeMap<K, Stored<T>>) -> impl Iterator<Item = (&K, i64)> {
            records.iter().map(|(key, stored)| (key, stored.revision))
        }
        std::ptr::eq(self, other)
            || revisions(&self.claims).eq(revisions(&other.claims))
                && revisions(&self.challenges).eq(revisions(&other.challenges))
                && revisions(&self.moves).eq(revisions(&other.moves))
                && revisions(&self.nodes).eq(revisions(&other.nodes))
                && revisions(&self.drains).eq(revisions(&other.drains))
                && self.secret == other.secret
                && (&self.collected, &self.followed) == (&other.collected, &other.followed)
    }

    pub fn revision_of(&self, key: &Key) -> i64 {
        match key {
            Key::Claim(address) => self.claims.get(address).map(|it| it.revision),
            Key::Challenge(address) => self.challenges.get(address).map(|it| it.revision),
            Key::Move(address) => self.moves.get(address).map(|it| it.revision),
            Key::Node(name) => self.nodes.get(name).map(|it| it.revision),
            Key::Drain(name) => self.drains.get(name).map(|it| it.revision),
            Key::Collected => self.collected.as_ref().map(|it| it.revision),
            Key::Secret => self.secret.as_ref().map(|it| it.revision),
        }
        .unwrap_or(0)
    }
}

impl Claim {
    pub fn release_after(&self) -> Duration {
        let real = self.terms.as_ref().map(|terms| terms.release_after_ms);
        Duration::from_millis(real.unwrap_or(self.release_after_ms))
    }

    /// Sets who may take the claim, and when. With no heir and no peers, it has no terms.
    pub fn set_terms(&mut self, release_after: Duration, heir: Option<Heir>, peers: Vec<String>) {
        let release_after_ms = millis(release_after);
        self.release_after_ms = if peers.is_empty() {
            release_after_ms
        } else {
            NEVER_MS
        };
        self.terms = (heir.is_some() || !peers.is_empty()).then_some(Terms {
            release_after_ms,
            heir,
            peers,
        });
    }

    /// Returns whether `node` may take the claim once a challenge has stood for long enough.
    pub fn is_open_to(&self, node: &str) -> bool {
        self.peers().is_empty() || self.peers().iter().any(|it| it == node)
    }

    pub fn heir(&self) -> Option<&Heir> {
        self.terms.as_ref()?.heir.as_ref()
    }

    pub fn peers(&self) -> &[String] {
        self.terms.as_ref().map_or(&[], |terms| &terms.peers)
    }
}

/// The default stands in for a claim that cannot be read. An unknown node holds it, with the
/// longest `release_after` that any node may have.
impl Default for Claim {
    fn default() -> Self {
        Self {
            holder: "an unknown node".to_owned(),
            token: String::new(),
            vip: String::new(),
            epoch: 0,
            release_after_ms: millis(Timing::LONGEST_RELEASE),
            since: Timestamp::UNIX_EPOCH,
            released: false,
            successor: None,
            pending: false,
            terms: None,
        }
    }
}

impl Presence {
    /// Returns whether a lease with these times has missed two of its node's keep-alives.
    pub fn is_silent(&self, remaining_s: i64, granted_s: i64) -> bool {
        // etcd rounds what remains down, so up to a second of the difference has not passed.
        let passed_ms = (granted_s - remaining_s - 1).max(0).unsigned_abs() * 1000;
        remaining_s < 0 || passed_ms >= self.renew_every_ms.saturating_mul(2)
    }
}

impl Fitness {
    pub fn is_unfit(&self) -> bool {
        matches!(self, Self::Unfit(_))
    }

    /// Returns a number that is lower for a healthier node.
    pub fn penalty(&self) -> u32 {
        match self {
            Self::Ready => 0,
            Self::Reluctant { penalty, .. } => *penalty,
            Self::Unfit(_) => u32::MAX,
        }
    }

    /// Returns why the node is not ready, if it is not.
    pub fn objection(&self) -> Option<&str> {
        match self {
            Self::Ready => None,
            Self::Reluctant { reason, .. } | Self::Unfit(reason) => Some(reason),
        }
    }
}

impl Change {
    /// Requires `key` to be as `seen` has it.
    pub fn guard(&mut self, seen: &Snapshot, key: Key) -> &mut Self {
        let revision = seen.revision_of(&key);
        self.guards.push((key, revision));
        self
    }

    pub fn edit(&mut self, edit: Edit) -> &mut Self {
        self.edits.push(edit);
        self
    }

    /// Returns a change of one edit, which one key guards.
    pub fn single(seen: &Snapshot, guard: Key, edit: Edit) -> Self {
        let mut change = Self::default();
        change.guard(seen, guard).edit(edit);
        change
    }

    /// Returns how much work `changes` are for etcd, where a small request counts as 1.
    pub fn weight(changes: &[Self]) -> u32 {
        let edits: usize = changes.iter().map(|change| change.edits.len()).sum();
        1 + (edits / 64).min(7) as u32
    }

    /// Returns whether the change has no put, which a full etcd would refuse.
    pub fn only_deletes(&self) -> bool {
        self.edits
            .iter()
            .all(|edit| matches!(edit, Edit::Delete(_)))
    }

    /// Returns the keys that may be deleted with no guard, when a full etcd refuses transactions.
    ///
    /// Deleting the wrong challenge or move can delay a takeover, but never cause one. A claim
    /// stays until etcd has room again.
    pub fn unguarded_deletes(&self) -> impl Iterator<Item = &Key> {
        self.edits.iter().filter_map(|edit| match edit {
            Edit::Delete(key @ (Key::Challenge(_) | Key::Move(_))) => Some(key),
            _ => None,
        })
    }
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_with_peers_never_runs_out_for_a_node_that_reads_no_terms() {
        let (mut claim, release_after) = (Claim::default(), Duration::from_secs(6));
        claim.set_terms(release_after, None, vec!["n1".into(), "n2".into()]);
        assert_eq!(claim.release_after(), release_after);
        assert!(claim.release_after_ms > 10 * 365 * 24 * 3_600_000);
        claim.set_terms(release_after, None, Vec::new());
        assert_eq!((claim.release_after_ms, claim.terms), (6_000, None));
    }
}
