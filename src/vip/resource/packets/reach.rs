//! This pure module decides which interfaces get the classifier, and which may send ARP for a VIP.
//!
//! The kernel answers for an address on every interface. The classifier silences it on those that
//! have one, and the table for ARP keeps it from ever being learnt through the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use super::macs::VirtualMac;
use crate::sys::links::{Link, Reception};
use crate::sys::network::{Network, Placed, is_link_local};
use crate::sys::packets::arp::{Policy, Sender};
use crate::sys::packets::tc::Role;
use crate::vip::resource::addresses::Places;

pub struct Reach {
    /// Each address has the name that the config gives its interface.
    interfaces: BTreeMap<IpAddr, String>,
    with_mac: BTreeSet<IpAddr>,
}

/// A post is an interface that must have the classifier.
#[derive(Debug, PartialEq)]
pub struct Post {
    pub index: u32,
    pub name: String,
    pub role: Role,
}

impl Post {
    /// Returns whether this is a VIP's interface whose ARP the classifier cannot read, as on InfiniBand.
    pub fn has_foreign_arp(&self, links: &[Link]) -> bool {
        let is_foreign =
            |it: &Link| it.index == self.index && it.has_neighbours() && !it.is_ethernet;
        self.role != Role::Other && links.iter().any(is_foreign)
    }
}

impl Reach {
    pub fn new(places: &Places, macs: &[VirtualMac]) -> Self {
        let interfaces = places.iter().map(|(&it, at)| (it, at.interface.clone()));
        Self {
            interfaces: interfaces.collect(),
            with_mac: macs.iter().flat_map(|it| it.addresses.clone()).collect(),
        }
    }

    /// Returns the names of the VIPs' interfaces.
    pub fn homes(&self) -> impl Iterator<Item = &String> {
        BTreeSet::from_iter(self.interfaces.values()).into_iter()
    }

    /// `homes` has the index of each VIP's interface, or zero. Those come first, and do not depend
    /// on the listing, which can skip an entry.
    pub fn posts(
        &self,
        homes: &BTreeMap<String, u32>,
        links: &[Link],
        network: &Network,
    ) -> Vec<Post> {
        let mut seen = BTreeSet::from([0]);
        let homes = homes.iter().map(|(name, &index)| Post {
            index,
            name: name.clone(),
            role: match network.without_macs.contains(name) {
                true => Role::HomeWithoutMac,
                false => Role::Home,
            },
        });
        let addressed = BTreeSet::from_iter(self.own(network).map(|it| &it.interface));
        // A container's or a VM's manager expects to find the link to its guest with no qdisc.
        let leads_to_guest = |it: &Link| {
            matches!(it.kind.as_str(), "veth" | "tun" | "netkit")
                && !addressed.contains(&it.names[0])
        };
        let others = links.iter().filter(|it| !it.is_port && !leads_to_guest(it));
        let others = others.map(|it| Post {
            index: it.index,
            name: it.names[0].clone(),
            role: Role::Other,
        });
        homes
            .chain(others)
            .filter(|it| seen.insert(it.index))
            .collect()
    }

    /// `open` has the indexes of the interfaces on which the table need not silence a VIP.
    pub fn policy(&self, open: &BTreeSet<u32>, links: &[Link], network: &Network) -> Policy {
        let sender = |(address, name): (&IpAddr, &String)| {
            let link = links.iter().find(|it| it.is_called(name));
            let sender = Sender {
                home: link.map_or(name, |it| &it.names[0]).clone(),
                stays_home: self.with_mac.contains(address)
                    && link.is_some_and(|it| it.reception() != Reception::Impossible),
            };
            Some((ipv4(*address)?, sender))
        };
        let senders: BTreeMap<_, _> = self.interfaces.iter().filter_map(sender).collect();
        let homes = BTreeSet::from_iter(senders.values().map(|it| &it.home));
        let own = self.own(network).filter(|it| !it.address.is_loopback());
        let own = own.filter_map(|it| Some((!homes.contains(&it.interface), ipv4(it.address)?)));
        // The classifier reads ARP only in Ethernet's layout.
        let open = links
            .iter()
            .filter(|it| it.is_ethernet && open.contains(&it.index));
        Policy {
            stand_in: own.min_by_key(|&(is_away, _)| is_away).map(|(_, it)| it),
            open: open.map(|it| it.index).collect(),
            senders,
        }
    }

    fn own<'a>(&self, network: &'a Network) -> impl Iterator<Item = &'a Placed> {
        network.addresses.iter().filter(|it| {
            !it.marked && !is_link_local(it.address) && !self.interfaces.contains_key(&it.address)
        })
    }
}

fn ipv4(address: IpAddr) -> Option<Ipv4Addr> {
    match address {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VIP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 50);

    fn reach(with_mac: bool) -> Reach {
        Reach {
            interfaces: [(VIP.into(), "uplink".to_owned())].into(),
            with_mac: with_mac.then_some(VIP.into()).into_iter().collect(),
        }
    }

    /// The VIP is on the second, whose kind is `home`.
    fn links(home: &str) -> Vec<Link> {
        let links = [
            ("lo", ""),
            ("eth0 uplink", home),
            ("eth1", ""),
            ("port", ""),
            ("guest", "veth"),
            ("vpn", "tun"),
        ];
        let link = |(index, (names, kind)): (u32, (&str, &str))| Link {
            index,
            names: names.split(' ').map(str::to_owned).collect(),
            kind: kind.to_owned(),
            is_port: names == "port",
            is_ethernet: !matches!(names, "lo" | "vpn"),
            ..Link::default()
        };
        (1..).zip(links).map(link).collect()
    }

    fn network() -> Network {
        let placed = |(interface, address): (&str, &str)| Placed {
            address: address.parse().unwrap(),
            prefix: 24,
            interface: interface.to_owned(),
            label: None,
            valid_s: u32::MAX,
            marked: false,
        };
        let addresses = [
            ("lo", "127.0.0.1"),
            ("vpn", "10.0.0.1"),
            ("eth0", "192.0.2.50"),
            ("eth0", "192.0.2.11"),
            ("guest", "fe80::1"),
        ];
        Network {
            addresses: addresses.map(placed).into(),
            ..Network::default()
        }
    }

    #[test]
    fn every_interface_gets_the_classifier_but_a_port_and_a_guests_link() {
        let homes = [("uplink".to_owned(), 2), ("absent".to_owned(), 0)].into();
        let posts = reach(false).posts(&homes, &links(""), &network());
        let roles = Vec::from_iter(posts.iter().map(|it| (it.name.as_str(), it.role)));
        let others = ["lo", "eth1", "vpn"].map(|it| (it, Role::Other));
        assert_eq!(roles, [&[("uplink", Role::Home)], &others[..]].concat());
    }

    #[test]
    fn arp_leaves_by_open_ethernet_links_and_with_a_virtual_mac_only_by_its_own() {
        let policy =
            |with_mac, home| reach(with_mac).policy(&[1, 2, 6].into(), &links(home), &network());
        let plain = policy(false, "");
        assert_eq!(plain.open, [2].into());
        assert_eq!(plain.stand_in, Some(Ipv4Addr::new(192, 0, 2, 11)));
        assert_eq!(plain.senders[&VIP].home, "eth0");
        let stays_home = |with_mac, home| policy(with_mac, home).senders[&VIP].stays_home;
        assert!(stays_home(true, "") && stays_home(true, "bridge"));
        assert!(!stays_home(false, "") && !stays_home(true, "macvlan"));
    }
}
