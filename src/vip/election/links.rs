//! Takes in what the kernel says of this node's links and addresses.

use std::collections::BTreeSet;
use std::mem::take;

use super::{Election, off_subnet, update};
use crate::config::model::Place;
use crate::sys::moment::Moment;
use crate::sys::network::{Network, Placed};

impl Election {
    /// Takes in the kernel's listing, and returns whether it says anything new.
    pub(super) fn apply_listing(&mut self, mut network: Network, now: Moment) -> bool {
        let place = |it: &Placed| self.places.get(&it.address);
        let mut addresses = take(&mut network.addresses);
        addresses.retain(|it| !it.is_namesake(place(it), &network));
        network.addresses = addresses;
        let sound = |it: &&Placed| it.offence(place(it), &network).is_none();
        let intact: BTreeSet<_> = network
            .addresses
            .iter()
            .filter(sound)
            .map(|it| it.address)
            .collect();
        let missed = self
            .leases
            .held
            .forget_missing(|address| intact.contains(&address), now);
        for &address in &missed {
            let place = self.places.get(&address);
            if !place.is_some_and(|it| network.lacks_family(&it.interface, address)) {
                self.log_lines.push(format!(
                    "putting {address} back: something else removed or changed it"
                ));
            }
        }
        let links_differ = (&network.links, &network.without_ipv6)
            != (&self.network.links, &self.network.without_ipv6);
        let own_link = |place: &Place, it: &Network| it.links.get(&place.interface).copied();
        for (&address, place) in self.places.iter().filter(|_| links_differ) {
            // What the kernel refused on a link that has come or gone since, it may accept now.
            if own_link(place, &network) != own_link(place, &self.network) {
                self.refusals.clear(address);
            }
        }
        let is_down = |name: &&String| network.links.get(*name) == Some(&false);
        let down = self.places.values().map(|it| &it.interface).filter(is_down);
        let since = |name: &String| {
            (
                name.clone(),
                self.down_since.get(name).copied().unwrap_or(now),
            )
        };
        self.down_since = down.map(since).collect();
        let off_subnet = off_subnet(&self.cluster, &self.me, &network);
        let me = self.cluster.nodes.iter().find(|it| it.name == self.me);
        let is_own = |it: &&Placed| me.is_some_and(|me| me.address == it.address);
        self.link.rivals.own_address = network.addresses.iter().find(is_own).cloned();
        let routes_differ = network.unroutable != self.network.unroutable;
        // A copy that this listing lacks was there until now.
        let had_foreign = self.publish_foreign(now);
        self.network = network;
        update(&mut self.listed, intact)
            | had_foreign
            | self.publish_foreign(now)
            | update(&mut self.off_subnet, off_subnet)
            | links_differ
            | routes_differ
            | !missed.is_empty()
    }

    /// Announces the addresses on these links at once. A bond may have changed its active link, or
    /// an interface its MAC.
    pub(super) fn announce_on(&mut self, links: &BTreeSet<u32>) {
        for (&address, place) in &self.places {
            if self
                .network
                .indexes
                .get(&place.interface)
                .is_some_and(|it| links.contains(it))
            {
                self.leases.held.announce_now(address);
            }
        }
    }

    /// Returns when each `debounce` that is running ends.
    pub(super) fn debounce_ends(&self) -> impl Iterator<Item = Moment> {
        self.cluster.parts().filter_map(|part| {
            Some(*self.down_since.get(part.interface.on(&self.me))? + part.debounce)
        })
    }
}
