//! This resource is the VIPs' addresses in the kernel. The helper drives it, as the daemon has no
//! capabilities.
//!
//! Single holder must not depend on a listing, which can be stale or skip an entry. So a plan
//! observes only the clock: a wanted address always gets a new lifetime, and an unwanted one is
//! always deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::config::model::Place;
use crate::sys::clock::{self, KillTimer};
use crate::sys::links;
use crate::sys::moment::Moment;
use crate::sys::netlink::{Addition, BATCH, Netlink};
use crate::sys::network::{Network, Placed, is_link_local};
use crate::vip::lease::{Carry, lifetime, send_by};

pub type Places = BTreeMap<IpAddr, Place>;
/// This map gives the reason for each address that the kernel would not add.
pub type Refusals = BTreeMap<IpAddr, String>;

/// This resource adds only the configured addresses, and removes only those or ones that bear
/// holdfast's mark.
pub struct Addresses<T = Netlink> {
    pub configured: Places,
    /// An interface that is in this map gets addresses only while it has this index, which is where
    /// the fence is.
    pub indexes: BTreeMap<String, u32>,
    /// The copy of each of these addresses, which has this prefix length, is replaced when the
    /// address is next added.
    pub misfits: BTreeMap<IpAddr, u8>,
    pub table: T,
}

#[derive(Debug, PartialEq)]
struct Batch {
    lifetimes: Vec<(IpAddr, Duration)>,
    /// A lifetime that reached the kernel later than this would outlast its deadline.
    send_by: Moment,
}

/// A test stands in for the kernel through this trait. [`Netlink`]'s methods of the same names give
/// the contracts.
pub trait AddressTable {
    fn add(&self, additions: &[Addition]) -> io::Result<Vec<io::Result<()>>>;
    fn delete_added<'a>(&self, places: impl Iterator<Item = (&'a Place, IpAddr)>)
    -> io::Result<()>;
    fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<Vec<Placed>>;
}

impl<T: AddressTable> Addresses<T> {
    /// Keeps the addresses until their deadlines. Returns those that the kernel has accepted, and
    /// those that it has refused. An order whose time has passed is in neither.
    pub fn add(&self, orders: &[Carry]) -> Result<(BTreeSet<IpAddr>, Refusals)> {
        let (mut added, mut refusals) = (BTreeSet::new(), Refusals::new());
        // Each batch has a plan of its own, so that a slow one cannot make the next late.
        for batch in orders.chunks(BATCH).filter_map(|it| plan(it, clock::now())) {
            refusals.extend(self.send(&batch)?);
            let sent = batch.lifetimes.iter().map(|it| it.0);
            added.extend(sent.filter(|it| !refusals.contains_key(it)));
        }
        Ok((added, refusals))
    }

    /// Removes the addresses from every interface.
    pub fn remove(&mut self, addresses: &BTreeSet<IpAddr>) -> io::Result<()> {
        self.misfits.retain(|it, _| !addresses.contains(it));
        // Clients wait for this in a handover, so it comes before the slower listing.
        let places = self.places(addresses.iter().copied());
        self.table.delete_added(places)?;
        self.delete(|it| addresses.contains(&it.address))
    }

    /// Removes this one copy of an address, and leaves any other.
    pub fn evict(&self, copy: &Placed) -> io::Result<()> {
        let place = (copy.address, copy.prefix, &copy.interface);
        self.delete(|it| (it.address, it.prefix, &it.interface) == place)
    }

    /// Returns those of `addresses` that are configured, each with its place.
    pub fn places(
        &self,
        addresses: impl Iterator<Item = IpAddr>,
    ) -> impl Iterator<Item = (&Place, IpAddr)> {
        addresses.filter_map(|it| Some((self.configured.get(&it)?, it)))
    }

    fn send(&self, batch: &Batch) -> Result<Refusals> {
        let mut additions = Vec::new();
        for &(address, lifetime) in &batch.lifetimes {
            let place = self.configured.get(&address);
            let place = place.with_context(|| format!("{address} is not a VIP"))?;
            additions.push(Addition {
                place,
                index: self.indexes.get(&place.interface).copied(),
                address,
                lifetime,
                replaces: self.misfits.get(&address).copied(),
            });
        }
        // A process that froze between the plan and the send would wake and overshoot a deadline.
        let _timer = KillTimer::arm(batch.send_by)?;
        let answers = self.table.add(&additions)?;
        let refusals = additions.iter().zip(answers).filter_map(|(it, answer)| {
            let error = answer.err()?;
            let reason = format!(
                "cannot add {} to {}: {error}",
                it.address, it.place.interface
            );
            Some((it.address, reason))
        });
        Ok(refusals.collect())
    }

    fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<()> {
        let is_configured = |it: &Placed| {
            let is_its_link = |place: &Place| links::primary_name(&place.interface) == it.interface;
            let place = self.configured.get(&it.address);
            place.is_some_and(|place| !is_link_local(it.address) || is_its_link(place))
        };
        let is_permitted = |it: &Placed| it.marked || is_configured(it);
        let deleted = self.table.delete(|it| is_permitted(it) && chosen(it));
        deleted.map(drop)
    }
}

/// Returns the copies that a renewal cannot put right, each with its prefix length.
pub fn misfits(network: &Network, places: &Places) -> BTreeMap<IpAddr, u8> {
    let is_misfit = |(position, copy): &(usize, &Placed)| {
        let Some(place) = places.get(&copy.address).filter(|_| copy.marked) else {
            return false;
        };
        // The kernel gives an address with no label the name of its interface.
        let label = place.label.as_ref().filter(|it| **it != copy.interface);
        network.is_same(&copy.interface, &place.interface)
            && (copy.prefix != place.prefix
                || copy.label.as_ref() != label
                || hides_own_address(&network.addresses, *position, places))
    };
    let misfits = network.addresses.iter().enumerate().filter(is_misfit);
    misfits.map(|(_, it)| (it.address, it.prefix)).collect()
}

/// Returns whether IPv4 would pick the VIP at `position` as a source in place of the node's own
/// address. That happens when the own address is added again, as by a DHCP client.
fn hides_own_address(listed: &[Placed], position: usize, places: &Places) -> bool {
    let (before, after) = (&listed[..position], &listed[position + 1..]);
    let vip = &listed[position];
    let is_beside = |it: &&Placed| {
        matches!(it.address, IpAddr::V4(it) if !it.is_link_local()) && it.interface == vip.interface
    };
    let is_own = |it: &Placed| !it.marked && !places.contains_key(&it.address);
    let shares_subnet = |it: &Placed| it.prefix == vip.prefix && vip.covers(it.address);
    let mut later_own = after.iter().filter(|it| is_own(it)).filter(is_beside);
    let is_first = |among: &dyn Fn(&Placed) -> bool| !before.iter().filter(is_beside).any(among);
    vip.address.is_ipv4()
        && later_own.any(|own| is_first(&is_own) || shares_subnet(own) && is_first(&shares_subnet))
}

/// Leaves out each order whose time has passed, and returns `None` if none remains.
fn plan(orders: &[Carry], now: Moment) -> Option<Batch> {
    let timely = orders
        .iter()
        .filter_map(|order| Some((order, lifetime(order.deadline, now)?)));
    let limits = timely.clone().map(|(it, left)| send_by(it.deadline, left));
    Some(Batch {
        send_by: limits.min()?,
        lifetimes: timely.map(|(it, left)| (it.address, left)).collect(),
    })
}

impl AddressTable for Netlink {
    fn add(&self, additions: &[Addition]) -> io::Result<Vec<io::Result<()>>> {
        Self::add(self, additions)
    }

    fn delete_added<'a>(
        &self,
        places: impl Iterator<Item = (&'a Place, IpAddr)>,
    ) -> io::Result<()> {
        Self::delete_added(self, places)
    }

    fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<Vec<Placed>> {
        Self::delete(self, chosen)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::sys::clock::tests::is_killed;

    /// This table stands in for the kernel's, and calls `on_add` in place of adding anything.
    struct FakeTable {
        on_add: fn(),
        present: RefCell<Vec<Placed>>,
    }

    impl AddressTable for FakeTable {
        fn add(&self, additions: &[Addition]) -> io::Result<Vec<io::Result<()>>> {
            (self.on_add)();
            Ok(additions.iter().map(|_| Ok(())).collect())
        }

        fn delete_added<'a>(&self, _: impl Iterator<Item = (&'a Place, IpAddr)>) -> io::Result<()> {
            Ok(())
        }

        fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<Vec<Placed>> {
            let mut present = self.present.borrow_mut();
            Ok(present.extract_if(.., |it| chosen(it)).collect())
        }
    }

    fn ip(host: u8) -> IpAddr {
        [192, 0, 2, host].into()
    }

    fn carry(host: u8, deadline: Moment) -> Carry {
        Carry {
            address: ip(host),
            deadline,
            announce: false,
        }
    }

    fn place(prefix: u8) -> Place {
        Place {
            interface: "eth0".to_owned(),
            prefix,
            label: None,
        }
    }

    /// Returns the hosts that are misfits. Those from 50 up are VIPs, which belong at `prefix`.
    fn misfits_among(listed: &[(u8, u8)], prefix: u8) -> Vec<u8> {
        let placed = |&(host, prefix)| Placed {
            address: ip(host),
            prefix,
            interface: "eth0".to_owned(),
            label: None,
            valid_s: 4,
            marked: host >= 50,
        };
        let network = Network {
            addresses: listed.iter().map(placed).collect(),
            ..Network::default()
        };
        let found = misfits(&network, &[50, 51].map(|it| (ip(it), place(prefix))).into());
        (0..=255)
            .filter(|&it| found.contains_key(&ip(it)))
            .collect()
    }

    #[test]
    fn a_vip_is_added_anew_if_its_prefix_differs_or_it_comes_before_the_nodes_own_address() {
        assert_eq!(misfits_among(&[(11, 24), (50, 32), (51, 24)], 24), [50]);
        assert_eq!(misfits_among(&[(50, 32), (51, 32), (11, 24)], 32), [50, 51]);
        assert_eq!(
            misfits_among(&[(10, 32), (50, 24), (51, 24), (11, 24)], 24),
            [50]
        );
    }

    #[test]
    fn a_vip_that_is_alone_or_comes_after_an_own_address_stays() {
        assert_eq!(misfits_among(&[(50, 24), (51, 24)], 24), [0; 0]);
        assert_eq!(misfits_among(&[(11, 24), (50, 32), (12, 24)], 32), [0; 0]);
        assert_eq!(misfits_among(&[(11, 24), (50, 24), (12, 24)], 24), [0; 0]);
    }

    fn addresses(on_add: fn()) -> Addresses<FakeTable> {
        Addresses {
            configured: [(ip(50), place(32))].into(),
            indexes: BTreeMap::new(),
            misfits: BTreeMap::new(),
            table: FakeTable {
                on_add,
                present: RefCell::default(),
            },
        }
    }

    #[test]
    fn a_batch_omits_late_orders_and_is_due_by_its_earliest_limit() {
        let at = |millis| Moment(Duration::from_millis(millis));
        let orders = [
            carry(50, at(6_000)),
            carry(51, at(3_600)),
            carry(52, at(2_000)),
        ];
        let expected = Batch {
            lifetimes: vec![
                (ip(50), Duration::from_secs(4)),
                (ip(51), Duration::from_secs(2)),
            ],
            send_by: at(350),
        };
        assert_eq!(plan(&orders, at(0)), Some(expected));
        assert_eq!(plan(&orders[2..], at(0)), None);
    }

    #[test]
    fn a_process_that_stalls_in_the_send_is_killed() {
        assert!(is_killed(async || {
            let stalling = addresses(|| std::thread::sleep(Duration::from_secs(20)));
            let orders = [carry(50, clock::now() + Duration::from_secs(15))];
            stalling.add(&orders).unwrap();
        }));
    }

    #[test]
    fn a_process_that_stalled_after_the_plan_is_killed_before_the_send() {
        assert!(is_killed(async || {
            let late = Batch {
                lifetimes: vec![(ip(50), Duration::from_secs(4))],
                send_by: clock::now(),
            };
            let exiting = addresses(|| std::process::exit(0));
            exiting.send(&late).unwrap();
        }));
    }

    #[test]
    fn an_order_whose_time_has_passed_is_not_reported_as_added() {
        let added = |deadline| addresses(|| {}).add(&[carry(50, deadline)]).unwrap().0;
        assert_eq!(added(clock::now()), [].into());
        assert_eq!(
            added(clock::now() + Duration::from_secs(600)),
            [ip(50)].into()
        );
    }

    #[test]
    fn an_address_that_is_not_configured_is_never_added() {
        let orders = [carry(51, clock::now() + Duration::from_secs(600))];
        let addresses = addresses(|| panic!("the address was sent"));
        let refused = addresses.add(&orders);
        assert_eq!(refused.unwrap_err().to_string(), "192.0.2.51 is not a VIP");
    }

    #[test]
    fn only_an_address_that_is_configured_or_marked_is_removed() {
        let placed = |host, marked| Placed {
            address: ip(host),
            prefix: 32,
            interface: "eth0".to_owned(),
            label: None,
            valid_s: 4,
            marked,
        };
        let mut addresses = addresses(|| {});
        let present = vec![placed(50, false), placed(51, true), placed(52, false)];
        addresses.table.present.replace(present);
        addresses.remove(&[50, 51, 52].map(ip).into()).unwrap();
        assert_eq!(addresses.table.present.take(), [placed(52, false)]);
    }
}
