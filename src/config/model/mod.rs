//! Defines what a valid config says. Every string here has passed validation.

mod check;
mod hook;
mod interface;
mod machines;
mod routing;
mod service;
mod timing;
mod vip;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use check::{Check, Probe};
pub use hook::{Account, Hook, Transition};
pub use interface::{Address, Interface, Mac, Place};
use machines::names_host;
pub use machines::{Etcd, Login, Member, Node, Tls};
pub use routing::{IPV6_METRIC, MAIN_TABLE, RULE_PRIORITY, Route, Rule, default_metric};
pub use service::{Service, Upgrade};
pub(super) use timing::whole_seconds_up;
pub use timing::{Takeover, Timing, UnsafeTiming};
pub use vip::{OnRestart, Part, Vip};
pub use window::Window;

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

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub timing: Timing,
    pub announce_every: Duration,
    pub nodes: Vec<Node>,
    /// VIPs with `managed = false` are left out, and one that follows another is a part of it.
    pub vips: Vec<Vip>,
    pub etcd: Etcd,
    /// The reboot timer acts only in this window. Without a window there is no timer.
    pub reboot: Option<Window>,
    pub metrics: Option<SocketAddr>,
}

/// `[keepalived]` describes a site where keepalived goes on electing the holder.
#[derive(Clone, Debug, PartialEq)]
pub struct Keepalived {
    /// This is empty when there is nothing to resign, as with `managed = false`.
    pub addresses: Vec<IpAddr>,
    pub services: Vec<String>,
    pub unit: String,
}

impl Config {
    pub fn cluster(&self) -> Option<&Cluster> {
        match &self.mode {
            Mode::Cluster(cluster) => Some(cluster),
            _ => None,
        }
    }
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

    /// Returns whether any check or hook has a `user`.
    pub fn has_accounts(&self) -> bool {
        let mut checks = self.vips.iter().flat_map(|vip| &vip.checks);
        let mut hooks = self.parts().flat_map(|part| &part.hooks);
        checks.any(|it| it.account.is_some()) || hooks.any(|it| it.account.is_some())
    }

    pub fn needs_supervisor(&self) -> bool {
        let needs_it = |it: &Vip| it.units().next().is_some() || it.has_lasting_routes();
        self.vips.iter().any(needs_it)
    }
}
