//! These types hold this node's interfaces and addresses as plain data, for the pure code.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// A network is one listing of the kernel's interfaces and addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    /// This says whether each interface can pass traffic. Here and below, an interface is listed
    /// under each of its names.
    pub links: BTreeMap<String, bool>,
    pub indexes: BTreeMap<String, u32>,
    /// The IPv4 addresses of an interface are in the order in which the kernel picks a source.
    pub addresses: Vec<Placed>,
    /// IPv6 is disabled on these interfaces.
    pub without_ipv6: BTreeSet<String>,
    /// These interfaces, such as tunnels, have no ARP or neighbour discovery, so only a route leads
    /// to an address on them.
    pub without_neighbours: BTreeSet<String>,
    /// This says, by the VIP's name, why the node cannot route for it. Only the helper's listing has it.
    pub unroutable: BTreeMap<String, String>,
    /// These interfaces cannot receive for a virtual MAC.
    pub without_macs: BTreeSet<String>,
}

/// This is one address on one interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    pub address: IpAddr,
    pub prefix: u8,
    pub interface: String,
    pub label: Option<String>,
    /// The kernel removes the address after this many seconds.
    pub valid_s: u32,
    /// This is true if the address bears the protocol number with which holdfast marks its own.
    pub marked: bool,
}

impl Network {
    /// Returns whether two names are those of one interface.
    pub fn is_same(&self, one: &str, other: &str) -> bool {
        let index = |name| self.indexes.get(name);
        one == other || index(one).is_some_and(|it| Some(it) == index(other))
    }

    pub fn lacks_family(&self, interface: &str, address: IpAddr) -> bool {
        address.is_ipv6() && self.without_ipv6.contains(interface)
    }
}

impl Placed {
    /// Returns whether `other` is in this address's subnet.
    pub fn covers(&self, other: IpAddr) -> bool {
        IpNet::new(self.address, self.prefix).is_ok_and(|it| it.contains(&other))
    }
}

/// Returns whether `address` means something on one link only, so that another link may have it too.
pub fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(it) if it.is_unicast_link_local())
}

/// Returns the prefix length that covers `address` alone.
pub fn host_prefix(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}
