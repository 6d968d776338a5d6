//! Decides which route goes with an address's prefix length. It is pure.
//!
//! A route to the VIP's subnet can capture peers that the node reaches from its own address. etcd's
//! members know each other by those addresses, and a connection from a VIP ends when the VIP moves.

use std::cmp::Reverse;

use ipnet::IpNet;

use crate::config::model::{MAIN_TABLE, Route};
use crate::sys::network::{Network, Placed, host_prefix};
use crate::vip::resource::addresses::Places;

/// Any IPv6 route of the node's own to the subnet has a lower metric, even one from a router
/// advertisement.
const IPV6_METRIC: u32 = 2048;

/// Returns the route for the VIP's address `net` on `interface`, if it needs one.
pub fn route(net: IpNet, interface: &str, network: &Network) -> Option<Route<String>> {
    let own = other_subnet(net, interface, network);
    let (source, metric) = match net {
        // The address brings its own route, and this one goes in front of that.
        IpNet::V4(_) => (Some(own?.address), 0),
        // A VIP is deprecated, so the kernel prefers any other address of its own accord.
        IpNet::V6(_) => (own.is_none().then_some(net.addr()), IPV6_METRIC),
    };
    Some(Route {
        to: net.trunc(),
        via: None,
        source,
        metric,
        table: MAIN_TABLE,
        interface: Some(interface.to_owned()),
        blackhole: false,
    })
}

/// Returns `places` with no prefix length for an IPv4 address whose subnet is wider than the node's
/// own, since [`route`] is enough there. With one, the kernel would send from the VIP through any
/// gateway that only the VIP's subnet has.
pub fn narrowed(places: &Places, network: &Network) -> Places {
    let mut places = places.clone();
    let with_subnets = places.iter_mut();
    for (&address, place) in with_subnets.filter(|(it, at)| it.is_ipv4() && at.prefix < 32) {
        let net = IpNet::new(address, place.prefix).ok();
        let own = net.and_then(|it| other_subnet(it, &place.interface, network));
        if own.is_some_and(|it| it.prefix > place.prefix) {
            place.prefix = host_prefix(address);
        }
    }
    places
}

/// Returns the node's own address whose subnet overlaps the VIP's, unless one has that very subnet.
fn other_subnet<'a>(net: IpNet, interface: &str, network: &'a Network) -> Option<&'a Placed> {
    let is_beside = |it: &Placed| network.is_same(&it.interface, interface);
    let overlaps = |it: &&Placed| {
        let (covers, is_inside) = (it.covers(net.addr()), net.contains(&it.address));
        match is_beside(it) {
            true => covers || is_inside,
            // Another link's subnet may be another network, unless the VIP's is a part of it that has
            // this node in it.
            false => covers && is_inside && it.prefix < net.prefix_len(),
        }
    };
    let own = network
        .addresses
        .iter()
        .filter(|it| !it.marked && !it.is_bounded());
    let differs = |it: &Placed| it.prefix != net.prefix_len();
    own.filter(overlaps)
        .min_by_key(|it| (differs(it), !is_beside(it), Reverse(it.prefix)))
        .filter(|it| differs(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(vip: &str, own: &[(&str, &str)]) -> String {
        let placed = |&(interface, net): &(&str, &str)| {
            let net: IpNet = net.parse().unwrap();
            Placed {
                address: net.addr(),
                prefix: net.prefix_len(),
                interface: interface.to_owned(),
                label: None,
                valid_s: u32::MAX,
                marked: false,
            }
        };
        let network = Network {
            addresses: own.iter().map(placed).collect(),
            ..Network::default()
        };
        let route = route(vip.parse().unwrap(), "eth0", &network);
        route.map_or(String::new(), |it| it.to_string())
    }

    #[test]
    fn a_subnet_that_overlaps_the_nodes_own_is_reached_from_the_nodes_address() {
        let own = [("eth0", "192.0.2.11/24"), ("eth0", "2001:db8::11/64")];
        for (vip, expected) in [
            ("192.0.2.50/25", "192.0.2.0/25 dev eth0 src 192.0.2.11"),
            ("192.0.2.200/25", "192.0.2.128/25 dev eth0 src 192.0.2.11"),
            ("192.0.3.50/23", "192.0.2.0/23 dev eth0 src 192.0.2.11"),
            ("2001:db8::50/80", "2001:db8::/80 dev eth0 metric 2048"),
            ("2001:db8:0:1::50/48", "2001:db8::/48 dev eth0 metric 2048"),
        ] {
            assert_eq!(words(vip, &own), expected);
        }
        let elsewhere = [("eth1", "192.0.2.11/24")];
        assert_eq!(
            words("192.0.2.50/25", &elsewhere),
            "192.0.2.0/25 dev eth0 src 192.0.2.11"
        );
    }

    #[test]
    fn the_same_subnet_or_another_network_needs_no_such_route() {
        let own = [
            ("eth0", "192.0.2.12/23"),
            ("eth0", "192.0.2.11/24"),
            ("br0", "10.1.0.1/16"),
        ];
        for vip in [
            "192.0.2.50/24",
            "198.51.100.50/24",
            "10.0.0.50/8",
            "10.1.9.1/24",
        ] {
            assert_eq!(words(vip, &own), "", "{vip}");
        }
    }
}
