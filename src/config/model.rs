//! What a valid config says. Every string here has passed validation.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{Check, Etcd, Hook, Probe, Service, Timing, Window};

/// A whole config file.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub package: Package,
    pub mode: Mode,
    pub services: Vec<Service>,
}

/// What the overlay packages are called and when they restart the daemon.
#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    /// The packages are `NAME-overlay-vip` and `NAME-overlay-etcd`.
    pub name: String,
    /// A Debian version.
    pub version: String,
    /// `Name <email>`.
    pub maintainer: String,
    /// Paths whose upgrade restarts the daemon, besides the runtime's own.
    pub restart_on: Vec<String>,
}

/// Who decides where the addresses are.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Mode {
    /// holdfast elects a holder through etcd.
    Cluster(Cluster),
    /// keepalived does, and holdfast only makes it resign first.
    Keepalived(Keepalived),
    /// There are no addresses, only `[[service]]` tables.
    Services,
}

/// The nodes, their etcd and the VIPs that they share.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub timing: Timing,
    /// How often a holder repeats its gratuitous ARP and unsolicited NA.
    pub announce_every: Duration,
    pub nodes: Vec<Node>,
    /// The VIPs that holdfast manages; those with `managed = false` are left out.
    pub vips: Vec<Vip>,
    pub etcd: Etcd,
    /// When the reboot timer may act. Without a window there is no timer.
    pub reboot: Option<Window>,
    /// Where the daemon serves Prometheus metrics, if it does.
    pub metrics: Option<SocketAddr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The host name, in lower case.
    pub name: String,
    pub address: IpAddr,
    /// Its WireGuard public key, for a mesh in which `address` does not tell its peer.
    pub wireguard_key: Option<String>,
}

/// Addresses that move together.
#[derive(Clone, Debug, PartialEq)]
pub struct Vip {
    pub name: String,
    /// Never empty, and no address is in two VIPs.
    pub addresses: Vec<IpAddr>,
    pub interface: String,
    /// The nodes that may carry it, most preferred first. Never empty.
    pub candidates: Vec<String>,
    /// How long a more preferred node must be eligible before it asks for the VIP back.
    pub failback: Option<Duration>,
    /// The systemd units that answer on these addresses.
    pub services: Vec<String>,
    pub on_restart: OnRestart,
    pub checks: Vec<Check>,
    /// In the order in which they run.
    pub hooks: Vec<Hook>,
    /// Whether `interface` is a WireGuard mesh, whose AllowedIPs must follow the holder.
    pub wireguard: bool,
}

/// What a VIP does when one of its services restarts on the holder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnRestart {
    #[default]
    Stay,
    Move,
}

/// A site that keeps keepalived.
#[derive(Clone, Debug, PartialEq)]
pub struct Keepalived {
    /// Empty when there is nothing to resign, as with `managed = false`.
    pub addresses: Vec<IpAddr>,
    pub services: Vec<String>,
    pub unit: String,
}

impl Cluster {
    /// The node that `host` names, whole or as its first labels.
    pub fn node(&self, host: &str) -> Option<&Node> {
        self.nodes
            .iter()
            .filter(|node| names_host(&node.name, host))
            .max_by_key(|node| node.name.len())
    }

    /// The etcd keys that checks follow, each once.
    pub fn followed_keys(&self) -> Vec<String> {
        let checks = self.vips.iter().flat_map(|vip| &vip.checks);
        let keys = checks.filter_map(|check| match &check.probe {
            Probe::EtcdKey { key, .. } => Some(key.clone()),
            _ => None,
        });
        keys.collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn vip(&self, name: &str) -> Option<&Vip> {
        self.vips.iter().find(|vip| vip.name == name)
    }
}

pub(super) fn names_host(name: &str, host: &str) -> bool {
    host.to_ascii_lowercase()
        .strip_prefix(name)
        .is_some_and(|domain| domain.is_empty() || domain.starts_with('.'))
}
