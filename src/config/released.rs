//! The library's users see a config as these types.
//!
//! A new field or variant would break code that builds or matches one of them, so they keep the
//! shape of the first release and leave out what it could not say. A VIP that follows another is
//! listed after it, and an interface that differs by node is that of the first candidate.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Error, Etcd, Keepalived, Node, OnRestart, Package, Timing, Upgrade, Window, model};

/// This holds a whole config file.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub package: Package,
    pub mode: Mode,
    pub services: Vec<Service>,
}

/// The mode says who decides where the addresses are.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum Mode {
    Cluster(Cluster),
    Keepalived(Keepalived),
    Services,
}

/// A cluster consists of the nodes, their etcd and the VIPs that they share.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub timing: Timing,
    pub announce_every: Duration,
    pub nodes: Vec<Node>,
    pub vips: Vec<Vip>,
    pub etcd: Etcd,
    pub reboot: Option<Window>,
    pub metrics: Option<SocketAddr>,
}

/// A VIP is a set of addresses that move together.
#[derive(Clone, Debug, PartialEq)]
pub struct Vip {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub interface: String,
    pub candidates: Vec<String>,
    pub failback: Option<Duration>,
    pub services: Vec<String>,
    pub on_restart: OnRestart,
    pub checks: Vec<Check>,
    pub hooks: Vec<Hook>,
    pub wireguard: bool,
}

/// A node must pass a check to carry the VIP, unless the check has a weight.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub name: String,
    pub probe: Probe,
    pub interval: Duration,
    pub timeout: Duration,
    pub rise: u32,
    pub fall: u32,
    pub restart_grace: Duration,
    pub weight: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Unit(String),
    Tcp(SocketAddr),
    Http {
        url: String,
        status: Option<u16>,
    },
    Command(Vec<String>),
    Link(String),
    EtcdKey {
        key: String,
        values: BTreeMap<String, String>,
    },
}

/// A hook runs a command when a node gains or loses a VIP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub on: Transition,
    pub command: Vec<String>,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transition {
    Acquire,
    Release,
}

/// The package's maintainer scripts look after this unit. No setting can make an upgrade stop it.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// This names a service, socket, timer or path, which may be a template or an instance.
    pub unit: String,
    pub upgrade: Upgrade,
    /// If this is true, an install starts the unit.
    pub start: bool,
    /// If this is true and the package ships the unit, an install enables it.
    pub enable: bool,
    /// An upgrade of any of these paths in other packages restarts the unit.
    pub restart_on: Vec<String>,
}

impl Config {
    /// Reads and validates the file at `path`.
    pub fn load(path: &Path) -> Result<Self, Error> {
        model::Config::load(path).map(config)
    }

    /// Validates `text`. Errors name `path` as the file that it came from.
    pub fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        model::Config::parse(text, path).map(config)
    }
}

impl Cluster {
    /// Returns the node whose name is `host`, or else the longest run of its first labels.
    pub fn node(&self, host: &str) -> Option<&Node> {
        model::node_of(&self.nodes, host)
    }

    /// Returns each etcd key that a check follows, once.
    pub fn followed_keys(&self) -> Vec<String> {
        let mut keys = BTreeSet::new();
        for check in self.vips.iter().flat_map(|vip| &vip.checks) {
            if let Probe::EtcdKey { key, .. } = &check.probe {
                keys.insert(key.clone());
            }
        }
        keys.into_iter().collect()
    }

    pub fn vip(&self, name: &str) -> Option<&Vip> {
        self.vips.iter().find(|vip| vip.name == name)
    }
}

fn config(config: model::Config) -> Config {
    Config {
        package: config.package,
        mode: match config.mode {
            model::Mode::Cluster(it) => Mode::Cluster(cluster(it)),
            model::Mode::Keepalived(it) => Mode::Keepalived(it),
            model::Mode::Services => Mode::Services,
        },
        services: config.services.into_iter().map(service).collect(),
    }
}

fn service(service: model::Service) -> Service {
    Service {
        unit: service.unit,
        upgrade: service.upgrade.unwrap_or_default(),
        start: service.start.unwrap_or(true),
        enable: service.enable.unwrap_or(true),
        restart_on: service.restart_on,
    }
}

fn cluster(cluster: model::Cluster) -> Cluster {
    Cluster {
        timing: cluster.timing,
        announce_every: cluster.announce_every,
        nodes: cluster.nodes,
        vips: cluster.vips.iter().flat_map(vips).collect(),
        etcd: cluster.etcd,
        reboot: cluster.reboot,
        metrics: cluster.metrics,
    }
}

fn vips(vip: &model::Vip) -> impl Iterator<Item = Vip> {
    vip.parts.iter().map(|part| Vip {
        name: part.name.clone(),
        addresses: part.ips().collect(),
        interface: part.interface.on(&vip.candidates[0]).to_owned(),
        candidates: vip.candidates.clone(),
        failback: vip.failback,
        services: vip.services.clone(),
        on_restart: vip.on_restart,
        checks: vip.checks.iter().filter_map(check).collect(),
        hooks: part.hooks.iter().filter_map(hook).collect(),
        wireguard: part.wireguard,
    })
}

/// A command that has a user is left out, as it would seem to be one for the sandbox.
fn check(check: &model::Check) -> Option<Check> {
    let probe = match check.probe.clone() {
        model::Probe::Unit(unit) => Probe::Unit(unit),
        model::Probe::Tcp(address) => Probe::Tcp(address),
        model::Probe::Http { url, status, .. } => Probe::Http { url, status },
        model::Probe::Command(_) if check.account.is_some() => return None,
        model::Probe::Command(words) => Probe::Command(words),
        model::Probe::Link(interface) => Probe::Link(interface),
        model::Probe::Neighbour { .. } => return None,
        model::Probe::EtcdKey { key, values } => Probe::EtcdKey { key, values },
    };
    Some(Check {
        name: check.name.clone(),
        probe,
        interval: check.interval,
        timeout: check.timeout,
        rise: check.rise,
        fall: check.fall,
        restart_grace: check.restart_grace,
        weight: check.weight,
    })
}

fn hook(hook: &model::Hook) -> Option<Hook> {
    Some(Hook {
        on: match hook.on {
            _ if hook.account.is_some() => return None,
            model::Transition::Acquire => Transition::Acquire,
            model::Transition::Release => Transition::Release,
            _ => return None,
        },
        command: hook.command.clone(),
        timeout: hook.timeout,
    })
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unit(unit) => write!(out, "unit {unit}"),
            Self::Tcp(address) => write!(out, "tcp {address}"),
            Self::Http { url, .. } => out.write_str(url),
            Self::Command(words) => model::Probe::Command(words.clone()).fmt(out),
            Self::Link(interface) => write!(out, "link {interface}"),
            Self::EtcdKey { key, .. } => write!(out, "etcd key {key}"),
        }
    }
}

impl fmt::Display for Transition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Acquire => "acquire",
            Self::Release => "release",
        })
    }
}
