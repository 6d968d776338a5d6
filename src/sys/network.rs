//! This node's interfaces and addresses, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// The node's interfaces and addresses, as the kernel lists them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// Whether each interface can pass traffic.
    pub links: BTreeMap<String, bool>,
    pub addresses: Vec<Placed>,
    /// The interfaces on which IPv6 is disabled.
    pub without_ipv6: BTreeSet<String>,
    /// The interfaces on which nobody asks for an address, as on a tunnel, so that only a route
    /// leads to it.
    pub without_neighbours: BTreeSet<String>,
}

/// One address on one interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    pub address: IpAddr,
    pub prefix: u8,
    pub interface: String,
    /// Seconds until the kernel removes it.
    pub valid_s: u32,
    /// Whether it bears holdfast's mark.
    pub marked: bool,
}

impl Network {
    pub fn lacks_family(&self, interface: &str, address: IpAddr) -> bool {
        address.is_ipv6() && self.without_ipv6.contains(interface)
    }
}

impl Placed {
    /// Whether `other` is in this address's subnet.
    pub fn covers(&self, other: IpAddr) -> bool {
        let common_bits = match (self.address, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        common_bits >= self.prefix.into()
    }
}

/// The prefix length that covers `address` alone.
pub fn host_prefix(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}
