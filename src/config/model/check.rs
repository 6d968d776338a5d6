//! Defines the checks that a node must pass to carry a VIP.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::hook::Account;
use super::interface::Interface;
use super::machines::Tls;

/// A node must pass each of a VIP's hard checks to carry it, and is less preferred while a soft one
/// fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// No other check of the VIP has this name.
    pub name: String,
    pub probe: Probe,
    pub interval: Duration,
    pub timeout: Duration,
    /// A failed check recovers after this many passes in a row.
    pub rise: u32,
    /// A check fails after this many failed probes in a row.
    pub fall: u32,
    /// Failures are excused for this long while a service restarts or dpkg runs.
    pub restart_grace: Duration,
    /// A soft check's failure counts this much against the node. A hard check has `None`.
    pub weight: Option<u32>,
    /// Only a command can have this.
    pub account: Option<Account>,
    /// Every check of an `https` URL has this, and no other does.
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    Unit(String),
    Tcp(SocketAddr),
    Http {
        url: String,
        status: Option<u16>,
    },
    /// The first word is the program's absolute path, and the rest are its arguments.
    Command(Vec<String>),
    Link(String),
    /// The neighbour must answer on the interface of the `[[vip]]` table that has the check.
    Neighbour {
        address: IpAddr,
        interface: Interface,
        /// A node that has no address in an IPv4 neighbour's subnet asks from this one.
        source: Option<Ipv4Addr>,
    },
    /// The key must hold this node's name, or its entry in `values`.
    EtcdKey {
        key: String,
        values: BTreeMap<String, String>,
    },
}

impl Check {
    /// Returns the part of the check's id that its probe does not show. Nodes store and publish the
    /// id, so the text must not change.
    pub fn newer_settings(&self) -> String {
        let mut settings = Vec::new();
        if let Some(Account { user, group }) = &self.account {
            settings.push(format!(" as {user}:{}", group.as_deref().unwrap_or("")));
        }
        if let Some(Tls { ca_file, identity }) = &self.tls {
            settings.push(format!(" with {ca_file:?} {identity:?}"));
        }
        if let Probe::Neighbour {
            address,
            interface,
            source,
        } = &self.probe
        {
            settings.push(format!(" on {interface}"));
            // A neighbour may answer one sender and ignore another, so a pass proves only its own.
            if address.is_ipv4() {
                settings.push(format!(" from {source:?}"));
            }
        }
        settings.concat()
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unit(unit) => write!(out, "unit {unit}"),
            Self::Tcp(address) => write!(out, "tcp {address}"),
            Self::Http { url, .. } => write!(out, "{url}"),
            Self::Command(words) => write!(
                out,
                "command {}",
                words.join(" ").replace(char::is_control, " ")
            ),
            Self::Link(interface) => write!(out, "link {interface}"),
            Self::Neighbour { address, .. } => write!(out, "neighbour {address}"),
            Self::EtcdKey { key, .. } => write!(out, "etcd key {key}"),
        }
    }
}
