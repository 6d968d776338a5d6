//! Decides which copies of an address must leave the kernel, whoever has its claim.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::config::Timing;
use crate::config::model::Place;
use crate::sys::network::{Network, Placed, is_link_local};

impl Placed {
    /// Returns whether the kernel will remove this copy on time without anyone's help.
    pub fn is_bounded(&self) -> bool {
        u64::from(self.valid_s) <= Timing::LONGEST_LIFETIME.as_secs()
    }

    /// Returns whether this is another link's address, which only has a VIP's spelling.
    pub fn is_namesake(&self, place: Option<&Place>, network: &Network) -> bool {
        is_link_local(self.address)
            && !self.marked
            && !place.is_some_and(|it| self.is_on(it, network))
    }

    /// Returns whether a renewal at `place` sets this copy's lifetime.
    pub fn fits(&self, place: &Place, network: &Network) -> bool {
        self.is_on(place, network) && self.prefix == place.prefix
    }

    /// Returns why this copy must go, if it must. `place` is where the config puts the address, if
    /// it has it.
    ///
    /// holdfast's own copy with an earlier config's prefix length stays until a renewal replaces it.
    pub fn offence(&self, place: Option<&Place>, network: &Network) -> Option<&'static str> {
        match place {
            None => self.marked.then_some("the config no longer has it"),
            Some(_) if self.is_namesake(place, network) => None,
            Some(_) if !self.is_bounded() => Some("it has no deadline, which breaks single holder"),
            Some(place) if self.marked && self.is_on(place, network) => None,
            Some(place) => {
                (!self.fits(place, network)).then_some("it is not where the config puts it")
            }
        }
    }

    fn is_on(&self, place: &Place, network: &Network) -> bool {
        network.is_same(&self.interface, &place.interface)
    }
}

impl Network {
    /// Returns the addresses that have a lifetime as short as a VIP's.
    pub fn bounded(&self) -> BTreeSet<IpAddr> {
        let bounded = self.addresses.iter().filter(|it| it.is_bounded());
        bounded.map(|it| it.address).collect()
    }
}
