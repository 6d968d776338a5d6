//! What is true on this node: its network, and its operator's wishes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::config::{Timing, Vip};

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

/// What the operator and systemd want of this node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wishes {
    pub drained: bool,
    /// A drain has begun. The node hands over what a peer can take, and keeps the rest.
    pub draining: bool,
    pub resigned: bool,
    /// Units that have begun to stop and have not started again.
    pub stopped_services: BTreeSet<String>,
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

    /// Whether the kernel will remove it on time without anyone's help.
    pub fn is_bounded(&self) -> bool {
        u64::from(self.valid_s) <= Timing::LONGEST_LIFETIME.as_secs()
    }

    /// Whether this is where and how holdfast would put an address of `vip`.
    pub fn fits(&self, vip: &Vip) -> bool {
        self.interface == vip.interface && self.prefix == host_prefix(self.address)
    }

    /// Why this must go no matter who has the claim. `vip` is the one that lists it, if any.
    pub fn offence(&self, vip: Option<&Vip>) -> Option<&'static str> {
        match vip {
            None => self.marked.then_some("the config no longer has it"),
            Some(_) if !self.is_bounded() => Some("it has no deadline, which breaks single holder"),
            Some(vip) => (!self.fits(vip)).then_some("it is not where the config puts it"),
        }
    }
}

/// The prefix length that covers `address` alone.
pub fn host_prefix(address: IpAddr) -> u8 {
    if address.is_ipv4() { 32 } else { 128 }
}
