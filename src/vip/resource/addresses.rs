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

use super::Resource;
use crate::sys::clock::{self, KillTimer};
use crate::sys::moment::Moment;
use crate::sys::netlink::{Addition, Netlink};
use crate::sys::network::Placed;
use crate::vip::lease::{Carry, lifetime, send_by};

/// This map gives the interface of each configured address.
pub type Interfaces = BTreeMap<IpAddr, String>;
/// This map gives the reason for each address that the kernel would not add.
pub type Refusals = BTreeMap<IpAddr, String>;

/// This resource adds only the configured addresses, and removes only those or ones that bear
/// holdfast's mark.
pub struct Addresses<T = Netlink> {
    pub configured: Interfaces,
    /// An interface that is in this map gets addresses only while it has this index, which is where
    /// the fence is.
    pub indexes: BTreeMap<String, u32>,
    pub table: T,
}

pub enum Wanted<'a> {
    /// These addresses are present until their deadlines. They must fit in one netlink batch.
    Present(&'a [Carry]),
    /// These addresses are on no interface.
    Absent(Vec<IpAddr>),
    /// This one copy of an address is gone, and any other stays.
    Evicted(Placed),
}

#[derive(Debug, PartialEq)]
pub enum Repair {
    Add {
        lifetimes: Vec<(IpAddr, Duration)>,
        /// A lifetime that reached the kernel later than this would outlast its deadline.
        send_by: Moment,
    },
    Remove(Vec<IpAddr>),
    Evict(Placed),
}

/// A test stands in for the kernel through this trait. [`Netlink`]'s methods of the same names give
/// the contracts.
pub trait AddressTable {
    fn add(&self, additions: &[Addition]) -> io::Result<Vec<io::Result<()>>>;
    fn delete_added<'a>(&self, places: impl Iterator<Item = (&'a str, IpAddr)>) -> io::Result<()>;
    fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<Vec<Placed>>;
}

impl<T: AddressTable> Resource for Addresses<T> {
    type Wanted<'a> = Wanted<'a>;
    type Observed = Moment;
    type Repair = Repair;
    type Outcome = Refusals;
    type Error = anyhow::Error;

    async fn observe(&self) -> Result<Moment> {
        Ok(clock::now())
    }

    fn plan(wanted: Wanted, &now: &Moment) -> Vec<Repair> {
        match wanted {
            Wanted::Present(orders) => Vec::from_iter(plan_addition(orders, now)),
            Wanted::Absent(addresses) => vec![Repair::Remove(addresses)],
            Wanted::Evicted(copy) => vec![Repair::Evict(copy)],
        }
    }

    async fn repair(&self, repair: Repair) -> Result<Refusals> {
        match repair {
            Repair::Add { lifetimes, send_by } => return self.add(&lifetimes, send_by),
            Repair::Remove(addresses) => {
                // Clients wait for this in a handover, so it comes before the slower listing.
                self.table
                    .delete_added(self.places(addresses.iter().copied()))?;
                let addresses = BTreeSet::from_iter(addresses);
                self.delete(|it| addresses.contains(&it.address))?;
            }
            Repair::Evict(copy) => {
                let place = (copy.address, copy.prefix, &copy.interface);
                self.delete(|it| (it.address, it.prefix, &it.interface) == place)?;
            }
        }
        Ok(Refusals::new())
    }
}

impl<T: AddressTable> Addresses<T> {
    /// Returns those of `addresses` that are configured, each with its interface.
    pub fn places(
        &self,
        addresses: impl Iterator<Item = IpAddr>,
    ) -> impl Iterator<Item = (&str, IpAddr)> {
        addresses.filter_map(|it| Some((self.configured.get(&it)?.as_str(), it)))
    }

    fn add(&self, lifetimes: &[(IpAddr, Duration)], send_by: Moment) -> Result<Refusals> {
        let mut additions = Vec::new();
        for &(address, lifetime) in lifetimes {
            let interface = self.configured.get(&address);
            let interface = interface.with_context(|| format!("{address} is not a VIP"))?;
            additions.push(Addition {
                interface,
                index: self.indexes.get(interface).copied(),
                address,
                lifetime,
            });
        }
        // A process that froze between the plan and the send would wake and overshoot a deadline.
        let _timer = KillTimer::arm(send_by)?;
        let answers = self.table.add(&additions)?;
        let refusals = additions.iter().zip(answers).filter_map(|(it, answer)| {
            let error = answer.err()?;
            let reason = format!("cannot add {} to {}: {error}", it.address, it.interface);
            Some((it.address, reason))
        });
        Ok(refusals.collect())
    }

    fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<()> {
        let is_permitted = |it: &Placed| it.marked || self.configured.contains_key(&it.address);
        let deleted = self.table.delete(|it| is_permitted(it) && chosen(it));
        deleted.map(drop)
    }
}

/// Leaves out each order whose time has passed, and returns `None` if none remains.
fn plan_addition(orders: &[Carry], now: Moment) -> Option<Repair> {
    let timely = orders
        .iter()
        .filter_map(|order| Some((order, lifetime(order.deadline, now)?)));
    let limits = timely.clone().map(|(it, left)| send_by(it.deadline, left));
    Some(Repair::Add {
        send_by: limits.min()?,
        lifetimes: timely.map(|(it, left)| (it.address, left)).collect(),
    })
}

impl AddressTable for Netlink {
    fn add(&self, additions: &[Addition]) -> io::Result<Vec<io::Result<()>>> {
        Self::add(self, additions)
    }

    fn delete_added<'a>(&self, places: impl Iterator<Item = (&'a str, IpAddr)>) -> io::Result<()> {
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
    use crate::vip::resource::reconcile;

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

        fn delete_added<'a>(&self, _: impl Iterator<Item = (&'a str, IpAddr)>) -> io::Result<()> {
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

    fn addresses(on_add: fn()) -> Addresses<FakeTable> {
        Addresses {
            configured: [(ip(50), "eth0".to_owned())].into(),
            indexes: BTreeMap::new(),
            table: FakeTable {
                on_add,
                present: RefCell::default(),
            },
        }
    }

    #[test]
    fn a_batch_omits_late_orders_and_is_due_by_its_earliest_limit() {
        let at = |millis| Moment(Duration::from_millis(millis));
        let plan = |orders| Addresses::<FakeTable>::plan(Wanted::Present(orders), &at(0));
        let orders = [
            carry(50, at(6_000)),
            carry(51, at(3_600)),
            carry(52, at(2_000)),
        ];
        let expected = Repair::Add {
            lifetimes: vec![
                (ip(50), Duration::from_secs(4)),
                (ip(51), Duration::from_secs(2)),
            ],
            send_by: at(350),
        };
        assert_eq!(plan(&orders), [expected]);
        assert_eq!(plan(&orders[2..]), []);
    }

    #[test]
    fn a_process_that_stalls_in_the_send_is_killed() {
        assert!(is_killed(async || {
            let stalling = addresses(|| std::thread::sleep(Duration::from_secs(20)));
            let orders = [carry(50, clock::now() + Duration::from_secs(15))];
            let sent = reconcile(&stalling, Wanted::Present(&orders), drop).await;
            sent.unwrap();
        }));
    }

    #[test]
    fn a_process_that_stalled_after_the_plan_is_killed_before_the_send() {
        assert!(is_killed(async || {
            let late = Repair::Add {
                lifetimes: vec![(ip(50), Duration::from_secs(4))],
                send_by: clock::now(),
            };
            let exiting = addresses(|| std::process::exit(0));
            exiting.repair(late).await.unwrap();
        }));
    }

    #[tokio::test]
    async fn an_address_that_is_not_configured_is_never_added() {
        let orders = [carry(51, clock::now() + Duration::from_secs(600))];
        let addresses = addresses(|| panic!("the address was sent"));
        let refused = reconcile(&addresses, Wanted::Present(&orders), drop).await;
        assert_eq!(refused.unwrap_err().to_string(), "192.0.2.51 is not a VIP");
    }

    #[tokio::test]
    async fn only_an_address_that_is_configured_or_marked_is_removed() {
        let placed = |host, marked| Placed {
            address: ip(host),
            prefix: 32,
            interface: "eth0".to_owned(),
            valid_s: 4,
            marked,
        };
        let addresses = addresses(|| {});
        let present = vec![placed(50, false), placed(51, true), placed(52, false)];
        addresses.table.present.replace(present);
        let wanted = Wanted::Absent(vec![ip(50), ip(51), ip(52)]);
        reconcile(&addresses, wanted, drop).await.unwrap();
        assert_eq!(addresses.table.present.take(), [placed(52, false)]);
    }
}
