//! Defines what a valid config says. Every string here has passed validation.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use super::check::{Check, Probe};
pub use super::hook::{Account, Hook, Transition};
pub use super::part::{Address, Interface, Mac, Part, Place};
pub use super::routing::{IPV6_METRIC, MAIN_TABLE, RULE_PRIORITY, Route, Rule};
pub use super::service::Service;
use super::{Etcd, Timing, Window};

/// This holds a whole config file.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub package: Package,
    pub mode: Mode,
    pub services: Vec<Service>,
}

/// `[package]` names the overlay packages, and says which upgrades restart the daemon.
#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    /// The packages are `NAME-overlay-vip` and `NAME-overlay-etcd`.
    pub name: String,
    /// This is a valid Debian version.
    pub version: String,
    /// This has the form `Name <email>`.
    pub maintainer: String,
    /// An upgrade of any of these paths restarts the daemon, as one of holdfast itself does.
    pub restart_on: Vec<String>,
}

/// The mode says who decides where the addresses are.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Mode {
    /// holdfast elects a holder through etcd.
    Cluster(Cluster),
    /// keepalived elects the holder, and holdfast only makes it resign first.
    Keepalived(Keepalived),
    /// There are no addresses, only `[[service]]` tables.
    Services,
}

/// A cluster consists of the nodes, their etcd and the VIPs that they share.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub timing: Timing,
    /// A holder repeats its gratuitous ARP and unsolicited NA at this interval.
    pub announce_every: Duration,
    pub nodes: Vec<Node>,
    /// VIPs with `managed = false` are left out, and one that follows another is a part of it.
    pub vips: Vec<Vip>,
    pub etcd: Etcd,
    /// The reboot timer acts only in this window. Without a window there is no timer.
    pub reboot: Option<Window>,
    /// The daemon serves Prometheus metrics here, if this is set.
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// This is the host name, in lower case.
    pub name: String,
    pub address: IpAddr,
    /// This public key identifies the node's WireGuard peer where `address` does not.
    pub wireguard_key: Option<String>,
}

/// A VIP is a set of addresses that move together. Its addresses, services and checks include
/// those of the VIPs that follow it.
#[derive(Clone, Debug, PartialEq)]
pub struct Vip {
    pub name: String,
    /// There is at least one address, and none is in two VIPs.
    pub addresses: Vec<IpAddr>,
    /// The VIP's own part comes first, and then each VIP that follows it.
    pub parts: Vec<Part>,
    /// These nodes may carry the VIP. There is at least one, and the most preferred comes first.
    pub candidates: Vec<String>,
    /// A more preferred node asks for the VIP back once it has been eligible for this long.
    pub failback: Option<Duration>,
    /// These systemd units answer on the addresses.
    pub services: Vec<String>,
    pub on_restart: OnRestart,
    pub checks: Vec<Check>,
}

/// This says what a VIP does when one of its services restarts on the holder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnRestart {
    #[default]
    Stay,
    Move,
}

/// `[keepalived]` describes a site where keepalived goes on electing the holder.
#[derive(Clone, Debug, PartialEq)]
pub struct Keepalived {
    /// This is empty when there is nothing to resign, as with `managed = false`.
    pub addresses: Vec<IpAddr>,
    pub services: Vec<String>,
    pub unit: String,
}

impl Cluster {
    /// Returns the node whose name is `host`, or else the longest run of its first labels.
    pub fn node(&self, host: &str) -> Option<&Node> {
        let named = self.nodes.iter().filter(|it| names_host(&it.name, host));
        named.max_by_key(|node| node.name.len())
    }

    /// Returns each etcd key that a check follows, once.
    pub fn followed_keys(&self) -> Vec<String> {
        let checks = self.vips.iter().flat_map(|vip| &vip.checks);
        let keys = checks.filter_map(|check| match &check.probe {
            Probe::EtcdKey { key, .. } => Some(key.clone()),
            _ => None,
        });
        keys.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Returns the VIP of this name, or the one that it follows.
    pub fn vip(&self, name: &str) -> Option<&Vip> {
        self.vips.iter().find(|vip| vip.part(name).is_some())
    }

    /// Returns every `[[vip]]` table's own part.
    pub fn parts(&self) -> impl Iterator<Item = &Part> + Clone {
        self.vips.iter().flat_map(|vip| &vip.parts)
    }

    /// Returns where `node` puts each address.
    pub fn places(&self, node: &str) -> BTreeMap<IpAddr, Place> {
        self.parts().flat_map(|part| part.places(node)).collect()
    }
}

impl Vip {
    pub fn part(&self, name: &str) -> Option<&Part> {
        self.parts.iter().find(|part| part.name == name)
    }

    /// Returns the interface on which `node` puts `address`, which must be one of this VIP's.
    pub fn interface_of(&self, address: IpAddr, node: &str) -> &str {
        let part = self
            .parts
            .iter()
            .find(|it| it.ips().any(|it| it == address));
        part.unwrap_or(&self.parts[0]).interface.on(node)
    }

    /// Returns the units that run on the holder only, in the order in which they start.
    pub fn units(&self) -> impl DoubleEndedIterator<Item = &String> + Clone {
        self.parts.iter().flat_map(|part| &part.run)
    }
}

/// Returns true if `host` is `name`, or `name` followed by a domain.
pub(super) fn names_host(name: &str, host: &str) -> bool {
    host.to_ascii_lowercase()
        .strip_prefix(name)
        .is_some_and(|domain| domain.is_empty() || domain.starts_with('.'))
}
