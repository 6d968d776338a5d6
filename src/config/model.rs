//! What a valid config says. Every string here has passed validation.

use std::net::IpAddr;
use std::time::Duration;

use super::{Timing, Window};

/// A whole config file.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub package: Package,
    pub mode: Mode,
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
pub enum Mode {
    /// holdfast elects a holder through etcd.
    Cluster(Cluster),
    /// keepalived does, and holdfast only makes it resign first.
    Keepalived(Keepalived),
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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The host name, in lower case.
    pub name: String,
    pub address: IpAddr,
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
}

/// What a VIP does when one of its services restarts on the holder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnRestart {
    #[default]
    Stay,
    Move,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Etcd {
    /// The hosts that run etcd. Never empty.
    pub members: Vec<Member>,
    /// The client port on every member.
    pub port: u16,
    /// How long the gate waits for its turn.
    pub wait: Duration,
}

/// A host that runs an etcd member: a node, or a machine that only votes.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub address: IpAddr,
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

    pub fn vip(&self, name: &str) -> Option<&Vip> {
        self.vips.iter().find(|vip| vip.name == name)
    }
}

impl Member {
    /// Whether `host`, a host name or an address as text, is this member.
    pub fn is(&self, host: &str) -> bool {
        names_host(&self.name, host) || host.parse() == Ok(self.address)
    }
}

fn names_host(name: &str, host: &str) -> bool {
    host.to_ascii_lowercase()
        .strip_prefix(name)
        .is_some_and(|domain| domain.is_empty() || domain.starts_with('.'))
}
