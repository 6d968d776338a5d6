//! This is the helper's own process, which performs one order after another.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, Write};
use std::mem::take;
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use nix::sys::{prctl, signal::Signal};

use super::dependents::Dependents;
use super::{Setup, line};
use crate::sys::announce::{Announcer, Mac};
use crate::sys::clock;
use crate::sys::neighbours::Prober;
use crate::sys::netlink::{BATCH, Netlink};
use crate::vip::daemon::fence::filters::{self, Filters};
use crate::vip::daemon::orders::{Order, Outcome};
use crate::vip::lease::{Carry, lifetime};
use crate::vip::resource::addresses::{self, Addresses, Places, Refusals, Wanted};
use crate::vip::resource::reconcile;
use crate::vip::resource::routing::{Router, narrowed};

/// Runs `holdfast helper` until its input ends. It fails if an address cannot be removed.
pub fn main() -> Result<()> {
    prctl::set_name(c"holdfast-helper")?;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let mut lines = std::io::stdin().lock().lines();
    let Some(first) = lines.next() else {
        return Ok(());
    };
    let setup: Setup = serde_json::from_str(&first?)?;
    let router = Router::new(setup.paths, setup.configured.keys().copied().collect());
    let router = router.context("cannot open a netlink socket")?;
    let table = Netlink::open().context("cannot open a netlink socket")?;
    let network = table.network().context("cannot list the addresses")?;
    let mut kernel = Kernel {
        filters: Filters::new(setup.programs, &setup.configured, &setup.macs),
        addresses: Addresses {
            configured: narrowed(&setup.configured, &network),
            indexes: BTreeMap::new(),
            misfits: BTreeMap::new(),
            table,
        },
        places: setup.configured,
        dependents: Dependents::new(router, setup.macs),
        announcer: Announcer::open().context("cannot open a packet socket")?,
        prober: Prober::open().context("cannot open a packet socket")?,
        tiebreaker: setup.tiebreaker,
        nodes: setup.nodes,
        unheard: BTreeMap::new(),
        unasked: BTreeMap::new(),
    };
    for order in lines {
        let outcome = kernel.perform(serde_json::from_str(&order?)?)?;
        std::io::stdout().write_all(&line(&outcome)?)?;
    }
    Ok(())
}

/// The helper holds these privileged sockets.
struct Kernel {
    addresses: Addresses,
    /// These have the prefix lengths of the config, which `addresses` may go without.
    places: Places,
    dependents: Dependents,
    filters: Filters,
    announcer: Announcer,
    prober: Prober,
    tiebreaker: Option<IpAddr>,
    nodes: Vec<IpAddr>,
    /// [`Order::Listen`] has yet to report these answers.
    unheard: BTreeMap<IpAddr, Mac>,
    /// [`Order::Ask`] has yet to report these.
    unasked: BTreeMap<IpAddr, Mac>,
}

impl Kernel {
    fn perform(&mut self, order: Order) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        match order {
            Order::Carry {
                mut orders,
                needs_fence,
            } => {
                self.fence_new_interfaces(&orders, &mut outcome);
                if needs_fence {
                    outcome.unfenced = self.unfenced(&orders);
                    orders.retain(|it| !outcome.unfenced.contains(&it.address));
                }
                self.dependents
                    .router
                    .prepare(orders.iter().map(|it| it.address));
                // Each batch has a plan of its own, so that a slow one cannot make the next late.
                for batch in orders.chunks(BATCH) {
                    self.reconcile(Wanted::Present(batch), &mut outcome)?;
                }
                self.add_dependents(&orders, &mut outcome);
                self.announce(&orders, &mut outcome);
            }
            Order::Drop(addresses) => {
                let dropped = addresses.iter().copied().collect();
                self.reconcile(Wanted::Absent(addresses), &mut outcome)?;
                self.addresses
                    .misfits
                    .retain(|it, _| !BTreeSet::contains(&dropped, it));
                self.dependents.remove(&self.addresses.table, &dropped);
            }
            Order::Evict(copy) => self.reconcile(Wanted::Evicted(copy), &mut outcome)?,
            Order::Fence(wanted) => self.fence(wanted, &mut outcome),
            Order::List => {
                let network = self.addresses.table.network();
                let mut network = network.context("cannot list the addresses")?;
                self.addresses.configured = narrowed(&self.places, &network);
                self.addresses.misfits = addresses::misfits(&network, &self.addresses.configured);
                let (netlink, warnings) = (&self.addresses.table, &mut outcome.warnings);
                outcome.faults = Some(self.dependents.repair(netlink, &mut network, warnings));
                outcome.network = Some(network);
            }
            Order::Probe(addresses) => {
                self.collect_answers()?;
                self.unheard.clear();
                self.probe(addresses)?;
            }
            Order::Listen => {
                self.collect_answers()?;
                outcome.answers = take(&mut self.unheard);
            }
            Order::Ask(addresses) => {
                self.collect_answers()?;
                outcome.answers = take(&mut self.unasked);
                self.ask_neighbours(&addresses)?;
                self.probe(addresses)?;
            }
        }
        Ok(outcome)
    }

    fn add_dependents(&mut self, orders: &[Carry], outcome: &mut Outcome) {
        let now = clock::now();
        let timely = orders
            .iter()
            .filter(|it| lifetime(it.deadline, now).is_some());
        let mut added = BTreeSet::from_iter(timely.map(|it| it.address));
        added.retain(|it| !outcome.refusals.contains_key(it));
        for (address, _) in self
            .addresses
            .misfits
            .extract_if(.., |it, _| added.contains(it))
        {
            self.dependents.router.forget(address);
            outcome.warnings.push(format!(
                "added {address} anew: its prefix length or label was wrong, or it came before this node's own address"
            ));
        }
        outcome.needs_listing = self.dependents.add(&self.addresses.table, &added);
    }

    fn probe(&self, addresses: Vec<IpAddr>) -> Result<()> {
        for (interface, addresses) in self.by_interface(addresses.into_iter()) {
            self.prober.ask(interface, &addresses)?;
        }
        Ok(())
    }

    /// Asks for the tiebreaker, and for the nodes that are among `addresses`.
    fn ask_neighbours(&self, addresses: &[IpAddr]) -> Result<()> {
        let nodes = addresses
            .iter()
            .copied()
            .filter(|it| self.nodes.contains(it));
        let (wanted, configured) = (
            Vec::from_iter(nodes.chain(self.tiebreaker)),
            &self.addresses.configured,
        );
        for interface in interfaces(configured).iter().filter(|_| !wanted.is_empty()) {
            self.prober
                .ask_neighbours(interface, &wanted, |it| configured.contains_key(it))?;
        }
        Ok(())
    }

    fn collect_answers(&mut self) -> Result<()> {
        let mut answers = self.prober.answers()?;
        answers.retain(|&it, _| {
            self.addresses.configured.contains_key(&it)
                || Some(it) == self.tiebreaker
                || self.nodes.contains(&it)
        });
        self.unheard.extend(&answers);
        self.unasked.extend(answers);
        Ok(())
    }

    fn fence(&mut self, wanted: filters::Wanted, outcome: &mut Outcome) {
        outcome.coverage = Some(self.filters.reconcile(&self.addresses.table, wanted));
        self.addresses.indexes = self.filters.indexes();
    }

    /// An order to carry can be ahead of the daemon's news that its interface has been made anew.
    fn fence_new_interfaces(&mut self, orders: &[Carry], outcome: &mut Outcome) {
        let places = self.addresses.places(orders.iter().map(|it| it.address));
        let interfaces: BTreeSet<_> = places.map(|(place, _)| &place.interface).collect();
        if interfaces.iter().any(|it| self.filters.is_new(it)) {
            self.fence(filters::Wanted::Attached, outcome);
        }
    }

    fn unfenced(&self, orders: &[Carry]) -> BTreeSet<IpAddr> {
        let places = self.addresses.places(orders.iter().map(|it| it.address));
        let unfenced = places.filter(|(place, _)| self.filters.has_failed_on(&place.interface));
        unfenced.map(|(_, address)| address).collect()
    }

    fn reconcile(&self, wanted: Wanted, outcome: &mut Outcome) -> Result<()> {
        let record = |refusals: Refusals| outcome.refusals.extend(refusals);
        // The helper has no runtime, and needs none: netlink does its work within the call.
        let finished = reconcile(&self.addresses, wanted, record).now_or_never();
        finished.context("a change of addresses did not finish")??;
        Ok(())
    }

    fn announce(&self, orders: &[Carry], outcome: &mut Outcome) {
        // A late announcement would point clients away from the next holder.
        let now = clock::now();
        let is_due = |it: &&Carry| {
            it.announce
                && lifetime(it.deadline, now).is_some()
                && !outcome.refusals.contains_key(&it.address)
        };
        let due = self.by_interface(orders.iter().filter(is_due).map(|it| it.address));
        for (interface, addresses) in due {
            if let Err(error) = self.announcer.announce(interface, &addresses) {
                let warning = format!("cannot announce on {interface}: {error}");
                outcome.warnings.push(warning);
            }
        }
    }

    fn by_interface(&self, addresses: impl Iterator<Item = IpAddr>) -> BTreeMap<&str, Vec<IpAddr>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (place, address) in self.addresses.places(addresses) {
            groups
                .entry(place.interface.as_str())
                .or_default()
                .push(address);
        }
        groups
    }
}

fn interfaces(places: &Places) -> BTreeSet<String> {
    places.values().map(|it| it.interface.clone()).collect()
}
