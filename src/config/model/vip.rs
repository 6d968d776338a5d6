//! Defines a VIP, and the part of it that one `[[vip]]` table gives.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::check::Check;
use super::hook::Hook;
use super::interface::{Address, Interface, Mac, Place};
use super::routing::{Route, Rule};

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

/// What a VIP does when one of its services restarts on the holder.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnRestart {
    #[default]
    Stay,
    Move,
}

/// A part is what one `[[vip]]` table puts on the holder.
#[derive(Clone, Debug, PartialEq)]
pub struct Part {
    pub name: String,
    /// There is at least one address.
    pub addresses: Vec<Address>,
    pub interface: Interface,
    /// The holder answers for the addresses with this MAC in place of its own.
    pub mac: Option<Mac>,
    /// The holder keeps the VIP through a loss of carrier that is shorter than this.
    pub debounce: Duration,
    pub routes: Vec<Route>,
    pub rules: Vec<Rule>,
    /// These units run on the holder only.
    pub run: Vec<String>,
    pub hooks: Vec<Hook>,
    /// Whether `interface` is a WireGuard mesh, whose AllowedIPs must follow the holder.
    pub wireguard: bool,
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

    /// Returns whether a holder has routes or rules that the kernel would not take away with the
    /// address. It does take the route to an IPv4 subnet.
    pub fn has_lasting_routes(&self) -> bool {
        let has_route = |it: &Address| {
            matches!(it.net, IpNet::V6(net) if !net.addr().is_unicast_link_local())
                && !it.is_alone()
        };
        self.parts.iter().any(|it| {
            !(it.routes.is_empty() && it.rules.is_empty()) || it.addresses.iter().any(has_route)
        })
    }
}

impl Part {
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> + Clone {
        self.addresses.iter().map(|it| it.net.addr())
    }

    pub fn places(&self, node: &str) -> impl Iterator<Item = (IpAddr, Place)> {
        self.addresses.iter().map(move |it| {
            let place = Place {
                interface: self.interface.on(node).to_owned(),
                prefix: it.net.prefix_len(),
                label: it.label.clone(),
            };
            (it.net.addr(), place)
        })
    }
}
