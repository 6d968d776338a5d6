//! Decides which copies of an address must leave the kernel, whoever has its claim.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::net::IpAddr;
use std::time::Duration;

use super::Rights;
use crate::config::Timing;
use crate::config::model::{Place, Vip};
use crate::sys::moment::Moment;
use crate::sys::network::{Network, Placed, is_link_local};

/// An address stays another program's for this long after its copy has gone, since keepalived's
/// default timing takes 3.6 s to put it on the next node.
const FOREIGN_HANDOVER: Duration = Duration::from_secs(5);

/// This is what the kernel last listed.
#[derive(Default)]
pub struct Copies {
    /// Its addresses are those that are still to be judged.
    pub network: Network,
    /// The config puts each address here.
    pub places: BTreeMap<IpAddr, Place>,
    /// These addresses were in their places, and have not been dropped since.
    pub listed: BTreeSet<IpAddr>,
    /// This is the node's own `address`, if the kernel has it.
    pub(super) own_address: Option<Placed>,
    /// Each of these addresses is left to another program on this node until the given time.
    foreign_until: BTreeMap<IpAddr, Moment>,
    pub(super) evictions: Vec<Placed>,
}

impl Copies {
    pub(super) fn new(places: BTreeMap<IpAddr, Place>) -> Self {
        Self {
            places,
            ..Self::default()
        }
    }

    /// Returns the addresses that the peers must leave unclaimed.
    pub fn foreign(&self) -> impl Iterator<Item = IpAddr> {
        self.foreign_until.keys().copied()
    }
}

impl Rights {
    /// Takes in the kernel's listing, and returns whether its addresses say anything new.
    pub fn apply_listing(&mut self, mut network: Network, now: Moment) -> bool {
        let place = |it: &Placed| self.copies.places.get(&it.address);
        let mut addresses = take(&mut network.addresses);
        addresses.retain(|it| !it.is_namesake(place(it), &network));
        network.addresses = addresses;
        let is_sound = |it: &&Placed| it.offence(place(it), &network).is_none();
        let sound = network.addresses.iter().filter(is_sound);
        let intact = BTreeSet::from_iter(sound.map(|it| it.address));
        let missed = self.held.forget_missing(|it| intact.contains(&it), now);
        for &address in &missed {
            let place = self.copies.places.get(&address);
            if !place.is_some_and(|it| network.lacks_family(&it.interface, address)) {
                self.log(format!(
                    "putting {address} back: something else removed or changed it"
                ));
            }
        }
        let own = self.cluster.node(&self.me).map(|it| it.address);
        let mut listed = network.addresses.iter();
        self.copies.own_address = listed.find(|it| own == Some(it.address)).cloned();
        let foreign = Vec::from_iter(self.copies.foreign());
        // A copy that this listing lacks was there until now.
        self.note_foreign(now);
        self.copies.network = network;
        self.note_foreign(now);
        let is_news = self.copies.listed != intact || !self.copies.foreign().eq(foreign);
        self.copies.listed = intact;
        is_news || !missed.is_empty()
    }

    /// Notes which addresses another program has here, such as keepalived before a migration.
    ///
    /// Removing that copy would take the service down, and its program would only add it again,
    /// perhaps on another node than the one that has taken the claim.
    pub fn note_foreign(&mut self, now: Moment) {
        let foreign = Vec::from_iter(self.foreign_copies(now).map(|(address, _)| address));
        let ends = &mut self.copies.foreign_until;
        ends.extend(foreign.into_iter().map(|it| (it, now + FOREIGN_HANDOVER)));
        ends.retain(|_, until| now < *until);
    }

    pub(super) fn foreign_copies(&self, now: Moment) -> impl Iterator<Item = (IpAddr, &Vip)> {
        let copies = self.copies.network.addresses.iter();
        copies.filter_map(move |it| Some((it.address, self.foreign_vip(it, now)?)))
    }

    /// Returns the VIP of `copy`, if another program has added that copy and no holder of a claim is
    /// known to be answering beside it.
    fn foreign_vip(&self, copy: &Placed, now: Moment) -> Option<&Vip> {
        let index = self
            .owner(copy.address)
            .filter(|_| !copy.marked && !copy.is_bounded())?;
        let (vip, claim) = (&self.cluster.vips[index], self.seen().claim(copy.address));
        let is_unclaimed = claim.is_none_or(|it| it.released) && self.override_of(vip).is_none();
        let network = &self.copies.network;
        let has_neighbours = !network.without_neighbours.contains(&copy.interface);
        let is_alone = self.in_touch(now) || has_neighbours && !self.is_answered(vip, now);
        (is_unclaimed && is_alone).then_some(vip)
    }

    /// Has the copies of the VIPs removed that no right of this node accounts for.
    pub fn evict(&mut self, has_resigned: bool, now: Moment) {
        // Each listing is judged until etcd has first answered, and then no more. A node that
        // resigns cannot wait for that.
        let undecided = self.observed.received.is_none() && !has_resigned;
        for placed in take(&mut self.copies.network.addresses) {
            let (address, network) = (placed.address, &self.copies.network);
            let place = self.copies.places.get(&address);
            let replaced = place.is_some_and(|it| placed.fits(it, network))
                && self.held.may_carry(address, now);
            if replaced || self.held.drops.contains(&address) {
                continue;
            }
            let is_foreign = self.foreign_vip(&placed, now).is_some();
            let unclaimed = place.is_some() && !undecided && !self.persisted.holds(address);
            let offence = placed
                .offence(place, network)
                .or(unclaimed.then_some("this node has no claim to it"));
            if let Some(why) = offence.filter(|_| !is_foreign) {
                self.log(format!(
                    "removing {address} from {}: {why}",
                    placed.interface
                ));
                if unclaimed {
                    self.copies.listed.remove(&address);
                }
                self.copies.evictions.push(placed);
            } else if undecided || is_foreign {
                self.copies.network.addresses.push(placed);
            }
        }
    }

    /// Returns whether the kernel has an address of a VIP to which this node has no right.
    pub(super) fn has_strays(&self) -> bool {
        self.copies.listed.iter().any(|&it| {
            self.owner(it).is_some()
                && !self.persisted.holds(it)
                && !self.held.drops.contains(&it)
                && self.held.override_of(it).is_none()
        })
    }

    /// Returns whether the kernel has `address`, by this process's order or an earlier one's.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.held.carries(address) || self.copies.listed.contains(&address)
    }
}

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
