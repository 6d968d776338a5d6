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
        let tiebreaker = self.nodes[index].cluster.timing.tiebreaker();
        answered.extend(tiebreaker.filter(|_| self.has_round_trip(Link::to_tiebreaker(index))));
        for peer in (0..self.nodes.len()).filter(|&it| it != index) {
            if self.has_round_trip(Link::between(index, peer)) {
                answered.extend(
                    addresses
                        .iter()
                        .filter(|&&it| self.nodes[peer].answers(it, self.now)),
                );
            }
        }
        answered
    }

    fn has_round_trip(&mut self, link: Link) -> bool {
        self.transit_time(link).is_some() && self.transit_time(link.reversed()).is_some()
    }
}
