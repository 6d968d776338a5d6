//! Models the probes by ARP and NS, which the kernels answer with no process's help.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::links::Link;
use super::world::World;

impl World {
    /// Returns the addresses that are answered, among `addresses` and the tiebreaker's.
    pub fn probe(&mut self, index: usize, addresses: &[IpAddr]) -> BTreeSet<IpAddr> {
        let mut answered = BTreeSet::new();
        if !self.has_neighbours {
            return answered;
        }
        answered.extend(self.strangers_address.filter(|it| addresses.contains(it)));
        let tiebreaker = self.nodes[index].cluster.timing.tiebreaker();
        answered.extend(tiebreaker.filter(|_| self.has_round_trip(Link::to_tiebreaker(index))));
        for peer in (0..self.nodes.len()).filter(|&it| it != index) {
            let passes_arp = self.firewalled.is_some_and(|it| it == index || it == peer);
            if passes_arp || self.has_round_trip(Link::between(index, peer)) {
                let (node, own) = (
                    &self.nodes[peer],
                    self.nodes[index].cluster.nodes[peer].address,
                );
                let is_its = |&&it: &&IpAddr| {
                    node.answers(it, self.now) || it == own && node.process.is_some()
                };
                answered.extend(addresses.iter().filter(is_its));
            }
        }
        answered
    }

    fn has_round_trip(&mut self, link: Link) -> bool {
        self.transit_time(link).is_some() && self.transit_time(link.reversed()).is_some()
    }
}
